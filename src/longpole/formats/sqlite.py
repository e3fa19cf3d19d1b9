"""Reading other people's SQLite files: never changed, and none of their own SQL ever run."""

from __future__ import annotations

import itertools
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from longpole.errors import Error
from longpole.formats.files import plain_file
from longpole.model.columns import I64, NULL, signed

MAGIC = b"SQLite format 3\0"
BATCH = 1 << 16
Columns = dict[str, I64]


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def literal(value: str | float | None) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else repr(value)


def has_journal(path: Path) -> bool:
    journals = [Path(f"{path.resolve()}{ending}") for ending in ("-wal", "-journal")]
    return any(journal.exists() and journal.stat().st_size for journal in journals)


def read_only_uri(path: Path) -> str:
    # `immutable` takes no locks and creates no files, so read-only folders work. It would also
    # ignore changes that wait in a journal, so it is only for files that have none.
    return f"{path.resolve().as_uri()}?{'mode=ro' if has_journal(path) else 'immutable=1'}"


def connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, isolation_level=None)
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    try:
        with plain_file(path) as plain, closing(connect(read_only_uri(plain))) as connection:
            yield Database(connection)
    except sqlite3.Error as error:
        raise Error(f"{path}: the database is damaged ({error}). Copy it again.") from None


class Database:
    """Reads by name. A table that is absent is empty, and a column that is absent is its default."""

    def __init__(self, connection: sqlite3.Connection, schema: str = "main") -> None:
        self._connection, self._schema = connection, schema

    @cached_property
    def tables(self) -> dict[str, None]:
        """In order of creation. Only real ones: a view in someone else's file could run for ever."""
        listed = (
            f"SELECT name FROM {self._schema}.sqlite_master WHERE type = 'table' AND rootpage > 0"
        )
        return dict.fromkeys(name for (name,) in self._connection.execute(listed))

    def column_types(self, table: str) -> dict[str, str]:
        if table not in self.tables:
            return {}
        listed = "SELECT name, type FROM pragma_table_info(?, ?)"
        return dict(self._connection.execute(listed, [table, self._schema]))

    def rows(
        self,
        table: str,
        numbers: Sequence[str] = (),
        texts: Sequence[str] = (),
        defaults: Mapping[str, object] | None = None,
    ) -> list[dict[str, Any]]:
        """A small table, row by row. What should be a number but is not becomes None."""
        count = len(numbers)
        return [
            dict(zip([*numbers, *texts], [*map(_number, row[:count]), *row[count:]], strict=True))
            for row in self._select(table, numbers, texts, defaults or {})
        ]

    def columns(
        self,
        table: str,
        intern: Callable[[str], int],
        integers: Sequence[str],
        texts: Sequence[str] = (),
        reals: Sequence[str] = (),
        defaults: Mapping[str, object] | None = None,
    ) -> Columns:
        """A large table as arrays. Text goes through `intern`; a NULL is NULL, or -1 for text.

        Reals come as the bits of their doubles.
        """
        converters: dict[str, Callable[[Sequence[Any]], I64]] = {
            **dict.fromkeys(integers, _integers),
            **dict.fromkeys(reals, _reals),
            **dict.fromkeys(texts, lambda values: interned(values, intern)),
        }
        rows = self._select(table, [*integers, *reals], texts, defaults or {})
        parts: dict[str, list[I64]] = {name: [np.empty(0, np.int64)] for name in converters}
        while batch := list(itertools.islice(rows, BATCH)):
            for name, values in zip(converters, zip(*batch, strict=True), strict=True):
                parts[name].append(converters[name](values))
        return {name: np.concatenate(part) for name, part in parts.items()}

    def total(self, table: str, column: str) -> float:
        if column not in self.column_types(table):
            return 0
        query = f"SELECT total({quoted(column)} % 1000000007) FROM {self._schema}.{quoted(table)}"
        return float(self._connection.execute(query).fetchone()[0])

    def _select(
        self,
        table: str,
        numbers: Sequence[str],
        texts: Sequence[str],
        defaults: Mapping[str, object],
    ) -> Iterator[tuple[Any, ...]]:
        if not (stored := self.column_types(table)):
            return iter(())
        value = {name: quoted(name) if name in stored else "?" for name in [*numbers, *texts]}
        wanted = [value[name] for name in numbers] + [f"CAST({value[n]} AS TEXT)" for n in texts]
        return self._connection.execute(
            f"SELECT {', '.join(wanted)} FROM {self._schema}.{quoted(table)} ORDER BY rowid",
            [defaults.get(name) for name in value if name not in stored],
        )


def interned(values: Sequence[str | None], intern: Callable[[str], int]) -> I64:
    codes = {text: -1 if text is None else intern(text) for text in dict.fromkeys(values)}
    return np.fromiter(map(codes.__getitem__, values), np.int64, len(values))


def _reals(values: Sequence[Any]) -> I64:
    numbers = [value if isinstance(value, int | float) else np.nan for value in values]
    return np.array(numbers, float).view(np.int64)


def _integers(values: Sequence[Any]) -> I64:
    try:
        return np.array(values, np.int64)
    except (TypeError, ValueError, OverflowError):
        return np.array(
            [NULL if (n := _number(value)) is None else n for value in values], np.int64
        )


def _number(value: Any) -> int | None:
    """rocprofv3's unsigned values past 2**63 come back as floats."""
    try:
        return None if value is None else signed(int(value))
    except (ValueError, OverflowError):
        return None
