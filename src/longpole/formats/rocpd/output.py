"""Making a rocpd file with its schema, for its tables to be filled."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from longpole import progress
from longpole.errors import Error
from longpole.formats.common.outputs import atomic_output
from longpole.formats.common.sqlite_connections import own_database, quoted
from longpole.formats.rocpd import schema, views
from longpole.formats.rocpd.writing.storage import Storage
from longpole.formats.rocpd.writing.table_writer import TableWriter


@contextmanager
def create_database(
    path: Path, is_private: Callable[[Path], bool]
) -> Iterator[tuple[sqlite3.Connection, IO[bytes]]]:
    """A new file, open for SQLite and for pages. It gets its name only if the block succeeds."""
    with (
        _new_database(path, is_private, syncs=True) as scratch,
        scratch.open("r+b") as file,
        own_database(scratch.resolve().as_uri()) as connection,
    ):
        yield connection, file
        connection.commit()


@contextmanager
def _new_database(path: Path, is_private: Callable[[Path], bool], syncs: bool) -> Iterator[Path]:
    try:
        with atomic_output(path, is_private, syncs) as scratch:
            yield scratch
    except (sqlite3.IntegrityError, OverflowError) as error:
        raise Error(
            f"cannot write {path}: the trace has a value that rocpd does not allow ({error}). "
            "Choose another format."
        ) from None
    except sqlite3.OperationalError as error:
        raise Error(f"cannot write {path}: {error}. Choose a folder with more space.") from None


@contextmanager
def create_recording(
    path: Path, guid: str, version: schema.Version, is_private: bool = True, syncs: bool = True
) -> Iterator[TableWriter]:
    """A new file with its schema. To open it again to look for secrets would be slow."""
    with (
        _new_database(path, lambda _: is_private, syncs) as scratch,
        progress.stage(title := f"Writing {path.name}"),
        scratch.open("r+b") as file,
    ):
        file.write(_empty_recording(scratch, guid, version))
        file.flush()
        with (
            own_database(scratch.resolve().as_uri()) as connection,
            filling(connection, file, title, guid, version) as tables,
        ):
            yield tables


@contextmanager
def filling(
    connection: sqlite3.Connection, file: IO[bytes], title: str, guid: str, version: schema.Version
) -> Iterator[TableWriter]:
    """Fill the empty tables that a recording has in the file."""
    storage = Storage(file, title, partial(schema.table_name, guid=guid))
    yield (tables := TableWriter(storage, guid, version))
    tables.finish()
    storage.finish(connection)


_EMPTY: dict[tuple[schema.Version, int], tuple[str, bytes]] = {}
"""By version and the length of a guid: the first guid, and its file before it had any rows."""


def _empty_recording(scratch: Path, guid: str, version: schema.Version) -> bytes:
    """SQLite makes the first, in the empty file `scratch`. The others differ only in their guids.

    No statement that has a guid is too long for one page, so no guid is ever split between two.
    """
    if (key := (version, len(guid))) not in _EMPTY:
        with own_database(scratch.resolve().as_uri()) as connection:
            connection.execute("BEGIN")
            for table, columns in schema.tables_of(version).items():
                connection.execute(schema.create_table(table, guid, columns))
            _create_views(connection, guid, version)
            connection.execute("COMMIT")
        _EMPTY[key] = guid, scratch.read_bytes()
    first, data = _EMPTY[key]
    return schema.with_guid(data.decode("latin-1"), first, guid).encode("latin-1")


def _create_views(connection: sqlite3.Connection, guid: str, version: schema.Version) -> None:
    for table in schema.tables_of(version):
        everything = f"SELECT * FROM {quoted(schema.table_name(table, guid))}"
        connection.execute(views.create_view(f"rocpd_{table}", everything))
    for name, select in views.data_views({version}).items():
        connection.execute(views.create_view(name, select))
