"""Moving whole columns in and out of one recording's tables. All SQLite access is here."""

from __future__ import annotations

import itertools
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from longpole.errors import Error
from longpole.formats.files import atomic_output, plain_file
from longpole.formats.rocpd import schema, views
from longpole.formats.rocpd.schema import quoted
from longpole.model.columns import F64, I64, NULL, Ints, signed

_BATCH = 1 << 16


class TableReader:
    """Reads by column name. A table or column that this version lacks is empty or its default."""

    def __init__(self, connection: sqlite3.Connection, suffix: str) -> None:
        self._connection, self.suffix = connection, suffix

    def rows(self, table: str) -> list[dict[str, Any]]:
        """A small table, row by row."""
        names = ["id", *(column.name for column in schema.TABLES[table])]
        names += [] if table == "metadata" else ["guid"]
        return [dict(zip(names, row, strict=True)) for row in self._select(table, names)]

    def columns(self, table: str, intern: Callable[[str], int]) -> dict[str, I64]:
        """A large table as arrays. Text goes through `intern`; a NULL is NULL, or -1 for text.

        A REAL column comes as the bits of its doubles.
        """
        columns = [schema.Column("id"), *schema.TABLES[table]]
        rows = self._select(table, [column.name for column in columns])
        parts: list[list[I64]] = [[np.empty(0, np.int64)] for _ in columns]
        while batch := list(itertools.islice(rows, _BATCH)):
            for column, part, values in zip(columns, parts, zip(*batch, strict=True), strict=True):
                convert = _reals if column.type == "REAL" else _integers
                part.append(_texts(values, intern) if _is_text(column) else convert(values))
        return {c.name: np.concatenate(part) for c, part in zip(columns, parts, strict=True)}

    def _select(self, table: str, names: list[str]) -> Iterator[tuple[Any, ...]]:
        full_name = f"rocpd_{table}{self.suffix}"
        # Only real tables: a view in someone else's file could run for ever.
        present = self._connection.execute(
            "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND t.name = ?",
            [full_name],
        )
        if not (stored := {name for (name,) in present}):
            return iter(())
        described = {column.name: column for column in schema.TABLES[table]}
        wanted, defaults = [], []
        for name in names:
            column = described.get(name, schema.Column(name))
            if name not in stored:
                defaults.append(column.default)
            value = quoted(name) if name in stored else "?"
            wanted.append(f"CAST({value} AS TEXT)" if _is_text(column) else value)
        query = f"SELECT {', '.join(wanted)} FROM {quoted(full_name)} ORDER BY rowid"
        return self._connection.execute(query, defaults)


def _is_text(column: schema.Column) -> bool:
    return column.type in ("TEXT", "JSONB")


def _texts(values: Sequence[str | None], intern: Callable[[str], int]) -> I64:
    codes = {text: -1 if text is None else intern(text) for text in dict.fromkeys(values)}
    return np.fromiter(map(codes.__getitem__, values), np.int64, len(values))


def _reals(values: Sequence[Any]) -> I64:
    return np.array([v if isinstance(v, int | float) else np.nan for v in values], float).view(
        np.int64
    )


def _integers(values: Sequence[Any]) -> I64:
    try:
        return np.array(values, np.int64)
    except (TypeError, ValueError, OverflowError):
        return np.array([_integer(value) for value in values], np.int64)


def _integer(value: Any) -> int:
    """rocprofv3's unsigned values past 2**63 come back as floats."""
    try:
        return NULL if value is None else signed(int(value))
    except (ValueError, OverflowError):
        return NULL


@contextmanager
def open_recordings(path: Path) -> Iterator[list[TableReader]]:
    """Each set of tables in a file: one, or several if files were merged."""
    try:
        with plain_file(path) as plain, closing(_connect_read_only(plain)) as connection:
            names = connection.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'rocpd_metadata*'"
            )
            yield [
                TableReader(connection, name.removeprefix("rocpd_metadata")) for (name,) in names
            ]
    except sqlite3.Error as error:
        raise Error(f"{path}: the database is damaged ({error}). Copy it again.") from None


def _connect_read_only(path: Path) -> sqlite3.Connection:
    # `immutable` takes no locks and creates no files, so read-only folders work. It would also
    # ignore changes that wait in a journal, so it is only for files that have none.
    journals = [Path(f"{path.resolve()}{ending}") for ending in ("-wal", "-journal")]
    pending = any(journal.exists() and journal.stat().st_size for journal in journals)
    mode = "mode=ro" if pending else "immutable=1"
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection


@dataclass(frozen=True)
class Text:
    """A column of text, as indices into a list. -1 is NULL."""

    index: Ints
    texts: Sequence[str]


Values = Ints | F64 | Text | int | str | None


class TableWriter:
    def __init__(self, connection: sqlite3.Connection, suffix: str) -> None:
        self._connection, self._suffix = connection, suffix

    def rows(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """A small table, row by row. The rows have the same keys."""
        if rows:
            self._insert(table, list(rows[0]), (tuple(row.values()) for row in rows))

    def columns(self, table: str, **columns: Values) -> None:
        """A large table. A scalar fills its column; NULL in a required column becomes 0."""
        required = {column.name for column in schema.TABLES[table] if column.required}
        count = max(len(c) for c in columns.values() if isinstance(c, np.ndarray))
        for first in range(0, count, _BATCH):
            rows = slice(first, first + _BATCH)
            batch = [_values(c, rows, name in required) for name, c in columns.items()]
            self._insert(table, list(columns), zip(*batch, strict=False))

    def _insert(self, table: str, names: list[str], rows: Iterator[tuple[Any, ...]]) -> None:
        self._connection.executemany(
            f"INSERT INTO {quoted(f'rocpd_{table}{self._suffix}')}"
            f" ({', '.join(map(quoted, names))}) VALUES ({', '.join('?' * len(names))})",
            rows,
        )


def _values(column: Values, rows: slice, required: bool) -> Any:
    if isinstance(column, Text):
        return [None if i < 0 else column.texts[i] for i in column.index[rows].tolist()]
    if not isinstance(column, np.ndarray):
        return itertools.repeat(column)
    if column.dtype == float:
        return column[rows].tolist()
    numbers = column[rows].astype(np.int64)
    if not (numbers == NULL).any():
        return numbers.tolist()
    return [(0 if required else None) if n == NULL else n for n in numbers.tolist()]


@contextmanager
def create_recording(path: Path, guid: str) -> Iterator[TableWriter]:
    """A new file with the whole schema. It gets its name only if the block succeeds."""
    suffix = schema.suffix_of(guid)
    try:
        with atomic_output(path) as scratch, closing(sqlite3.connect(scratch)) as connection:
            # The scratch file is synced and renamed as a whole, so SQLite need not guard it.
            connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
            for table in schema.TABLES:
                connection.execute(schema.create_table(table, guid))
            for view in views.create_views(suffix):
                connection.execute(view)
            yield TableWriter(connection, suffix)
            connection.commit()
    except sqlite3.OperationalError as error:
        raise Error(f"cannot write {path}: {error}. Choose a folder with more space.") from None
