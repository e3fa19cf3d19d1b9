"""How much longer a run took for being recorded.

Each process knows what recording cost all its threads together. Threads run side by side, so only
the part of that which lies on the critical path made the run longer.
"""

from __future__ import annotations

import numpy as np

from longpole.answers.health.recording import running_times
from longpole.answers.health.windows import window_marker
from longpole.columns.arrays import sum_by
from longpole.graph import route as routes
from longpole.graph.activity import PathState
from longpole.graph.dependencies import dependencies
from longpole.graph.estimated import estimated
from longpole.graph.gaps import gaps_of
from longpole.model.synchronisation import State
from longpole.model.system import TrackKind
from longpole.model.trace import Trace
from longpole.runtimes import cpython, roles
from longpole.runtimes.meanings import Role
from longpole.units import duration, share

_NOTICEABLE = 0.02
_MOST = 0.95
_FEW_WAKE_UPS, _OFTEN_NS = 2000, 100_000
"""Where threads run decides the overhead if they wake each other more than so many times, and so often."""
_LOST_AT_A_COLLISION_NS = 5000
"""Logging makes a hold longer, and its waiter may then go to sleep instead of getting the lock."""


def overhead_sentence(trace: Trace) -> str | None:
    """None if nothing is known of it, as for another tool's trace. It needs the trace's graph."""
    if not any(process.overhead_ns for process in trace.processes):
        return None
    added, length = added_to_path(trace), trace.end_ns - trace.start_ns
    cause = _unmeasured(trace, max(added / 2, _NOTICEABLE * length))
    more = f", and an unknown amount more through {cause}" if cause else ""
    if not cause and _depends_on_placement(trace, length):
        more = ", and an unknown amount more or less, as its threads wake each other so often"
    return f"Recording added about {duration(added)}, {share(added, length)} of the run{more}."


def added_to_path(trace: Trace) -> int:
    """A process's cost is taken to be spread evenly over the time in which it ran.

    A wait for a core is a wait for other threads' work, and so it has the share of all the work.
    """
    cost = np.array([process.overhead_ns for process in trace.processes], np.int64)
    ran = running_times(trace).clip(min=1)
    route = estimated(trace, routes.measured(dependencies(trace)))
    works = np.isin(route.state, [PathState.RUNNING, PathState.UNKNOWN])
    works &= trace.tracks_of(TrackKind.THREAD, TrackKind.TASK)[route.track]
    on_path = sum_by(trace.track_process[route.track], route.duration * works, len(cost))
    queued = route.duration[route.state == PathState.RUNNABLE].sum()
    own = np.minimum(on_path, ran) @ np.minimum(cost / ran, _MOST)
    return int(own + queued * min(cost.sum() / ran.sum(), _MOST))


def added_side_by_side(cost_ns: int, running_ns: int, length_ns: int) -> int:
    """The same without a path, from the sums over all threads: they are taken to bear it alike."""
    return cost_ns * min(running_ns, length_ns) // running_ns if running_ns else cost_ns


def _depends_on_placement(trace: Trace, length_ns: int) -> bool:
    """A wake-up takes several times as long on another core, and recording can change which is chosen."""
    states = trace.thread_states
    woken = states.take((states.state == State.BLOCKED) & (states.waker >= 0))
    wake_ups = gaps_of(trace).stood_for(woken.end - 1, woken.end).sum()
    return bool(wake_ups > max(_FEW_WAKE_UPS, length_ns / _OFTEN_NS))


def _unmeasured(trace: Trace, matters_ns: float) -> str | None:
    """A cost that no recording can tell, if it may be as large as that."""
    if window_marker(trace):
        return "PyTorch's profiler"
    if trace.tracks_of(TrackKind.STREAM).any():
        return "timing the device's work"
    if len(roles.spans_with(trace, Role.LOCK_WAIT)) * _LOST_AT_A_COLLISION_NS > matters_ns:
        return "longer holds of a busy lock"
    is_slowed = np.array(list(map(cpython.is_slowed_by_tracing, trace.processes)), bool)
    rows = roles.spans_with(trace, Role.INTERPRETED) if is_slowed.any() else np.empty(0, np.int64)
    # Such code takes up to twice its time.
    if trace.spans.self_ns[rows[is_slowed[trace.process_of(rows)]]].sum() / 2 > matters_ns:
        return "this Python's slower mode for traced code"
    return None
