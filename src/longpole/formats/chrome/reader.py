"""Reading trace events into the builder."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from longpole.formats.chrome.document import Event, Id, nanoseconds, read_document
from longpole.formats.chrome.tracks import Tracks
from longpole.formats.records import add_arguments
from longpole.formats.sniff import Sniff
from longpole.model.builder import MAX_TIME, Builder
from longpole.model.columns import NULL
from longpole.model.events import DETACHED, UNFINISHED, Copies, Dispatches, Kind
from longpole.model.system import Series

# Capitalised categories are those of PyTorch 1.
_DEVICE_KINDS = {
    **dict.fromkeys(["kernel", "Kernel", "gpu_memset", "Memset"], Kind.KERNEL),
    **dict.fromkeys(["gpu_memcpy", "Memcpy"], Kind.COPY),
}
_RUNTIME = {"cuda_runtime", "cuda_driver", "Runtime"}
_HANDLES = ["stream", "event", "kind"]
_SYNC_ARGS = {
    "device": "sync_device",
    "stream": "sync_stream",
    "wait_on_stream": "event_stream",
    "wait_on_cuda_event_record_corr_id": "event_record",
}
_COLLECTIVE_ARGS = {
    "Collective name": "operation",
    "Process Group Name": "group",
    "Group size": "group_size",
}
_WINDOW_MARKS = "Iteration Start: ", "Record Window End"
_TIMED_PHASES = {"X", "B", "E", "b", "e", "i", "I", "n", "C"}
# Metadata is read elsewhere, and flow arrows only repeat the correlation ids.
_SILENT_PHASES = {"M", "s", "t", "f", ""}

SpanRow = tuple[int, int, int, int, int, int]


def recognises(file: Sniff) -> bool:
    head = file.text
    if head.startswith(b"{"):
        return b'"traceEvents"' in head
    return bool(re.match(rb"\[\s*\{", head)) and b'"ph"' in head


def read(paths: list[Path], builder: Builder) -> None:
    seen: dict[object, Path] = {}
    for path in paths:
        file = _File(path, builder)
        if seen.setdefault(file.identity(), path) == path:
            file.read()
        else:
            message = f"{path} repeats the trace in {seen[file.identity()]}. It counts once."
            builder.warn("duplicate_recording", message)


class _File:
    def __init__(self, path: Path, builder: Builder) -> None:
        self.path, self.builder = path, builder
        self.document = read_document(path, builder)
        self.base = self.document.base_time_nanoseconds or 0
        self.skipped: Counter[str] = Counter()
        self.host: list[tuple[Event, int, int, int]] = []
        self.device: list[tuple[Event, int, int, int]] = []
        self.halves: list[tuple[Event, int]] = []
        self.instants: list[tuple[Event, int]] = []
        self.counters: list[tuple[Event, int]] = []
        self.syncs: dict[int, dict[str, Any]] = {}
        self.launchers: dict[int, Event] = {}
        self.last_time = -MAX_TIME
        self.profiler_stop: int | None = None

    def identity(self) -> object:
        events = self.document.trace_events
        samples = tuple(
            (e.pid, e.name, str(e.ts), str(e.dur)) for e in events[:: len(events) // 1000 + 1]
        )
        return (
            len(events),
            self.base,
            str(self.document.distributed_info),
            self.document.host_name,
            samples,
        )

    def read(self) -> None:
        for event in self.document.trace_events:
            self._sort_out(event)
        self._pair_halves()
        pids = Counter(event.pid for event, *_ in self.host)
        tracks = Tracks(self.path, self.document, pids, self.builder)
        self._add_host_spans(tracks)
        self._add_device_spans(tracks)
        self._add_instants(tracks)
        self._add_counters(tracks)
        for reason, count in self.skipped.items():
            self.builder.warn("skipped_events", f"{self.path}: skipped {count:,} {reason}.")

    def _sort_out(self, event: Event) -> None:
        if event.ph not in _TIMED_PHASES:
            if event.ph not in _SILENT_PHASES:
                self.skipped[f"events of phase {event.ph!r}, which longpole does not read"] += 1
            return
        if event.ts is None or (event.ph == "X" and event.dur is None):
            self.skipped["events without a time or a duration"] += 1
            return
        start = _bounded(self.base + nanoseconds(event.ts))
        end = start if event.dur is None else _bounded(start + nanoseconds(event.dur))
        self.last_time = max(self.last_time, end)
        if event.ph == "X":
            self._sort_out_span(event, start, end, 0)
        elif event.ph == "C":
            self.counters.append((event, start))
        elif event.ph in "BEbe":
            self.halves.append((event, start))
        elif not str(event.name).startswith(_WINDOW_MARKS):
            self.instants.append((event, start))

    def _sort_out_span(self, event: Event, start: int, end: int, flags: int) -> None:
        if event.cat in _DEVICE_KINDS and (
            self.document.is_kineto or b'"stream"' in bytes(event.args)
        ):
            self.device.append((event, start, end, flags))
        elif event.cat == "cuda_sync":
            arguments = event.arguments()
            self.syncs[_number(arguments.get("correlation"), 0)] = arguments
        elif event.cat == "Trace" and event.pid == "Spans":
            self.profiler_stop = end
        elif event.cat == "overhead" and self.document.is_kineto:
            self.skipped["events of the profiler's own overhead, which are on no thread"] += 1
        elif event.cat != "gpu_user_annotation":  # Kineto derives these from the host's ranges.
            self.host.append((event, start, end, flags))

    def _pair_halves(self) -> None:
        """Join begin and end events: by stack on a thread, and by id if they are asynchronous."""
        stacks: dict[object, list[list[Any]]] = defaultdict(list)
        spans: list[list[Any]] = []
        for event, time in sorted(self.halves, key=lambda half: half[1]):
            on_thread = event.ph in "BE"
            stack = stacks[(event.pid, event.tid) if on_thread else _async_key(event)]
            if event.ph in "Bb":
                spans.append(
                    [event, time, self.last_time, UNFINISHED | (0 if on_thread else DETACHED)]
                )
                stack.append(spans[-1])
            elif stack:
                # Asynchronous ranges that share an id need not nest, so the name chooses among them.
                named = (i for i in reversed(range(len(stack))) if stack[i][0].name == event.name)
                span = stack.pop(-1 if on_thread else next(named, -1))
                span[2:] = time, span[3] & ~UNFINISHED
            else:
                self.skipped["end events that nothing began"] += 1
        for span in spans:
            self._sort_out_span(*span)

    def _add_host_spans(self, tracks: Tracks) -> None:
        rows: list[SpanRow] = []
        arguments = []
        for event, start, end, flags in self.host:
            correlation = 0
            if event.cat in _RUNTIME or (
                not self.document.is_kineto and b'"correlation"' in bytes(event.args)
            ):
                given = event.arguments()
                correlation = _number(given.get("correlation"), 0)
                self.launchers.setdefault(correlation, event)
                arguments += [
                    (len(rows), *pair) for pair in self._call_arguments(given, correlation)
                ]
            # Kineto closes the Python frames that are still open when it stops.
            if event.cat == "python_function" and end == self.profiler_stop:
                flags |= UNFINISHED
            is_marker = event.cat == "user_annotation" or flags & DETACHED
            label = self._label(Kind.MARKER if is_marker else Kind.CALL, event)
            rows.append(
                (start, end, tracks.thread(event.pid, event.tid), label, flags, correlation)
            )
        spans = self._add_spans(rows)
        add_arguments(
            self.builder, ((spans[row], "string", name, value) for row, name, value in arguments)
        )

    def _call_arguments(self, given: dict[str, Any], correlation: int) -> list[tuple[str, object]]:
        """What says which stream or event a call is about. A sync record joins its call here."""
        sync = self.syncs.get(correlation, {})
        return [(name, given[name]) for name in _HANDLES if name in given] + [
            (ours, sync[theirs]) for theirs, ours in _SYNC_ARGS.items() if theirs in sync
        ]

    def _add_device_spans(self, tracks: Tracks) -> None:
        rows: list[SpanRow] = []
        dispatches, copies, arguments = [], [], []
        self.launchers.pop(0, None)
        for event, start, end, flags in self.device:
            given = event.arguments()
            correlation = _number(given.get("correlation"), 0)
            launcher = self.launchers.get(correlation)
            device, stream = (
                _id(given.get("device"), event.pid),
                _id(given.get("stream"), event.tid),
            )
            track = tracks.stream(launcher.pid if launcher else None, device, stream)
            tid = tracks.number(launcher.tid) if launcher else NULL
            kind = _DEVICE_KINDS[str(event.cat)]
            if kind is Kind.KERNEL:
                dispatches.append((len(rows), tid, *_geometry(given)))
                arguments += [
                    (len(rows), name, given[key])
                    for key, name in _COLLECTIVE_ARGS.items()
                    if key in given
                ]
            else:
                copies.append((len(rows), tid, _number(given.get("bytes"), NULL)))
            rows.append((start, end, track, self._label(kind, event), flags, correlation))
        spans = self._add_spans(rows)
        add_arguments(
            self.builder, ((spans[row], "string", name, value) for row, name, value in arguments)
        )
        sizes = [f"{what}_size_{axis}" for what in ("workgroup", "grid") for axis in "xyz"]
        for table, names, details in (
            (Dispatches, ["event", "tid", "group_segment_size", *sizes], dispatches),
            (Copies, ["event", "tid", "size"], copies),
        ):
            columns = _columns(names, details)
            columns["event"] = [spans[row] for row in columns["event"]]
            self.builder.add_details(table.of(**columns))

    def _add_spans(self, rows: list[SpanRow]) -> list[int]:
        names = ["start", "end", "track", "label", "flags", "correlation"]
        numbers: list[int] = self.builder.add_spans(**_columns(names, rows)).tolist()
        return numbers

    def _add_instants(self, tracks: Tracks) -> None:
        rows = [
            (
                time,
                tracks.thread(event.pid, event.tid),
                self._label(Kind.MEMORY if event.name == "[memory]" else Kind.MARKER, event),
            )
            for event, time in self.instants
        ]
        self.builder.add_instants(**_columns(["time", "track", "label"], rows))

    def _add_counters(self, tracks: Tracks) -> None:
        series = defaultdict(list)
        for event, time in self.counters:
            for key, value in event.arguments().items():
                if isinstance(value, int | float):
                    series[event.pid, f"{event.name} {key}", event.cat or ""].append((time, value))
        for event, time in self.instants:
            given = event.arguments() if event.name == "[memory]" else {}
            if given.get("Device Type") == 1 and isinstance(given.get("Total Allocated"), int):
                name = f"tensor_bytes [GPU {given.get('Device Id')}]"
                series[event.pid, name, "memory"].append((time, given["Total Allocated"]))
        for (pid, name, category), points in series.items():
            self.builder.add_series(
                Series(tracks.process(pid), name, category=category), *zip(*points, strict=True)
            )

    def _label(self, kind: Kind, event: Event) -> int:
        return self.builder.label(
            kind, event.cat or "", "" if event.name is None else str(event.name)
        )


def _async_key(event: Event) -> object:
    ids = event.id2 or {"local": event.id}
    return None if "global" in ids else event.pid, event.cat, event.scope, *ids.values()


def _columns(names: list[str], rows: list[Any]) -> dict[str, list[int]]:
    return {name: [row[i] for row in rows] for i, name in enumerate(names)}


def _bounded(time: int) -> int:
    return max(-MAX_TIME, min(time, MAX_TIME))


def _number(value: object, missing: int) -> int:
    if isinstance(value, str) and value.isdecimal() and len(value) < 19:
        return int(value)
    return int(value) if isinstance(value, int | float) and abs(value) < 2**63 else missing


def _id(value: object, missing: Id) -> Id:
    return value if isinstance(value, int | str) else missing


def _geometry(given: dict[str, Any]) -> list[int]:
    """Shared memory, workgroup size and grid size. Kineto counts the grid in blocks."""
    shared, block, grid = given.get("shared memory"), given.get("block"), given.get("grid")
    sizes = [*block, *grid] if isinstance(block, list) and isinstance(grid, list) else []
    if len(sizes) != 6 or not all(isinstance(size, int) and 0 <= size < 2**31 for size in sizes):
        return [_number(shared, NULL), *[NULL] * 6]
    return [_number(shared, NULL), *sizes[:3], *(sizes[i] * sizes[i + 3] for i in range(3))]
