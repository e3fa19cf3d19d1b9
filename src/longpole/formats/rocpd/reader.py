"""Reading rocpd files into the builder. It reads the tables, as AMD's views drop rows silently."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from longpole.errors import Error
from longpole.formats.rocpd import extensions, series, system
from longpole.formats.rocpd.tables import TableReader, open_recordings
from longpole.model.builder import Builder
from longpole.model.columns import I64, NULL, group_rows, locate, per_distinct, pick, run_starts
from longpole.model.events import (
    DETACHED,
    Allocations,
    Args,
    Copies,
    Details,
    Dispatches,
    Kind,
    Origins,
)

Columns = dict[str, I64]


def recognises(head: bytes) -> bool:
    return head.startswith(b"SQLite format 3\0")


def read(paths: list[Path], builder: Builder) -> None:
    seen: dict[object, Path] = {}
    for path in paths:
        with open_recordings(path) as recordings:
            if not recordings:
                raise Error(f"{path}: a SQLite database, but not rocpd. Name a profiler's output.")
            for tables in recordings:
                recording = _Recording(path, tables, builder)
                if (identity := recording.identity()) in seen:
                    message = f"{path} repeats a recording in {seen[identity]}. It counts once."
                    builder.warn("duplicate_recording", message)
                else:
                    seen[identity] = path
                    recording.read()


def _check_version(path: Path, version: str | None) -> None:
    if version is None or version.partition(".")[0] != "3":
        raise Error(
            f"{path}: rocpd schema version {version or 'missing'}; longpole reads version 3. "
            "Record with a rocprofv3 that writes version 3, or upgrade longpole."
        )


def _lacks_streams(dispatches: Columns) -> bool:
    """Without stream tracking all work claims stream 0, even if it runs side by side on its queues."""
    order = np.lexsort((dispatches["start"], dispatches["agent_id"]))
    agent, queue, start, end = (
        dispatches[c][order] for c in ("agent_id", "queue_id", "start", "end")
    )
    side_by_side = ~run_starts(agent) & run_starts(queue) & (start < np.roll(end, 1))
    return not dispatches["stream_id"].any() and bool(side_by_side.any())


class _Recording:
    def __init__(self, path: Path, tables: TableReader, builder: Builder) -> None:
        self.path, self.tables, self.builder = path, tables, builder
        metadata = {row["tag"]: row["value"] for row in tables.rows("metadata")}
        _check_version(path, metadata.get("schema_version"))
        self.facts = extensions.read_facts(path, metadata)
        self.processes = system.read_processes(tables, str(path), self.facts)
        if not self.processes:
            raise Error(f"{path}: it describes no process. The profiler was cut off; record again.")
        self.strings, self.events = self._table("string"), self._table("event")
        self.regions, self.dispatches = self._table("region"), self._table("kernel_dispatch")
        self.threads = {row["id"]: row for row in tables.rows("info_thread")}
        self.first = next(iter(self.processes.values()))
        self.process_index: dict[int, int] = {}
        self.span_events: list[tuple[I64, I64]] = []
        self.dangling = 0

    def identity(self) -> object:
        times = (
            table[c].sum() for table in (self.regions, self.dispatches) for c in ("start", "end")
        )
        return self.tables.suffix, self.first.pid, self.first.start, *map(int, times)

    def read(self) -> None:
        self.process_index = {id: self.builder.add_process(p) for id, p in self.processes.items()}
        for notice in self.facts.warnings:
            self.builder.warn(notice.code, notice.message, self._process(NULL))
        self._read_regions()
        self._read_dispatches()
        self._read_copies()
        self._read_allocations()
        self._read_args(self._read_samples())
        if self.dangling:
            message = (
                f"{self.path}: {self.dangling:,} references point at rows that are missing. "
                "Their events are kept, but may lack a name, a thread or a launch."
            )
            self.builder.warn("dangling_keys", message, self._process(NULL))

    def _read_regions(self) -> None:
        rows = self.regions
        track = per_distinct(self._thread, rows["pid"], rows["tid"])
        self._add_spans(Kind.CALL, rows, track, self._string(rows["name_id"]))

    def _read_dispatches(self) -> None:
        rows = self.dispatches
        by_queue = _lacks_streams(rows)
        queue = rows["queue_id"] if by_queue else np.full(len(rows["id"]), NULL)
        track = per_distinct(self._stream, rows["pid"], rows["agent_id"], rows["stream_id"], queue)
        name = per_distinct(self._kernel_name, rows["kernel_id"])
        self._add_details(Dispatches, self._add_spans(Kind.KERNEL, rows, track, name), rows)

    def _read_copies(self) -> None:
        rows = self._table("memory_copy")
        gpus = [id for id, agent in self.first.agents.items() if agent.type == "GPU"]
        source, target = rows["src_agent_id"], rows["dst_agent_id"]
        agent = np.where(np.isin(source, gpus) | (target == NULL), source, target)
        # A copy between two GPUs may be on a stream of either. The null stream is each device's own.
        kernel = np.where(
            rows["stream_id"] == 0, -1, locate(self.dispatches["stream_id"], rows["stream_id"])
        )
        agent = np.where(
            (kernel >= 0) & (pick(self.dispatches["agent_id"], kernel) == target), target, agent
        )
        track = per_distinct(self._stream, rows["pid"], agent, rows["stream_id"])
        spans = self._add_spans(Kind.COPY, rows, track, self._string(rows["name_id"]))
        self._add_details(Copies, spans, rows)

    def _read_allocations(self) -> None:
        rows = self._table("memory_allocate")
        track = per_distinct(self._thread, rows["pid"], rows["tid"])
        name = per_distinct(self._allocation_name, rows["type"], rows["level"])
        self._add_details(Allocations, self._add_spans(Kind.MEMORY, rows, track, name), rows)

    def _read_samples(self) -> tuple[I64, I64]:
        rows, tracks = self._table("sample"), self._table("track")
        row = self._follow(tracks, rows["track_id"])
        on_thread = pick(tracks["tid"], row, NULL) != NULL
        on_thread[self._read_series(rows, self._string(pick(tracks["name_id"], row, NULL)))] = False
        rows, row = {name: column[on_thread] for name, column in rows.items()}, row[on_thread]
        label, _ = self._labels(Kind.CALL, self._string(tracks["name_id"][row]), self._event(rows))
        track = per_distinct(self._thread, tracks["pid"][row], tracks["tid"][row])
        instants = self.builder.add_instants(time=rows["timestamp"], track=track, label=label)
        return instants, rows["event_id"]

    def _read_series(self, samples: Columns, name: I64) -> I64:
        """Return the samples that are the times of values, and so are not instants."""
        counters, values = self._table("info_pmc"), self._table("pmc_event")
        counter_name = pick(counters["name"], locate(counters["id"], values["pmc_id"]))
        sample = series.find_samples(values, samples, counter_name, name)
        is_timed = (sample >= 0) & ~np.isin(values["event_id"], self.dispatches["event_id"])
        values, used = {key: column[is_timed] for key, column in values.items()}, sample[is_timed]
        category = self._string(self._event(values)["category_id"])
        series.read(
            self.builder,
            counters,
            values,
            samples["timestamp"][used],
            name[used],
            category,
            self._process,
        )
        return sample[sample >= 0]

    def _read_args(self, instant_events: tuple[I64, I64]) -> None:
        rows = self._table("arg")

        def args_of(owners: I64, event_ids: I64) -> Args:
            owner = pick(owners, locate(event_ids, rows["event_id"]))
            columns = {name: rows[name] for name in Args.names()[1:]}
            return Args.of(event=owner, **columns).take((owner >= 0) & (rows["name"] >= 0))

        spans, event_ids = map(np.concatenate, zip(*self.span_events, strict=True))
        self.builder.add_details(args_of(spans, event_ids))
        self.builder.add_instant_args(args_of(*instant_events))

    def _add_spans(self, kind: Kind, rows: Columns, track: I64, name: I64) -> I64:
        event = self._event(rows)
        label, flags = self._labels(kind, name, event)
        spans = self.builder.add_spans(
            start=rows["start"],
            end=rows["end"],
            track=track,
            label=label,
            flags=flags,
            correlation=np.where(event["stack_id"] == NULL, 0, event["stack_id"]),
        )
        kept = "parent_stack_id", "correlation_id", "call_stack", "line_info"
        self.builder.add_details(
            Origins.of(
                event=spans,
                name=name,
                event_extdata=event["extdata"],
                **{column: rows[column] for column in ("id", "event_id", "extdata")},
                **{column: event[column] for column in kept},
            )
        )
        self.span_events.append((spans, rows["event_id"]))
        return spans

    def _add_details(self, table: type[Details], spans: I64, rows: Columns) -> None:
        rows = rows | {"tid": per_distinct(self._tid, rows["tid"])}
        if "region_name_id" in rows:
            rows["region_name"] = self._string(rows["region_name_id"])
        self.builder.add_details(table.of(event=spans, **{n: rows[n] for n in table.names()[1:]}))

    def _labels(self, kind: Kind, name: I64, event: Columns) -> tuple[I64, I64]:
        parts = name, self._string(event["category_id"]), event["extdata"], event["line_info"]
        firsts, group = group_rows(*parts)
        described = [self._describe(kind, *(self._text(p[row]) for p in parts)) for row in firsts]
        label, flags = np.array(described, np.int64).reshape(-1, 2).T
        return label[group], flags[group]

    def _describe(
        self, kind: Kind, name: str, category: str, extdata: str, line_info: str
    ) -> tuple[int, int]:
        extras = extensions.json_object(extdata)
        flags = sum(flag for key, flag in extensions.FLAG_KEYS.items() if extras.get(key))
        if kind is Kind.CALL and extensions.is_marker_category(category):
            kind = Kind.MARKER
            flags |= DETACHED if name == extensions.PROCESS_RANGE else 0
            name = str(extras.get("message", name))
        elif kind is Kind.CALL and extras.get("kind") == str(Kind.MEMORY):
            kind = Kind.MEMORY
        site = extensions.json_object(line_info).get("site")
        known = isinstance(site, int) and 0 <= site < len(self.facts.sites)
        file, line = self.facts.sites[int(site or 0)] if known else ("", 0)
        category = str(extras.get("category", category))
        return self.builder.label(kind, category, name, file, line), flags

    def _table(self, name: str) -> Columns:
        return self.tables.columns(name, self.builder.text)

    def _follow(self, table: Columns, keys: I64) -> I64:
        rows = locate(table["id"], keys)
        self.dangling += int(np.count_nonzero((rows < 0) & (keys != NULL)))
        return rows

    def _event(self, rows: Columns) -> Columns:
        row = self._follow(self.events, rows["event_id"])
        texts = "call_stack", "line_info", "extdata"
        return {n: pick(c, row, -1 if n in texts else NULL) for n, c in self.events.items()}

    def _string(self, ids: I64) -> I64:
        return pick(self.strings["string"], self._follow(self.strings, ids))

    def _text(self, index: int) -> str:
        return self.builder.texts[index] if index >= 0 else ""

    def _process(self, row_id: int) -> int:
        return self.process_index.get(row_id, min(self.process_index.values()))

    def _tid(self, row_id: int) -> int:
        return int(self.threads[row_id]["tid"]) if row_id in self.threads else row_id

    def _thread(self, process_id: int, thread_id: int) -> int:
        process = self._process(process_id)
        if thread_id == NULL:
            return self.builder.thread(process, self.builder.processes[process].pid)
        self.dangling += thread_id not in self.threads
        name = self.threads.get(thread_id, {}).get("name")
        return self.builder.thread(process, self._tid(thread_id), name)

    def _stream(self, process_id: int, agent: int, stream: int, queue: int = NULL) -> int:
        return self.builder.stream(
            self._process(process_id),
            -1 if agent == NULL else agent,
            0 if stream == NULL else stream,
            None if queue == NULL else queue,
        )

    def _kernel_name(self, kernel_id: int) -> int:
        symbol = self.first.symbols.get(kernel_id)
        self.dangling += symbol is None
        name = None if symbol is None else symbol.display_name or symbol.kernel_name
        return self.builder.text(f"kernel {kernel_id}" if name is None else name)

    def _allocation_name(self, type: int, level: int) -> int:
        """The operation's name in rocprofv3's CSV."""
        operation, memory = self._text(type), self._text(level)
        if memory == "SCRATCH":
            return self.builder.text(f"SCRATCH_MEMORY_{operation}")
        operation = "ALLOCATE" if operation == "ALLOC" else operation
        return self.builder.text(f"MEMORY_ALLOCATION_{'VMEM_' * (memory == 'VIRTUAL')}{operation}")
