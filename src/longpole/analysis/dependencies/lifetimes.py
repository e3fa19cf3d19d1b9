"""Where each thread comes from, and which tracks the end of the run has to wait for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from longpole.analysis.dependencies import rules
from longpole.analysis.dependencies.runtime import Runtime
from longpole.analysis.graph import Evidence, GraphBuilder
from longpole.analysis.timeline import Delay
from longpole.model import events
from longpole.model.columns import I64, NULL, Bool, best_of_each, max_by, min_by, pick
from longpole.model.trace import Trace

_FIRST, _LAST = -2, 2**62


@dataclass(frozen=True, eq=False)
class _Lives:
    """A row for each track. One without events has `last` NULL."""

    first: I64
    last: I64
    last_sign: I64
    """The last start or true end of anything. An unfinished span's end is no sign of life."""
    is_cut_off: Bool
    is_stuck: Bool
    """Cut off while it waited."""


def add(graph: GraphBuilder, runtime: Runtime) -> int:
    """Return the node at which the run ends."""
    trace = graph.trace
    lives, parents = _lives(trace), parent_processes(trace)
    _add_starts(graph, lives, parents)

    # The run is over when the processes at the top of the tree are. They wait for the others or not.
    counts = (lives.last != NULL) & (parents[trace.track_process] < 0)
    counts = counts if counts.any() else lives.last != NULL
    in_front = counts & ~_only_polls(runtime)
    tracks = np.flatnonzero(in_front if in_front.any() else counts)
    end_time = lives.last[tracks].max()
    at_end = tracks[lives.last[tracks] == end_time]
    finisher = at_end[np.lexsort((lives.last_sign[at_end], ~lives.is_stuck[at_end]))[-1]]
    graph.add_nodes(finisher, end_time, _LAST)
    end = graph.add_nodes(finisher, end_time, _LAST, waits=True)

    # A thread that was cut off, such as a daemon's, would be cut off in a shorter run too.
    others = tracks[(tracks != finisher) & ~lives.is_cut_off[tracks]]
    ends = graph.add_nodes(others, lives.last[others], _LAST)
    graph.link(ends, np.repeat(end, len(ends)), Evidence.RECORDED, Delay.HOST.index(trace))
    last = lives.last[counts].max()
    return int(graph.add_nodes(finisher, last, _LAST, label=Delay.AFTER.index(trace))[0])


def parent_processes(trace: Trace) -> I64:
    """Each process's parent among the processes, or -1."""
    index = {(p.host, p.pid): i for i, p in enumerate(trace.processes)}
    parents = [index.get((p.host, -1 if p.ppid is None else p.ppid), -1) for p in trace.processes]
    return np.array([-1 if parent == i else parent for i, parent in enumerate(parents)], np.int64)


def _lives(trace: Trace) -> _Lives:
    spans, instants, count = trace.spans, trace.instants, len(trace.tracks)
    unfinished = spans.flags & events.UNFINISHED != 0
    is_wait = trace.labels_where(lambda label: label.category == events.WAIT)[spans.label]
    last_instant = max_by(instants.track, instants.time, count)
    last = np.maximum(max_by(spans.track, spans.end, count), last_instant)
    last_sign = np.maximum(
        max_by(spans.track, np.where(unfinished, spans.start, spans.end), count), last_instant
    )
    return _Lives(
        first=np.minimum(
            min_by(spans.track, spans.start, count), min_by(instants.track, instants.time, count)
        ),
        last=last,
        last_sign=last_sign,
        is_cut_off=max_by(spans.track[unfinished], spans.end[unfinished], count) == last,
        is_stuck=np.isin(np.arange(count), spans.track[unfinished & is_wait]),
    )


def _only_polls(runtime: Runtime) -> Bool:
    """Threads such as NCCL's watchdog, which look on for as long as the run lasts."""
    track, count = runtime.spans.track, len(runtime.trace.tracks)
    polls = np.bincount(track[np.isin(runtime.role, rules.POLLING)], minlength=count)
    trivial = np.bincount(track[runtime.role == rules.Role.OTHER], minlength=count)
    return np.asarray((polls > 0) & (polls + trivial == np.bincount(track, minlength=count)))


def _add_starts(graph: GraphBuilder, lives: _Lives, parents: I64) -> None:
    """A thread with no recorded start is taken to come from the main thread, if that was alive."""
    trace = graph.trace
    threads = np.flatnonzero(~trace.track_is_device & (lives.last != NULL))
    main = _main_threads(trace, lives, threads)
    threads = threads[graph.first_linked_times()[threads] > lives.first[threads]]
    process, first = trace.track_process[threads], lives.first[threads]
    creator = np.where(main[process] == threads, pick(main, parents[process]), main[process])
    alive = (
        (creator >= 0)
        & (pick(lives.first, creator) < first)
        & (first <= pick(lives.last, creator, NULL))
    )
    starts = graph.add_nodes(threads, first, _FIRST)
    creator = creator[alive]
    sources = graph.add_nodes(creator, graph.before_waits(creator, first[alive]), 0)
    graph.link(sources, starts[alive], Evidence.INFERRED, Delay.BEFORE.index(trace))


def _main_threads(trace: Trace, lives: _Lives, threads: I64) -> I64:
    """For each process: the thread whose id is the pid, or else the first to do anything."""
    is_main = np.array([t.tid == trace.processes[t.process].pid for t in trace.tracks], bool)
    score = np.where(is_main[threads], 1, trace.start_ns - lives.first[threads])
    best = threads[best_of_each(trace.track_process[threads], score)]
    main = np.full(len(trace.processes), -1)
    main[trace.track_process[best]] = best
    return main
