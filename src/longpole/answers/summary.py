"""Time per name."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from longpole import progress
from longpole.answers import steps
from longpole.answers.health.checks import health
from longpole.answers.health.coarse import undercounted
from longpole.answers.health.recording import running_times
from longpole.answers.health.windows import programs_durations
from longpole.answers.metrics import MetricRow, metric_rows
from longpole.answers.overhead import added_side_by_side
from longpole.answers.sampled import SampledRow, sampled_rows
from longpole.answers.transfers import CopyRow, MemoryRow, copy_rows, memory_rows
from longpole.columns import loops
from longpole.columns.dtypes import I32, I64, Bool
from longpole.columns.statistics import ROUNDING, Tally, added_up, totals
from longpole.columns.tables import Table
from longpole.display import Displayed
from longpole.graph.tasks.own_time import OwnTime
from longpole.ingest.nesting import is_stacked
from longpole.model.events import FRAGMENT, Label
from longpole.model.system import TrackKind
from longpole.model.trace import Trace
from longpole.notices import Notice
from longpole.runtimes import roles
from longpole.runtimes.meanings import Role

_ROUNDED = Notice(
    "rounded_percentiles",
    f"Medians and percentiles are within {ROUNDING:.2%} of the truth. All other figures are exact.",
)
_OTHER_TASKS = Notice(
    "other_tasks",
    "What other tasks and threads ran while these ranges awaited is not counted. "
    "`longpole path` with the same ranges shows which of it held them up.",
)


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
    inclusive_ns: int
    """As `total_ns`, but a recursive call counts once."""


@dataclass(frozen=True)
class Summary(Displayed):
    start_ns: int
    end_ns: int
    overhead_ns: int | None
    """An estimate of how much longer the run took for being recorded. None for other tools' traces."""
    rows: list[SummaryRow]
    """Largest total first."""
    sampled: list[SampledRow]
    copies: list[CopyRow]
    memory: list[MemoryRow]
    metrics: list[MetricRow]
    warnings: list[Notice]


@dataclass(frozen=True, eq=False)
class CountedCalls(Table):
    """What a summary counts: whole spans, and marks as calls that took no time."""

    track: I32
    label: I32
    start: I64
    duration: I64


@dataclass(frozen=True, eq=False)
class Partial:
    """The part of a summary that some processes add. It holds no events, so it is cheap to send."""

    start_ns: int | None
    """None without events."""
    end_ns: int | None
    overhead_ns: int
    running_ns: int
    """These two are summed over threads."""
    labels: list[Label]
    durations: Tally
    self_ns: list[int]
    repeated_ns: list[int]
    """These three are by label. The last is the time that recursion counts again."""
    throttled: set[Label]
    sampled: list[SampledRow]
    copies: list[CopyRow]
    memory: list[MemoryRow]
    metrics: list[MetricRow]
    warnings: list[Notice]

    def at_most(self, durations: int) -> Partial:
        """Round the durations if there are more distinct ones than this. Percentiles are then inexact."""
        if len(self.durations.histogram.value) <= durations:
            return self
        return replace(
            self, durations=self.durations.rounded(), warnings=[*self.warnings, _ROUNDED]
        )


def summary(trace: Trace, *, marker: str | None = None, step: steps.Choice = None) -> Summary:
    """Calls and times for each name.

    With a marker or a step, only what ran inside those ranges counts, and the work that they launched.
    """
    return merged([partial(trace, marker=marker, step=step)])


@progress.stage("Adding up")
def partial(trace: Trace, *, marker: str | None = None, step: steps.Choice = None) -> Partial:
    warnings = health(trace)  # It needs the most memory, so nothing else is held yet.
    is_chosen, is_marked, left_out = _chosen(trace, marker, step)
    spans, groups = trace.spans, len(trace.labels)
    has_events = len(spans) + len(trace.instants) > 0
    return Partial(
        start_ns=trace.start_ns if has_events else None,
        end_ns=trace.end_ns if has_events else None,
        overhead_ns=sum(process.overhead_ns for process in trace.processes),
        running_ns=int(running_times(trace).sum()),
        labels=trace.labels,
        durations=_tally(trace, is_chosen, is_marked),
        self_ns=totals(
            spans.label, spans.self_ns if is_chosen.all() else spans.self_ns * is_chosen, groups
        ),
        repeated_ns=_repeated(trace, is_chosen),
        throttled=undercounted(trace),
        sampled=sampled_rows(trace, is_marked),
        copies=copy_rows(trace, is_chosen),
        memory=memory_rows(trace),
        metrics=metric_rows(trace),
        warnings=warnings + left_out,
    )


def merged(partials: Sequence[Partial]) -> Summary:
    """Add up partial summaries. The figures are those that the processes would have as one trace."""
    labels, durations, own, repeated = _by_label(partials)
    throttled = {label for part in partials for label in part.throttled}
    rows = [
        SummaryRow(
            *label.described(),
            **vars(found),
            self_ns=self_ns,
            throttled=label in throttled,
            inclusive_ns=found.total_ns - again,
        )
        for label, found, self_ns, again in zip(
            labels, durations.figures(), own, repeated, strict=True
        )
        if found.calls
    ]
    memory = (row for part in partials for row in part.memory)
    start = min((p.start_ns for p in partials if p.start_ns is not None), default=0)
    end = max((p.end_ns for p in partials if p.end_ns is not None), default=0)
    cost, running = sum(p.overhead_ns for p in partials), sum(p.running_ns for p in partials)
    return Summary(
        start_ns=start,
        end_ns=end,
        overhead_ns=added_side_by_side(cost, running, end - start) if cost else None,
        rows=sorted(rows, key=lambda row: (-row.total_ns, row.name)),
        sampled=_merged_samples(row for part in partials for row in part.sampled),
        copies=_merged_copies(row for part in partials for row in part.copies),
        memory=sorted(memory, key=lambda row: -row.peak_bytes),
        metrics=[row for part in partials for row in part.metrics],
        warnings=list(dict.fromkeys(notice for part in partials for notice in part.warnings)),
    )


def _by_label(partials: Sequence[Partial]) -> tuple[list[Label], Tally, list[int], list[int]]:
    if len(partials) == 1:
        return (
            partials[0].labels,
            partials[0].durations,
            partials[0].self_ns,
            partials[0].repeated_ns,
        )
    labels: dict[Label, int] = {}
    places = [
        np.array([labels.setdefault(label, len(labels)) for label in part.labels], np.int64)
        for part in partials
    ]
    return (
        list(labels),
        Tally.merged([part.durations for part in partials], places, len(labels)),
        added_up([part.self_ns for part in partials], places, len(labels)),
        added_up([part.repeated_ns for part in partials], places, len(labels)),
    )


def _merged_samples(rows: Iterable[SampledRow]) -> list[SampledRow]:
    sums = _by_name((row.name, (row.samples, row.self_ns, row.total_ns)) for row in rows)
    found = (SampledRow(name, *numbers) for name, numbers in sums.items())
    return sorted(found, key=lambda row: (-row.self_ns, -row.total_ns, row.name))


def _merged_copies(rows: Iterable[CopyRow]) -> list[CopyRow]:
    sums = _by_name((row.name, (row.calls, row.bytes, row.total_ns)) for row in rows)
    found = (CopyRow(name, n, size, ns, size * 1e9 / ns) for name, (n, size, ns) in sums.items())
    return sorted(found, key=lambda row: -row.total_ns)


def _by_name(rows: Iterable[tuple[str, Sequence[int]]]) -> dict[str, list[int]]:
    sums: dict[str, list[int]] = {}
    for name, numbers in rows:
        sums[name] = list(map(operator.add, numbers, sums.get(name) or [0] * len(numbers)))
    return sums


def _tally(trace: Trace, is_chosen: Bool, is_marked: Bool) -> Tally:
    calls = _calls(trace, is_chosen, is_marked)
    label, duration = calls.label, calls.duration
    del calls  # Its other columns would add to the peak of memory.
    return Tally.of(label, duration, len(trace.labels))


def _repeated(trace: Trace, is_chosen: Bool) -> list[int]:
    rows, until = recursions(trace, is_chosen & (trace.spans.flags & FRAGMENT == 0))
    again = until - trace.spans.start[rows]
    if len(rows):
        again = np.minimum(again, programs_durations(trace)[rows])
    return totals(trace.spans.label[rows], again, len(trace.labels))


def recursions(trace: Trace, counts: Bool) -> tuple[I64, I64]:
    """Of the spans that count, those that begin inside another of their label, and until when they are.

    Device work and detached ranges may overlap too, but they do not call each other.
    """
    spans, other = trace.spans, np.int32(len(trace.labels))
    label = np.where(
        counts & is_stacked(spans, trace.tracks_of(TrackKind.STREAM)), spans.label, other
    )
    rows, until = loops.find_repeats(spans.track, label, spans.start, spans.end)
    is_counted = label[rows] != other
    return rows[is_counted].astype(np.int64), until[is_counted]


def calls_of(trace: Trace, marker: str | None = None, step: steps.Choice = None) -> CountedCalls:
    is_chosen, is_marked, _ = _chosen(trace, marker, step)
    return _calls(trace, is_chosen, is_marked)


def _calls(trace: Trace, is_chosen: Bool, is_marked: Bool) -> CountedCalls:
    spans, marks = trace.spans, trace.instants.take(trace.marks[is_marked[trace.marks]])
    marks = marks.take(~roles.labels_with(trace, Role.SAMPLE)[marks.label])
    whole = CountedCalls(spans.track, spans.label, spans.start, programs_durations(trace))
    whole = whole.take(is_chosen & (spans.flags & FRAGMENT == 0))
    instant = CountedCalls.of(track=marks.track, label=marks.label, start=marks.time, duration=0)
    return CountedCalls.concat([whole, instant])


def real_spans(trace: Trace) -> Bool:
    """Which spans are the program's time: no pause, and no call in which a task only awaited."""
    spans = trace.spans
    is_real = ~trace.tracks_of(TrackKind.TASK)[spans.track] | (spans.flags & FRAGMENT == 0)
    is_real[roles.spans_with(trace, Role.PAUSE)] = False
    return np.asarray(is_real)


def _chosen(
    trace: Trace, marker: str | None, step: steps.Choice
) -> tuple[Bool, Bool, list[Notice]]:
    """Which spans, and which instants, ran in the chosen ranges or were launched from them."""
    spans, marks, is_real = trace.spans, trace.instants, real_spans(trace)
    if marker is None and step is None:
        return is_real, np.ones(len(marks), bool), []
    ranges = steps.select(trace, marker, step)
    keep = steps.inside(trace, ranges, spans.track, spans.start, spans.end)
    is_marked, left_out = steps.inside(trace, ranges, marks.track, marks.time, marks.time), []
    if own := OwnTime.of(trace, ranges):
        keep &= own.holds_spans()
        is_marked &= own.holds(marks.track, marks.time, marks.time)
        left_out = [_OTHER_TASKS]
    launched = np.flatnonzero(spans.launch >= 0)
    keep[launched] = keep[spans.launch[launched]]
    return keep & is_real, is_marked, left_out
