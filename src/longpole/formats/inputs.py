"""From what the user typed to a Trace: find the files, tell their formats by content, read them."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from longpole.errors import Error
from longpole.formats import call_chain
from longpole.formats.chrome import reader as chrome
from longpole.formats.files import open_input
from longpole.formats.logs import control, layout
from longpole.formats.logs import reader as logs
from longpole.formats.rocpd import package
from longpole.formats.rocpd import reader as rocpd
from longpole.model.builder import Builder
from longpole.model.trace import Trace

Source = str | os.PathLike[str]
HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[bytes], bool]
    read: Callable[[list[Path], Builder], None]
    """Gets all of the format's files at once, since some formats spread a run over several."""


FORMATS = [
    Format("rocpd databases", rocpd.recognises, rocpd.read),
    Format("longpole logs", logs.recognises, logs.read),
    Format("omnitrace's call-chain.json", call_chain.recognises, call_chain.read),
    Format("PyTorch or Chrome JSON", chrome.recognises, chrome.read),
]


def load(*sources: Source | Iterable[Source]) -> Trace:
    """Open files, globs, folders and packages as one trace. Inputs are only ever read."""
    names = [
        os.fspath(name)
        for source in sources
        for name in ([source] if isinstance(source, str | os.PathLike) else source)
    ]
    if not names:
        raise Error("no trace was given. Name a file, a folder or a recording.")
    # After longpole.record(), a helper may replace a folder's logs by its package as we read them.
    unfinished = [
        Path(name, control.FOLDER) for name in names if Path(name, control.FOLDER).is_dir()
    ]
    try:
        return _read(names)
    except Error:
        if all(logs.exists() for logs in unfinished):
            raise
        return _read(names)


def _read(names: list[str]) -> Trace:
    files: dict[Path, tuple[Path, Format]] = {}
    for name in names:
        for path in _matches(name):
            for file, format in _traces_at(path):
                files.setdefault(file.resolve(), (file, format))
    builder = Builder()
    for format in FORMATS:
        if paths := [file for file, its_format in files.values() if its_format is format]:
            format.read(paths, builder)
    return builder.build()


def _matches(name: str) -> list[Path]:
    # A file whose own name holds `*`, `?` or `[` wins over the pattern.
    found = [name] if os.path.exists(name) else sorted(glob.glob(name))
    if not found:
        raise Error(f"{name}: no such file or folder. Check the path.")
    return [Path(match) for match in found]


def _traces_at(path: Path) -> list[tuple[Path, Format]]:
    if path.is_dir():
        index = path / package.INDEX
        found = _traces_at(index) if index.is_file() else list(_scan(path))
        if not found:
            raise Error(f"{path}: this folder holds no trace. {_what_we_read()}")
        return found
    head = _head(path)
    if _format_of(head) is None and package.recognises(head):
        return [(file, _require_format(file)) for file in package.listed_files(path)]
    return [(path, _require_format(path))]


def _scan(folder: Path) -> Iterator[tuple[Path, Format]]:
    """The traces directly in a folder. Other files are none of our business."""
    # Logs without an index are a recording whose launcher died, perhaps halfway through
    # writing the databases. The logs are the whole of it.
    if any((folder / control.FOLDER).glob(f"*{layout.SUFFIX}")):
        folder /= control.FOLDER
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise Error(f"{folder}: {error.strerror}. Check the folder's mode.") from None
    for path in paths:
        visible = (path.suffix == layout.SUFFIX or path.is_file()) and not path.name.startswith(".")
        if visible and (format := _format_of(_head(path))):
            yield path, format


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise Error(f"{path}: not a regular file. Save the trace to a file and name that.")
    with open_input(path) as file:
        return file.read(HEAD_BYTES)


def _format_of(head: bytes) -> Format | None:
    return next((format for format in FORMATS if format.recognises(head)), None)


def _require_format(path: Path) -> Format:
    head = _head(path)
    if not head.strip():
        raise Error(f"{path}: the file is empty. Its producer may have been killed; record again.")
    if (format := _format_of(head)) is None:
        raise Error(f"{path}: not a trace in a known format. {_what_we_read()}")
    return format


def _what_we_read() -> str:
    return f"longpole reads {', '.join(format.name for format in FORMATS)}, compressed or not."
