"""Reading one recording's tables, whatever its version."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from longpole.columns.dtypes import I32, Columns
from longpole.columns.loops import Numbering
from longpole.columns.pages import ColumnType
from longpole.columns.tables import Text
from longpole.errors import Error
from longpole.formats.common.batches import Batch, with_interned
from longpole.formats.common.sqlite import Database, open_database
from longpole.formats.rocpd import extensions, schema

_METADATA = "rocpd_metadata"


def suffixes(tables: Sequence[str]) -> list[str]:
    """One for each set of tables in a file: several, if files were merged."""
    found = [name.removeprefix(_METADATA) for name in tables if name.startswith(_METADATA)]
    # rocmProfileData's files have a table of that name too.
    others = {name.removeprefix("rocpd_api") for name in tables if name.startswith("rocpd_api")}
    return [suffix for suffix in found if suffix not in others]


@dataclass
class Folded:
    """A table in little memory. A row's shape is its values in the columns that seldom vary."""

    columns: Columns
    shape: I32
    shapes: Batch
    """The distinct shapes, as they first appear."""


class TableReader:
    """Reads by column name. A table or column that this version lacks is empty or its default."""

    def __init__(self, database: Database, suffix: str) -> None:
        self.path, self.database, self.suffix = database.path, database, suffix
        self.metadata = {row["tag"]: row["value"] or "" for row in self.rows("metadata")}
        given = self.metadata.get("schema_version", "")
        self.version = schema.parse_version(given) or ()
        if self.version[:1] != (3,):
            raise Error(
                f"{self.path}: rocpd schema version {given or 'missing'}; longpole reads version 3. "
                "Record with a rocprofv3 that writes version 3, or upgrade longpole."
            )

    def rows(self, table: str) -> list[dict[str, Any]]:
        """A small table, row by row."""
        types = _types(table)
        numbers = [name for name, type in types.items() if type != ColumnType.TEXT]
        texts = [name for name, type in types.items() if type == ColumnType.TEXT] + ["guid"]
        return self.database.rows(self._name(table), numbers, texts, _defaults(table))

    def by_id(self, table: str) -> dict[int, dict[str, Any]]:
        """Nothing can refer to a row without an id."""
        return {row["id"]: row for row in self.rows(table) if row["id"] is not None}

    def columns(
        self, table: str, intern: Callable[[str], int], names: Iterable[str] = ()
    ) -> Columns:
        """A large table as arrays: all of its columns, unless some are named."""
        return self.scan(table, names, lambda batch: with_interned(batch, intern))

    def folded(
        self, table: str, kept: Sequence[str], folded: Sequence[str], stop: threading.Event
    ) -> Folded:
        """It shares nothing, so another thread can do it until it is told to stop."""
        numbering, texts = Numbering(len(folded)), dict[str, int]()

        def digest(batch: Batch) -> dict[str, Any]:
            if stop.is_set():
                raise KeyboardInterrupt
            rows = with_interned(batch, lambda text: texts.setdefault(text, len(texts)))
            return {n: rows[n] for n in kept} | {"": numbering.add(*(rows[n] for n in folded))}

        columns: dict[str, Any] = self.scan(table, [*kept, *folded], digest)
        shapes = {
            name: Text(values, list(texts)) if _types(table)[name] == ColumnType.TEXT else values
            for name, values in zip(folded, numbering.rows.T.copy(), strict=True)
        }
        return Folded(columns, columns.pop(""), shapes)

    def scan(self, table: str, names: Iterable[str], digest: Callable[[Batch], Batch]) -> Columns:
        types = _types(table)
        wanted = {name: types[name] for name in names} or types
        return self.database.scan(self._name(table), wanted, digest, _defaults(table))

    def has_rows(self, table: str) -> bool:
        return self.database.has_rows(self._name(table))

    def identity(self) -> tuple[object, ...]:
        """Equal for copies of a recording, but also for parts that were cut from one."""
        process = next(iter(self.rows("info_process")), {})
        return process.get("guid"), process.get("pid"), process.get("start")

    def guids(self) -> list[str | None]:
        """Those by which a side file knows its processes."""
        members = extensions.read_metadata(self.path, self.metadata).members
        return (
            [m.guid for m in members]
            if members
            else [row["guid"] for row in self.rows("info_process")]
        )

    def checksum(self) -> tuple[int, ...]:
        ends = ((table, end) for table, (_, end) in schema.TIMED.items())
        return tuple(int(self.columns(table, len, [end])[end].sum()) for table, end in ends)

    @cached_property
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
        for table in self.stored_tables:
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


@cache
def _types(table: str) -> dict[str, ColumnType]:
    return {"id": ColumnType.INTEGER} | {
        c.name: ColumnType.TEXT
        if c.is_text
        else ColumnType.REAL
        if c.type == "REAL"
        else ColumnType.INTEGER
        for c in schema.ANY_VERSION[table]
    }


@cache
def _defaults(table: str) -> dict[str, object]:
    return {column.name: column.default for column in schema.ANY_VERSION[table]}


def recordings_in(database: Database) -> list[TableReader]:
    return [TableReader(database, suffix) for suffix in suffixes(list(database.tables))]


class Duplicates:
    """Tells the recordings that are given twice. It reads their events only where it has to."""

    def __init__(self) -> None:
        self._unchecked: dict[object, tuple[Path, str] | None] = {}
        self._checked: dict[object, Path] = {}

    def original_of(self, tables: TableReader) -> Path | None:
        identity = tables.identity()
        if identity not in self._unchecked:
            self._unchecked[identity] = tables.path, tables.suffix
            return None
        if first := self._unchecked[identity]:
            with open_database(first[0]) as database:
                self._checked[identity, TableReader(database, first[1]).checksum()] = first[0]
            self._unchecked[identity] = None
        original = self._checked.get(key := (identity, tables.checksum()))
        self._checked.setdefault(key, tables.path)
        return original
