"""Adding up a route by name, by kind, or by the operator or marker that the work was for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from longpole.analysis.operators import is_operator
from longpole.analysis.route import Route
from longpole.analysis.timeline import path_labels, span_labels
from longpole.errors import Error
from longpole.model import stacks
from longpole.model.columns import I32, I64, best_of_each, group_rows, pick, sum_by
from longpole.model.events import Kind, Label
from longpole.model.nesting import is_stacked
from longpole.model.trace import Trace
from longpole.native import loops

Grouping = Literal["name", "kind", "operator", "marker"]
_CHUNK = 1 << 16


@dataclass(frozen=True)
class PathRow:
    kind: str
    category: str
    name: str
    file: str | None
    line: int | None
    path_ns: int
    """Its own time on the path."""
    inclusive_ns: int
    """That and its callees' time on the path. A recursive call counts once."""
    caller: str | None
    """The function, operator or marker for which most of `path_ns` was spent."""


def path_rows(trace: Trace, route: Route, by: Grouping = "name") -> list[PathRow]:
    """Largest first. Their `path_ns` add up to the route's length."""
    labels = path_labels(trace)
    if by == "kind":
        kind = np.array([label.kind for label in labels])[route.label]
        own = sum_by(kind, route.duration, len(Kind))
        return _rows([Label(k, "", str(k)) for k in Kind], own, own, np.full(len(Kind), -1))
    if by == "name":
        own = sum_by(route.label, route.duration, len(labels))
        inclusive = np.maximum(own, _inclusive(trace, route, len(labels)))
        return _rows(labels, own, inclusive, _callers(trace, route, len(labels)))
    if by not in ("operator", "marker"):
        raise Error(f"cannot group by {by!r}. Choose name, kind, operator or marker.")
    owners = stacks.nearest(trace, stacks.is_marker if by == "marker" else is_operator)
    # What ran for no operator or marker keeps its own name.
    owner = pick(owners, route.span)
    own = sum_by(
        np.where(owner >= 0, pick(trace.spans.label, owner), route.label),
        route.duration,
        len(labels),
    )
    return _rows(labels, own, own, np.full(len(labels), -1))


def _rows(labels: list[Label], own: I64, inclusive: I64, caller: I64) -> list[PathRow]:
    rows = [
        PathRow(
            *labels[label].described(),
            int(own[label]),
            int(inclusive[label]),
            labels[caller[label]].name if caller[label] >= 0 else None,
        )
        for label in np.flatnonzero(inclusive).tolist()
    ]
    return sorted(rows, key=lambda row: (-row.path_ns, -row.inclusive_ns, row.name))


def _inclusive(trace: Trace, route: Route, labels: int) -> I64:
    """The path's time on a thread while any span of each label was open there."""
    spans, totals = trace.spans, np.zeros(labels, np.int64)
    is_visited = np.zeros(len(trace.tracks), bool)
    is_visited[route.track] = True
    counts = is_stacked(spans, trace.track_is_device) & is_visited[spans.track]
    track, label = spans.track[counts], span_labels(trace)[counts]
    start, end = loops.cut_repeats(track, label, spans.start[counts], spans.end[counts])
    route = route.take(loops.order_spans(route.track, route.start, route.start))
    so_far = np.zeros(len(route) + 1, np.int64)
    np.multiply(route.duration, route.span >= 0, out=so_far[1:]).cumsum(out=so_far[1:])
    first_parts = np.searchsorted(route.track, np.arange(len(trace.tracks), dtype=np.int32))

    def before(track: I32, time: I64) -> I64:
        part = loops.find_last(route.track, route.start, track, time - 1)
        passed = so_far[np.where(part >= 0, part + 1, first_parts[track])]
        # A span that overlaps a later one without nesting ends in the middle of that one's part.
        cut = np.flatnonzero((part >= 0) & (route.end[part] > time))
        part, length = part[cut], route.end[part[cut]] - route.start[part[cut]]
        pace = (so_far[part + 1] - so_far[part]) / length
        passed[cut] -= np.round((route.end[part] - time[cut]) * pace).astype(np.int64)
        return passed

    for rows in (slice(first, first + _CHUNK) for first in range(0, len(track), _CHUNK)):
        np.add.at(
            totals, label[rows], before(track[rows], end[rows]) - before(track[rows], start[rows])
        )
    return totals


def _callers(trace: Trace, route: Route, labels: int) -> I64:
    named = stacks.nearest(trace, lambda label: is_operator(label) or stacks.is_marker(label))
    caller = pick(trace.spans.label, pick(named, pick(stacks.above(trace), route.span)))
    firsts, pair = group_rows(route.label, caller)
    time = sum_by(pair, route.duration, len(firsts))
    best = best_of_each(route.label[firsts], time)
    # A caller that accounts for under half would be a misleading answer to "where is this?".
    best = best[
        2 * time[best] >= sum_by(route.label, route.duration, labels)[route.label[firsts[best]]]
    ]
    callers = np.full(labels, -1)
    callers[route.label[firsts[best]]] = caller[firsts[best]]
    return callers
