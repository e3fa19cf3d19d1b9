"""Running a user's SQL over rocpd files or a trace, as one database with AMD's views. No input changes."""

from __future__ import annotations

import itertools
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from longpole import progress
from longpole.columns.sheet import Sheet
from longpole.errors import Error
from longpole.formats.common.sqlite_connections import (
    is_interruption,
    literal,
    own_database,
    quoted,
)
from longpole.formats.rocpd import copying, schema, views, writer
from longpole.formats.rocpd.writing.storage import Storage
from longpole.formats.rocpd.writing.table_writer import TableWriter
from longpole.model.trace import Trace
from longpole.notices import Notice

_FREE_SPACE = "Check the free space in TMPDIR."
_REFERRED_TO = {
    c.references for table in schema.ANY_VERSION.values() for c in table if c.references
}


def run_on_files(
    paths: Sequence[Path], query: str, script: str | None, warnings: list[Notice]
) -> Sheet:
    with (
        progress.stage("Querying", len(paths)) as stage,
        own_database("") as connection,
        closing(copying.recordings(connection, paths, warnings, stage)) as found,
    ):
        with _failing_as("cannot open the inputs as one database", _FREE_SPACE):
            first = next(found)
            # A script may create views, which could not name anything in an attached file.
            if script or len(paths) > 1 or not _view_in_place(connection, first):
                _copy_all(connection, itertools.chain([first], found))
        stage.total = None
        return _answer(connection, query, script)


def run_on_trace(trace: Trace, query: str, script: str | None) -> Sheet:
    """The answer is the one that the trace's package would give."""
    recordings = writer.Recordings(trace)
    with (
        progress.stage(title := "Querying", len(recordings)) as stage,
        tempfile.NamedTemporaryFile(prefix="longpole-") as file,
        own_database(Path(file.name).resolve().as_uri()) as connection,
    ):
        with _failing_as("cannot open the inputs as one database", _FREE_SPACE):
            version, has_keys = writer.version_for(trace), len(recordings) == 1
            tables = _JointTables(connection, has_keys)
            tables.make_room(schema.tables_of(version))
            storage = Storage(file, title, _joint_name, has_keys)
            for stage.done, recording in enumerate(recordings):
                recording.write_into(own := TableWriter(storage, recording.guid, version))
                own.finish()
            storage.finish(connection)
            tables.finish({version})
        stage.total = None
        return _answer(connection, query, script)


def _answer(connection: sqlite3.Connection, query: str, script: str | None) -> Sheet:
    connection.set_authorizer(_authorise)
    with _failing_as("the script failed", "Correct it."):
        connection.executescript(script or "")
    with _failing_as("the query failed", "SELECT * FROM pragma_table_list lists the views."):
        cursor = connection.execute(query)
        return Sheet.from_rows([column[0] for column in cursor.description or ()], cursor)


def _view_in_place(connection: sqlite3.Connection, recording: copying.SourceRecording) -> bool:
    """Only if the file holds nothing else, so that each of its own views is hidden by one of ours."""
    selects = {
        f"rocpd_{table}": recording.select(table, c) for table, c in recording.tables.items()
    } | views.data_views({recording.version})
    source = recording.source
    stored = {f"rocpd_{table}{source.suffix}" for table in source.stored_tables}
    if source.database.names() - {*selects, *stored, "sqlite_sequence"}:
        return False
    for name, select in selects.items():
        connection.execute(views.create_view(name, select, temporary=True))
    return True


def _copy_all(connection: sqlite3.Connection, found: Iterator[copying.SourceRecording]) -> None:
    tables, versions = _JointTables(connection, has_keys=False), set()
    for recording in found:
        versions.add(recording.version)
        tables.make_room(recording.tables)
        for table in recording.tables:
            recording.copy(connection, table, _joint_name(table))
    tables.finish(versions)


def _joint_name(table: str) -> str:
    return f"rocpd_{table}"


class _JointTables:
    """One of each kind for all recordings, because SQLite is slow to join views that are unions.

    Ids can be their keys only if there is just one recording.
    """

    def __init__(self, connection: sqlite3.Connection, has_keys: bool) -> None:
        self._run, self._has_keys = connection.executescript, has_keys
        self._columns: dict[str, set[str]] = {}

    def make_room(self, tables: Mapping[str, list[schema.SchemaColumn]]) -> None:
        """Add the tables and columns that are new."""
        key = "id INTEGER PRIMARY KEY AUTOINCREMENT" if self._has_keys else "id INTEGER"
        for table, columns in tables.items():
            name, known = quoted(_joint_name(table)), self._columns.get(table, {"id"})
            new = [c for c in copying.with_keys(table, columns) if c.name not in known]
            definitions = [f"{quoted(c.name)} {c.type} DEFAULT {literal(c.default)}" for c in new]
            if table not in self._columns:
                self._run(f"CREATE TABLE main.{name} ({', '.join([key, *definitions])})")
            else:
                for definition in definitions:
                    self._run(f"ALTER TABLE main.{name} ADD COLUMN {definition}")
            self._columns[table] = known | {column.name for column in new}

    def finish(self, versions: set[schema.Version]) -> None:
        """Index the tables that rows refer to, and add AMD's views."""
        for table in () if self._has_keys else _REFERRED_TO & self._columns.keys():
            self._run(f"CREATE INDEX key_of_{table} ON {_joint_name(table)} (id, guid)")
        self._run("PRAGMA analysis_limit = 1000; ANALYZE main")
        self._run("PRAGMA trusted_schema = ON")  # No input is attached any more.
        for name, select in views.data_views(versions).items():
            self._run(views.create_view(name, select))


def _authorise(action: int, first: str | None, *_: object) -> int:
    """ATTACH, and so VACUUM INTO, would open any file for writing."""
    names_a_folder = action == sqlite3.SQLITE_PRAGMA and (first or "").lower().endswith(
        "_directory"
    )
    return (
        sqlite3.SQLITE_DENY
        if action == sqlite3.SQLITE_ATTACH or names_a_folder
        else sqlite3.SQLITE_OK
    )


@contextmanager
def _failing_as(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, sqlite3.Warning, ValueError, OverflowError, OSError) as error:
        if is_interruption(error):
            raise KeyboardInterrupt from None
        raise Error(f"{what}: {str(error).rstrip('.')}. {remedy}") from None
