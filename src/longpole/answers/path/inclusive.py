"""The time that a name spends on the path with its callees."""

from __future__ import annotations

import numpy as np

from longpole.columns import loops
from longpole.columns.arrays import sum_by
from longpole.columns.dtypes import I32, I64, Ints
from longpole.graph.activity import span_labels
from longpole.graph.route import Route
from longpole.graph.threads.native import adopted
from longpole.ingest import call_tree, teams
from longpole.ingest.nesting import is_stacked
from longpole.model.system import TrackKind
from longpole.model.trace import Trace
from longpole.runtimes import roles
from longpole.runtimes.meanings import Role

_CHUNK = 1 << 16


def inclusive_times(trace: Trace, route: Route, labels: int) -> I64:
    """By label: the path's time on a thread while any span of that label was open there."""
    spans, totals = trace.spans, np.zeros(labels, np.int64)
    is_visited = np.zeros(len(trace.tracks), bool)
    is_visited[route.track] = True
    counts = is_stacked(spans, trace.tracks_of(TrackKind.STREAM)) & is_visited[spans.track]
    # A wait that a pool's work fills is its caller's time.
    waits = roles.spans_with(trace, Role.WAIT)
    counts[waits[~np.isin(waits, route.span)]] = False
    track, label = spans.track[counts], span_labels(trace)[counts]
    start, end = spans.start[counts], spans.end[counts]
    repeats, until = loops.find_repeats(track, label, start, end)
    start[repeats] = until
    order = loops.order_spans(route.track, route.start, route.start)
    on_track, since = route.track[order], route.start[order]
    so_far = np.zeros(len(route) + 1, np.int64)
    is_programs = (route.span >= 0) & ~np.isin(
        route.span, roles.spans_with(trace, Role.PROFILERS_WORK)
    )
    for first in range(0, len(route), _CHUNK):
        some = order[first : first + _CHUNK]
        so_far[first + 1 :][: len(some)] = route.duration[some] * is_programs[some]
    so_far.cumsum(out=so_far)
    first_parts = np.searchsorted(on_track, np.arange(len(trace.tracks), dtype=np.int32))

    def before(track: I32, time: I64) -> I64:
        """The running total of the path's time at a moment. A span's share is a difference of two."""
        part = loops.find_last(on_track, since, track, time - 1)
        passed = so_far[np.where(part >= 0, part + 1, first_parts[track])]
        # A span that overlaps a later one without nesting ends in the middle of that one's part.
        until = route.end[order[part]]
        cut = np.flatnonzero((part >= 0) & (until > time))
        part, length = part[cut], until[cut] - since[part[cut]]
        pace = (so_far[part + 1] - so_far[part]) / length
        passed[cut] -= np.round((until[cut] - time[cut]) * pace).astype(np.int64)
        return passed

    for rows in (slice(first, first + _CHUNK) for first in range(0, len(track), _CHUNK)):
        np.add.at(
            totals, label[rows], before(track[rows], end[rows]) - before(track[rows], start[rows])
        )
    if len(workers := teams.shares(trace)[0]):
        own = spans.take(workers)
        time = before(own.track, own.end) - before(own.track, own.start)
        workers, time = workers[time > 0], time[time > 0]
        totals += _for_calls(
            trace, call_tree.above(trace)[workers], time, spans.label[workers], labels
        )
    if len(parts := adopted(trace, route.track, route.span)):
        calls, call = np.unique(route.span[parts], return_inverse=True)
        time = sum_by(call, route.duration[parts], len(calls))
        totals += _for_calls(trace, calls, time, np.full(len(calls), -1), labels)
    return totals


def _for_calls(trace: Trace, span: Ints, time: I64, counted: Ints, labels: int) -> I64:
    """By label: the time that other threads worked for these spans, and so for their callers.

    `counted` is the label that has each time already.
    """
    above, label = call_tree.above(trace), trace.spans.label
    share, pairs = np.arange(len(span)), [np.empty((2, 0), np.int64)]
    while len(share := share[span >= 0]):
        pairs.append(np.array([share, label[span := span[span >= 0]]]))
        span = above[span]
    share, caller = np.unique(np.concatenate(pairs, axis=1), axis=1)
    return sum_by(caller, time[share] * (caller != counted[share]), labels)
