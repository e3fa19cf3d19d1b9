"""Waits that are longer than the windows of a recording, and so have lost their causes to its gaps."""

from __future__ import annotations

import numpy as np

from longpole.columns.arrays import pick, sum_by
from longpole.columns.dtypes import Bool
from longpole.graph.delays import Delay, path_labels
from longpole.graph.dependencies import dependencies
from longpole.graph.doubts import Waiting
from longpole.graph.gaps import gaps_of
from longpole.graph.route import Route
from longpole.graph.threads.stretches import Stretches
from longpole.model.system import TrackKind
from longpole.model.trace import Trace
from longpole.runtimes import roles
from longpole.runtimes.meanings import Role


def lead(trace: Trace, route: Route) -> bool:
    """Whether they have more of a route than any name has."""
    if not len(gaps_of(trace)):
        return False
    is_cut = _are_unexplained(trace, route) | _are_of_event_loops(trace, route)
    is_cut |= _are_naps_in_doubt(trace, route)
    others = sum_by(route.label, route.duration * ~is_cut, len(path_labels(trace)))
    others[[delay.index(trace) for delay in (Delay.CORE, Delay.OUTSIDE)]] = 0
    return bool(route.duration[is_cut].sum() > others.max())


def _are_unexplained(trace: Trace, route: Route) -> Bool:
    """If most of their time was seen and not estimated, the gaps are not to blame."""
    is_wait = route.label == Delay.WAIT.index(trace)
    seen = ((route.end - route.start) * route.copies)[is_wait & (route.duration > 0)]
    return np.asarray(is_wait & (route.duration[is_wait].sum() > 2 * seen.sum()))


def _are_of_event_loops(trace: Trace, route: Route) -> Bool:
    """A task that is seen again after a gap seems to have awaited one thing all along.

    That is the last of what it awaited, be that ever so short. Where it is not seen again, all that is
    left is its loop's poll, or a timer of nobody's.
    """
    gaps, spans = gaps_of(trace), trace.spans
    start = np.where(route.span >= 0, pick(spans.start, route.span), route.start)
    end = np.where(route.span >= 0, pick(spans.end, route.span), route.end)
    is_awaited = trace.tracks_of(TrackKind.TASK)[route.track]
    is_awaited |= route.label == Delay.TIMER.index(trace)
    is_poll = pick(roles.labels_with(trace, Role.POLL_WAIT), pick(spans.label, route.span), False)
    is_poll &= np.isin(route.track, trace.turns.track)
    return np.asarray(is_awaited & (gaps.time_in(start, end) > 0) | is_poll & gaps.hold(end))


def _are_naps_in_doubt(trace: Trace, route: Route) -> Bool:
    doubts = dependencies(trace).doubts
    doubts = doubts.take((doubts.waiting == Waiting.POLLING) & gaps_of(trace).hold(doubts.end - 1))
    loops = Stretches.covering(doubts.track, doubts.start, doubts.end)
    return np.asarray(loops.holding(route.track, route.start) >= 0)
