"""A thread that naps again and again, and does nothing in between, may be waiting for another.

Only timers wake it, so even the kernel's record would give the whole time to its sleep. The best
evidence of polling is a delivery of what the loop asks for. Without one, it is another thread that
worked meanwhile, and stopped or finished a long call during the very last nap. The same goes for a
helper that naps until it is told to end, by a thread that then joins it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from longpole.columns.arrays import best_of_each, group_rows, max_by, pick, sum_by
from longpole.columns.dtypes import Bool
from longpole.graph import doubts, ties
from longpole.graph.builder import GraphBuilder
from longpole.graph.doubts import Doubts, Waiting
from longpole.graph.edges import EdgeKind
from longpole.graph.gaps import gaps_of
from longpole.graph.polls import deliveries, in_gaps, traced_loops
from longpole.graph.polls.nap_loops import NapLoops, nap_loops, talking_loops
from longpole.graph.rules.thread_events import ThreadEvents, hosts_of_tracks
from longpole.graph.threads.blocks import Scheduling
from longpole.graph.threads.candidates import Candidates, ran_during
from longpole.graph.threads.native import main_threads
from longpole.graph.threads.stretches import Stretches
from longpole.model.synchronisation import Evidence
from longpole.model.system import Coverage
from longpole.model.trace import Trace
from longpole.runtimes import polling

_FEWEST_NAPS = 5
"""With fewer, another thread stops during the last one too often by chance."""
_MANY_NAPS = 30
"""With so many, a loop is suspect even if no thread stopped as it ended."""
_NEARLY_ALWAYS = 0.8
_ONE_POLL_NS = 3_000_000
_LEAST_WORK = 0.25
"""The share of a loop for which the thread that it waits for must have worked."""


def add(graph: GraphBuilder, threads: Scheduling, sync: ThreadEvents) -> Doubts:
    loops = nap_loops(threads, sync)
    loops = loops.take(loops.is_by_children | ~graph.is_waiting(loops.track, loops.last_nap + 1))
    is_hidden = gaps_of(graph.trace).time_in(loops.last_nap, loops.end) > 0
    seen, hidden = loops.take(~is_hidden), loops.take(is_hidden)
    found = Doubts.concat(
        [
            _add_loops(graph, threads, sync, seen) if len(seen) else Doubts.concat([]),
            _add_hidden(graph, threads, sync, hidden) if len(hidden) else Doubts.concat([]),
            _doubt_requests(graph, threads, loops),
        ]
    )
    return found.take(~polling.only_passes_output_on(graph.trace)[found.candidate])


def _add_loops(
    graph: GraphBuilder, threads: Scheduling, sync: ThreadEvents, loops: NapLoops
) -> Doubts:
    delivered, may_have = deliveries.find(threads, sync, loops)
    is_open = (delivered.counts(len(loops)) == 0) & (loops.naps > 1)
    inferred, suspects = (
        replace(own, window=np.flatnonzero(is_open)[own.window])
        for own in _by_times(graph, threads, loops.take(is_open))
    )
    _link(graph, loops, delivered, Evidence.IMPLIED)
    _link(graph, loops, inferred, Evidence.INFERRED)
    suspects = Candidates.concat([may_have, suspects])
    is_settled = np.isin(suspects.window, np.append(delivered.window, inferred.window))
    return doubts.note(graph, Waiting.POLLING, loops, suspects.take(~is_settled))


def _add_hidden(
    graph: GraphBuilder, threads: Scheduling, sync: ThreadEvents, loops: NapLoops
) -> Doubts:
    """For loops whose last nap is in a gap. Most of their naps are unseen, so even one is suspect."""
    sure, suspects = in_gaps.causes(threads, sync, loops, _LEAST_WORK)
    sure = sure.take(loops.naps[sure.window] >= _FEWEST_NAPS)
    _link(graph, loops, sure, Evidence.INFERRED)
    suspects = suspects.take(~np.isin(suspects.window, sure.window))
    return doubts.note(graph, Waiting.POLLING, loops, suspects)


def _doubt_requests(graph: GraphBuilder, threads: Scheduling, known: NapLoops) -> Doubts:
    """A loop whose test asks another thread each time gets no edge, as a replay would keep every request."""
    loops = talking_loops(threads)
    loops = loops.take((loops.naps > 1) & ~np.isin(loops.span, known.span[known.naps > 1]))
    loops = loops.take(traced_loops.calls_a_test(threads.trace, loops))
    loops = loops.take(~graph.is_waiting(loops.track, loops.last_nap + 1))
    return doubts.note(
        graph, Waiting.POLLING, loops, traced_loops.ended_in(graph, loops, _LEAST_WORK)[0]
    )


def _link(graph: GraphBuilder, loops: NapLoops, by: Candidates, evidence: Evidence) -> None:
    rows, loop = np.unique(by.window, return_inverse=True)
    ended = loops.take(rows)
    time = graph.before_waits(by.track, np.minimum(by.time, ended.last_look[loop]))
    # What is left of the last nap stays on the path, as a shorter nap would gain that.
    until = np.maximum(max_by(loop, time, len(rows)), ended.start)
    resume = graph.add_idle(
        ended.track, ended.start, np.where(ended.is_by_children, ended.end, until), does_chores=True
    )
    source = graph.add_nodes(by.track, time, ties.EARLY)
    graph.link(EdgeKind.POLLED_THREAD, source, resume[loop], evidence)


def _by_times(
    graph: GraphBuilder, threads: Scheduling, loops: NapLoops
) -> tuple[Candidates, Candidates]:
    """The thread that each loop waited for, where the times leave no doubt, and all the suspects."""
    found, has_stopped = _at_work(threads, loops)
    # Polled states cannot tell which of two close events came first, and so which caused the other.
    margin = _ONE_POLL_NS * ~threads.tracks_with(Coverage.SWITCHES)[loops.track]
    early, has_stopped_early = _at_work(
        threads, replace(loops, end=np.maximum(loops.end - margin, loops.last_nap + 1))
    )
    returned, is_once = traced_loops.ended_in(graph, loops, _LEAST_WORK)

    # Only its own calls tell a rate limiter from a poller. A side thread may be a helper all the same.
    is_paced = traced_loops.is_paced_work(threads.trace, loops)
    is_limiter = is_paced & main_threads(threads.trace)[loops.track]
    sure = Candidates.concat(
        [
            early.take(has_stopped_early & ~is_limiter[early.window]),
            returned.take(is_once & ~is_paced[returned.window]),
        ]
    )
    sure = sure.take((loops.naps >= _FEWEST_NAPS)[sure.window])
    sure = Candidates.concat(
        [sure, returned.take(_always_ends_so(threads.trace, loops, returned)[returned.window])]
    )
    may_poll = ~is_paced[returned.window] | is_once & (loops.naps >= _FEWEST_NAPS)[returned.window]
    suspects = [
        found.take(has_stopped | ((loops.naps >= _MANY_NAPS) & ~is_limiter)[found.window]),
        early.take(has_stopped_early),
        returned.take(may_poll),
    ]
    return sure.take(best_of_each(sure.window, sure.time)), Candidates.concat(suspects)


def _always_ends_so(trace: Trace, loops: NapLoops, returned: Candidates) -> Bool:
    """By loop: whether its function waits again and again, nearly always until a long call returns.

    Any one of those may be chance, but not all.
    """
    function = pick(trace.spans.label, pick(trace.spans.parent, loops.span))
    sort, is_test = group_rows(loops.track, function)[1], traced_loops.calls_a_test(trace, loops)
    is_hit = is_test & (returned.counts(len(loops)) > 0)
    hits, tries = (
        sum_by(sort, own.astype(np.int64), len(loops))[sort] for own in (is_hit, is_test)
    )
    return np.asarray(is_hit & (hits >= _FEWEST_NAPS) & (hits >= _NEARLY_ALWAYS * tries))


def _at_work(threads: Scheduling, loops: NapLoops) -> tuple[Candidates, Bool]:
    """The threads that worked during each loop and ran in its last nap, and whether each stopped then."""
    host = hosts_of_tracks(threads.trace)
    last_naps = Stretches(loops.track, loops.last_nap, loops.end)
    found = ran_during(threads.running, host, last_naps, host[loops.track])
    found = found.take(_worked_during(threads, loops.take(found.window), found))
    return found, _has_stopped(threads, loops.take(found.window), found)


def _worked_during(threads: Scheduling, loops: NapLoops, found: Candidates) -> Bool:
    """Long sleeps count as work too, as they stand for something that took that long."""
    asked = found.track, loops.start, np.maximum(found.time, loops.start)
    naps = threads.naps.count_between(*asked).clip(min=1)
    gaps = gaps_of(threads.trace)
    slept = gaps.estimate(threads.naps, *asked) * (4 * naps <= loops.naps)
    length = gaps.stood_for(loops.start, loops.end)
    return np.asarray(gaps.estimate(threads.busy, *asked) + slept >= _LEAST_WORK * length)


def _has_stopped(threads: Scheduling, loops: NapLoops, found: Candidates) -> Bool:
    """Whether each thread had ended when its loop did, or was blocked then, as it seldom was before."""
    track, busy, last = found.track, threads.busy, loops.end - 1
    is_blocked = (threads.blocks.holding(track, last) >= 0) & (busy.holding(track, last) < 0)
    # To go from one traced sleep to the next is no stop. Its calls say what it has finished.
    is_blocked &= (loops.span < 0) | (threads.sleeps.holding(track, last) < 0)
    asked = track, loops.start, np.maximum(found.time, loops.start)
    gaps = gaps_of(threads.trace)
    length = gaps.stood_for(loops.start, loops.end).clip(min=1)
    naps_while_blocked = gaps.estimate(threads.blocks, *asked) / length * loops.naps
    chances = np.minimum(busy.count_between(*asked), naps_while_blocked)
    return np.asarray(
        (threads.last[track] <= loops.end) | is_blocked & (_FEWEST_NAPS * chances <= loops.naps)
    )
