"""Completing device work for rocpd, whose keys demand rows that other formats never had."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from longpole.formats.rocpd.events import fill_ids
from longpole.model.columns import I64, NULL, Ints, per_distinct
from longpole.model.events import Copies, Dispatches
from longpole.model.system import Agent, CodeObject, KernelSymbol, Queue
from longpole.model.trace import Trace


class Devices:
    """The side tables of a one-process trace, with a row in `tables` for every id in them."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        process = trace.processes[0]
        self._agents, self._symbols = dict(process.agents), dict(process.symbols)
        self._queues = {0: Queue(0, "Default Queue")} | process.queues
        self._streams = {0: Queue(0, "Default Stream")} | process.streams
        self._code_objects = dict(process.code_objects)
        self.dispatches, self.copies = self._complete_dispatches(), self._complete_copies()
        self.allocations = trace.allocations
        self._add_missing_rows()
        self.cpu = next(
            (a.id for a in self._agents.values() if a.type == "CPU"),
            max(self._agents, default=-1) + 1,
        )
        if trace.series:
            self._agents.setdefault(self.cpu, Agent(self.cpu, "CPU", self.cpu, self.cpu, 0))

    @property
    def tables(self) -> dict[str, Any]:
        return {
            "agents": self._agents,
            "queues": self._queues,
            "streams": self._streams,
            "code_objects": self._code_objects,
            "symbols": self._symbols,
        }

    def agent_of(self, spans: Ints) -> I64:
        return self._trace.track_agent[self._trace.spans.track[spans]]

    def stream_of(self, spans: Ints) -> I64:
        streams = np.array([track.stream for track in self._trace.tracks], np.int64)
        return streams[self._trace.spans.track[spans]]

    def _complete_dispatches(self) -> Dispatches:
        rows = self._trace.dispatches
        rows = rows.take(np.argsort(self._trace.spans.start[rows.event], kind="stable"))
        next_id = max(self._symbols, default=0) + 1

        def symbol_id(given: int, label: int) -> int:
            nonlocal next_id
            if given not in self._symbols:
                given, name, next_id = next_id, self._trace.labels[label].name, next_id + 1
                self._symbols[given] = KernelSymbol(given, 0, name, name)
            return given

        return replace(
            rows,
            kernel_id=per_distinct(symbol_id, rows.kernel_id, self._trace.spans.label[rows.event]),
            dispatch_id=fill_ids(rows.dispatch_id),
            queue_id=np.where(rows.queue_id == NULL, 0, rows.queue_id),
        )

    def _complete_copies(self) -> Copies:
        """A copy that names no agents gets its track's at both ends, since views need the two."""
        rows = self._trace.copies
        agent = self.agent_of(rows.event)
        unknown = (rows.src_agent_id == NULL) & (rows.dst_agent_id == NULL)
        return replace(
            rows,
            src_agent_id=np.where(unknown, agent, rows.src_agent_id),
            dst_agent_id=np.where(unknown, agent, rows.dst_agent_id),
            stream_id=np.where(unknown, self.stream_of(rows.event), rows.stream_id),
        )

    def _add_missing_rows(self) -> None:
        dispatches, copies, allocations = self.dispatches, self.copies, self.allocations
        for symbol in self._symbols.values():
            self._code_objects.setdefault(symbol.code_object_id, CodeObject(symbol.code_object_id))
        holders = np.array(
            [c.agent_id for c in self._code_objects.values() if c.agent_id is not None]
        )
        agents = copies.src_agent_id, copies.dst_agent_id, allocations.agent_id
        for id in _used(self.agent_of(dispatches.event), holders.astype(np.int64), *agents):
            self._agents.setdefault(id, Agent(id, "GPU", id, id, id))
        for id in _used(dispatches.queue_id, copies.queue_id, allocations.queue_id):
            self._queues.setdefault(id, Queue(id, f"Queue {id}"))
        for id in _used(self.stream_of(dispatches.event), copies.stream_id, allocations.stream_id):
            self._streams.setdefault(id, Queue(id, f"Stream {id}"))


def _used(*columns: Ints) -> list[int]:
    return [id for id in np.unique(np.concatenate(columns)).tolist() if id != NULL]
