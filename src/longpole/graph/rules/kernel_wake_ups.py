"""A blocked thread whose waker no probe saw gets one from the kernel's record, or by inference.

Inference needs a block that only a thread could have ended, and only one thread that ran just before
it ended. With several, the guess is right little more than half of the time, and one wrong edge can
take the whole path. Those cases are noted as doubts instead.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from longpole.columns.arrays import best_of_each, locate, max_by, min_by, pick, sum_by
from longpole.columns.dtypes import I32, I64, NULL, Bool
from longpole.graph import doubts, ties
from longpole.graph.builder import GraphBuilder
from longpole.graph.doubts import Doubts, Waiting
from longpole.graph.edges import EdgeKind
from longpole.graph.gaps import gaps_of
from longpole.graph.rules.lifetimes import parent_processes
from longpole.graph.rules.thread_events import hosts_of_tracks
from longpole.graph.threads.blocks import LONGEST_WAKING_NS, Blocks, Scheduling
from longpole.graph.threads.candidates import Candidates, ran_during
from longpole.graph.threads.interruptions import is_interruption
from longpole.graph.threads.native import main_threads
from longpole.graph.threads.pools import are_alike
from longpole.graph.threads.stretches import Stretches
from longpole.model.events import UNFINISHED
from longpole.model.synchronisation import Awaited, Evidence, Waking
from longpole.model.system import Coverage, TrackKind
from longpole.model.trace import Trace
from longpole.runtimes import roles
from longpole.runtimes.meanings import Role

_LONGEST_LAG_NS, _LONGEST_POLLED_LAG_NS = 10_000_000, 25_000_000
"""How long before it ran a thread may have been woken, on a busy machine."""
_ONE_POLL_NS = 4_000_000
_LONGEST_EXIT_NS = 200_000_000
"""How long the kernel may take to clear a process away before it tells the parent."""
_ONLY_BY_THREADS = Awaited.THREAD, Awaited.PEER, Awaited.CHILD
_BY_NO_THREAD = Awaited.TIME, Awaited.DEVICE, Awaited.OUTSIDE
_LEAST_WORK = 0.25
"""A candidate was at work if it was busy for this share of the block."""
_UNLIKELY = 50
"""What would happen by chance once in so many times is taken to be no chance."""
_FEWEST_ROUNDS, _MOST_AWAKE = 10, 0.1
"""A monitor naps at least so often, and is awake for at most this share of that time."""


def add(graph: GraphBuilder, threads: Scheduling, explained: I64) -> Doubts:
    """`explained` has the spans of the waits that another rule has dealt with."""
    blocks = threads.blocks
    is_open = ~(blocks.is_nap | blocks.is_in_runtime | blocks.is_served)
    is_open &= ~np.isin(blocks.wait, explained)
    is_open &= ~graph.is_waiting(blocks.track, (blocks.start + blocks.end) // 2)
    is_open &= ~is_interruption(threads, blocks.track, blocks.start, blocks.end, blocks.waker)
    blocks, is_monitor = blocks.take(is_open), _monitors(threads)

    is_named = (blocks.waking == Waking.BY_WAKER) & (blocks.waker >= 0)
    # A main thread that mostly sleeps is no monitor to its own threads, which it starts and stops.
    process = graph.trace.track_process
    is_by_main = pick(main_threads(graph.trace), blocks.waker, False)
    is_by_main &= pick(process, blocks.waker) == process[blocks.track]
    is_named &= ~pick(is_monitor, blocks.waker, False) | is_by_main
    named = blocks.take(is_named)
    # A thread's states stop at its process's recorded end, a little before it wakes the parent.
    woke_at = np.minimum(named.woken, threads.last[named.waker])
    # Without the kernel's wakers, the reader names only a thread whose end fits the time.
    has_wakers = threads.tracks_with(Coverage.WAKERS)[named.track]
    evidence = np.where(has_wakers, Evidence.RECORDED, Evidence.INFERRED)
    _link(graph, named, *_past_unprobed_victims(threads, named.waker, woke_at), evidence)

    is_unnamed = ~is_named & (blocks.waking != Waking.FROM_OUTSIDE)
    is_unnamed &= ~gaps_of(graph.trace).hold(blocks.woken)  # It is not known who ran there.
    blocks = blocks.take(is_unnamed & ~np.isin(blocks.awaited, _BY_NO_THREAD))
    found = _candidates(threads, blocks)
    own = blocks.take(found.window)
    interrupts = is_interruption(threads, own.track, own.start, own.end, found.track)
    found = found.take(~is_monitor[found.track] & ~interrupts)
    is_sure = found.counts(len(blocks))[found.window] == 1
    is_sure &= _rules_out_the_outside(threads, blocks.take(found.window), found)
    sure = Candidates.concat([found.take(is_sure), _in_pools(threads, blocks, found)])
    _link(graph, blocks.take(sure.window), sure.track, sure.time, Evidence.INFERRED)
    return doubts.note(graph, Waiting.BLOCKED, blocks, found.take(~is_sure))


def _link(graph: GraphBuilder, blocks: Blocks, waker: I32, time: I64, evidence: ArrayLike) -> None:
    waker, time = _past_victims(graph.trace, waker, time)
    time = graph.before_waits(waker, time)
    rows = np.flatnonzero(time >= blocks.start)
    blocks = blocks.take(rows)
    # A polled block may seem to begin before its wait does, and so swallow the work just before.
    start = pick(graph.trace.spans.start, blocks.wait, 0).clip(blocks.start, blocks.end)
    # Or before the last wait has ended, and so cut that one off from its signal.
    start = graph.after_waits(blocks.track, start).clip(max=blocks.end)
    # An exact one within a longer wait, as a launcher's may be, must not depend on what that skips.
    is_exact = graph.trace.processes_with(Coverage.SWITCHES)[
        graph.trace.track_process[blocks.track]
    ]
    start = np.where(is_exact, graph.before_waits(blocks.track, blocks.start), start)
    resume = graph.add_idle(blocks.track, start, blocks.end)
    source = graph.add_nodes(waker[rows], time[rows], ties.EARLY)
    graph.link(
        EdgeKind.KERNEL_WAKE_UP,
        source,
        resume,
        np.broadcast_to(evidence, len(time))[rows],
        span=blocks.wait,
    )


def _past_victims(trace: Trace, waker: I32, time: I64) -> tuple[I32, I64]:
    """The last thread of a dying process to go wakes the parent, even if it died in a wait.

    The cause is then the thread that was at work last.
    """
    spans, count, process = trace.spans, len(trace.tracks), trace.track_process
    waits = spans.take(roles.spans_with(trace, Role.WAIT))
    waits = waits.take(waits.flags & UNFINISHED != 0)
    stuck_since = min_by(waits.track, waits.start, count)
    if not (is_victim := stuck_since[waker] < time).any():
        return waker, time
    last_start = max_by(spans.track, spans.start, count)
    is_free = (
        trace.tracks_of(TrackKind.THREAD) & (last_start != NULL) & (stuck_since > trace.end_ns)
    )
    free = np.flatnonzero(is_free)
    free = free[best_of_each(process[free], last_start[free])]
    cause = pick(free, locate(process[free], process[waker]))
    is_victim &= pick(last_start, cause, NULL) > stuck_since[waker]
    until = pick(max_by(spans.track, spans.end, count), cause)
    waker = np.where(is_victim, cause, waker).astype(np.int32)
    return waker, np.where(is_victim, np.minimum(time, until), time)


def _past_unprobed_victims(threads: Scheduling, waker: I32, time: I64) -> tuple[I32, I64]:
    """As `_past_victims`, for a thread whose wait only the kernel saw. The cause is who ran last."""
    trace, blocks, ends = threads.trace, threads.blocks, _process_ends(threads)
    last_run = np.full(len(trace.processes), -1)
    last_run[trace.track_process[ends.track]] = np.arange(len(ends))
    run = last_run[trace.track_process[waker]]
    cause, until = pick(ends.track, run), pick(ends.end, run, NULL)
    is_victim = (run >= 0) & (time == threads.last[waker]) & (time >= until)
    is_victim &= pick(blocks.wait < 0, blocks.holding(waker, time - 1), False)
    is_victim &= threads.tracks_with(Coverage.WAKERS)[waker]
    return np.where(is_victim, cause, waker).astype(np.int32), np.where(is_victim, until, time)


def _in_pools(threads: Scheduling, blocks: Blocks, found: Candidates) -> Candidates:
    """Where the candidates at work are alike, they count as one, and the busiest stands for them.

    They all stay among the doubts, so the verdict is still withheld if the choice matters.
    """
    own = blocks.take(found.window)
    worked = threads.busy.between(found.track, own.start, own.end)
    is_open = (found.counts(len(blocks))[found.window] > 1) & (own.awaited == Awaited.THREAD)
    rows = np.flatnonzero(is_open & (worked >= _LEAST_WORK * own.length))
    at_work = found.take(rows)
    busiest = at_work.take(best_of_each(at_work.window, worked[rows]))
    like = busiest.track[locate(busiest.window, at_work.window)]
    # If only one was at work, the blocked thread itself must be of its sort.
    other = np.where(
        at_work.counts(len(blocks))[at_work.window] > 1, at_work.track, own.track[rows]
    )
    differ = at_work.window[~are_alike(threads.trace, like, other)]
    return busiest.take(~np.isin(busiest.window, differ))


def _rules_out_the_outside(threads: Scheduling, blocks: Blocks, found: Candidates) -> Bool:
    """Whether each candidate, if no other ran, must be the waker. The two tables go row by row.

    A poll may also be ended from outside. But a thread that has worked for long does not stop at that
    very moment by chance.
    """
    process, busy = threads.trace.track_process, threads.busy
    is_elsewhere = process[found.track] != process[blocks.track]
    work = busy.take(busy.last_by(found.track, found.time - 1))
    stops_then = work.length >= _UNLIKELY * (abs(work.end - blocks.woken) + LONGEST_WAKING_NS)
    is_by_process = (blocks.awaited == Awaited.PROCESS) & is_elsewhere
    return np.asarray(np.isin(blocks.awaited, _ONLY_BY_THREADS) | is_by_process | stops_then)


def _monitors(threads: Scheduling) -> Bool:
    """By track: whether it naps all along, and only now and then finds a thread to wake.

    What it found is the cause, and not its naps. One that wakes a thread after most naps is a clock.
    """
    naps, blocks, count = threads.naps, threads.blocks, len(threads.trace.tracks)
    rounds = np.bincount(naps.track, minlength=count)
    wakes = np.bincount(blocks.waker[blocks.waker >= 0], minlength=count)
    is_unprobed = threads.tracks_with(Coverage.ATTACHED) & ~threads.tracks_with(Coverage.WAKERS)
    if is_unprobed.any():  # Nothing names wakers, so each thread that it may have woken counts.
        is_open = is_unprobed[blocks.track] & np.isin(blocks.awaited, _ONLY_BY_THREADS)
        is_open &= ~blocks.is_nap & (blocks.wait < 0)
        wakes += np.bincount(_candidates(threads, blocks.take(is_open)).track, minlength=count)
    awake = sum_by(threads.running.track, threads.running.length, count)
    is_idle = awake <= _MOST_AWAKE * sum_by(naps.track, naps.length, count)
    return np.asarray((rounds >= _FEWEST_ROUNDS) & is_idle & (2 * wakes < rounds))


def _candidates(threads: Scheduling, blocks: Blocks) -> Candidates:
    """The threads that could have ended each block, by what it waited for."""
    trace = threads.trace
    process, host = trace.track_process, hosts_of_tracks(trace)
    is_exact = threads.tracks_with(Coverage.SWITCHES)[blocks.track]
    lag = np.where(is_exact, _LONGEST_LAG_NS, _LONGEST_POLLED_LAG_NS)
    lag[blocks.awaited == Awaited.CHILD] = _LONGEST_EXIT_NS
    # Polled states may put a waker's brief turn just after the wake-up, and with no probes it counts.
    until = blocks.woken + _ONE_POLL_NS * (
        ~is_exact & threads.tracks_with(Coverage.ATTACHED)[blocks.track]
    )
    windows = Stretches(blocks.track, np.maximum(blocks.start, blocks.woken - lag), until)
    holder = np.where(blocks.awaited == Awaited.PEER, blocks.peer, blocks.track)
    is_local = np.isin(blocks.awaited, (Awaited.THREAD, Awaited.PEER)) & (holder >= 0)
    is_child = blocks.awaited == Awaited.CHILD
    searches = (
        (is_local, _runs_and_exits(threads), process, process[holder]),
        (is_child, _process_ends(threads), parent_processes(trace)[process], process[blocks.track]),
        (~is_local & ~is_child, threads.running, host, host[blocks.track]),
    )
    parts = []
    for is_asked, runs, group, wanted in searches:
        rows = np.flatnonzero(is_asked)
        found = ran_during(runs, group, windows.take(rows), wanted[rows])
        window = rows[found.window]
        parts.append(Candidates(window, found.track, np.minimum(found.time, blocks.woken[window])))
    return Candidates.concat(parts)


def _runs_and_exits(threads: Scheduling) -> Stretches:
    """Polls may last see a thread waiting for a core. It must have run then, to end and wake its joiner."""
    queued, process = threads.runnable, threads.trace.track_process
    process_end = max_by(process, threads.last, len(threads.trace.processes))[process]
    is_last = (queued.end == threads.last[queued.track]) & (queued.end < process_end[queued.track])
    is_polled = ~threads.tracks_with(Coverage.SWITCHES)[queued.track]
    return Stretches.concat([threads.running, queued.take(is_last & is_polled)])


def _process_ends(threads: Scheduling) -> Stretches:
    """The last moment of each process, on the thread that ran last."""
    runs, process = threads.running, threads.trace.track_process
    last = max_by(process[runs.track], runs.end, len(threads.trace.processes))
    runs = runs.take(runs.end == last[process[runs.track]])
    runs = runs.take(np.sort(np.unique(process[runs.track], return_index=True)[1]))
    return Stretches(runs.track, runs.end - 1, runs.end)
