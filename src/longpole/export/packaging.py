"""`longpole package`: an index of databases where they are, or a folder that gathers them."""

from __future__ import annotations

import itertools
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from longpole.errors import Error
from longpole.export.databases import Written, as_databases
from longpole.formats import placeholders
from longpole.formats.files import atomic_output, plain_file
from longpole.formats.inputs import Inputs
from longpole.formats.rocpd import package
from longpole.formats.rocpd.merge import merge
from longpole.formats.sqlite_journals import journals_of
from longpole.model.trace import Trace
from longpole.notices import Notice

Mode = Literal["list", "copy", "move"]


def make_package(source: Trace | Inputs, name: str | None, mode: Mode) -> Written:
    """Originals go only once the index is on disk. Those in other formats always stay."""
    folder = _folder(name, mode)
    with as_databases(source, keep_files=True) as found:
        _check_index(folder / package.INDEX, found.given)
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make {folder}: {error.strerror}. Choose another folder.") from None
        outside = [path for path in found.given if path.resolve().parent != folder.resolve()]
        brought = found.converted + (outside if mode != "list" else [])
        copies = {path: _bring(path, folder, link=mode == "move") for path in brought}
        names = [_listed_as(copies.get(path, path), folder) for path in found.all]
    package.write_index(folder, names)
    if mode == "move":
        found.warnings.extend(_remove(outside))
    return Written.of([*copies.values(), folder / package.INDEX], found.warnings)


def _folder(name: str | None, mode: Mode) -> Path:
    if name is None:
        return Path("." if mode == "list" else time.strftime("rocpd-%Y%m%d-%H%M%S.rpdb"))
    folder = Path(placeholders.expand(name))
    is_named = (
        folder.suffix == ".rpdb" or folder.name in ("", "..") or folder.resolve() == Path.cwd()
    )
    return folder if is_named else folder.with_name(f"{folder.name}.rpdb")


def _check_index(index: Path, inputs: list[Path]) -> None:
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


def _bring(path: Path, folder: Path, link: bool) -> Path:
    stem = path.name.partition(".db")[0] if ".db" in path.name else path.stem
    names = (
        folder / f"{stem}{f'-{number}' if number > 1 else ''}.db" for number in itertools.count(1)
    )
    target = next(name for name in names if not os.path.lexists(name))
    if journals_of(path):  # The file alone would lack what waits in its journal.
        merge([path], target)
        return target
    with plain_file(path) as plain:
        if not (link and _linked(plain, target)):
            with atomic_output(target) as scratch:
                shutil.copyfile(plain, scratch)
    return target


def _linked(path: Path, target: Path) -> bool:
    try:
        os.link(path.resolve(), target)
    except OSError:
        return False
    return True


def _listed_as(path: Path, folder: Path) -> str:
    path, folder = path.resolve(), folder.resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _remove(originals: list[Path]) -> Iterator[Notice]:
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
