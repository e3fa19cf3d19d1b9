"""Reading rocpd files into the builder. It reads the tables, as AMD's views drop rows silently."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from longpole.errors import Error
from longpole.formats import records
from longpole.formats.rocpd import counters, extensions, system
from longpole.formats.rocpd.tables import TableReader, recordings_in, suffixes
from longpole.formats.sniff import Sniff
from longpole.formats.sqlite import Columns, open_database
from longpole.model import domains, repeats
from longpole.model.builder import Builder
from longpole.model.columns import I64, NULL, group_rows, locate, or_else, per_distinct, pick
from longpole.model.events import (
    DETACHED,
    Allocations,
    Args,
    Barriers,
    Copies,
    Details,
    Dispatches,
    GraphLaunches,
    Kind,
    Origins,
)


def recognises(file: Sniff) -> bool:
    return bool(suffixes(file.tables))


def read(paths: list[Path], builder: Builder) -> None:
    seen: dict[object, Path] = {}
    for path in paths:
        with open_database(path) as database:
            for tables in recordings_in(path, database):
                if (identity := tables.identity()) in seen:
                    notice = repeats.repeated(path, seen[identity])
                    builder.warn(notice.code, notice.message)
                else:
                    seen[identity] = path
                    _Recording(path, tables, builder).read()


class _Recording:
    def __init__(self, path: Path, tables: TableReader, builder: Builder) -> None:
        self.path, self.tables, self.builder = path, tables, builder
        self.facts = extensions.read_facts(path, tables.metadata)
        self.processes = system.read_processes(tables, str(path), self.facts)
        if not self.processes:
            raise Error(f"{path}: it describes no process. The profiler was cut off; record again.")
        self.strings, self.events = self._table("string"), self._table("event")
        self.regions, self.dispatches = self._table("region"), self._table("kernel_dispatch")
        self.threads = {row["id"]: row for row in tables.rows("info_thread")}
        for process in self.processes.values():
            process.unread = tables.unknown()
        self.first = next(iter(self.processes.values()))
        self.process_index: dict[int, int] = {}
        self.span_events: list[tuple[I64, I64]] = []
        self.dangling = 0

    def read(self) -> None:
        self.process_index = {id: self.builder.add_process(p) for id, p in self.processes.items()}
        for notice in self.facts.warnings:
            self.builder.warn(notice.code, notice.message, self._process(NULL))
        samples = self._table("sample")
        self._read_regions()
        self._read_dispatches(samples)
        self._read_copies()
        self._read_allocations()
        self._read_graphs_and_barriers()
        spans, event_ids = map(np.concatenate, zip(*self.span_events, strict=True))
        self._read_args((spans, event_ids), self._read_samples(samples, spans, event_ids))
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

    def _read_dispatches(self, samples: Columns) -> None:
        rows = counters.timed_by_samples(self.dispatches, samples)
        agent, stream = rows["agent_id"], rows["stream_id"]
        queue = records.standing_in_for_streams(
            agent, stream, rows["queue_id"], rows["start"], rows["end"]
        )
        track = self._streams(rows, agent, queue)
        name = per_distinct(self._kernel_name, rows["kernel_id"])
        self._add_details(Dispatches, self._add_spans(Kind.KERNEL, rows, track, name), rows)

    def _read_copies(self) -> None:
        rows, kernels = self._table("memory_copy"), self.dispatches
        agent = records.copying_agent(self.first, rows, kernels["stream_id"], kernels["agent_id"])
        track = self._streams(rows, agent, np.full(len(agent), NULL))
        spans = self._add_spans(Kind.COPY, rows, track, self._string(rows["name_id"]))
        self._add_details(Copies, spans, rows)

    def _read_allocations(self) -> None:
        rows = self._table("memory_allocate")
        track = per_distinct(self._thread, rows["pid"], rows["tid"])
        name = per_distinct(self._allocation_name, rows["type"], rows["level"])
        self._add_details(Allocations, self._add_spans(Kind.MEMORY, rows, track, name), rows)

    def _read_graphs_and_barriers(self) -> None:
        graphs, barriers = self._table("graph_launch"), self._table("hip_event")
        graph_name = np.full(len(graphs["id"]), self.builder.text(domains.GRAPH_NAME))
        for table, rows, name, category in (
            (GraphLaunches, graphs, graph_name, domains.GRAPH),
            (Barriers, barriers, self._string(barriers["name_id"]), domains.BARRIER),
        ):
            track = per_distinct(self._thread, rows["pid"], rows["tid"])
            self._add_details(table, self._add_spans(Kind.CALL, rows, track, name, category), rows)

    def _read_samples(self, rows: Columns, spans: I64, event_ids: I64) -> tuple[I64, I64]:
        """Samples date the values of counters, and the rest of them are instants."""
        tracks, event = self._table("track"), self._event(rows)
        row = self._follow(tracks, rows["track_id"])
        name = self._string(pick(tracks["name_id"], row, NULL))
        values = counters.Values(self.tables, self.builder, self.first.counters, rows, name)
        values.add_to_spans(spans, event_ids)
        values.add_series(self._string(event["category_id"]), self._process)
        if values.unplaced:
            message = f"{self.path}: skipped {values.unplaced:,} counter values of no known event."
            self.builder.warn("skipped_events", message, self._process(NULL))

        keep = pick(tracks["tid"], row, NULL) != NULL
        keep[values.sample[values.sample >= 0]] = False
        event = {column: cells[keep] for column, cells in event.items()}
        instants = self.builder.add_instants(
            time=rows["timestamp"][keep],
            track=per_distinct(self._thread, tracks["pid"][row[keep]], tracks["tid"][row[keep]]),
            label=self._labels(Kind.CALL, name[keep], event)[0],
            correlation=or_else(event["stack_id"], 0),
        )
        return instants, rows["event_id"][keep]

    def _read_args(self, span_events: tuple[I64, I64], instant_events: tuple[I64, I64]) -> None:
        rows = self._table("arg")

        def args_of(owners: I64, event_ids: I64) -> Args:
            owner = pick(owners, locate(event_ids, rows["event_id"]))
            columns = {name: rows[name] for name in Args.names()[1:]}
            return Args.of(event=owner, **columns).take((owner >= 0) & (rows["name"] >= 0))

        self.builder.add_details(args_of(*span_events))
        self.builder.add_instant_args(args_of(*instant_events))

    def _add_spans(
        self, kind: Kind, rows: Columns, track: I64, name: I64, category: str = ""
    ) -> I64:
        event = self._event(rows)
        label, flags = self._labels(kind, name, event, category)
        spans = self.builder.add_spans(
            start=rows["start"],
            end=rows["end"],
            track=track,
            label=label,
            flags=flags,
            correlation=or_else(event["stack_id"], 0),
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

    def _labels(self, kind: Kind, name: I64, event: Columns, category: str = "") -> tuple[I64, I64]:
        given = np.full(len(name), self.builder.text(category)) if category else None
        categories = self._string(event["category_id"]) if given is None else given
        parts = name, categories, event["extdata"], event["line_info"]
        firsts, group = group_rows(*parts)
        described = [
            self._describe(kind, *(self.builder.text_at(p[row]) for p in parts)) for row in firsts
        ]
        label, flags = np.array(described, np.int64).reshape(-1, 2).T
        return label[group], flags[group]

    def _describe(
        self, kind: Kind, name: str, category: str, extdata: str, line_info: str
    ) -> tuple[int, int]:
        extras = extensions.json_object(extdata)
        flags = sum(flag for key, flag in extensions.FLAG_KEYS.items() if extras.get(key))
        if kind is Kind.CALL and (
            domains.is_marker_category(category) or category == extensions.RUNNING
        ):
            kind = Kind.MARKER
            flags |= DETACHED if name == extensions.PROCESS_RANGE else 0
            name = str(extras.get("message", name))
        elif kind is Kind.CALL and extras.get("kind") == str(Kind.MEMORY):
            kind = Kind.MEMORY
        elif kind is Kind.CALL and domains.is_off_the_stack(category):
            flags |= DETACHED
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

    def _process(self, row_id: int) -> int:
        return self.process_index.get(row_id, min(self.process_index.values()))

    def _tid(self, row_id: int) -> int:
        return int(self.threads[row_id]["tid"] or 0) if row_id in self.threads else row_id

    def _thread(self, process_id: int, thread_id: int) -> int:
        process = self._process(process_id)
        if thread_id == NULL:
            return self.builder.thread(process, self.builder.processes[process].pid)
        self.dangling += thread_id not in self.threads
        name = self.threads.get(thread_id, {}).get("name")
        return self.builder.thread(process, self._tid(thread_id), name)

    def _streams(self, rows: Columns, agent: I64, queue: I64) -> I64:
        process = per_distinct(self._process, rows["pid"])
        return records.stream_tracks(self.builder, process, agent, rows["stream_id"], queue)

    def _kernel_name(self, kernel_id: int) -> int:
        symbol = self.first.symbols.get(kernel_id)
        self.dangling += symbol is None
        name = None if symbol is None else symbol.display_name or symbol.kernel_name
        return self.builder.text(f"kernel {kernel_id}" if name is None else name)

    def _allocation_name(self, type: int, level: int) -> int:
        text = self.builder.text_at
        return self.builder.text(domains.allocation_name(text(type), text(level)))
