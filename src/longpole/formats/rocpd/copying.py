"""Copying recordings between databases row for row, with the tables and columns that we do not know."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from longpole.errors import Error
from longpole.formats.common.guids import unique_guid
from longpole.formats.common.sqlite import open_database
from longpole.formats.common.sqlite_connections import literal, quoted, read_only_uri
from longpole.formats.rocpd import extensions, schema
from longpole.formats.rocpd.schema import SchemaColumn, Version
from longpole.formats.rocpd.tables import Duplicates, TableReader, recordings_in
from longpole.ingest.repeats import repeated
from longpole.model.system import Clock
from longpole.notices import Notice
from longpole.progress import Stage

_INPUT = "input"


@dataclass(frozen=True)
class Layout:
    """Of one recording in the output."""

    guid: str
    """Its own, unless another recording has that."""
    version: Version
    tables: dict[str, list[SchemaColumn]]
    """All that its version should have, and all that it has. Without `id` and `guid`."""


@dataclass(frozen=True)
class SourceRecording(Layout):
    """Its rows can be selected while its file is attached."""

    source: TableReader

    def select(self, table: str, columns: Sequence[SchemaColumn]) -> str:
        name = f"rocpd_{table}{self.source.suffix}"
        stored = self.source.database.column_types(name)
        guid = SchemaColumn("guid", default=self.guid)
        listed = [
            _value(c, c.name in stored and c is not guid) for c in with_keys(table, columns, guid)
        ]
        return f"SELECT {', '.join(listed)} " + (
            f"FROM {_INPUT}.{quoted(name)} NOT INDEXED" if stored else "WHERE 0"
        )

    def copy(self, connection: sqlite3.Connection, table: str, target: str) -> None:
        if self.source.database.is_empty(f"rocpd_{table}{self.source.suffix}"):
            return
        columns = self.tables[table]
        names = ", ".join(quoted(column.name) for column in with_keys(table, columns))
        try:
            connection.execute(
                f"INSERT INTO main.{quoted(target)} ({names}) {self.select(table, columns)}"
            )
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.OperationalError) and "malformed" not in str(error):
                raise
            raise Error(
                f"{self.source.path}: its table {table} is damaged ({error}). "
                "`longpole convert -f rocpd` may be able to repair it."
            ) from None


def with_keys(
    table: str, columns: Sequence[SchemaColumn], guid: SchemaColumn | None = None
) -> list[SchemaColumn]:
    return [
        SchemaColumn("id"),
        *[guid or SchemaColumn("guid", "TEXT")] * (table != "metadata"),
        *columns,
    ]


def recordings(
    connection: sqlite3.Connection, paths: Iterable[Path], warnings: list[Notice], stage: Stage
) -> Generator[SourceRecording]:
    """Attach each file in turn, since SQLite allows only ten at once."""
    copies, guids, clocks = Duplicates(), set[str](), set[object]()
    for number, path in enumerate(paths):
        with open_database(path) as database:
            stage.done = number
            warnings += database.warnings
            connection.execute(f"ATTACH ? AS {_INPUT}", [read_only_uri(database.plain)])
            for source in recordings_in(database):
                if original := copies.original_of(source):
                    warnings.append(repeated(path, original))
                    continue
                for table in source.stored_tables:
                    database.check(f"rocpd_{table}{source.suffix}")
                facts = extensions.read_metadata(path, source.metadata)
                warnings += facts.notices()
                warnings += [w for member in facts.members or [] for w in member.facts.notices()]
                hosts = tuple(node["machine_id"] for node in source.rows("info_node"))
                clocks.add(hosts if facts.clock is Clock.BOOT else facts.clock)
                guids.add(guid := _guid(source, guids))
                version = max(source.version, schema.VERSION)
                yield SourceRecording(guid, version, _tables(source, version), source)
            connection.execute(f"DETACH {_INPUT}")
    if len(clocks) > 1:
        message = (
            f"Times are as {len(clocks):,} clocks recorded them. `convert -f rocpd` aligns them."
        )
        warnings.append(Notice("unaligned_clocks", message))


def columns_of_all(found: Iterable[Layout]) -> dict[str, list[SchemaColumn]]:
    tables: dict[str, dict[str, SchemaColumn]] = {}
    for recording in found:
        for table, columns in recording.tables.items():
            tables.setdefault(table, {}).update({column.name: column for column in columns})
    return {table: list(columns.values()) for table, columns in tables.items()}


def _guid(source: TableReader, taken: set[str]) -> str:
    # rocprof-sys leaves a placeholder in the metadata, and the real one in the rows.
    process = next(iter(source.rows("info_process")), {})
    given = process.get("guid") or ""
    if re.fullmatch("[0-9a-f-]{32,36}", given) and given not in taken:
        return str(given)
    return unique_guid(None, taken, process.get("start") or 0, (source.identity(), len(taken)))


def _tables(source: TableReader, version: Version) -> dict[str, list[SchemaColumn]]:
    tables = {table: list(columns) for table, columns in schema.tables_of(version).items()}
    for table in source.stored_tables:
        columns = tables.setdefault(table, [])
        known = {"id", "guid", *(column.name for column in columns)}
        for name, type in source.database.column_types(f"rocpd_{table}{source.suffix}").items():
            if name.lower() not in known:
                columns.append(
                    SchemaColumn(name, type if re.fullmatch("[A-Za-z]+", type) else "BLOB")
                )
    return tables


def _value(column: SchemaColumn, is_stored: bool) -> str:
    name, default = quoted(column.name), literal(column.default)
    if is_stored and column.required and column.default is not None:
        return f"coalesce({name}, {default}) AS {name}"
    return name if is_stored else f"{default} AS {name}"
