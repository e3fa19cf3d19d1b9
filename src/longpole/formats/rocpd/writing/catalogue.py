"""Making the tables of a file that has a set for each of many recordings.

Every CREATE and INSERT reads SQLite's lists of tables, so the time would grow with the square of the
recordings. Finished tables are therefore kept out of those lists until the end. Their pages stay.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from longpole.columns import pages
from longpole.formats.common.sqlite import uses_pages
from longpole.formats.rocpd import schema
from longpole.formats.rocpd.copying import Layout

_OURS = "FROM main.{} WHERE name != 'sqlite_sequence'"


class _Pattern(NamedTuple):
    """A recording's tables as SQLite made them. A copy takes a tenth of the time to make."""

    recording: Layout
    entries: list[Any]
    """Their rows of `sqlite_master`."""
    roots: bytes
    """The page of each, while it was empty."""


class Catalogue:
    def __init__(self, connection: sqlite3.Connection, file: IO[bytes]) -> None:
        self._connection, self._descriptor = connection, file.fileno()
        self._put_away: dict[str, list[Any]] = {"sqlite_sequence": [], "sqlite_master": []}
        self._pattern: _Pattern | None = None

    @contextmanager
    def adding(self, recording: Layout) -> Iterator[None]:
        """Within the block, the file seems to have no tables but the recording's, which are empty."""
        like = self._pattern and self._pattern.recording
        is_alike = (
            like and like.tables == recording.tables and len(like.guid) == len(recording.guid)
        )
        if self._pattern and is_alike and uses_pages():
            self._copy(self._pattern, recording.guid)
        else:
            self._pattern = self._create(recording)
        yield
        with self._editing():
            for name, rows in self._put_away.items():
                rows += self._connection.execute(f"SELECT * {_OURS.format(name)}")
                self._connection.execute(f"DELETE {_OURS.format(name)}")

    def finish(self) -> None:
        """List all the tables again, before whatever has been created since."""
        with self._editing():
            later = self._connection.execute(f"SELECT * {_OURS.format('sqlite_master')}").fetchall()
            self._connection.execute(f"DELETE {_OURS.format('sqlite_master')}")
            for name, rows in self._put_away.items():
                self._insert(name, rows)
            self._insert("sqlite_master", later)

    def _create(self, recording: Layout) -> _Pattern:
        tables = (schema.create_table(t, recording.guid, c) for t, c in recording.tables.items())
        self._connection.executescript(f"BEGIN; {'; '.join(tables)}; COMMIT")
        entries = self._connection.execute(f"SELECT * {_OURS.format('sqlite_master')}").fetchall()
        size = self._layout().page_size
        roots = (os.pread(self._descriptor, size, (root - 1) * size) for *_, root, _ in entries)
        return _Pattern(recording, entries, b"".join(roots))

    def _copy(self, pattern: _Pattern, guid: str) -> None:
        def own(text: str) -> str:
            return text and schema.with_guid(text, pattern.recording.guid, guid)

        roots = pages.append_pages(file := self._layout(), pattern.roots)
        pages.write_header(file)
        entries = [
            (kind, own(name), own(table), root, own(sql))
            for (kind, name, table, _, sql), root in zip(pattern.entries, roots, strict=True)
        ]
        with self._editing():
            self._insert("sqlite_master", entries)

    def _layout(self) -> pages.FileLayout:
        layout = pages.layout_of(self._descriptor)
        assert layout  # SQLite has made the file with its usual settings.
        return layout

    def _insert(self, name: str, rows: Sequence[Any]) -> None:
        for first in rows[:1]:
            places = ", ".join("?" * len(first))
            self._connection.executemany(f"INSERT INTO main.{name} VALUES ({places})", rows)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        self._connection.executescript("PRAGMA writable_schema = ON; BEGIN")
        yield
        self._connection.executescript("PRAGMA writable_schema = RESET")  # It commits first.
