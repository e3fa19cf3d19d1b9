"""What recording did to the program, and what it left out on purpose."""

from __future__ import annotations

import itertools
import shlex
from collections import Counter
from collections.abc import Iterator

import numpy as np

from longpole.answers.health.coarse import coarse_notices
from longpole.answers.health.windows import in_scope, window_notices
from longpole.columns.arrays import sum_by
from longpole.columns.dtypes import I64
from longpole.graph.gaps import gaps_of
from longpole.graph.rules import open_ends
from longpole.model.events import Label
from longpole.model.synchronisation import State
from longpole.model.system import Coverage, TrackKind
from longpole.model.trace import Trace
from longpole.notices import Notice
from longpole.runtimes import cpython, roles
from longpole.runtimes.meanings import Role
from longpole.runtimes.names import shortened
from longpole.units import count, duration, share

_DISTORTING = 0.1
_NOTICEABLE_NS = 20_000_000
_MUCH_BYTECODE = 0.25
_LONG_BYTECODE_NS = 250_000_000
_MANY = 10_000
_MOST_LISTED = 4


def recording_notices(trace: Trace) -> list[Notice]:
    checks = _attached, _throttled, _overhead, _slowed_bytecode, _paused, _without_states
    return [
        notice for check in (window_notices, coarse_notices, *checks) for notice in check(trace)
    ]


def _attached(trace: Trace) -> Iterator[Notice]:
    if not trace.processes_with(Coverage.ATTACHED).any():
        return
    length = duration(trace.end_ns - trace.start_ns)
    part = f"This is the last {length} of a longer run, and gains are gains on that."
    if open_ends.is_open(trace):
        part = (
            f"This is {length} of a longer run. The path ends in the busiest thread, and a gain is "
            "how much sooner that would have done the same work."
        )
    yield Notice(
        "attached",
        f"{part} Calls that began earlier count from its start. Stacks were sampled from outside, "
        "with no probes, so there are no markers, counts of calls or device work.",
    )


def _throttled(trace: Trace) -> Iterator[Notice]:
    throttled = {label: module for p in trace.processes for label, module in p.throttled.items()}
    left_out = sum(process.calls_left_out for process in trace.processes)
    if not throttled and not left_out:
        return
    causes = [_stopped_tracing(trace, list(throttled))] if throttled else []
    causes += [f"Left out {left_out:,} short calls within imports."] if left_out else []
    packages = Counter(
        filter(None, itertools.starmap(cpython.installed_package, throttled.items()))
    )
    noisiest = "".join(
        f"; --exclude-module {shlex.quote(name)} drops that package"
        for name, _ in packages.most_common(1)
    )
    yield Notice(
        "throttled",
        f"{' '.join(causes)} "
        f"Callers keep the time, and counts are lower bounds. --exact keeps every call{noisiest}.",
    )


def _stopped_tracing(trace: Trace, labels: list[Label]) -> str:
    """Python functions are named first, and last those that only imports called."""
    shown = set(trace.labels)
    labels = sorted(labels, key=lambda label: (label not in shown, roles.has(label, Role.BUILT_IN)))
    names = ", ".join(shortened(label.name, 40) for label in labels[:_MOST_LISTED])
    names += ", …" * (len(labels) > _MOST_LISTED)
    return f"Stopped tracing {count(len(labels), 'frequent, short function')} ({names})."


def running_times(trace: Trace) -> I64:
    """By process. One that has no states is taken to have run on one core all its life."""
    states, count = trace.thread_states, len(trace.processes)
    running = gaps_of(trace).stood_for(states.start, states.end) * (states.state == State.RUNNING)
    ran = sum_by(trace.track_process[states.track], running, count)
    return np.where(ran > 0, ran, [(each.end or 0) - (each.start or 0) for each in trace.processes])


def _overhead(trace: Trace) -> Iterator[Notice]:
    if all(process.overhead_ns <= _NOTICEABLE_NS for process in trace.processes):
        return
    ran = running_times(trace).tolist()
    for index, process in enumerate(trace.processes):
        lifetime = max((process.end or 0) - (process.start or 0), ran[index], process.overhead_ns)
        if process.overhead_ns > max(_NOTICEABLE_NS, _DISTORTING * lifetime):
            yield Notice(
                "overhead",
                f"Recording slowed {trace.process_name(index)} by about {duration(process.overhead_ns)}, "
                f"{share(process.overhead_ns, lifetime)} of its time. {_most_slowed(trace, index)}",
            ).sized(process.overhead_ns / max(trace.end_ns - trace.start_ns, 1))


def _most_slowed(trace: Trace, index: int) -> str:
    is_own = trace.track_process == index
    labels = trace.spans.label[is_own[trace.spans.track]]
    labels = labels[~roles.labels_with(trace, Role.WAIT)[labels]]
    most_called = [trace.labels[int(np.bincount(labels).argmax())]] if len(labels) else []
    functions = [*trace.processes[index].throttled, *most_called]
    if not functions or np.count_nonzero(is_own[trace.thread_states.track]) > max(
        len(labels), _MANY
    ):
        return "Its threads block very often, and each wait looks longer than it is."
    return (
        f"Tiny functions such as {shortened(functions[0].name)}, and their callers, look slower "
        "than they are."
    )


def _slowed_bytecode(trace: Trace) -> Iterator[Notice]:
    is_old = np.array(list(map(cpython.is_slowed_by_tracing, trace.processes)), bool)
    if not is_old.any():
        return
    rows, length = in_scope(trace, roles.spans_with(trace, Role.INTERPRETED))
    is_slowed = is_old[trace.track_process] & trace.tracks_of(TrackKind.THREAD)
    slowed = trace.spans.self_ns[rows[is_slowed[trace.spans.track[rows]]]].sum()
    if slowed > max(_LONG_BYTECODE_NS, _MUCH_BYTECODE * length):
        yield Notice(
            "slowed_bytecode",
            f"{duration(slowed)} went to Python code, which Python 3.10 and 3.11 run up to twice as "
            "slowly while they are traced. The estimate of overhead leaves that out. For true "
            "times, use Python 3.12 or later, or --markers-only.",
        ).sized(slowed / max(length, 1))


def _paused(trace: Trace) -> Iterator[Notice]:
    if len(roles.spans_with(trace, Role.PAUSE)) > len(roles.spans_with(trace, Role.PROFILERS_WORK)):
        yield Notice(
            "paused",
            "Recording was paused for part of the run. Spans that were open meanwhile include that "
            "time in their totals, but not in their self times.",
        )


def _without_states(trace: Trace) -> Iterator[Notice]:
    had_states = trace.processes_with(Coverage.THREAD_STATES).any()
    if had_states and not len(trace.thread_states) and not trace.is_empty:
        yield Notice(
            "missing_states",
            "The recording's thread states are not here, so waits that no probe saw count as "
            "untraced time. They are in the .npz file that was written beside the databases.",
        )
