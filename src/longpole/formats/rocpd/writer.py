"""Writing a Trace as rocpd 3.0.3, one file for each process."""

from __future__ import annotations

import datetime
import os
import uuid
from collections import Counter
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from longpole.formats.rocpd import extensions, package, schema, series, system
from longpole.formats.rocpd.devices import Devices
from longpole.formats.rocpd.events import EventRows, Strings, fill_ids
from longpole.formats.rocpd.tables import TableWriter, Text, Values, create_recording
from longpole.model.columns import I64, NULL, Ints, group_rows, per_distinct
from longpole.model.events import Details, Kind
from longpole.model.system import Process, Track
from longpole.model.trace import Trace


def write_package(trace: Trace, folder: Path) -> list[Path]:
    """Fill an existing folder. The index comes last, so a folder that has one is complete."""
    names, seen = [], Counter[int]()
    for process, part in zip(trace.processes, trace.by_process(), strict=True):
        seen[process.pid] += 1
        repeat = f"-{seen[process.pid]}" if seen[process.pid] > 1 else ""
        names.append(f"{process.pid}{repeat}_results.db")
        write_recording(part, folder / names[-1])
    package.write_index(folder, names)
    return [folder / name for name in names]


def write_recording(trace: Trace, path: Path) -> None:
    """Write a trace of one process."""
    (process,) = trace.processes
    guid = _guid(process)
    with create_recording(path, guid) as tables:
        _Recording(trace, tables).write(guid)


def _guid(process: Process) -> str:
    """Keep a proper guid. A new one is a UUIDv7 whose time is the process's start in ms."""
    try:
        if str(uuid.UUID(process.guid or "")) == process.guid:
            return str(process.guid)
    except ValueError:
        pass
    milliseconds = (process.start or 0) // 10**6 % 2**48
    bits = milliseconds << 80 | int.from_bytes(os.urandom(10), "big")
    return str(uuid.UUID(int=bits & ~(0xF << 76 | 3 << 62) | 7 << 76 | 2 << 62))


class _Recording:
    def __init__(self, trace: Trace, tables: TableWriter) -> None:
        self.trace, self.tables = trace, tables
        self.process = trace.processes[0]
        self.strings = Strings()
        self.events = EventRows(trace, self.strings)
        self.devices = Devices(trace)
        self.kind = trace.label_kind[trace.spans.label]
        self.track_tid = np.array(
            [NULL if t.tid is None else t.tid for t in trace.tracks], np.int64
        )
        self.owner: dict[str, int] = {}

    def write(self, guid: str) -> None:
        process = replace(self.process, **self.devices.tables)
        self.owner = system.write_process(self.tables, process, self._threads())
        self.events.write(self.tables)
        self._write_regions()
        last_ids = self._write_instants()
        series.write(self.trace, self.tables, self.strings, self.owner, self.devices.cpu, last_ids)
        self._write_dispatches()
        self._write_copies()
        self._write_allocations()
        self.strings.write(self.tables)
        self._write_metadata(guid)

    def _threads(self) -> list[Track]:
        """Every thread that some row names, whether or not it has events of its own."""
        threads = {track.tid: track for track in self.trace.tracks if track.tid is not None}
        for details in self.trace.dispatches, self.trace.copies:
            for tid in np.unique(self._or_main_thread(details.tid)).tolist():
                threads.setdefault(tid, Track(0, tid))
        return list(threads.values())

    def _or_main_thread(self, tid: I64) -> I64:
        # AMD's views drop a row that has no thread.
        return np.where(tid == NULL, self.process.pid, tid)

    def _write_regions(self) -> None:
        is_region = ~self.trace.track_is_device[self.trace.spans.track]
        is_region[self.trace.allocations.event] = False
        spans = np.flatnonzero(is_region)
        tid = self.track_tid[self.trace.spans.track[spans]]
        self._write_spans("region", spans, tid=tid, name_id=self.events.name_ids(spans))

    def _write_dispatches(self) -> None:
        rows = self.devices.dispatches
        self._write_spans(
            "kernel_dispatch",
            rows.event,
            **_columns(rows, but=("tid", "region_name")),
            tid=self._or_main_thread(rows.tid),
            agent_id=self.devices.agent_of(rows.event),
            stream_id=self.devices.stream_of(rows.event),
            # AMD's views drop a dispatch whose label is NULL rather than empty.
            region_name_id=self.strings.of_texts(self.trace, rows.region_name, missing=""),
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
        rows = self.devices.allocations
        self._write_spans(
            "memory_allocate",
            rows.event,
            **_columns(rows, but=("type", "level")),
            tid=self.track_tid[self.trace.spans.track[rows.event]],
            type=Text(rows.type, self.trace.texts),
            level=Text(rows.level, self.trace.texts),
        )

    def _write_spans(self, table: str, spans: Ints, **columns: Values) -> None:
        self.tables.columns(
            table,
            id=fill_ids(self.events.origin("id", spans)),
            **self.owner,
            start=self.trace.spans.start[spans],
            end=self.trace.spans.end[spans],
            event_id=self.events.span_ids[spans],
            extdata=self.events.origin_json("extdata", spans),
            **columns,
        )

    def _write_instants(self) -> dict[str, int]:
        def track_name(label: int) -> int:
            described = self.trace.labels[label]
            is_marker = described.kind is Kind.MARKER
            return self.strings.id(
                extensions.stored_category(described) if is_marker else described.name
            )

        instants = self.trace.instants
        tid, name = self.track_tid[instants.track], per_distinct(track_name, instants.label)
        firsts, track = group_rows(tid, name)
        ids = np.arange(1, len(firsts) + 1)
        self.tables.columns("track", id=ids, **self.owner, tid=tid[firsts], name_id=name[firsts])
        self.tables.columns(
            "sample", track_id=ids[track], timestamp=instants.time, event_id=self.events.instant_ids
        )
        last_event = max(
            ids.max(initial=0) for ids in (self.events.span_ids, self.events.instant_ids)
        )
        return {"track": len(firsts), "sample": len(instants), "event": int(last_event)}

    def _write_metadata(self, guid: str) -> None:
        major, minor, patch = schema.VERSION.split(".")
        facts = extensions.Facts(
            format=self.process.format,
            clock=self.process.clock,
            wall_offset=self.process.wall_offset,
            rank=self.process.rank,
            ending=self.process.ending,
            overhead_ns=self.process.overhead_ns,
            throttled=list(self.process.throttled.items()),
            sites=self.events.sites,
            warnings=self.trace.warnings,
        )
        now = datetime.datetime.now(datetime.timezone.utc)
        tags = {
            "schema_version": schema.VERSION,
            "schema_version_major": major,
            "schema_version_minor": minor,
            "schema_version_patch": patch,
            "schema_creation_time": now.strftime("%Y-%m-%d %H:%M:%S"),
            "uuid": schema.suffix_of(guid),
            "guid": guid,
            extensions.VERSION_TAG: str(extensions.FORMAT_VERSION),
            extensions.FACTS_TAG: extensions.to_json(msgspec.to_builtins(facts)),
        }
        self.tables.rows("metadata", [{"tag": tag, "value": value} for tag, value in tags.items()])


def _columns(details: Details, but: tuple[str, ...]) -> dict[str, Values]:
    return {name: c for name, c in details.columns().items() if name not in ("event", *but)}
