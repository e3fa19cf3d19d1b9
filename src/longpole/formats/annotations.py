"""The details that a viewer shows for a selected span, under the names that rocpd gives them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from longpole.formats.rocpd.extensions import json_object
from longpole.formats.rocpd.schema import xyz
from longpole.model.columns import (
    I32,
    I64,
    NULL,
    U8,
    Ints,
    Table,
    Text,
    group_rows,
    or_else,
    per_distinct,
    pick,
)
from longpole.model.domains import amd_category
from longpole.model.events import NATIVE, PYTHON, PYTHON_C, UNFINISHED
from longpole.model.trace import Trace

INTEGER, REAL, TEXT = range(3)


@dataclass(frozen=True, eq=False)
class Notes(Table):
    """Sorted by span."""

    span: I32
    name: I32
    type: U8
    value: I64
    """The bits of a real, or the index of a text."""


class Annotations:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._names: dict[str, int] = {}
        self._texts: dict[str, int] = {}
        parts = [
            *self._common(),
            *self._kernels(),
            *self._transfers(),
            *self._arguments(),
            *self._counters(),
            *self._driver(),
        ]
        notes = Notes.concat(parts)
        self.notes = notes.take(np.argsort(notes.span, kind="stable"))
        self.names, self.texts = list(self._names), list(self._texts)

    def _common(self) -> Iterator[Notes]:
        trace, spans = self._trace, self._trace.spans
        # There can be millions of these, and their slices already say all of it.
        rows = trace.spans_where(lambda label: label.category not in (PYTHON, PYTHON_C, NATIVE))
        yield self._text(
            rows, "kind", Text(spans.label[rows], [amd_category(label) for label in trace.labels])
        )
        yield from self._integers(
            rows,
            begin_ns=spans.start[rows],
            end_ns=spans.end[rows],
            delta_ns=(spans.end - spans.start)[rows],
            tid=trace.track_tid[spans.track[rows]],
            corr_id=spans.correlation[rows],
            ancestor_id=pick(spans.correlation, spans.parent[rows], NULL),
        )
        rows = trace.spans_where(lambda label: label.file)
        places = [f"{label.file}:{label.line}" if label.file else "" for label in trace.labels]
        yield self._text(rows, "source", Text(spans.label[rows], places))
        rows = np.flatnonzero(spans.flags & UNFINISHED)
        yield from self._integers(rows, unfinished=np.ones(len(rows), np.int64))

    def _kernels(self) -> Iterator[Notes]:
        trace, rows = self._trace, self._trace.dispatches
        track = trace.spans.track[rows.event]

        def product(size: str) -> I64:
            sizes = np.prod([or_else(getattr(rows, axis), 0) for axis in xyz(size)], axis=0)
            return np.where(sizes, sizes, NULL)

        return self._integers(
            rows.event,
            tid=rows.tid,
            agent=trace.track_agent[track],
            queue=rows.queue_id,
            stream_id=trace.track_stream[track],
            kernel_id=rows.kernel_id,
            Scratch_Size=rows.private_segment_size,
            LDS_Block_Size=rows.group_segment_size,
            workgroup_size=product("workgroup_size"),
            grid_size=product("grid_size"),
        )

    def _transfers(self) -> Iterator[Notes]:
        trace, copies, allocations = self._trace, self._trace.copies, self._trace.allocations
        yield from self._integers(
            copies.event,
            tid=copies.tid,
            src_agent=copies.src_agent_id,
            dst_agent=copies.dst_agent_id,
            copy_bytes=copies.size,
            stream_id=trace.track_stream[trace.spans.track[copies.event]],
        )
        yield from self._integers(
            allocations.event, agent=allocations.agent_id, size=allocations.size
        )
        rows = allocations.take(allocations.address != NULL)
        yield self._text(rows.event, "address", Text.of(lambda n: hex(n % 2**64), rows.address))

    def _arguments(self) -> Iterator[Notes]:
        texts, args = self._trace.texts, self._trace.span_args
        args = args.take(args.value >= 0)
        name = per_distinct(lambda text: self._name(f"arg_{texts[text]}"), args.name)
        value = per_distinct(lambda text: self._intern(texts[text]), args.value)
        yield Notes.of(span=args.event, name=name, type=TEXT, value=value)

    def _counters(self) -> Iterator[Notes]:
        trace, values = self._trace, self._trace.counter_values
        firsts, counted = group_rows(values.event, values.counter_id)
        name = per_distinct(
            lambda process, id: self._name(trace.processes[process].counters[id].name),
            trace.process_of(values.event[firsts]),
            values.counter_id[firsts],
        )
        totals = np.bincount(counted, values.value, len(firsts)).astype(float)
        yield Notes.of(span=values.event[firsts], name=name, type=REAL, value=totals.view(np.int64))

    def _driver(self) -> Iterator[Notes]:
        trace = self._trace
        is_kfd = trace.labels_where(lambda label: label.category.startswith("KFD_"))
        origins = trace.origins.take(
            is_kfd[trace.spans.label[trace.origins.event]] & (trace.origins.event_extdata >= 0)
        )
        rows = [
            (span, self._name(key), self._intern(str(value)))
            for span, text in zip(
                origins.event.tolist(), origins.event_extdata.tolist(), strict=True
            )
            if isinstance(details := json_object(trace.texts[text]).get("kfd"), dict)
            for key, value in details.items()
        ]
        span, name, value = np.array(rows, np.int64).reshape(-1, 3).T
        yield Notes.of(span=span, name=name, type=TEXT, value=value)

    def _integers(self, spans: Ints, **columns: I64) -> Iterator[Notes]:
        for name, values in columns.items():
            yield Notes.of(span=spans, name=self._name(name), type=INTEGER, value=values).take(
                values != NULL
            )

    def _text(self, spans: Ints, name: str, values: Text) -> Notes:
        value = np.array([self._intern(text) for text in values.texts], np.int64)[values.index]
        return Notes.of(span=spans, name=self._name(name), type=TEXT, value=value)

    def _name(self, name: str) -> int:
        return self._names.setdefault(name, len(self._names))

    def _intern(self, text: str) -> int:
        return self._texts.setdefault(text, len(self._texts))
