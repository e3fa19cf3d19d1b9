"""Time per name."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from longpole.analysis import steps
from longpole.analysis.health import health
from longpole.analysis.metrics import MetricRow, metric_rows
from longpole.analysis.sampled import SampledRow, sampled_rows
from longpole.analysis.statistics import figures, totals
from longpole.analysis.transfers import CopyRow, MemoryRow, copy_rows, memory_rows
from longpole.display import Displayed
from longpole.model.columns import I32, I64, Bool, Table
from longpole.model.events import FRAGMENT, PAUSED, SAMPLED
from longpole.model.trace import Trace
from longpole.notices import Notice


@dataclass(frozen=True)
class SummaryRow:
    kind: str
    category: str
    name: str
    file: str | None
    line: int | None
    calls: int
    total_ns: int
    """Every call's duration added up, so time in a recursive call counts again at each level."""
    self_ns: int
    min_ns: int
    max_ns: int
    median_ns: int
    p90_ns: int
    p95_ns: int
    p99_ns: int
    mean_ns: float
    stddev_ns: float
    throttled: bool
    """Tracing of it stopped, so its calls and times are lower bounds."""


@dataclass(frozen=True)
class Summary(Displayed):
    start_ns: int
    end_ns: int
    overhead_ns: int | None
    """An estimate of what recording added. None for other tools' traces."""
    rows: list[SummaryRow]
    """Largest total first."""
    sampled: list[SampledRow]
    copies: list[CopyRow]
    memory: list[MemoryRow]
    metrics: list[MetricRow]
    warnings: list[Notice]


@dataclass(frozen=True, eq=False)
class Calls(Table):
    """What a summary counts: whole spans, and marks as calls that took no time."""

    track: I32
    label: I32
    start: I64
    duration: I64


def summary(trace: Trace, *, marker: str | None = None, step: steps.Choice = None) -> Summary:
    """Calls and times for each name.

    With a marker or a step, only what ran inside those ranges counts, and the work that they launched.
    """
    is_chosen, is_marked = _chosen(trace, marker, step)
    calls, groups = _calls(trace, is_chosen, is_marked), len(trace.labels)
    own = totals(trace.spans.label[is_chosen], trace.spans.self_ns[is_chosen], groups)
    throttled = {label for process in trace.processes for label in process.throttled}
    rows = [
        SummaryRow(*label.described(), **vars(found), self_ns=self_ns, throttled=label in throttled)
        for label, found, self_ns in zip(
            trace.labels, figures(calls.label, calls.duration, groups), own, strict=True
        )
        if found.calls
    ]
    return Summary(
        start_ns=trace.start_ns,
        end_ns=trace.end_ns,
        overhead_ns=sum(process.overhead_ns for process in trace.processes) or None,
        rows=sorted(rows, key=lambda row: (-row.total_ns, row.name)),
        sampled=sampled_rows(trace, is_marked),
        copies=copy_rows(trace, is_chosen),
        memory=memory_rows(trace),
        metrics=metric_rows(trace),
        warnings=health(trace),
    )


def calls_of(trace: Trace, marker: str | None = None, step: steps.Choice = None) -> Calls:
    return _calls(trace, *_chosen(trace, marker, step))


def _calls(trace: Trace, is_chosen: Bool, is_marked: Bool) -> Calls:
    spans, marks = trace.spans, trace.instants.take(trace.marks[is_marked[trace.marks]])
    marks = marks.take(trace.labels_where(lambda label: label.category != SAMPLED)[marks.label])
    counts = is_chosen & (spans.flags & FRAGMENT == 0)
    return Calls(
        np.append(spans.track[counts], marks.track),
        np.append(spans.label[counts], marks.label),
        np.append(spans.start[counts], marks.time),
        np.append((spans.end - spans.start)[counts], np.zeros(len(marks), np.int64)),
    )


def _chosen(trace: Trace, marker: str | None, step: steps.Choice) -> tuple[Bool, Bool]:
    """Which spans, and which instants."""
    spans, marks = trace.spans, trace.instants
    is_real = trace.labels_where(lambda label: label.category != PAUSED)[spans.label]
    if marker is None and step is None:
        return is_real, np.ones(len(marks), bool)
    ranges = steps.select(trace, marker, step)
    keep = steps.inside(trace, ranges, spans.track, spans.start, spans.end)
    launched = np.flatnonzero(spans.launch >= 0)
    keep[launched] = keep[spans.launch[launched]]
    return keep & is_real, steps.inside(trace, ranges, marks.track, marks.time, marks.time)
