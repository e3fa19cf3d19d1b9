"""Time per name."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from longpole.analysis import steps
from longpole.analysis.health import health
from longpole.analysis.metrics import MetricRow, metric_rows
from longpole.analysis.statistics import deviations, medians, totals
from longpole.model.columns import I32, max_by, min_by
from longpole.model.events import FRAGMENT, PAUSED, Kind, Spans
from longpole.model.trace import Notice, Trace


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
    mean_ns: float
    stddev_ns: float
    throttled: bool
    """Tracing of it stopped, so its calls and times are lower bounds."""


@dataclass(frozen=True)
class Summary:
    start_ns: int
    end_ns: int
    overhead_ns: int | None
    """An estimate of what recording added. None for other tools' traces."""
    rows: list[SummaryRow]
    """Largest total first."""
    metrics: list[MetricRow]
    warnings: list[Notice]


def summary(trace: Trace, *, marker: str | None = None, step: steps.Choice = None) -> Summary:
    """Calls and times for each name. A mark counts as a call that took no time.

    With a marker or a step, only what ran inside those ranges counts, and the work that they launched.
    """
    spans, marks = _chosen(trace, marker, step)
    groups, whole = len(trace.labels), spans.flags & FRAGMENT == 0
    label = np.concatenate([spans.label[whole], marks])
    lengths = np.concatenate([(spans.end - spans.start)[whole], np.zeros(len(marks), np.int64)])
    shortest = min_by(label, lengths, groups)
    columns = zip(
        np.bincount(label, minlength=groups).tolist(),
        totals(label, lengths, groups),
        totals(spans.label, spans.self_ns, groups),
        shortest.tolist(),
        max_by(label, lengths, groups).tolist(),
        medians(label, lengths, groups).tolist(),
        deviations(label, lengths, shortest).tolist(),
        strict=True,
    )
    throttled = {label for process in trace.processes for label in process.throttled}
    rows = []
    for named, (calls, total, own, low, high, median, spread) in zip(
        trace.labels, columns, strict=True
    ):
        if calls and named.category != PAUSED:
            times = total, own, low, high, median
            rows.append(
                SummaryRow(
                    *named.described(), calls, *times, total / calls, spread, named in throttled
                )
            )
    rows.sort(key=lambda row: (-row.total_ns, row.name))
    overhead = sum(process.overhead_ns for process in trace.processes)
    return Summary(
        trace.start_ns, trace.end_ns, overhead or None, rows, metric_rows(trace), health(trace)
    )


def _chosen(trace: Trace, marker: str | None, step: steps.Choice) -> tuple[Spans, I32]:
    """The spans, and the labels of the marks."""
    spans = trace.spans
    marks = trace.instants.take(trace.label_kind[trace.instants.label] == Kind.MARKER)
    if marker is None and step is None:
        return spans, marks.label
    ranges = steps.select(trace, marker, step)
    keep = steps.inside(trace, ranges, spans.track, spans.start, spans.end)
    launched = np.flatnonzero(spans.launch >= 0)
    keep[launched] = keep[spans.launch[launched]]
    return spans.take(keep), marks.label[
        steps.inside(trace, ranges, marks.track, marks.time, marks.time)
    ]
