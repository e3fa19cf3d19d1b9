"""Finding the loops in which a thread does nothing but nap, by itself or through children."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from longpole.columns.arrays import group_rows, last_before, pick, rows_up_to, run_starts, sum_by
from longpole.columns.dtypes import I32, I64, NEVER, Bool, Ints
from longpole.graph.gaps import gaps_of
from longpole.graph.rules import locks
from longpole.graph.rules.thread_events import ThreadEvents
from longpole.graph.threads.blocks import Blocks, Scheduling
from longpole.graph.threads.stretches import Stretches
from longpole.model.events import Spans
from longpole.model.synchronisation import State
from longpole.model.system import Coverage
from longpole.model.trace import Trace
from longpole.runtimes import polling, roles
from longpole.runtimes.meanings import Role

_MOST_AWAKE, _ONE_LOOK_NS = 0.25, 100_000
"""Between two naps, a poller runs for at most this share of a nap, or else for this long."""
_SLOWEST_LOOK_NS = 2_000_000
"""An interpreter may take this long now and then, as when it collects garbage."""
_STARTING_NS = 5_000_000
"""What a thread does within this time before its child begins is part of starting that."""
_FAR_LONGER, _SHORTEST_PAUSE_NS = 10, 50_000_000
"""No back-off grows by this factor at once, and a late timer seldom adds so much time."""
_OFTEN = 1 / 3
"""Even in loops of two, half of the naps are followed by another."""
_LONG_AGO = -NEVER


@dataclass(frozen=True, eq=False)
class NapLoops(Stretches):
    """Only a traced sleep, or one that ends in a gap, makes a loop by itself.

    A loop that may have gone on unseen in a gap has the latest end that is possible.
    """

    naps: I64
    last_nap: I64
    """When that began."""
    last_round: I64
    """When the nap before it ended. For a single nap, the earliest that the look before it can be."""
    last_look: I64
    """When the look that follows it was over, if that is traced. Else the loop's end."""
    span: I64
    """The last nap, if that is a traced call, or -1."""
    is_by_children: Bool
    """Each nap is a wait for a process that only sleeps, as a shell's `sleep` does."""

    @property
    def longest_look(self) -> I64:
        return _longest_look(self.end - self.last_nap)


def nap_loops(threads: Scheduling, sync: ThreadEvents) -> NapLoops:
    rows = polling.sleep_spans(threads.trace)
    if not len(rows) and not len(threads.naps):
        return NapLoops.concat([])
    traced, (gave, took) = Stretches.among(threads.trace.spans, rows), _effects(threads, sync)
    asked = traced.track, traced.start
    of_calls = _traced_loops(threads, rows, gave.last(*asked), took.last(*asked))
    # A loop that outlasts the tracing of calls is all of it taken as the kernel saw it.
    is_outlasting = _outlasts_calls(threads, of_calls)
    traced = traced.take(of_calls.take(is_outlasting).holding(*asked) < 0)
    own = threads.naps.take(~threads.naps.is_in_runtime)
    own = own.take(2 * traced.between(own.track, own.start, own.end) < own.length)
    done = _Moments(np.append(gave.track, took.track), np.append(gave.time, took.time))
    return NapLoops.concat(
        [
            of_calls.take(~is_outlasting),
            _own_loops(threads, own, done),
            _loops_of_children(threads, _sleeping_children(threads, sync), done),
        ]
    )


def _outlasts_calls(threads: Scheduling, loops: NapLoops) -> Bool:
    trace = threads.trace
    until = np.array([process.calls_until or NEVER for process in trace.processes], np.int64)
    is_last = loops.end + loops.longest_look >= until[trace.track_process[loops.track]]
    return np.asarray(is_last & threads.tracks_with(Coverage.THREAD_STATES)[loops.track])


def talking_loops(threads: Scheduling) -> NapLoops:
    """Loops of traced sleeps, whatever their threads give and take in between, as in asking a server."""
    rows = polling.sleep_spans(threads.trace)
    never = np.full(len(rows), _LONG_AGO)
    return _traced_loops(threads, rows, never, never) if len(rows) else NapLoops.concat([])


def is_straight_after(threads: Scheduling, loops: NapLoops, time: I64) -> Bool:
    """Whether each loop's thread had done next to nothing by a later time, and had not napped again."""
    asked = loops.track, loops.end, time
    return np.asarray(_awake(threads, *asked) + threads.naps.between(*asked) <= loops.longest_look)


def _awake(threads: Scheduling, track: Ints, start: I64, end: I64) -> I64:
    """The time for which each thread ran. Without states, that is all of it."""
    asked = track, start, end
    return np.asarray(
        end - start - threads.runnable.between(*asked) - threads.blocks.between(*asked)
    )


class _Moments(NamedTuple):
    track: Ints
    time: I64

    def last(self, track: Ints, by: I64) -> I64:
        return pick(self.time, last_before(self.track, self.time, track, by), _LONG_AGO)

    def first(self, track: Ints, since: I64, otherwise: I64) -> I64:
        found = pick(self.time, last_before(self.track, -self.time, track, -since), NEVER)
        return np.asarray(np.minimum(found, otherwise))


def _own_loops(threads: Scheduling, naps: Blocks, done: _Moments) -> NapLoops:
    """Of naps that the kernel saw. `done` has the threads' effects."""
    goes_on, has_hole = _are_in_a_row(threads, naps, done.last(naps.track, naps.start))
    latest = _latest_ends(threads, naps, done)
    may_go_on = _may_go_on_unseen(threads.trace, naps, latest > naps.end, goes_on & ~has_hole)
    goes_on &= ~has_hole | np.roll(may_go_on, 1)
    goes_on &= ~_is_pause_after_loop(threads, naps, goes_on)
    loops, is_last = _seen_loops(threads, naps, goes_on, False), np.roll(~goes_on, -1)
    # With no room for another nap, the last one was seen.
    is_lost = (may_go_on & (2 * (latest - naps.end) > naps.length))[is_last]
    end = np.where(is_lost, latest[is_last], loops.end)
    return replace(loops, end=end, last_look=end).take((loops.naps > 1) | is_lost)


def _loops_of_children(threads: Scheduling, naps: Stretches, done: _Moments) -> NapLoops:
    goes_on = _are_in_a_row(threads, naps, done.last(naps.track, naps.start - _STARTING_NS))[0]
    loops = _seen_loops(
        threads, naps, goes_on & ~_is_pause_after_loop(threads, naps, goes_on), True
    )
    return loops.take(loops.naps > 1)


def _are_in_a_row(threads: Scheduling, naps: Stretches, last_effect: I64) -> tuple[Bool, Bool]:
    """By nap: whether nothing much was seen since the one before, and whether a gap hides some of that."""
    between, nap = _before(naps)
    goes_on = ~run_starts(naps.track) & (last_effect < between[1])
    goes_on &= threads.running.between(*between) <= np.maximum(_MOST_AWAKE * nap, _ONE_LOOK_NS)
    goes_on &= threads.blocks.between(*between) <= 2 * nap
    seen = threads.lives.between(*between)
    goes_on &= seen >= gaps_of(threads.trace).time_outside(*between[1:])
    return goes_on, seen < naps.start - between[1]


def _seen_loops(threads: Scheduling, naps: Stretches, goes_on: Bool, by_children: bool) -> NapLoops:
    loops = _joined(naps, goes_on, _before(naps)[0][1], np.full(len(naps), -1), by_children)
    # On a busy machine the last look comes only once the thread has a core, and sees all until then.
    queued = threads.runnable
    looked = np.maximum(loops.end, pick(queued.end, queued.holding(loops.track, loops.end), 0))
    return replace(loops, end=looked, last_look=looked)


def _latest_ends(threads: Scheduling, naps: Stretches, done: _Moments) -> I64:
    """By nap: its end, or if a gap hides what came next, the thread's next sign of life."""
    gaps, lives = gaps_of(threads.trace), threads.lives
    if not len(gaps):
        return naps.end
    life = lives.last_by(naps.track, naps.end - 1)
    lost_from, is_seen_again = lives.end[life], np.append(lives.track, -1)[life + 1] == naps.track
    latest = done.first(naps.track, naps.end, np.append(lives.start, 0)[life + 1])
    rest = naps.track, naps.end, lost_from
    is_hidden = is_seen_again & gaps.hold(lost_from) & (latest > lost_from)
    is_hidden &= threads.running.between(*rest) <= _longest_look(naps.length)
    return np.where(is_hidden & (threads.blocks.between(*rest) == 0), latest, naps.end)


def _may_go_on_unseen(trace: Trace, naps: Blocks, is_hidden: Bool, goes_on: Bool) -> Bool:
    """By nap: whether what followed it is hidden, and the naps of that code are often in loops.

    They are taken to be, if what follows them was never seen.
    """
    if not is_hidden.any():
        return is_hidden
    place = group_rows(trace.track_process[naps.track], naps.stack)[1]
    seen, in_loops = (np.bincount(place, own)[place] for own in (~is_hidden, np.roll(goes_on, -1)))
    return np.asarray(is_hidden & (in_loops >= _OFTEN * seen))


def _traced_loops(threads: Scheduling, rows: I64, gave: I64, took: I64) -> NapLoops:
    """Of an interpreter's calls of its sleep, which are exact however the states were got.

    `gave` and `took` are by sleep: when its thread had last done that.
    """
    spans, looks = threads.trace.spans, looks_of(threads.trace)
    naps = Stretches.among(spans, rows)
    between, looked = (
        _before(naps)[0],
        _Moments(looks.track, looks.start).last(naps.track, naps.start),
    )
    goes_on = ~run_starts(naps.track, pick(spans.label, spans.parent[rows])) & (took < between[1])
    # A call that naps several times is one wait, and the next call is another.
    is_same_call = ~run_starts(spans.parent[rows])
    goes_on &= is_same_call | ~(np.roll(is_same_call, 1) | np.roll(is_same_call, -1))
    # A loop that is known to ask may also report its progress.
    goes_on &= (gave < between[1]) | (looked >= between[1])
    goes_on &= _is_brief_round(threads, rows, goes_on)
    goes_on &= ~_is_pause_after_loop(threads, naps, goes_on)
    # A sleep that no look comes before is not the first of those that do follow one.
    since = np.where(goes_on, between[1], np.maximum(naps.start - _longest_look(naps.length), took))
    follows_look = looked >= since
    goes_on &= ~follows_look | np.roll(follows_look, 1)

    loops = _joined(naps, goes_on, since, rows, False)
    awake = sum_by(np.cumsum(~goes_on) - 1, _awake(threads, *between) * goes_on, len(loops))
    is_idle = awake <= np.maximum(_MOST_AWAKE * loops.length, _ONE_LOOK_NS * loops.naps)
    loops = loops.take(follows_look[np.roll(~goes_on, -1)] | is_idle & (loops.naps > 1))
    return replace(loops, last_look=_end_of_next_look(threads, loops))


def _is_pause_after_loop(threads: Scheduling, naps: Stretches, goes_on: Bool) -> Bool:
    """By nap: whether it would be the last of a loop, but is far longer than the one before.

    The program polled until something was ready, and then slept for a reason of its own.
    """
    slept = naps.length - threads.runnable.between(naps.track, naps.start, naps.end)
    is_long = slept > np.maximum(_FAR_LONGER * np.roll(slept, 1), _SHORTEST_PAUSE_NS)
    return np.asarray(is_long & ~np.roll(goes_on, -1))


def _is_brief_round(threads: Scheduling, rows: I64, goes_on: Bool) -> Bool:
    """By traced sleep: whether its thread did little since the one before."""
    trace = threads.trace
    between, nap = _before(Stretches.among(trace.spans, rows))
    is_brief = _awake(threads, *between) <= _longest_look(nap)
    is_brief &= threads.blocks.between(*between) <= 2 * nap + _SLOWEST_LOOK_NS
    # One slow round among brief ones that make the same calls was held up by the machine.
    so_far = np.cumsum(~roles.labels_with(trace, Role.WAIT)[trace.spans.label], dtype=np.int32)
    calls, is_usual = np.diff(so_far[rows], prepend=0), goes_on & is_brief
    was_held_up = np.roll(is_usual, 1) & np.roll(is_usual, -1) & (calls == np.roll(calls, 1))
    return np.asarray(is_brief | was_held_up)


def _end_of_next_look(threads: Scheduling, loops: NapLoops) -> I64:
    looks = looks_of(threads.trace)
    row = rows_up_to(looks.track, looks.start, loops.track, loops.end)
    row[np.append(looks.track, -1)[row] != loops.track] = -1
    end = np.maximum(pick(looks.end, row), loops.end)
    return np.where(is_straight_after(threads, loops, end), end, loops.end)


def _longest_look(nap: I64) -> I64:
    return np.maximum((_MOST_AWAKE * nap).astype(np.int64), _SLOWEST_LOOK_NS)


def _before(naps: Stretches) -> tuple[tuple[I32, I64, I64], I64]:
    """For each nap: the time since the one before, and the longer of the two."""
    between = naps.track, np.minimum(np.roll(naps.end, 1), naps.start), naps.start
    return between, np.maximum(naps.length, np.roll(naps.length, 1))


def _joined(naps: Stretches, goes_on: Bool, since: I64, span: I64, by_children: bool) -> NapLoops:
    first, last = np.flatnonzero(~goes_on), np.flatnonzero(np.roll(~goes_on, -1))
    return NapLoops.of(
        track=naps.track[first],
        start=naps.start[first],
        end=naps.end[last],
        naps=last - first + 1,
        last_nap=naps.start[last],
        last_round=since[last],
        last_look=naps.end[last],
        span=span[last],
        is_by_children=by_children,
    )


def looks_of(trace: Trace) -> Spans:
    """The calls that ask whether something has come."""
    return trace.spans.take(polling.looks(trace)[trace.spans.label] > 0)


def _effects(threads: Scheduling, sync: ThreadEvents) -> tuple[_Moments, _Moments]:
    """When threads gave something, and when they took something or turned to a task.

    Passing a lock on is only looking.
    """
    trace, waits, blocks = threads.trace, sync.waits, threads.blocks
    looks = looks_of(trace)
    looking = Stretches.covering(looks.track, looks.start, looks.end)
    is_passing = locks.is_passing_contention(trace, waits)
    signals = sync.signals.take(~np.isin(sync.signals.key, waits.key[is_passing]))
    signals = signals.take(looking.holding(signals.track, signals.time) < 0)
    woke = blocks.take((blocks.waker >= 0) & (blocks.wait < 0))
    woke = woke.take(looking.holding(woke.waker, woke.woken) < 0)
    messages = trace.spans.take(roles.spans_with(trace, Role.MESSAGE_CALL))
    return (
        _Moments(np.append(signals.track, woke.waker), np.append(signals.time, woke.woken)),
        _Moments(
            np.concatenate([sync.receives.track, messages.track, trace.turns.track]),
            np.concatenate([sync.receives.time, messages.end, trace.turns.start]),
        ),
    )


def _sleeping_children(threads: Scheduling, sync: ThreadEvents) -> Stretches:
    """On the parents' threads: from the start of each such process to just after the wait for it."""
    trace, states, count = threads.trace, threads.trace.thread_states, len(threads.trace.tracks)
    births = states.take(run_starts(states.track))
    births = births.take((births.state == State.RUNNABLE) & (births.waker >= 0))
    child, parent, end = births.track, births.waker, threads.last[births.track]
    slept, ran = (sum_by(s.track, s.length, count)[child] for s in (threads.naps, threads.running))
    is_process = trace.track_process[child] != trace.track_process[parent]
    naps = np.bincount(threads.naps.track, minlength=count)[child]
    # A probe has the end of the wait more exactly than polled states do.
    probed = pick(sync.waits.end, last_before(sync.waits.track, sync.waits.start, parent, end))
    blocked = pick(threads.blocks.end, threads.blocks.holding(parent, end))
    resumed = np.where(probed >= end, probed, blocked)
    only_sleeps = is_process & (slept >= ran) & (naps == 1)
    if len(gaps := gaps_of(trace)):  # A child in a gap is taken to do what that command did before.
        command = polling.command_numbers(trace)[trace.track_process[child]]
        only_sleeps |= is_process & (naps == 0) & np.isin(command, command[only_sleeps])
        resumed = np.where((resumed < 0) & gaps.hold(end), end, resumed)
    rows = np.flatnonzero(only_sleeps & (resumed >= 0))
    rows = rows[np.lexsort((births.start[rows], parent[rows]))]
    parent, start, resumed = parent[rows], births.start[rows], resumed[rows] + 1
    start = np.where(run_starts(parent), start, np.maximum(start, np.roll(resumed, 1)))
    return Stretches(parent, start, resumed).take(start < resumed)
