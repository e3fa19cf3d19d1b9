"""Typed wrappers for native/host/pages, which reads and writes SQLite's tables by their pages."""

from __future__ import annotations

import ctypes
import enum
import os
import struct
from collections.abc import Iterator, Sequence
from ctypes import c_int64, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longpole.columns.bindings import Library, Words, address
from longpole.columns.dtypes import I64
from longpole.columns.loops import HASH_SEED

_HEADER = struct.Struct(">16xHxxB3xII24xI32xI4x")
_CHANGES, _PAGE_COUNT, _COUNT_VALID_FOR = 24, 28, 92
"""Places in the header."""
_UTF8 = 1


class ColumnType(enum.IntEnum):
    """How to read or write a column, as `enum lp_type` in pages.h."""

    SKIPPED = 0
    INTEGER = 1
    REAL = 2
    TEXT = 3


class _Status(enum.IntEnum):
    MORE = 0
    END = 1
    UNUSUAL = 2
    DAMAGED = 3
    FAILED = 4


class Unusual(Exception):
    """The next row is of a kind that only SQLite can read. The caller should go on with SQL."""


class Damaged(Exception):
    """The file breaks the rules of the format. The message says where."""


class FileLayout(ctypes.Structure):
    """An open database file, and the size and number of its pages."""

    _fields_ = tuple((n, c_int64) for n in ("descriptor", "page_size", "usable_size", "page_count"))


class _TextsStruct(ctypes.Structure):
    _fields_ = ("count", c_int64), ("bounds", c_void_p), ("bytes", c_void_p)


class _BatchStruct(ctypes.Structure):
    _fields_ = (
        ("capacity", c_int64),
        ("values", c_void_p),
        ("count", c_int64),
        ("page", c_int64),
        ("texts", _TextsStruct),
    )


_NO_TEXTS = _TextsStruct()


class _ColumnStruct(ctypes.Structure):
    _fields_ = ("type", c_int64), ("values", c_void_p), ("step", c_int64), ("texts", _TextsStruct)


class Texts(Sequence[str]):
    """UTF-8 texts stored end to end. Each is decoded only when it is asked for."""

    def __init__(self, data: bytes, bounds: I64) -> None:
        self.data, self.bounds = data, bounds

    @classmethod
    def of(cls, texts: Sequence[str]) -> Texts:
        encoded = [text.encode() for text in texts]
        return cls(b"".join(encoded), np.cumsum([0, *map(len, encoded)], dtype=np.int64))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        start, stop = self.bounds.item(index), self.bounds.item(index + 1)
        return self.data[start:stop].decode(errors="replace")


class Column(NamedTuple):
    """A column to write. Those of text have indices into `texts` as their values."""

    type: ColumnType
    values: NDArray[Any]
    """One for each row, or one for all."""
    texts: Texts = Texts.of([])


class _ReaderStruct(ctypes.Structure):
    """Only C looks inside."""


_LIBRARY = Library(
    "pages",
    lp_file=FileLayout,
    lp_texts=_TextsStruct,
    lp_batch=_BatchStruct,
    lp_column=_ColumnStruct,
    lp_reader=_ReaderStruct,
    lp_child=Words(np.int64, 2),
)
_open_table = _LIBRARY.function(
    """struct lp_reader *lp_open_table(const struct lp_file *file, int64_t root, int64_t columns,
        const uint8_t types[columns], int64_t least_columns, uint64_t seed)"""
)
_read_rows = _LIBRARY.function(
    "enum lp_status lp_read_rows(struct lp_reader *reader, struct lp_batch *batch)"
)
_close_table = _LIBRARY.function("void lp_close_table(struct lp_reader *reader)")
_write_leaves = _LIBRARY.function(
    """int64_t lp_write_leaves(struct lp_file *file, int64_t rows, const int64_t rowids[rows],
        int64_t width, const struct lp_column *columns, struct lp_child leaves[rows])"""
)
_append_pages = _LIBRARY.function(
    """int64_t lp_append_pages(struct lp_file *file, int64_t count, int64_t size,
        const uint8_t pages[count * size], int64_t numbers[count])"""
)
_write_tree = _LIBRARY.function(
    """int64_t lp_write_tree(struct lp_file *file, int64_t root, int64_t count,
        struct lp_child children[count])"""
)


def layout_of(descriptor: int) -> FileLayout | None:
    """Read a database's header. Return None if it is of a kind that only SQLite can read."""
    header, size = os.pread(descriptor, _HEADER.size, 0), os.fstat(descriptor).st_size
    if len(header) < _HEADER.size:
        return None
    page_size, reserved, changes, page_count, encoding, valid_for = _HEADER.unpack(header)
    page_size = 1 << 16 if page_size == 1 else page_size
    if page_size - reserved < 480 or page_size.bit_count() != 1:
        return None
    if not page_count or changes != valid_for:  # Very old versions keep no count.
        page_count = -(-size // page_size)
    if size < page_count * page_size:
        raise Damaged(f"it is cut off after {size:,} of {page_count * page_size:,} bytes")
    return (
        FileLayout(descriptor, page_size, page_size - reserved, page_count)
        if encoding == _UTF8
        else None
    )


def read(
    file: FileLayout, root: int, types: Sequence[ColumnType], least_columns: int, capacity: int
) -> Iterator[tuple[I64, Texts]]:
    """Yield the rows of the table whose tree starts at the page `root`, in batches.

    A batch has the rowids and then each column that is not skipped. It overwrites the batch before.
    """
    values = np.empty((1 + sum(map(bool, types)), capacity), np.int64)
    batch, status = _BatchStruct(capacity, address(values, np.int64, written=True)), _Status.MORE
    reader = _open_table(
        file, root, len(types), np.array(types, np.uint8), least_columns, HASH_SEED
    )
    if not reader:
        raise MemoryError
    try:
        while status == _Status.MORE:
            status = _read_rows(reader, batch)
            if status == _Status.FAILED:
                raise _os_error(ctypes.get_errno())
            if status == _Status.DAMAGED:
                raise Damaged(f"page {batch.page:,}, at byte {(batch.page - 1) * file.page_size:,}")
            if batch.count:
                yield values[:, : batch.count], _copy(batch.texts)
    finally:
        _close_table(reader)
    if status == _Status.UNUSUAL:
        raise Unusual


def _copy(texts: _TextsStruct) -> Texts:
    bounds = np.frombuffer(ctypes.string_at(texts.bounds, 8 * (texts.count + 1)), np.int64)
    return Texts(ctypes.string_at(texts.bytes, int(bounds[-1])) if texts.count else b"", bounds)


def write_leaves(file: FileLayout, rowids: I64, columns: Sequence[Column]) -> I64:
    """Append the rows to the file as leaf pages. Return each leaf's page number and last rowid.

    Two rows or more take at least two leaves.
    """
    rowids, leaves = np.ascontiguousarray(rowids, np.int64), np.empty((len(rowids), 2), np.int64)
    values = [np.ascontiguousarray(column.values, np.int64) for column in columns]
    described = (_ColumnStruct * len(columns))()
    for place, (own, (type, _, texts)) in enumerate(zip(values, columns, strict=True)):
        if len(own) not in (1, len(rowids)):
            raise ValueError("the columns differ in length")
        text = _described(texts) if type is ColumnType.TEXT else _NO_TEXTS
        described[place] = _ColumnStruct(type, address(own, np.int64), len(own) > 1, text)
    count = _write_leaves(file, len(rowids), rowids, len(columns), described, leaves)
    return leaves[: _checked(count)].copy()


def _described(texts: Texts) -> _TextsStruct:
    data = address(np.frombuffer(texts.data, np.uint8), np.uint8)
    return _TextsStruct(len(texts), address(texts.bounds, np.int64), data)


def append_pages(file: FileLayout, data: bytes) -> list[int]:
    """Append whole pages that refer to no others. Return their numbers."""
    numbers, pages = np.empty(len(data) // file.page_size, np.int64), np.frombuffer(data, np.uint8)
    _checked(_append_pages(file, len(numbers), file.page_size, pages, numbers))
    return list(numbers.tolist())


def write_tree(file: FileLayout, root: int, leaves: Sequence[I64]) -> None:
    """Write the interior pages over these leaves, with the top one at the page `root`."""
    children = np.concatenate(leaves)
    _checked(_write_tree(file, root, len(children), children))


def write_header(file: FileLayout) -> None:
    """Store the new page count. Raise the change counter too, so that open connections reread."""
    changes = int.from_bytes(os.pread(file.descriptor, 4, _CHANGES), "big") + 1
    fields = {_CHANGES: changes, _COUNT_VALID_FOR: changes, _PAGE_COUNT: file.page_count}
    for place, value in fields.items():
        os.pwrite(file.descriptor, value.to_bytes(4, "big"), place)


def _checked(result: int) -> int:
    if result < 0:
        raise _os_error(-result)
    return result


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
