"""Where the time that recording added lies, so that no speed-up counts it as a gain."""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from longpole.columns.arrays import pick, run_starts, sum_by
from longpole.columns.dtypes import F64, I32, I64, Bool
from longpole.graph.activity import Activity, PathState
from longpole.graph.gaps import gaps_of
from longpole.ingest import call_tree
from longpole.model.system import TrackKind
from longpole.model.trace import Trace
from longpole.predict.plan import Lean
from longpole.runtimes import cpython, roles
from longpole.runtimes.meanings import WAITING, Role

_NOTICEABLE = 0.03
"""Of the time for which a process worked. Less is mostly that of samples, which slow all work alike."""
_LEAST_NS, _LEAST_IN_ALL_NS = 5_000_000, 20_000_000
"""A process's cost counts from the first on. Smaller ones count if they add up to the second."""
_MOST_PER_EVENT_NS = 250
_MOST_OF_THROTTLED = 0.6
"""Of their callers' time. Hearing of a call and ignoring it costs little more than the shortest call."""
_MOST_OF_SPREAD, _MOST = 0.8, 0.95
_TRUE_TO_ESTIMATE = 0.5, 1, 1.25
_OF_SLOWED_BYTECODE = 0, 0, 0.5
"""These two are by `Lean`."""
_MANY_READINGS = 20


@dataclass(frozen=True, eq=False)
class Overhead:
    """Both are by piece of the activity."""

    estimated: F64
    """The share of its time that is ours."""
    is_slowed: Bool
    """It is Python code that ran more slowly, by an unknown factor, for being traced."""

    @classmethod
    def of(cls, trace: Trace, activity: Activity) -> Overhead | None:
        """None if there is too little to matter. The verdict and the advice both ask for it."""
        if activity not in _known:
            _known[activity] = cls._estimate(trace, activity)
        return _known[activity]

    @classmethod
    def _estimate(cls, trace: Trace, activity: Activity) -> Overhead | None:
        is_old = np.array(list(map(cpython.is_slowed_by_tracing, trace.processes)), bool)
        if not _costs(trace).any() and not is_old.any():
            return None
        label = pick(trace.spans.label, activity.span)
        works, is_paced = _works(trace, activity, label), _is_paced_by_clock(trace, activity)
        is_slowed = pick(roles.labels_with(trace, Role.INTERPRETED), label, False) & works
        is_slowed &= is_old[trace.track_process[activity.track]]
        return cls(_shares(trace, activity, works, label) * ~is_paced, is_slowed & ~is_paced)

    def shares(self, lean: Lean) -> F64:
        ours = (self.estimated * lean.pick(*_TRUE_TO_ESTIMATE)).clip(max=_MOST)
        return np.asarray(ours + (1 - ours) * self.is_slowed * lean.pick(*_OF_SLOWED_BYTECODE))


_known: WeakKeyDictionary[Activity, Overhead | None] = WeakKeyDictionary()


def _costs(trace: Trace) -> I64:
    added = np.array([each.overhead_ns for each in trace.processes], np.int64)
    is_small = added < _LEAST_NS
    added = added if added[is_small].sum() >= _LEAST_IN_ALL_NS else added * ~is_small
    if not len(gaps := gaps_of(trace)):
        return added
    # The windows bear only their part, as they stand for the rest.
    lives = [(each.start or gaps.first, each.end or gaps.last) for each in trace.processes]
    start, end = np.array(lives, np.int64).T
    return np.asarray(added * (1 - gaps.time_in(start, end) / (end - start).clip(min=1)), np.int64)


def _shares(trace: Trace, activity: Activity, works: Bool, label: I32) -> F64:
    """Each start and end of a span costs the same. The rest is mostly from calls that have no span,
    and lies in their callers. Without those, it is spread over all the work.
    """
    process, count = trace.track_process[activity.track], len(trace.processes)
    length = (activity.end - activity.start) * works
    added = _costs(trace)
    added *= added > _NOTICEABLE * sum_by(process, length, count)
    is_event = run_starts(activity.track, activity.span) & works
    each = added // np.bincount(process[is_event], minlength=count).clip(min=1)
    ours = np.minimum(each.clip(max=_MOST_PER_EVENT_NS)[process] * is_event, length)
    rest = added - sum_by(process, ours, count)

    takes_rest = (_calls_throttled(trace, label) | _is_of_imports(trace, label)) & works
    is_spread = np.bincount(process[takes_rest], minlength=count) == 0
    takes_rest |= is_spread[process] & works
    share = (rest / sum_by(process, length * takes_rest, count).clip(min=1)).clip(
        max=np.where(is_spread, _MOST_OF_SPREAD, _MOST_OF_THROTTLED)
    )
    return np.asarray(ours / length.clip(min=1) + share[process] * takes_rest)


def _works(trace: Trace, activity: Activity, label: I32) -> Bool:
    is_in_call = (activity.state == PathState.UNKNOWN) & ~pick(
        roles.labels_with(trace, *WAITING), label, True
    )
    is_thread = trace.tracks_of(TrackKind.THREAD)[activity.track]
    return np.asarray(is_thread & ((activity.state == PathState.RUNNING) | is_in_call))


def _calls_throttled(trace: Trace, label: I32) -> Bool:
    throttled = {own for process in trace.processes for own in process.throttled}
    is_throttled = trace.labels_where(throttled.__contains__)
    callers = call_tree.nearest(trace, ~is_throttled)[is_throttled[trace.spans.label]]
    return np.isin(label, trace.spans.label[callers[callers >= 0]])


def _is_of_imports(trace: Trace, label: I32) -> Bool:
    """Whether each label may be that of a caller whose short calls were left out of an import."""
    within = {own for process in trace.processes for own in process.undercounted}
    is_import = roles.labels_with(trace, Role.IMPORT) & bool(within)
    return pick(trace.labels_where(within.__contains__) | is_import, label, False)


def _is_paced_by_clock(trace: Trace, activity: Activity) -> Bool:
    """A loop that works until a deadline does less for being recorded, and takes no longer.

    It is known by a call that reads a clock very often. Once those readings are throttled, any other
    caller of theirs may be one.
    """
    spans, is_clock = trace.spans, roles.labels_with(trace, Role.CLOCK)
    callers = spans.parent[is_clock[spans.label] & (spans.parent >= 0)]
    callers, readings = np.unique(callers, return_counts=True)
    is_loop = np.isin(np.arange(len(is_clock)), spans.label[callers[readings >= _MANY_READINGS]])
    if not is_loop.any():
        return np.zeros(len(activity.track), bool)
    return pick(call_tree.nearest(trace, is_loop) >= 0, activity.span, False)
