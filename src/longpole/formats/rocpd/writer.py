"""Writing a Trace as rocpd 3.0.3, one file for each process or for many short ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from longpole.columns.arrays import or_else, per_distinct, pick, rows_by_group
from longpole.columns.dtypes import I64, Ints
from longpole.columns.tables import Text
from longpole.formats.common.guids import guids
from longpole.formats.rocpd import package, schema, side_file, side_file_names, system
from longpole.formats.rocpd.output import create_recording
from longpole.formats.rocpd.writing import facts, sharing
from longpole.formats.rocpd.writing.beside import has_rich_stacks, needs_side_file, side_file_of
from longpole.formats.rocpd.writing.devices import Devices
from longpole.formats.rocpd.writing.events import EventRows, Strings, fill_ids
from longpole.formats.rocpd.writing.owners import Owners
from longpole.formats.rocpd.writing.samples import SampleRows
from longpole.formats.rocpd.writing.table_writer import TableWriter, Values
from longpole.ingest import call_tree
from longpole.ingest.subsets import makers_by_group
from longpole.model.events import Details
from longpole.model.system import ON_HOST, Track, TrackKind
from longpole.model.trace import Trace


def _in_turn(jobs: Sequence[Callable[[], None]]) -> None:
    for job in jobs:
        job()


@dataclass(frozen=True)
class Recording:
    """What goes into one set of tables: a process, or several that `sharing` has put together."""

    trace: Trace
    guids: list[str]
    """By process. The tables have the first."""
    stacks_beside: bool

    @property
    def guid(self) -> str:
        return self.guids[0]

    @property
    def version(self) -> schema.Version:
        return version_for(self.trace)

    def write_into(self, tables: TableWriter) -> None:
        _RecordingWriter(self.trace, tables).write(self.guids, self.version, self.stacks_beside)

    def write_file(self, path: Path, syncs: bool) -> None:
        is_private = has_environment(self.trace)
        with create_recording(path, self.guid, self.version, is_private, syncs) as tables:
            self.write_into(tables)


class Recordings:
    """Those of a trace. Each is cut from it only when it is asked for.

    More processes share one where a database for each would not fit in `max_size` bytes.
    """

    def __init__(self, trace: Trace, max_size: int | None = None) -> None:
        numbers = sharing.databases_of(trace, max_size)
        count = int(numbers.max(initial=-1)) + 1
        self.guids, self.members = guids(trace), rows_by_group(numbers, count)
        self._parts = makers_by_group(trace, numbers, count) if count > 1 else [lambda: trace]
        self._stacks_beside = has_rich_stacks(trace)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, number: int) -> Recording:
        own_guids = [self.guids[member] for member in self.members[number]]
        return Recording(self._parts[number](), own_guids, self._stacks_beside)

    def __iter__(self) -> Iterator[Recording]:
        return map(self.__getitem__, range(len(self)))


def write_package(
    trace: Trace,
    folder: Path,
    taken: Iterable[str] = (),
    max_size: int | None = None,
    run: Callable[[Sequence[Callable[[], None]]], None] = _in_turn,
) -> package.Contents:
    """Write all files of a package but its index into an empty folder.

    No file gets a name from `taken`, so that they can be moved in beside an earlier package. `run`
    gets a job for each database. They are not synced: that is for whoever keeps them.
    """
    names, recordings = package.FreeNames(taken), Recordings(trace, max_size)
    stems = (
        "shared" if len(own) > 1 else str(trace.processes[own[0]].pid) for own in recordings.members
    )
    databases, side_files = [folder / names.take(stem, "_results.db") for stem in stems], []

    def write(number: int) -> None:
        recordings[number].write_file(databases[number], syncs=False)

    run([partial(write, number) for number in range(len(databases))])
    if needs_side_file(trace):
        side_files.append(folder / names.take(side_file_names.STEM, side_file_names.ENDING))
        side_file.write(side_file_of(trace, recordings.guids), side_files[0])
    return package.Contents(databases, side_files)


def side_content(trace: Trace) -> list[side_file.SideFile]:
    """What would go beside the trace's databases, if anything."""
    return [side_file_of(trace, guids(trace))] if needs_side_file(trace) else []


def write_recording(trace: Trace, path: Path, guid: str | None = None) -> None:
    """Write a trace of one process."""
    (own_guid,) = guids(trace)
    Recording(trace, [guid or own_guid], stacks_beside=False).write_file(path, syncs=True)


def version_for(trace: Trace) -> schema.Version:
    """It takes 3.0.4 only for what 3.0.3 has no table for."""
    return schema.WITH_HIP_EVENTS if len(trace.barriers.read()) else schema.VERSION


def has_environment(trace: Trace) -> bool:
    return any(process.environment for process in trace.processes)


class _RecordingWriter:
    """Processes that share a recording have no device work."""

    def __init__(self, trace: Trace, tables: TableWriter) -> None:
        self.trace, self.tables = trace, tables
        self.process = trace.processes[0]
        self.strings = Strings()
        self.events = EventRows(trace, self.strings)
        self.devices = Devices(trace)
        self.owners = Owners(trace, system.write_host(tables, self.process.host))

    def write(self, own_guids: list[str], version: schema.Version, stacks_beside: bool) -> None:
        trace, ids = self.trace, self.owners.processes.tolist()
        processes = dict(zip(ids, trace.processes, strict=True))
        system.write_processes(self.tables, self.owners.node, processes, self._threads())
        owner = {"nid": self.owners.node, "pid": ids[0]}
        system.write_owned(self.tables, replace(self.process, **self.devices.tables), owner)
        self.events.write(self.tables, stacks_beside)
        self._write_regions()
        SampleRows(trace, self.strings, self.events, self.tables, self.owners).write(
            self.devices.cpu
        )
        if self.devices.has_work:
            self._write_device_work()
        self.strings.write(self.tables)
        ours = facts.tags_of(trace, ids, own_guids, self.events.sites)
        tags = schema.metadata(version, own_guids[0]) | ours
        self.tables.rows("metadata", [{"tag": tag, "value": value} for tag, value in tags.items()])

    def _threads(self) -> dict[int, Track]:
        """By row id: every thread that some row names, whether or not it has events of its own."""
        tracks = zip(self.owners.threads.tolist(), self.trace.tracks, strict=True)
        threads = {id: track for id, track in tracks if track.tid is not None}
        for details in self.trace.dispatches.read(), self.trace.copies.read():
            for tid in np.unique(self._or_main_thread(details.tid)).tolist():
                threads.setdefault(tid, Track(0, TrackKind.THREAD, tid))
        return threads

    def _or_main_thread(self, tid: I64) -> I64:
        # AMD's views drop a row that has no thread.
        return or_else(tid, self.process.pid)

    def _write_regions(self) -> None:
        is_region = self.trace.tracks_of(*ON_HOST)[self.trace.spans.track]
        for details in (
            self.trace.allocations.read(),
            self.trace.graph_launches.read(),
            self.trace.barriers.read(),
        ):
            is_region[details.event] = False
        spans = np.flatnonzero(is_region)
        tid = self.owners.threads_of(spans)
        self._write_spans("region", spans, tid=tid, name_id=self.events.name_ids(spans))

    def _write_device_work(self) -> None:
        self._write_dispatches()
        self._write_copies()
        self._write_allocations()
        self._write_on_thread("graph_launch", self.trace.graph_launches.read())
        barriers = self.trace.barriers.read()
        self._write_on_thread("hip_event", barriers, name_id=self.events.name_ids(barriers.event))

    def _write_dispatches(self) -> None:
        rows = self.devices.dispatches
        self._write_spans(
            "kernel_dispatch",
            rows.event,
            **_columns(rows, but=("tid", "region_name")),
            tid=self._or_main_thread(rows.tid),
            agent_id=self.devices.agent_of(rows.event),
            stream_id=self.devices.stream_of(rows.event),
            region_name_id=or_else(
                self.strings.of_texts(self.trace, rows.region_name), self._marker_ids(rows.event)
            ),
        )

    def _marker_ids(self, work: Ints) -> I64:
        """For kernel rename. AMD's views drop a dispatch whose label is NULL rather than empty."""
        trace = self.trace
        marker = (
            pick(trace.spans.label, call_tree.nearest_marker(trace)[work]) if len(work) else work
        )
        return per_distinct(
            lambda label: self.strings.id(trace.labels[label].name if label >= 0 else ""), marker
        )

    def _write_copies(self) -> None:
        rows = self.devices.copies
        self._write_spans(
            "memory_copy",
            rows.event,
            **_columns(rows, but=("tid", "region_name")),
            tid=self._or_main_thread(rows.tid),
            name_id=self.events.name_ids(rows.event),
            region_name_id=self.strings.of_texts(self.trace, rows.region_name),
        )

    def _write_allocations(self) -> None:
        rows, texts = self.devices.allocations, self.trace.texts
        self._write_on_thread(
            "memory_allocate", rows, type=Text(rows.type, texts), level=Text(rows.level, texts)
        )

    def _write_on_thread(self, table: str, rows: Details, **columns: Values) -> None:
        tid = self.owners.threads_of(rows.event)
        self._write_spans(table, rows.event, **_columns(rows) | columns, tid=tid)

    def _write_spans(self, table: str, spans: Ints, **columns: Values) -> None:
        self.tables.columns(
            table,
            id=fill_ids(self.events.origin("id", spans)),
            **self.owners.of_spans(spans),
            start=self.trace.spans.start[spans],
            end=self.trace.spans.end[spans],
            event_id=self.events.span_ids[spans],
            extdata=self.events.origin_json("extdata", spans),
            **columns,
        )


def _columns(details: Details, but: tuple[str, ...] = ()) -> dict[str, Values]:
    return {name: c for name, c in details.columns().items() if name not in ("event", *but)}
