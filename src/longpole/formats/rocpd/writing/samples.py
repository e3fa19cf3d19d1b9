"""Writing what rocpd dates by a sample on a track: instants, series and streamed counters."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from longpole.columns.arrays import group_rows, locate, or_else, per_distinct, pick
from longpole.columns.dtypes import I64, NULL, Ints
from longpole.columns.tables import Text
from longpole.formats.rocpd import extensions
from longpole.formats.rocpd.writing.events import EventRows, Strings
from longpole.formats.rocpd.writing.owners import Owners
from longpole.formats.rocpd.writing.table_writer import TableWriter
from longpole.model.events import Kind
from longpole.model.trace import Trace
from longpole.runtimes.domains import amd_category


class SampleRows:
    def __init__(
        self, trace: Trace, strings: Strings, events: EventRows, tables: TableWriter, owners: Owners
    ) -> None:
        self._trace, self._strings, self._events = trace, strings, events
        self._tables, self._owners = tables, owners
        free = (id for id in itertools.count(1) if id not in trace.processes[0].counters)
        self._series_ids = list(itertools.islice(free, len(trace.series)))
        self._tracks = self._samples = 0

    def write(self, cpu: int) -> None:
        """`cpu` is the agent of the series that name none."""
        self._describe_series(cpu)
        self._write_instants()
        self._write_series()
        self._write_counter_values()

    def _describe_series(self, cpu: int) -> None:
        if not (series := self._trace.series):
            return
        texts: dict[str, int] = {}

        def column(values: Iterable[str]) -> Text:
            index = [texts.setdefault(value, len(texts)) for value in values]
            return Text(np.array(index), list(texts))

        self._tables.columns(
            "info_pmc",
            id=np.array(self._series_ids),
            **self._owners.of_processes(np.array([s.process for s in series])),
            name=column(s.name for s in series),
            symbol=column(s.symbol for s in series),
            units=column(s.units for s in series),
            agent_id=np.array([cpu if s.agent is None else s.agent for s in series]),
            target_arch=column("CPU" if s.agent is None else "GPU" for s in series),
            value_type="ABS",
            is_constant=0,
            is_derived=0,
        )

    def _write_instants(self) -> None:
        def track_name(label: int) -> int:
            described = self._trace.labels[label]
            is_marker = described.kind is Kind.MARKER
            return self._strings.id(amd_category(described) if is_marker else described.name)

        instants = self._trace.instants
        process, tid = (
            self._trace.track_process[instants.track],
            self._owners.threads[instants.track],
        )
        name = per_distinct(track_name, instants.label)
        self._write_samples(process, tid, name, instants.time, self._events.instant_ids)

    def _write_series(self) -> None:
        series, samples, events = self._trace.series, self._trace.metric_values, self._events
        name, category = (
            np.array([self._strings.id(getattr(s, field)) for s in series], np.int64)[
                samples.series
            ]
            for field in ("name", "category")
        )
        last = max(ids.max(initial=0) for ids in (events.span_ids, events.instant_ids))
        event = last + 1 + np.arange(len(samples))
        none = {"stack_id": 0, "parent_stack_id": 0, "correlation_id": 0}
        self._tables.columns("event", id=event, category_id=category, **none)
        process = np.array([s.process for s in series], np.int64)[samples.series]
        self._tables.columns(
            "pmc_event",
            event_id=event,
            sample_id=self._write_samples(
                process, np.full(len(samples), NULL), name, samples.time, event
            ),
            pmc_id=np.array(self._series_ids, np.int64)[samples.series],
            value=samples.value,
        )

    def _write_counter_values(self) -> None:
        def extdata(shader_array: int, wgp: int) -> str:
            given = {"shader_array": shader_array, "wgp": wgp}
            return extensions.to_json({key: n for key, n in given.items() if n != NULL})

        trace, values = self._trace, self._trace.counter_values.read()
        if not len(values):
            return
        event, streamed = self._events.span_ids[values.event], np.flatnonzero(values.time != NULL)
        firsts, moment = group_rows(event[streamed], values.time[streamed])
        rows = streamed[firsts]
        span = values.event[rows]
        dispatches = trace.dispatches.read()
        launcher = pick(dispatches.tid, locate(dispatches.event, span), NULL)
        tid = or_else(or_else(self._owners.threads_of(span), launcher), trace.processes[0].pid)
        name = np.full(len(rows), self._strings.id("SPM") if len(rows) else 0)
        sample = np.full(len(values), NULL)
        ids = self._write_samples(trace.process_of(span), tid, name, values.time[rows], event[rows])
        sample[streamed] = ids[moment]
        self._tables.columns(
            "pmc_event",
            event_id=event,
            sample_id=sample,
            pmc_id=values.counter_id,
            **{
                name: getattr(values, name)
                for name in ("value", "xcc", "shader_engine", "instance")
            },
            extdata=Text.of(extdata, values.shader_array, values.wgp),
        )

    def _write_samples(self, process: Ints, tid: I64, name: I64, time: I64, event: I64) -> I64:
        """On a track for each thread and name. Return their ids."""
        firsts, track = group_rows(process, tid, name)
        tracks, ids = (
            self._tracks + 1 + np.arange(len(firsts)),
            self._samples + 1 + np.arange(len(time)),
        )
        self._tracks, self._samples = self._tracks + len(tracks), self._samples + len(ids)
        owner = self._owners.of_processes(process[firsts])
        self._tables.columns("track", id=tracks, **owner, tid=tid[firsts], name_id=name[firsts])
        self._tables.columns(
            "sample", id=ids, track_id=tracks[track], timestamp=time, event_id=event
        )
        return ids
