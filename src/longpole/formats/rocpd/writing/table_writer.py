"""Filling the tables of one recording, from rows or from columns."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from longpole.columns import pages
from longpole.columns.arrays import is_constant, or_else
from longpole.columns.dtypes import F64, I64, NULL, Ints
from longpole.columns.pages import ColumnType
from longpole.columns.tables import Text
from longpole.formats.common.sqlite import BATCH
from longpole.formats.rocpd import completion, schema
from longpole.formats.rocpd.writing.storage import Storage

Values = Ints | F64 | Text | int | str | None
_FEW_ROWS = 64
"""SQLite inserts so many sooner than pages are begun. A tree of pages needs at least two."""
_MAY_BE_NUMBER = re.compile(r"\s*[-+.\d]")


class TableWriter:
    def __init__(self, storage: Storage, guid: str, version: schema.Version) -> None:
        self._storage, self._guid, self._schema = storage, guid, schema.tables_of(version)
        self._last_ids: dict[str, int] = {}
        self._small: dict[str, list[dict[str, Any]]] = {}
        self._times: list[int] = []
        """The first and the last of each table of events."""

    def rows(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """A small table, row by row. A column left out gets its default."""
        usual = {c.name: c.default for c in self._schema[table]}
        usual |= {} if table == "metadata" else {"guid": self._guid}
        known = self._small.setdefault(table, [])
        known += [{"id": id, **usual, **row} for id, row in enumerate(rows, len(known) + 1)]

    def columns(self, table: str, **columns: Values) -> None:
        """A large table. A scalar fills its column; NULL in a required column becomes 0."""
        count = max(len(c) for c in columns.values() if isinstance(c, np.ndarray))
        if not count:
            return
        known = {column.name: column for column in self._schema[table]}
        ids = self._ids(table, columns.pop("id", None), count)
        if unknown := columns.keys() - known.keys():
            raise TypeError(f"{table} has no column {min(unknown)}")
        if table in schema.TIMED:
            first, last = (columns[name] for name in schema.TIMED[table])
            self._times += int(np.min(first)), int(np.max(last))  # type: ignore[arg-type]
        guid = schema.SchemaColumn("guid", "TEXT", default=self._guid)
        if count <= _FEW_ROWS:
            needed = {name: None for name, c in known.items() if c.required and c.default is None}
            columns = needed | columns
            listed = [_listed(known[name], values, count) for name, values in columns.items()]
            rows = zip(ids.tolist(), [self._guid] * count, *listed, strict=True)
            self._storage.insert(table, ["id", "guid", *columns], rows)
            return
        filled = {c: _filled(c, columns.get(c.name, c.default)) for c in (guid, *known.values())}
        is_plain = all(itertools.starmap(_is_stored_as_it_is, filled.items()))
        if is_plain and self._storage.can_append(table, ids):
            self._storage.append(table, ids, list(map(_encoded, filled.values())))
        else:
            names = ["id", *(column.name for column in filled)]
            self._storage.insert(table, names, _rows([ids, *filled.values()], count))

    def finish(self) -> None:
        """Hand over the small tables, with what AMD's tools need of them."""
        completion.complete_rows(
            self._small, min(self._times, default=0), max(self._times, default=0)
        )
        for table, rows in self._small.items():
            if rows:
                self._storage.insert(table, list(rows[0]), (tuple(row.values()) for row in rows))

    def _ids(self, table: str, given: Values, count: int) -> I64:
        last = self._last_ids.get(table)
        ids = given if isinstance(given, np.ndarray) else (last or 0) + 1 + np.arange(count)
        self._last_ids[table] = int(ids.max(initial=NULL if last is None else last))
        return ids.astype(np.int64, copy=False)


_Filled = Ints | F64 | Text
"""A value for each row, or one for all. A Text lists only what it uses."""


def _filled(column: schema.SchemaColumn, values: Values | float) -> _Filled:
    if isinstance(values, str):
        values = Text(np.zeros(1, np.int64), [values])
    if isinstance(values, Text):
        used: list[str] = []
        index = values.interned(lambda text: used.append(text) or len(used) - 1)  # type: ignore[func-returns-value]
        return Text(index[:1] if is_constant(index) else index, used)
    numbers = np.atleast_1d(NULL if values is None else values)
    numbers = numbers[:1] if is_constant(numbers) else numbers
    return or_else(numbers, 0) if column.required and numbers.min() == NULL else numbers


def _listed(column: schema.SchemaColumn, values: Values, count: int) -> list[Any]:
    """The same as a list with a value for each row."""
    listed: list[Any] = values.tolist() if isinstance(values, Text | np.ndarray) else [values]
    if not isinstance(values, Text):
        missing = 0 if column.required else None
        listed = [missing if value is None or value == NULL else value for value in listed]
    return listed if len(listed) == count else listed * count


def _is_stored_as_it_is(column: schema.SchemaColumn, values: _Filled) -> bool:
    """Whether SQLite would neither convert nor refuse any of them."""
    if column.unique:
        return False
    if not isinstance(values, Text):
        if column.is_text:
            return not column.required and bool((values == NULL).all())
        return (values.dtype == float) == (column.type == "REAL")
    if (column.required and values.index.min() < 0) or not column.is_text:
        return False
    if column.allowed:
        return set(values.texts) <= set(column.allowed)
    return column.type == "TEXT" or not any(map(_MAY_BE_NUMBER.match, values.texts))


def _encoded(values: _Filled) -> pages.Column:
    if isinstance(values, Text):
        return pages.Column(ColumnType.TEXT, values.index, pages.Texts.of(values.texts))
    if values.dtype == float:
        return pages.Column(ColumnType.REAL, values.view(np.int64))
    return pages.Column(ColumnType.INTEGER, values)


def _rows(columns: list[_Filled], count: int) -> Iterator[tuple[Any, ...]]:
    def listed(values: _Filled) -> list[Any]:
        if isinstance(values, Text) or values.dtype == float:
            return values.tolist()
        return [None if number == NULL else number for number in values.tolist()]

    for first in range(0, count, BATCH):
        size = min(BATCH, count - first)
        batch = (
            listed(c[first : first + size]) if len(c) > 1 else listed(c) * size for c in columns
        )
        yield from zip(*batch, strict=True)
