"""Putting rows into the tables of a file: large tables by their pages, and the rest through SQLite."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

import numpy as np

from longpole import progress
from longpole.columns import pages
from longpole.columns.arrays import is_sorted
from longpole.columns.dtypes import I64, NULL
from longpole.columns.pages import Column, ColumnType
from longpole.formats.common.sqlite import BATCH, uses_pages
from longpole.formats.common.sqlite_connections import quoted

_IN_PLACE_OF_KEY = Column(ColumnType.INTEGER, np.array([NULL]))
"""SQLite stores a primary key apart from its row, which has a NULL for it."""


def insert(
    connection: sqlite3.Connection, table: str, names: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    listed, places = ", ".join(map(quoted, names)), ", ".join("?" * len(names))
    connection.executemany(f"INSERT INTO {quoted(table)} ({listed}) VALUES ({places})", rows)


class Storage:
    """Pages are written at once. Rows that are for SQLite wait until all trees are whole.

    The file has the tables already, empty, and `name_of` gives their names there. Each begins with an
    `id`. That is its primary key if `has_keys`, and otherwise it may repeat.
    """

    def __init__(
        self, file: IO[bytes], title: str, name_of: Callable[[str], str], has_keys: bool = True
    ) -> None:
        self._file = pages.layout_of(file.fileno()) if uses_pages() else None
        self._title, self._name_of, self._has_keys = title, name_of, has_keys
        self._waiting: list[tuple[str, Sequence[str], Iterable[Sequence[Any]]]] = []
        self._leaves = defaultdict[str, list[I64]](list)

    def insert(self, table: str, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self._waiting.append((table, names, rows))

    def can_append(self, table: str, ids: I64) -> bool:
        """A tree grows only at its end."""
        is_later = not self._has_keys or table not in self._leaves or ids.min() > self._last(table)
        return self._file is not None and is_later

    def append(self, table: str, ids: I64, columns: list[Column]) -> None:
        """At least two rows, with all the columns after `id`."""
        assert self._file
        order = None if is_sorted(ids) else np.argsort(ids)
        if not np.diff(ids if order is None else ids[order]).all():
            raise ValueError(f"the ids of {table} repeat")
        columns = [
            _IN_PLACE_OF_KEY if self._has_keys else Column(ColumnType.INTEGER, ids),
            *columns,
        ]
        step = 4 * BATCH
        with progress.stage(f"{self._title}: {table}", len(ids)) as stage:
            for first in range(0, len(ids), step):
                rows = slice(first, first + step) if order is None else order[first : first + step]
                batch = [
                    Column(c.type, c.values[rows], c.texts) if len(c.values) > 1 else c
                    for c in columns
                ]
                keys = ids[rows]
                keys = keys if self._has_keys else self._last(table) + 1 + np.arange(len(keys))
                self._leaves[table].append(pages.write_leaves(self._file, keys, batch))
                stage.done = first

    def finish(self, connection: sqlite3.Connection) -> None:
        if self._file and self._leaves:
            roots = dict(connection.execute("SELECT name, rootpage FROM sqlite_master"))
            for table, leaves in self._leaves.items():
                pages.write_tree(self._file, roots[self._name_of(table)], leaves)
            pages.write_header(self._file)
        connection.execute("BEGIN")
        if self._has_keys:
            last_ids = [(self._name_of(t), max(0, self._last(t))) for t in self._leaves]
            insert(connection, "sqlite_sequence", ["name", "seq"], last_ids)
        for table, names, rows in self._waiting:
            insert(connection, self._name_of(table), names, rows)
        connection.execute("COMMIT")

    def _last(self, table: str) -> int:
        """The key of the last row that was appended, or 0."""
        return int(self._leaves[table][-1][-1, 1]) if table in self._leaves else 0
