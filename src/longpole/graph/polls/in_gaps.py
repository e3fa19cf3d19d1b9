"""A loop of naps that ends in a gap of a long recording, which hides its last nap or what came in it.

Often all that is known is that it ended between its last nap that was seen and the thread's next sign of
life. So the evidence is of the usual sort, with that whole time in place of the last nap.
"""

from __future__ import annotations

import numpy as np

from longpole.columns.arrays import (
    best_of_each,
    expand_ranges,
    group_rows,
    join,
    pick,
    rows_up_to,
    sum_by,
    sum_within,
)
from longpole.columns.dtypes import I64, NEVER, Bool
from longpole.graph.gaps import gaps_of
from longpole.graph.polls.nap_loops import NapLoops, looks_of
from longpole.graph.rules.lifetimes import parent_processes
from longpole.graph.rules.thread_events import ThreadEvents, hosts_of_tracks
from longpole.graph.threads.blocks import Scheduling
from longpole.graph.threads.candidates import Candidates
from longpole.graph.threads.native import main_threads
from longpole.graph.threads.stretches import Stretches

_MOST_SUSPECTS = 8
"""To pair each loop with every thread would take too much memory where thousands nap."""


def causes(
    threads: Scheduling, sync: ThreadEvents, loops: NapLoops, least: float
) -> tuple[Candidates, Candidates]:
    """The threads that ended the loops if any did, and all that worked for at `least` this share.

    A thread that stops in the same gap may also have been told to, by a flag that the sleeper set
    afterwards. So that counts only if the loop is known to ask, or is the last that a helper does.
    """
    at_work = _at_work(threads, threads.busy, loops, least)
    own = loops.take(at_work.window)
    stopped = at_work.take(_asks(threads, own) & _has_stopped(threads, own, at_work, least))
    sure = _exits_of_children(threads, sync, loops, least)
    for weaker in stopped, _stoppers_of_helpers(threads, own, at_work):
        sure = Candidates.concat([sure, weaker.take(~np.isin(weaker.window, sure.window))])
    # Another thread's sleeps may stand for something that took that long.
    asleep = _at_work(threads, threads.naps, loops, least)
    return sure, Candidates.concat([at_work, asleep.take(loops.naps[asleep.window] > 1)])


def _at_work(threads: Scheduling, busy: Stretches, loops: NapLoops, least: float) -> Candidates:
    """Each is listed with the last moment of the loop at which it was seen to be `busy`."""
    gaps, (loop, track) = gaps_of(threads.trace), _busiest(threads, busy, loops)
    own = loops.take(loop)
    worked = gaps.estimate(busy, track, own.start, own.end)
    time = np.minimum(pick(busy.end, busy.last_by(track, own.end)), own.end)
    is_at_work = (
        (track != own.track) & (worked > 0) & (worked >= least * gaps.stood_for(own.start, own.end))
    )
    return Candidates.of(window=loop, track=track, time=time).take(is_at_work)


def _busiest(threads: Scheduling, busy: Stretches, loops: NapLoops) -> tuple[I64, I64]:
    """Pairs of a loop and a thread of its host: the busiest of the run, and of its last window."""
    gaps, host = gaps_of(threads.trace), hosts_of_tracks(threads.trace).astype(np.int64)
    time, pairs = gaps.stood_for(busy.start, busy.end), []
    # Each pair has the window of each stretch and of each loop. A gap counts with the one before it.
    whole_run = 0, 0
    by_window = gaps.era(busy.end) // 2, np.searchsorted(gaps.start, loops.end) - 1
    for window, wanted in whole_run, by_window:
        place = host[busy.track] << 32 | window
        firsts, group = group_rows(place, busy.track)
        order = firsts[np.lexsort((-sum_by(group, time, len(firsts)), place[firsts]))]
        order = order[sum_within(place[order], np.ones(len(order), np.int64)) <= _MOST_SUSPECTS]
        loop, row = join(host[loops.track] << 32 | wanted, place[order])
        pairs.append(loop << 32 | busy.track[order[row]])
    return np.divmod(np.union1d(*pairs), 2**32)


def _asks(threads: Scheduling, loops: NapLoops) -> Bool:
    """Whether each loop asked for something again and again, while calls were still traced."""
    looks = looks_of(threads.trace)
    first, stop = (
        rows_up_to(looks.track, looks.start, loops.track, time) for time in (loops.start, loops.end)
    )
    return np.asarray(stop - first > 1)


def _has_stopped(threads: Scheduling, loops: NapLoops, found: Candidates, least: float) -> Bool:
    """Whether each thread worked until that gap, and no more in the window after it."""
    gaps = gaps_of(threads.trace)
    after = np.searchsorted(gaps.start, loops.end)
    opens, closes = gaps.end[after - 1], np.append(gaps.start, gaps.last)[after]
    worked_on = threads.busy.between(found.track, opens, closes) > least * (closes - opens)
    return np.asarray(~worked_on & (found.time > loops.last_round))


def _stoppers_of_helpers(threads: Scheduling, loops: NapLoops, found: Candidates) -> Candidates:
    """For a side thread that ends with its loop: who in its process worked until then, at best the main."""
    process, is_main = threads.trace.track_process, main_threads(threads.trace)
    fits = ~is_main[loops.track] & (threads.last[loops.track] <= loops.end + loops.longest_look)
    fits &= (process[found.track] == process[loops.track]) & (found.time > loops.last_round)
    found = found.take(fits)
    return found.take(best_of_each(found.window, np.where(is_main[found.track], NEVER, found.time)))


def _exits_of_children(
    threads: Scheduling, sync: ThreadEvents, loops: NapLoops, least: float
) -> Candidates:
    """Those that lived for much of a loop, and ended before its thread could have told them to."""
    trace, exits = threads.trace, sync.signals.take(sync.signals.is_exit)
    parent = parent_processes(trace)[trace.track_process[exits.track]]
    order = np.lexsort((exits.time, parent))
    by_time = parent[order], exits.time[order], trace.track_process[loops.track]
    loop, row = expand_ranges(
        rows_up_to(*by_time, loops.last_round), rows_up_to(*by_time, loops.end)
    )
    own, exits = loops.take(loop), exits.take(order[row])
    born = np.array([process.start or 0 for process in trace.processes], np.int64)
    lived = exits.time - np.maximum(born[trace.track_process[exits.track]], own.start)
    found = Candidates.of(window=loop, track=exits.track, time=exits.time)
    return found.take(lived >= least * own.length)
