"""Moving whole columns in and out of one recording's tables."""

from __future__ import annotations

import itertools
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from longpole.errors import Error
from longpole.formats import sqlite
from longpole.formats.files import atomic_output
from longpole.formats.rocpd import schema, views
from longpole.formats.sqlite import BATCH, Columns, Database, quoted
from longpole.model.columns import F64, NULL, Ints, Text

_METADATA = "rocpd_metadata"
Values = Ints | F64 | Text | int | str | None


def suffixes(tables: Sequence[str]) -> list[str]:
    """One for each set of tables in a file: several, if files were merged."""
    found = [name.removeprefix(_METADATA) for name in tables if name.startswith(_METADATA)]
    # rocmProfileData's files have a table of that name too.
    return [suffix for suffix in found if f"rocpd_api{suffix}" not in tables]


class TableReader:
    """Reads by column name. A table or column that this version lacks is empty or its default."""

    def __init__(self, path: Path, database: Database, suffix: str) -> None:
        self.path, self.database, self.suffix = path, database, suffix
        self.metadata = {row["tag"]: row["value"] or "" for row in self.rows("metadata")}
        given = self.metadata.get("schema_version", "")
        self.version = schema.parse_version(given) or ()
        if self.version[:1] != (3,):
            raise Error(
                f"{path}: rocpd schema version {given or 'missing'}; longpole reads version 3. "
                "Record with a rocprofv3 that writes version 3, or upgrade longpole."
            )

    def rows(self, table: str) -> list[dict[str, Any]]:
        """A small table, row by row."""
        columns = _with_id(table)
        numbers = [column.name for column in columns if not column.is_text]
        texts = [column.name for column in columns if column.is_text] + ["guid"]
        return self.database.rows(self._name(table), numbers, texts, _defaults(columns))

    def columns(self, table: str, intern: Callable[[str], int]) -> Columns:
        """A large table as arrays."""
        columns = _with_id(table)
        return self.database.columns(
            self._name(table),
            intern,
            integers=[c.name for c in columns if not c.is_text and c.type != "REAL"],
            texts=[c.name for c in columns if c.is_text],
            reals=[c.name for c in columns if c.type == "REAL"],
            defaults=_defaults(columns),
        )

    def identity(self) -> object:
        """Equal for copies of a recording. A guid is not enough: parts cut from one recording share it."""
        process = next(iter(self.rows("info_process")), {})
        timed = dict.fromkeys(
            ["region", "kernel_dispatch", "memory_copy", "memory_allocate"], "end"
        ) | {"sample": "timestamp"}
        ends = (self.database.total(self._name(table), column) for table, column in timed.items())
        return process.get("guid"), process.get("pid"), process.get("start"), *ends

    def stored_tables(self) -> list[str]:
        """The base names of all of its tables, those of versions that we do not know included."""
        return [
            name.removeprefix("rocpd_").removesuffix(self.suffix)
            for name in self.database.tables
            if name.endswith(self.suffix) and name.startswith("rocpd_")
        ]

    def unknown(self) -> list[str]:
        """The tables and columns that no version which we know has."""
        found = []
        for table in self.stored_tables():
            known = {"id", "guid", *(column.name for column in schema.ANY_VERSION.get(table, []))}
            extra = [
                f"{table}.{c}"
                for c in self.database.column_types(self._name(table))
                if c not in known
            ]
            found += extra if table in schema.ANY_VERSION else [table]
        return found

    def _name(self, table: str) -> str:
        return f"rocpd_{table}{self.suffix}"


def _with_id(table: str) -> list[schema.Column]:
    return [schema.Column("id"), *schema.ANY_VERSION[table]]


def _defaults(columns: list[schema.Column]) -> dict[str, object]:
    return {column.name: column.default for column in columns}


def recordings_in(path: Path, database: Database) -> list[TableReader]:
    return [TableReader(path, database, suffix) for suffix in suffixes(list(database.tables))]


class TableWriter:
    def __init__(self, connection: sqlite3.Connection, suffix: str) -> None:
        self._connection, self._suffix = connection, suffix

    def rows(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """A small table, row by row. The rows have the same keys."""
        if rows:
            self._insert(table, list(rows[0]), (tuple(row.values()) for row in rows))

    def metadata(self, tags: Mapping[str, str]) -> None:
        self.rows("metadata", [{"tag": tag, "value": value} for tag, value in tags.items()])

    def columns(self, table: str, **columns: Values) -> None:
        """A large table. A scalar fills its column; NULL in a required column becomes 0."""
        required = {column.name for column in schema.ANY_VERSION[table] if column.required}
        count = max(len(c) for c in columns.values() if isinstance(c, np.ndarray))
        for first in range(0, count, BATCH):
            rows = slice(first, first + BATCH)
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
        return column[rows].tolist()
    if not isinstance(column, np.ndarray):
        return itertools.repeat(column)
    if column.dtype == float:
        return column[rows].tolist()
    numbers = column[rows].astype(np.int64)
    if not (numbers == NULL).any():
        return numbers.tolist()
    return [(0 if required else None) if n == NULL else n for n in numbers.tolist()]


@contextmanager
def create_database(path: Path) -> Iterator[sqlite3.Connection]:
    """A new file, which gets its name only if the block succeeds."""
    try:
        with (
            atomic_output(path) as scratch,
            closing(sqlite.connect(scratch.resolve().as_uri())) as connection,
        ):
            # The scratch file is synced and renamed as a whole, so SQLite need not guard it.
            connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            yield connection
            connection.commit()
    except sqlite3.OperationalError as error:
        raise Error(f"cannot write {path}: {error}. Choose a folder with more space.") from None


@contextmanager
def create_recording(path: Path, guid: str, version: schema.Version) -> Iterator[TableWriter]:
    """A new file with the whole schema."""
    suffix = schema.suffix_of(guid)
    with create_database(path) as connection:
        connection.execute("BEGIN")
        for table, columns in schema.tables_of(version).items():
            connection.execute(schema.create_table(table, guid, columns))
        for table in schema.tables_of(version):
            everything = f"SELECT * FROM {quoted(f'rocpd_{table}{suffix}')}"
            connection.execute(views.create_view(f"rocpd_{table}", everything))
        for name, select in views.data_views({version}).items():
            connection.execute(views.create_view(name, select))
        yield TableWriter(connection, suffix)
