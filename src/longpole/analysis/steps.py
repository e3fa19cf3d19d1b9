"""The steps of a run, and the stretch of time that a marker or a step stands for."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from longpole.analysis.names import matching
from longpole.errors import Error
from longpole.model.columns import I64, last_before, pick, run_starts
from longpole.model.events import Kind
from longpole.model.trace import Trace
from longpole.native import loops

_PYTORCH_STEP = re.compile(r"ProfilerStep#(\d+)")
_ANY_STEP = re.compile(r"(train(ing)?[ _])?(step|iter(ation)?)[ _#:=-]*(?P<n>\d*)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Steps:
    """Sorted by process, then start. None lies inside another of its process."""

    spans: I64
    numbers: list[int]
    """The number in a step's name if all have one, or else its place in its process, from 1."""


def find_steps(trace: Trace, marker: str | None = None) -> Steps:
    if marker is not None:
        chosen = matching(trace.labels, marker, Kind.MARKER)
    else:
        chosen = trace.labels_where(
            lambda m: m.kind is Kind.MARKER and _PYTORCH_STEP.fullmatch(m.name)
        )
        if not chosen.any():
            chosen = trace.labels_where(
                lambda m: m.kind is Kind.MARKER and _ANY_STEP.fullmatch(m.name)
            )
    spans = trace.spans
    rows = np.flatnonzero(chosen[spans.label])
    process = trace.track_process[spans.track]
    rows = rows[np.lexsort((-spans.end[rows], spans.start[rows], process[rows]))]
    reach = loops.running_max(process[rows], spans.end[rows])
    rows = rows[run_starts(process[rows], reach)]
    named = [
        re.search(r"\d{1,18}$", trace.labels[label].name) for label in spans.label[rows].tolist()
    ]
    numbers = [int(match[0]) for match in named if match]
    if len(set(zip(process[rows].tolist(), numbers, strict=False))) < len(rows):
        numbers = (
            np.arange(len(rows)) - np.searchsorted(process[rows], process[rows]) + 1
        ).tolist()
    return Steps(rows, numbers)


def select(trace: Trace, marker: str | None, step: int | None) -> I64:
    """All ranges with a marker's name, or just those of one step: one in each process that has it."""
    steps = find_steps(trace, marker)
    if not len(steps.spans):
        if marker is not None:
            raise Error(f"{marker!r} is an instant, not a range. Name a range instead.")
        raise Error(
            "the trace has no ranges named like ProfilerStep#3, step or iteration. "
            "Name the range that makes a step with --marker."
        )
    if step is None:
        return steps.spans
    if step not in steps.numbers:
        raise Error(
            f"there is no step {step}. Choose from {min(steps.numbers)} to {max(steps.numbers)}."
        )
    return np.asarray(steps.spans[np.array(steps.numbers) == step])


def launched_in(trace: Trace, ranges: I64, work: I64) -> I64:
    """For each device span, the place of the range during which its process launched it, or -1.

    Any thread counts, since PyTorch launches a step's backward pass from another one.
    """
    spans, process = trace.spans, trace.track_process
    launch = spans.launch[work]
    time = np.where(launch >= 0, pick(spans.start, launch), spans.start[work])
    place = last_before(
        process[spans.track[ranges]], spans.start[ranges], process[spans.track[work]], time
    )
    return np.where((place >= 0) & (time < pick(spans.end[ranges], place)), place, -1)
