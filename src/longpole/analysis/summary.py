"""Time per name."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from longpole.analysis.health import health
from longpole.analysis.statistics import deviations, medians, totals
from longpole.model.columns import max_by, min_by
from longpole.model.events import Kind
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


@dataclass(frozen=True)
class Summary:
    start_ns: int
    end_ns: int
    rows: list[SummaryRow]
    """Largest total first."""
    warnings: list[Notice]


def summary(trace: Trace) -> Summary:
    """Calls and times for each name. A mark counts as a call that took no time."""
    spans, groups = trace.spans, len(trace.labels)
    marks = trace.instants.label[trace.label_kind[trace.instants.label] == Kind.MARKER]
    label = np.concatenate([spans.label, marks])
    lengths = np.concatenate([spans.end - spans.start, np.zeros(len(marks), np.int64)])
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
    rows = [
        SummaryRow(
            *trace.labels[i].described(),
            calls,
            total,
            own,
            low,
            high,
            median,
            total / calls,
            deviation,
        )
        for i, (calls, total, own, low, high, median, deviation) in enumerate(columns)
        if calls
    ]
    rows.sort(key=lambda row: (-row.total_ns, row.name))
    return Summary(trace.start_ns, trace.end_ns, rows, health(trace))
