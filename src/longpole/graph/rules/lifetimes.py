"""Where each thread comes from, and which tracks the end of the run has to wait for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from longpole.columns.arrays import best_of_each, locate, max_by, min_by, pick, run_starts, sum_by
from longpole.columns.dtypes import I64, NULL, Bool
from longpole.graph import ties
from longpole.graph.builder import GraphBuilder
from longpole.graph.delays import Delay
from longpole.graph.edges import EdgeKind
from longpole.graph.gaps import gaps_of
from longpole.graph.gpu.runtime import Runtime
from longpole.graph.rules import open_ends
from longpole.graph.threads.native import library_threads, main_threads
from longpole.model import events
from longpole.model.synchronisation import Evidence, Space, State
from longpole.model.system import ON_HOST, Coverage, TrackKind
from longpole.model.trace import Trace
from longpole.runtimes import roles
from longpole.runtimes.meanings import POLLING, Role

_MOSTLY_IDLE = 0.2
"""A side thread that works for less than this share of its life is in the background."""
_DYING_NS = 5_000_000
"""The threads that an exit kills are gone within this time of each other."""


@dataclass(frozen=True, eq=False)
class _Lives:
    """When each track was active. Detached ranges do not count, as they say nothing of what a thread did."""

    first: I64
    last: I64
    """NULL for a track without events."""
    last_sign: I64
    """The last start or true end of anything. An unfinished span's end is no sign of life."""
    is_cut_off: Bool
    is_stuck: Bool
    """Cut off while it waited."""


def add(graph: GraphBuilder, runtime: Runtime, run_end: int | None) -> tuple[int, tuple[int, ...]]:
    """Add the start of each thread and the end of the run.

    Return the node at which the run ends, and `Dependencies.lateness`.
    """
    trace = graph.trace
    lives, parents = _lives(trace), parent_processes(trace)
    main = _main_threads(trace, lives)
    _add_starts(graph, lives, parents, main)

    is_descendant = _is_descendant(trace)
    run_end = _end_of_run(trace, lives) if run_end is None else run_end
    if open_ends.is_open(trace):
        return open_ends.add(graph, run_end), ()
    in_run = (lives.last != NULL) & (lives.last <= run_end)
    in_front = in_run & ~_is_in_background(runtime, lives, main) & ~library_threads(trace)
    tracks = np.flatnonzero(in_front if in_front.any() else in_run)
    if not len(tracks):
        anywhere = np.append(trace.spans.track[:1], 0)[0]
        return int(graph.add_nodes(anywhere, run_end, ties.TRACK_END)[0]), ()
    end_time = lives.last[tracks].max()
    at_end = tracks[lives.last[tracks] == end_time]
    finisher = at_end[np.lexsort((lives.last_sign[at_end], ~lives.is_stuck[at_end]))[-1]]
    graph.add_nodes(finisher, end_time, ties.TRACK_END)
    end = graph.add_nodes(finisher, end_time, ties.TRACK_END, waits=True)

    # A thread that was cut off, such as a daemon's, would be cut off in a shorter run too.
    others = tracks[(tracks != finisher) & ~lives.is_cut_off[tracks] & ~is_descendant[tracks]]
    ends = graph.add_nodes(others, lives.last[others], ties.TRACK_END)
    graph.link(
        EdgeKind.RUN_END,
        ends,
        np.repeat(end, len(ends)),
        Evidence.RECORDED,
        label=Delay.HOST.index(trace),
    )
    lateness = in_front.any(), end_time, ~lives.is_stuck[finisher], lives.last_sign[finisher]
    last = graph.add_nodes(finisher, run_end, ties.TRACK_END, label=Delay.AFTER.index(trace))
    return int(last[0]), tuple(map(int, lateness))


def end_of_run(trace: Trace) -> int:
    return _end_of_run(trace, _lives(trace))


def parent_processes(trace: Trace) -> I64:
    """Each process's parent among the processes, or -1.

    Of several that had the pid, it is the last that had begun by then.
    """
    processes = trace.processes
    starts = [process.start or 0 for process in processes]
    with_pid: dict[object, list[int]] = {}
    for index in sorted(range(len(processes)), key=starts.__getitem__):
        with_pid.setdefault((processes[index].host, processes[index].pid), []).append(index)
    parents = np.full(len(processes), -1)
    for index, process in enumerate(processes):
        if others := [i for i in with_pid.get((process.host, process.ppid), ()) if i != index]:
            parents[index] = next(
                (i for i in others[::-1] if starts[i] <= starts[index]), others[0]
            )
    return parents


def _is_descendant(trace: Trace) -> Bool:
    """By track: whether its process was started by another that was recorded.

    The end of the run does not wait for those. If their parents wait for them, that has its own
    edge.
    """
    return np.asarray(sees_waits(trace) & (parent_processes(trace) >= 0))[trace.track_process]


def sees_waits(trace: Trace) -> Bool:
    """By process: whether probes or the kernel recorded when its threads waited."""
    return trace.processes_with(Coverage.THREAD_WAITS) | trace.processes_with(
        Coverage.THREAD_STATES
    )


def _end_of_run(trace: Trace, lives: _Lives) -> int:
    """The trace's end, unless the last events are those of a helper that outlived the program."""
    is_descendant = _is_descendant(trace)
    tops = set(trace.track_process[~is_descendant].tolist())
    program_end = max(
        (trace.processes[top].end or trace.end_ns for top in tops), default=trace.end_ns
    )
    outlives = is_descendant & (lives.last > program_end)
    return (
        int(lives.last[~outlives].max(initial=trace.start_ns)) if outlives.any() else trace.end_ns
    )


def _lives(trace: Trace) -> _Lives:
    spans, instants, count = trace.spans, trace.instants, len(trace.tracks)
    # A thread that is only ever sampled would seem to work throughout, and to hold up the end.
    is_event = ~roles.labels_with(trace, Role.SAMPLE)[instants.label]
    instants = instants.take(is_event) if len(spans) or is_event.any() else instants
    rows = np.flatnonzero(spans.flags & events.DETACHED == 0)
    track, start, end = spans.track[rows], spans.start[rows], spans.end[rows]
    unfinished = spans.flags[rows] & events.UNFINISHED != 0
    is_wait = roles.labels_with(trace, Role.WAIT)[spans.label[rows]]
    last_instant = max_by(instants.track, instants.time, count)
    states = trace.thread_states
    firsts = (track, start), (instants.track, instants.time), (states.track, states.start)
    last_state = max_by(states.track, states.end, count)
    last_event = np.maximum(max_by(track, end, count), last_instant)
    last = np.maximum(last_event, last_state)
    last[trace.turns.task[trace.turns.task >= 0]] = NULL  # Their threads run them.
    last_open = max_by(track[unfinished], end[unfinished], count)
    is_left = _is_left_at_exit(trace, last_state)
    is_blocked = (states.end == last[states.track]) & (states.state == State.BLOCKED)
    ends_blocked = states.track[is_blocked & is_left[states.track]]
    return _Lives(
        first=np.minimum.reduce([min_by(*columns, count) for columns in firsts]),
        last=last,
        last_sign=np.maximum(max_by(track, np.where(unfinished, start, end), count), last_instant),
        is_cut_off=(last_open == last_event) & (last_open != NULL) | is_left,
        is_stuck=np.isin(np.arange(count), np.append(track[unfinished & is_wait], ends_blocked)),
    )


def _is_left_at_exit(trace: Trace, last_state: I64) -> Bool:
    """By track: whether the thread lived until its process ended, and did not end of its own accord."""
    if not len(trace.thread_states):
        return np.zeros(len(trace.tracks), bool)
    process, signals = trace.track_process, trace.signals.read()
    ending = signals.event[np.isin(signals.space, (Space.THREAD_END, Space.PROCESS_END))]
    has_ended = np.isin(np.arange(len(process)), trace.instants.track[ending])
    of_process = max_by(process, last_state, len(trace.processes))[process]
    # In a gap, the states of a thread that the exit kills stop with the last one that was kept.
    is_with_process = gaps_of(trace).time_outside(last_state, of_process) <= _DYING_NS
    return np.asarray(~has_ended & (last_state != NULL) & is_with_process)


def _is_in_background(runtime: Runtime, lives: _Lives, main: I64) -> Bool:
    """By track: whether it only does a little now and then for the whole run, as a watchdog does.

    Where waits are not recorded, its idle time would look like work that the end has to wait for.
    """
    trace, spans, count = runtime.trace, runtime.spans, len(runtime.trace.tracks)
    is_own = ~np.isin(runtime.action, POLLING) & (spans.flags & events.DETACHED == 0)
    is_work = is_own & ~roles.labels_with(trace, Role.UNPROBED_WAIT)[spans.label]
    busy = sum_by(spans.track[is_work], spans.self_ns[is_work], count)
    matters = trace.tracks_of(TrackKind.STREAM) | sees_waits(trace)[trace.track_process]
    matters[spans.track[runtime.work.call[runtime.work.call >= 0]]] = True
    matters[main[main >= 0]] |= (
        sum_by(spans.track, spans.self_ns * is_own, count)[main[main >= 0]] > 0
    )
    return np.asarray(~matters & (busy <= _MOSTLY_IDLE * (lives.last.astype(float) - lives.first)))


def _add_starts(graph: GraphBuilder, lives: _Lives, parents: I64, main: I64) -> None:
    """A thread whose creator nobody saw is taken to come from the main thread, if that was alive."""
    trace = graph.trace
    threads = np.flatnonzero(trace.tracks_of(*ON_HOST) & (lives.last != NULL))
    threads = threads[graph.first_linked_times()[threads] > lives.first[threads]]
    process, first = trace.track_process[threads], lives.first[threads]
    creator = np.where(main[process] == threads, pick(main, parents[process]), main[process])
    first_states = trace.thread_states.take(run_starts(trace.thread_states.track))
    first_states = first_states.take(first_states.state == State.RUNNABLE)
    named = pick(first_states.waker, locate(first_states.track, threads))
    creator = np.where(named >= 0, named, creator)
    alive = (
        (creator >= 0)
        & (pick(lives.first, creator) < first)
        & (first <= pick(lives.last, creator, NULL))
    )
    starts = graph.add_nodes(threads, first, ties.TRACK_START)
    creator, evidence = creator[alive], np.where(named >= 0, Evidence.RECORDED, Evidence.INFERRED)
    sources = graph.add_nodes(creator, graph.before_waits(creator, first[alive]), ties.EARLY)
    label = Delay.START_UP.index(trace)
    graph.link(EdgeKind.START, sources, starts[alive], evidence[alive], label=label)


def _main_threads(trace: Trace, lives: _Lives) -> I64:
    """For each process: the thread whose id is the pid, or else the first to do anything."""
    threads = np.flatnonzero(trace.tracks_of(TrackKind.THREAD) & (lives.last != NULL))
    score = np.where(main_threads(trace)[threads], 1, trace.start_ns - lives.first[threads])
    best = threads[best_of_each(trace.track_process[threads], score)]
    main = np.full(len(trace.processes), -1)
    main[trace.track_process[best]] = best
    return main
