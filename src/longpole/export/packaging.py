"""`longpole package`: an index of databases where they are, or a folder that gathers them."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from longpole import progress
from longpole.errors import Error
from longpole.export.databases import Written, sort_out
from longpole.formats.common import placeholders
from longpole.formats.common.outputs import atomic_output, keep_mode, sync
from longpole.formats.common.scratch import errors_as_given
from longpole.formats.common.sqlite_journals import committed_file, journals_of
from longpole.formats.inputs import Inputs
from longpole.formats.rocpd import package, side_file_names
from longpole.formats.rocpd.privacy import holds_environment
from longpole.formats.rocpd.reading.beside import side_files_of
from longpole.formats.rocpd.writer import write_package
from longpole.model.trace import Trace
from longpole.notices import Notice

Mode = Literal["list", "copy", "move"]


def make_package(source: Trace | Inputs, name: str | None, mode: Mode) -> Written:
    """List, copy or move the databases into a package.

    A move removes the originals only once the index is on disk, and never an input that is not rocpd.
    """
    folder = _package_folder(name, mode)
    given, trace, warnings = sort_out(source, keep_files=True)
    with tempfile.TemporaryDirectory(prefix="longpole-") as temporary, errors_as_given():
        _check_index(folder / package.INDEX, given)
        converted = write_package(trace, Path(temporary)) if trace else package.Contents([], [])
        outside = [path for path in given if path.resolve().parent != folder.resolve()]
        # What came out of an archive or a pipe has no lasting place to be listed at, or moved from.
        unpacked = [p for p in outside if isinstance(source, Inputs) and source.scratch.holds(p)]
        gathered = unpacked if mode == "list" else outside
        to_gather = converted.databases + gathered
        copies = dict(zip(to_gather, _free_names(to_gather, folder), strict=True))
        beside = converted.side_files + side_files_of(gathered)
        side_copies = dict(zip(beside, _free_side_names(folder), strict=False))
        with _staged(folder) as scratch, progress.stage("Packaging", len(copies)) as stage:
            for path, target in copies.items():
                warnings.extend(_link_or_copy(path, scratch / target.name, link=mode == "move"))
                stage.done += 1
            for path, target in side_copies.items():
                with atomic_output(scratch / target.name, is_private=lambda _: True) as private:
                    shutil.copyfile(path, private)
            names = [
                _listed_as(copies.get(path, path), folder) for path in given + converted.databases
            ]
            package.write_index(scratch, package.Index(names))
    if mode == "move":
        warnings.extend(_remove_originals([p for p in outside if p not in unpacked]))
    written = [*copies.values(), *side_copies.values(), folder / package.INDEX]
    return Written.of(written, warnings)


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder whose files then move to `folder`.

    Were `folder` filled directly, a failure would leave some databases that look like a whole run.
    """
    is_new = not folder.exists()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        parent = folder.parent if is_new else folder
        with tempfile.TemporaryDirectory(".part", ".", parent) as private:
            (
                scratch := Path(private, "package")
            ).mkdir()  # Unlike its parent, it follows the umask.
            yield scratch
            if is_new:
                if any(map(holds_environment, scratch.glob("*.db"))):
                    scratch.chmod(0o700)
                scratch.rename(folder)
            else:
                keep_mode(folder / package.INDEX, scratch / package.INDEX)
                for file in sorted(scratch.iterdir(), key=lambda file: file.name == package.INDEX):
                    file.rename(folder / file.name)
            sync(parent)
    except OSError as error:
        raise Error(f"cannot make {folder}: {error.strerror}. Choose another folder.") from None


def _package_folder(name: str | None, mode: Mode) -> Path:
    if name is None:
        return Path("." if mode == "list" else time.strftime("rocpd-%Y%m%d-%H%M%S.rpdb"))
    folder = Path(placeholders.expand(name))
    is_named = (
        folder.suffix == ".rpdb" or folder.name in ("", "..") or folder.resolve() == Path.cwd()
    )
    return folder if is_named else folder.with_name(f"{folder.name}.rpdb")


def _check_index(index: Path, inputs: list[Path]) -> None:
    """Refuse to replace an index unless the new one will list all that it does."""
    try:
        listed = package.listed_files(index) if index.exists() else []
    except Error:
        raise Error(
            f"{index} exists, and is not the index of a whole package. Choose another folder."
        ) from None
    if {path.resolve() for path in listed} - {path.resolve() for path in inputs}:
        raise Error(
            f"{index} lists other databases. Name it as an input, whole, or choose another folder."
        )


def _free_names(paths: list[Path], folder: Path) -> Iterator[Path]:
    names = package.FreeNames(path.name for path in folder.glob("*"))
    for path in paths:
        stem = path.name.partition(".db")[0] if ".db" in path.name else path.stem
        yield folder / names.take(stem, ".db")


def _free_side_names(folder: Path) -> Iterator[Path]:
    names = package.FreeNames(path.name for path in side_file_names.files_in(folder))
    while True:
        yield folder / names.take(side_file_names.STEM, side_file_names.ENDING)


def _link_or_copy(path: Path, target: Path, link: bool) -> list[Notice]:
    with committed_file(path) as (plain, warnings):
        if not (link and _try_link(plain, target)):
            with atomic_output(target, is_private=holds_environment) as scratch:
                shutil.copyfile(plain, scratch)
    return warnings


def _try_link(path: Path, target: Path) -> bool:
    try:
        os.link(path.resolve(), target)
    except OSError:
        return False
    return True


def _listed_as(path: Path, folder: Path) -> str:
    path, folder = path.resolve(), folder.resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _remove_originals(originals: list[Path]) -> Iterator[Notice]:
    for path in originals:
        if (index := path.parent / package.INDEX).exists():
            yield Notice(
                "not_moved", f"The databases beside {index} were copied, so that it stays whole."
            )
        elif journals_of(path):
            yield Notice(
                "not_moved", f"{path} was copied, since a program may still be writing to it."
            )
        else:
            try:
                path.unlink()
            except OSError as error:
                yield Notice(
                    "not_moved", f"{path} was copied, but cannot be removed: {error.strerror}."
                )
