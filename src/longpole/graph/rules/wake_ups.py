"""A blocked thread waits for the signal that woke it.

The probes record the object of a wait, but not which signal on it ended the wait. `_wakers` finds
that in steps, each of which takes the choice so far and returns a better one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from longpole.columns import loops
from longpole.columns.arrays import group_rows, last_before, pick, run_starts, sum_within
from longpole.columns.dtypes import I64, NEVER, NULL, Bool
from longpole.graph import ties
from longpole.graph.builder import GraphBuilder
from longpole.graph.edges import EdgeKind
from longpole.graph.gaps import WindowGaps, gaps_of
from longpole.graph.rules import locks
from longpole.graph.rules.thread_events import SignalIndex, ThreadEvents, WaitSpans
from longpole.graph.threads.blocks import Scheduling
from longpole.graph.threads.interruptions import is_interruption
from longpole.log_format import SIGNALS_IN_GAP
from longpole.model.synchronisation import Evidence, Space
from longpole.model.trace import Trace
from longpole.runtimes import roles
from longpole.runtimes.meanings import Role

_ENDS_ONCE = Space.THREAD_END, Space.PROCESS_END
_CLOSED_BY_EXIT = Space.PIPE, Space.CONNECTION, Space.ANY_CHILD, Space.FILE_LOCK
_LONGEST_CHORES = 0.25
"""As a share of the timeout before them."""
_LONGEST_EXIT_NS = 200_000_000
"""How long the kernel may take from a process's last record to closing its descriptors."""
_PROMPT_EXIT_NS = 20_000_000
"""In a gap, an exit is taken for a waker only this soon, since the true one may have been left out."""


def add(graph: GraphBuilder, sync: ThreadEvents, threads: Scheduling) -> tuple[int, I64]:
    """Add the waits.

    Return the usual time from a signal until its waiter goes on, and the waits that had a signal.
    """
    trace, signals = graph.trace, sync.signals
    waits = replace(sync.waits, start=_start_of_retries(trace, sync.waits, signals))
    signal, is_exit = _wakers(trace, waits, signals)
    is_woken = (signal >= 0) & (pick(signals.track, signal) != waits.track)
    is_woken &= ~pick(_follows_polling(sync.waits, waits.start, signals), signal, False)

    waker, earlier = pick(signals.track, signal), signals.latest(waits.key, waits.start - 1)
    is_turn = (earlier >= 0) & (pick(signals.track, earlier) != waker)
    is_brief = is_interruption(threads, waits.track, waits.start, waits.end, waker, is_turn)
    is_brief = is_woken & (is_brief & ~is_exit | locks.is_passing_contention(trace, sync.waits))
    locks.attribute_to_holders(graph, signals, waits.take(is_brief), signal[is_brief])
    rows = np.flatnonzero(is_woken & ~is_brief)
    woken = waits.take(rows)
    resume = _add_waits(graph, woken, _start_of_housekeeping(threads, sync.waits)[rows])
    graph.link(
        np.where(is_exit[rows], EdgeKind.EXIT, EdgeKind.WAKE_UP),
        signals.nodes(graph, signal[rows]),
        resume,
        np.where(is_exit[rows], Evidence.INFERRED, Evidence.RECORDED),
        span=woken.span,
        resource=locks.resources(trace, woken),
    )
    was_blocked = (
        pick(signals.time, signals.latest(waits.key, waits.end), trace.start_ns) >= waits.start
    )
    delays = (waits.end - pick(signals.time, signal))[is_woken & was_blocked]
    return int(np.median(delays)) if len(delays) else 0, waits.span[
        (signal >= 0) & (pick(signals.track, signal) != waits.track)
    ]


def signalled_in_gaps(trace: Trace, sync: ThreadEvents, explained: I64) -> I64:
    """The spans of the waits that were woken in a gap, but whose threads went on only in a window.

    Signals on their objects are recorded in windows, so theirs cannot have been in one.
    """
    gaps, waits = gaps_of(trace), sync.waits
    if not len(gaps):
        return np.empty(0, np.int64)
    crosses = gaps.hold(waits.start) & (gaps.era(waits.end) == gaps.era(waits.start) + 1)
    crosses &= np.isin(waits.key, sync.signals.key) & ~np.isin(waits.span, explained)
    return np.asarray(waits.span[crosses])


def _add_waits(graph: GraphBuilder, waits: WaitSpans, idle_since: I64) -> I64:
    """Return the nodes at which they end."""
    resume, is_longer = np.empty(len(waits), np.int64), idle_since < waits.start
    plain, longer = waits.take(~is_longer), waits.take(is_longer)
    resume[~is_longer] = graph.add_waits(
        plain.track, plain.start, plain.end, ties.in_span(plain.span), skips=True
    )
    resume[is_longer] = graph.add_idle(
        longer.track, idle_since[is_longer], longer.end, does_chores=True
    )
    return resume


def _wakers(trace: Trace, waits: WaitSpans, signals: SignalIndex) -> tuple[I64, Bool]:
    """The signal that ended each wait or -1, and whether that is a guess at some process's exit."""
    latest = _latest_signal(waits, signals)
    signal = _without_early_closes(waits, signals, _data_before_close(waits, signals, latest))
    exit = _closing_exit(trace, waits, signals, signal)
    if len(gaps := gaps_of(trace)):
        signal = np.where(_may_have_lost_waker(gaps, waits, signals, latest), -1, signal)
        is_seen = ~gaps.hold(waits.end) | (pick(signals.time, exit) > waits.end - _PROMPT_EXIT_NS)
        exit = np.where(is_seen & ~_stays_open(waits, signals), exit, -1)
    return np.where(exit >= 0, exit, signal), exit >= 0


def _stays_open(waits: WaitSpans, signals: SignalIndex) -> Bool:
    """Whether each wait is on a pipe or a connection that was written to later, so no exit closed it."""
    writes = signals.take(signals.size > 0)
    last = writes.latest(waits.key, np.full(len(waits), NEVER))
    return np.asarray(pick(writes.time, last, NULL) > waits.end)


def _may_have_lost_waker(
    gaps: WindowGaps, waits: WaitSpans, signals: SignalIndex, latest: I64
) -> Bool:
    """Whether a later signal than this one may have been left out.

    A gap keeps only the first few signals on each object, and no reads. It keeps the ends of processes,
    and those of all threads that a window saw.
    """
    era, own = signals.era, pick(signals.era, latest)
    place = sum_within(np.cumsum(run_starts(signals.key, era)), np.ones(len(era), np.int64))
    is_last_kept = (own % 2 == 1) & (pick(place, latest) >= SIGNALS_IN_GAP)
    is_gap_between = gaps.era(waits.end) > own + 1
    may_be_lost = is_last_kept | is_gap_between | waits.is_room & gaps.hold(waits.end)
    is_of_older_thread = (waits.space == Space.THREAD_END) & is_gap_between
    ends_once = np.isin(waits.space, _ENDS_ONCE)
    return np.asarray(np.where(ends_once, is_of_older_thread, may_be_lost))


def _latest_signal(waits: WaitSpans, signals: SignalIndex) -> I64:
    """The last signal on each wait's object.

    Most objects are signalled again and again, so only a signal during the wait counts. A thread or a
    process ends just once, so its end counts whenever it was.
    """
    signal = signals.latest(waits.key, waits.end)
    is_during = pick(signals.time, signal, NULL) >= waits.start
    return np.where(is_during | np.isin(waits.space, _ENDS_ONCE), signal, -1)


def _data_before_close(waits: WaitSpans, signals: SignalIndex, signal: I64) -> I64:
    """Prefer a write to the close that followed it, if both came during the wait."""
    before = signal - 1
    wrote = (pick(signals.key, before, NULL) == waits.key) & (pick(signals.size, before) > 0)
    wrote &= pick(signals.time, before, NULL) >= waits.start
    return np.where(_is_close(waits, signals, signal) & wrote, before, signal)


def _without_early_closes(waits: WaitSpans, signals: SignalIndex, signal: I64) -> I64:
    """Drop a close that came long before the wait's end.

    Only the last close of a pipe ends a wait, and then the reader wakes at once.
    """
    is_early = pick(signals.time, signal) < waits.end - _LONGEST_EXIT_NS
    return np.where(_is_close(waits, signals, signal) & is_early, -1, signal)


def _closing_exit(trace: Trace, waits: WaitSpans, signals: SignalIndex, signal: I64) -> I64:
    """For a wait that no data ended, the process that exited just before its end, or -1.

    An exit closes the process's pipes and sockets, and frees its files' locks, without a record of that.
    """
    earliest = np.maximum(waits.start, waits.end - _LONGEST_EXIT_NS)
    earliest = np.maximum(earliest, pick(signals.time, signal, NULL))
    exit = signals.last_exit(trace, waits.track, earliest, waits.end)
    got_no_data = _is_close(waits, signals, signal) | (signal < 0)
    return np.where(_may_end_by_exit(waits) & got_no_data, exit, -1)


def _may_end_by_exit(waits: WaitSpans) -> Bool:
    return np.asarray(np.isin(waits.space, _CLOSED_BY_EXIT) & ~waits.is_room)


def _is_close(waits: WaitSpans, signals: SignalIndex, signal: I64) -> Bool:
    return np.asarray(_may_end_by_exit(waits) & (pick(signals.size, signal) == 0))


def _start_of_retries(trace: Trace, waits: WaitSpans, signals: SignalIndex) -> I64:
    """When each wait really began: timeouts that are tried again at once are part of one wait.

    That does not hold for a poll with calls in between, whose timeouts are how an event loop sleeps.
    """
    start, end = waits.start, waits.end
    is_poll = roles.labels_with(trace, Role.POLL_WAIT)[waits.label]
    may_be_retried = waits.timed_out & (~is_poll | (np.roll(waits.span, -1) == waits.span + 1))
    may_be_retried &= ~(is_poll & np.isin(waits.track, trace.turns.track))
    is_prompt = gaps_of(trace).time_outside(np.roll(end, 1), start) <= np.roll(end - start, 1) // 10
    is_alike = ~run_starts(waits.track, waits.label, signals.last_sent(waits.track, start))
    is_retry = is_alike & np.roll(may_be_retried, 1) & is_prompt
    return np.asarray(start[~is_retry][np.cumsum(~is_retry) - 1])


def _start_of_housekeeping(threads: Scheduling, waits: WaitSpans) -> I64:
    """As `_start_of_retries`, but the thread may do a few chores after each timeout.

    Those keep their times. But a signal would have ended any of the timeouts, so they hold nothing up.
    """
    if not waits.timed_out.any():
        return waits.start
    sort = group_rows(waits.track, waits.label)[1]
    is_poll = roles.labels_with(threads.trace, Role.POLL_WAIT)[waits.label]
    naps = np.flatnonzero(waits.timed_out & ~is_poll)
    naps = naps[np.argsort(sort[naps], kind="stable")]
    start, end = waits.start[naps], waits.end[naps]
    before = loops.find_last(sort[naps], end, sort, waits.start)
    before[pick(start, before) >= waits.start] = -1  # A nap of no length would follow itself.
    woke = np.where(before >= 0, pick(end, before), waits.start)
    chores = gaps_of(threads.trace).time_outside(woke, waits.start)
    chores -= threads.runnable.between(waits.track, woke, waits.start)
    is_prompt = (before >= 0) & (chores <= _LONGEST_CHORES * pick(end - start, before))
    first = start[~is_prompt[naps]][np.cumsum(~is_prompt[naps]) - 1]
    return np.where(is_prompt, pick(first, before), waits.start)


def _follows_polling(waits: WaitSpans, first_try: I64, signals: SignalIndex) -> Bool:
    """By signal: whether its thread gave it just after timing out again and again.

    Such a thread found something that we did not see, often a flag that the waiter itself had set.
    So what it did before is no cause of the wait, and the signal is ignored.
    """
    gave_up = waits.timed_out & (waits.start - first_try > waits.end - waits.start)
    before = last_before(waits.track, waits.end, signals.track, signals.time)
    is_prompt = signals.time - pick(waits.end, before) < pick(waits.end - first_try, before) // 10
    return np.asarray(pick(gave_up, before, False) & is_prompt)
