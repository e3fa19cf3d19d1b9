"""Opening inputs whether they are compressed or not, and writing outputs whole or not at all."""

from __future__ import annotations

import bz2
import codecs
import gzip
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from longpole.errors import Error

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}


def decompressor(path: Path) -> Callable[..., Any] | None:
    with path.open("rb") as file:
        head = file.read(8)
    return next((open_ for magic, open_ in _DECOMPRESSORS.items() if head.startswith(magic)), None)


@contextmanager
def open_input(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed."""
    try:
        with (decompressor(path) or open)(path, "rb") as file:
            yield file
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise Error(f"{path}: the compressed data is damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise Error(f"{path}: {error.strerror or error}. Check the file and its mode.") from None


def as_utf8(data: bytes) -> bytes:
    """Undo what Windows editors and shells do to a text file."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def read_text(path: Path) -> tuple[bytes, list[str]]:
    """A whole text file as valid UTF-8, and what it took to make it so."""
    with open_input(path) as file:
        data = as_utf8(file.read())
    if not data.isascii() and (repaired := data.decode(errors="replace").encode()) != data:
        return repaired, ["Bytes that are not UTF-8 are shown as \ufffd."]
    return data, []


@contextmanager
def plain_file(path: Path) -> Iterator[Path]:
    """The path itself or a temporary decompressed copy, for readers that need to seek."""
    if decompressor(path) is None:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="longpole-") as folder:
        copy = Path(folder, "input")
        with open_input(path) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield copy


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """A private scratch file that takes the name `path` once the block has filled it."""
    if path.is_dir():
        raise Error(f"cannot write {path}: it is a folder. Name a file.")
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        scratch.unlink(missing_ok=True)
        scratch.touch(mode=0o600, exist_ok=False)
        try:
            yield scratch
            _sync(scratch)
            scratch.replace(path)
            _sync(path.parent)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise Error(
            f"cannot write {path}: {error.strerror or error}. Choose a writable folder with space."
        ) from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
