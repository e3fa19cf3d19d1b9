"""Merged rocpd files: each recording keeps its own tables, and the views join them."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from longpole import progress
from longpole.formats.common.sqlite_connections import literal, quoted
from longpole.formats.rocpd import completion, copying, privacy, schema, views, writer
from longpole.formats.rocpd.copying import Layout, SourceRecording
from longpole.formats.rocpd.output import create_database, filling
from longpole.formats.rocpd.writing.catalogue import Catalogue
from longpole.formats.rocpd.writing.storage import insert
from longpole.model.trace import Trace
from longpole.notices import Notice

_MOST_TERMS = 400
"""SQLite refuses a compound SELECT of more than 500."""


def merge(paths: Sequence[Path], output: Path) -> list[Notice]:
    """Copy the files' recordings row for row."""
    warnings: list[Notice] = []
    has_environment: list[bool] = []
    with (
        progress.stage("Merging", len(paths)) as stage,
        create_database(output, lambda _: any(has_environment)) as (connection, file),
    ):
        catalogue, added = Catalogue(connection, file), list[Layout]()
        with closing(copying.recordings(connection, paths, warnings, stage)) as found:
            for recording in found:
                added.append(recording)
                with catalogue.adding(recording):
                    _copy(connection, recording)
                    has_environment.append(privacy.lists_environment(connection))
        _create_views(connection, added)
        catalogue.finish()
    return warnings


def write_merged(trace: Trace, output: Path) -> None:
    """Write what merging the trace's package would give."""
    recordings = writer.Recordings(trace)
    with (
        progress.stage(title := "Merging", len(recordings)) as stage,
        create_database(output, lambda _: writer.has_environment(trace)) as (connection, file),
    ):
        catalogue, added = Catalogue(connection, file), list[Layout]()
        for stage.done, recording in enumerate(recordings):
            guid, version = recording.guid, recording.version
            added.append(Layout(guid, version, schema.tables_of(version)))
            with (
                catalogue.adding(added[-1]),
                filling(connection, file, title, guid, version) as tables,
            ):
                recording.write_into(tables)
        _create_views(connection, added)
        catalogue.finish()


def _create_views(connection: sqlite3.Connection, copied: list[Layout]) -> None:
    for table, columns in copying.columns_of_all(copied).items():
        selects = [_select(r, table, columns) for r in copied if table in r.tables]
        connection.execute(views.create_view(f"rocpd_{table}", _union(selects)))
    for name, select in views.data_views({recording.version for recording in copied}).items():
        connection.execute(views.create_view(name, select))


def _copy(connection: sqlite3.Connection, recording: SourceRecording) -> None:
    connection.execute("BEGIN")
    for table in recording.tables:
        if table != "metadata":
            recording.copy(connection, table, schema.table_name(table, recording.guid))
    completion.complete(connection, recording.guid)
    completion.add_messages(connection, recording.guid)
    ours, theirs = schema.metadata(recording.version, recording.guid), recording.source.metadata
    tags = ours | {tag: value for tag, value in theirs.items() if tag not in ours or "time" in tag}
    insert(
        connection, schema.table_name("metadata", recording.guid), ["tag", "value"], tags.items()
    )
    connection.execute("COMMIT")


def _select(recording: Layout, table: str, columns: list[schema.SchemaColumn]) -> str:
    listed, own = "*", recording.tables[table]
    if own != columns:
        has = {column.name for column in copying.with_keys(table, own)}
        listed = ", ".join(
            quoted(c.name) if c.name in has else f"{literal(c.default)} AS {quoted(c.name)}"
            for c in copying.with_keys(table, columns)
        )
    return f"SELECT {listed} FROM {quoted(schema.table_name(table, recording.guid))}"


def _union(selects: list[str]) -> str:
    if len(selects) <= _MOST_TERMS:
        return "\nUNION ALL ".join(selects)
    groups = (selects[first : first + _MOST_TERMS] for first in range(0, len(selects), _MOST_TERMS))
    return _union([f"SELECT * FROM ({_union(group)})" for group in groups])
