"""Each rank's communication as transfer and waiting, and the rank that keeps the others waiting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from longpole.answers.health.windows import in_scope, window_marker
from longpole.columns import loops
from longpole.columns.arrays import (
    best_of_each,
    group_rows,
    last_before,
    min_by,
    pick,
    run_starts,
    sum_by,
)
from longpole.columns.dtypes import F64, I64, NULL
from longpole.columns.tables import Table
from longpole.graph.activity import Activity, PathState
from longpole.graph.delays import path_labels
from longpole.graph.gaps import gaps_of
from longpole.graph.rank_waits import Communication, RankNeeds, WaitCause, communication
from longpole.ingest import call_tree
from longpole.ingest.communication.jobs import absent_ranks
from longpole.model.synchronisation import Pattern
from longpole.model.trace import Trace
from longpole.runtimes import roles
from longpole.runtimes.meanings import Role
from longpole.runtimes.names import shortened
from longpole.units import duration

_WORTH_NAMING = 0.01
"""A straggler must cost each other rank at least this share of the run."""
_MOST = 0.75
"""A rank that causes this share of all waiting stands out, whatever chance would allow."""
_NEARLY_ALL = 0.9
_LONGEST_CHAIN = 256
"""Through how many waiting ranks blame is passed on."""


@dataclass(frozen=True)
class RankTime:
    name: str
    rank: int | None
    transfer_ns: int
    late_sender_ns: int
    late_receiver_ns: int
    collective_wait_ns: int
    collectives: int
    times_last: int
    caused_wait_ns: int
    """How long others waited for this rank, added up over them."""


@dataclass(frozen=True)
class Straggler:
    name: str
    rank: int | None
    times_last: int
    collectives: int
    caused_wait_ns: int
    doing: str
    doing_ns: int
    """What it spent most time in while others waited for it, and how much."""
    caller: str | None


@dataclass(frozen=True, eq=False)
class _Blame(Table):
    """From `start` to `end`, the span `waiter` waited because another rank had not got to `other`."""

    waiter: I64
    other: I64
    start: I64
    end: I64


@dataclass(frozen=True, eq=False)
class Lateness(Table):
    """When others waited for a track. `issuer` is the thread that gives that track its work."""

    track: I64
    issuer: I64
    start: I64
    end: I64


class _Owners:
    """Whose time a call is: its process's, or its device's if several of that process communicate."""

    def __init__(self, trace: Trace, calls: I64) -> None:
        process, agent = trace.track_process, trace.track_agent
        streams = np.unique(trace.spans.track[calls])
        streams = streams[agent[streams] != NULL]
        devices = streams[group_rows(process[streams], agent[streams])[0]]
        has_several = np.bincount(process[devices], minlength=len(trace.processes)) > 1
        agent = np.where(has_several[process], agent, NULL)
        firsts, self._of_track = group_rows(process, agent)
        self._track = trace.spans.track
        self.names: list[tuple[str, int | None]] = []
        """Each owner's name and rank."""
        for index, device in zip(process[firsts].tolist(), agent[firsts].tolist(), strict=True):
            own, name = trace.processes[index], trace.process_name(index)
            if device != NULL:
                name = f"{name}: " * (len(trace.processes) > 1) + own.device_name(device)
            self.names.append((name, own.rank))

    def of(self, spans: I64) -> I64:
        return self._of_track[self._track[spans]]


Doing = tuple[str, int, str | None]
"""What a straggler was mostly in: the name, the time in it, and its caller."""


def rank_times(
    trace: Trace, length: int, find_doing: Callable[[Lateness], Doing]
) -> tuple[list[RankTime], Straggler | None]:
    """Each rank's communication, and the straggler if there is one.

    `length` is the run's. The trace may be the skeleton of a job, so `find_doing` asks the whole
    one. The times of a recording with gaps are estimated from its windows.
    """
    found, spans, time = communication(trace), trace.spans, gaps_of(trace).stood_for
    owners = _Owners(trace, found.parts.posted)
    size = len(owners.names)
    # Ranks wait in MPI_Init for the launcher, and not for anything that the program does.
    counts = ~roles.labels_with(trace, Role.JOB_START)[spans.label]
    calls = np.unique(np.append(found.parts.posted, found.parts.done[found.parts.done >= 0]))
    calls = calls[counts[calls]]
    needs, wait = waits(trace, found.needs.take(counts[found.needs.span]))
    waiter = owners.of(needs.span)
    blame = _blame(trace, needs.take(wait > 0), wait[wait > 0])
    blame = blame.take(owners.of(blame.other) != owners.of(blame.waiter))
    blame = _without_late_starts(trace, blame, found)
    culprit, cost = owners.of(blame.other), time(blame.start, blame.end)
    wait = time(spans.start[needs.span], spans.start[needs.span] + wait)
    by_cause = [sum_by(waiter, wait * (needs.cause == cause), size) for cause in WaitCause]
    transfer = sum_by(owners.of(calls), time(spans.start[calls], spans.end[calls]), size) - sum(
        by_cause
    )
    columns = (
        transfer,
        *by_cause,
        *_times_last(trace, found, owners),
        sum_by(culprit, cost, size),
    )
    rows = {
        owner: RankTime(*owners.names[owner], *(int(column[owner]) for column in columns))
        for owner in np.unique(owners.of(calls)).tolist()
    }
    delays = np.bincount(np.unique(blame.other, return_inverse=True)[1], cost).astype(float)
    worst = max(rows, key=lambda owner: rows[owner].caused_wait_ns, default=-1)
    straggler = None
    profiled, window = in_scope(trace, calls)
    if window_marker(trace) and 2 * len(profiled) > len(calls):  # The rest of the run is not known.
        length = window
    if len(rows) > 1 and _stands_out(trace, length, rows[worst], len(rows), delays):
        row, did = (
            rows[worst],
            find_doing(_lateness(trace, blame.take(culprit == worst))),
        )
        straggler = Straggler(
            row.name, row.rank, row.times_last, row.collectives, row.caused_wait_ns, *did
        )
    return sorted(rows.values(), key=lambda row: (row.rank is None, row.rank or 0)), straggler


def waits(trace: Trace, needs: RankNeeds) -> tuple[RankNeeds, I64]:
    """The need of each span that was met last, and how long the span waited for it."""
    spans = trace.spans
    needs = needs.take(best_of_each(needs.span, spans.start[needs.other]))
    start = spans.start[needs.span]
    return needs, spans.start[needs.other].clip(start, spans.end[needs.span]) - start


def in_words(late: Straggler) -> str:
    last = f"It came last to {late.times_last:,} of {late.collectives:,} collectives. "
    did = shortened(late.doing) + (f" in {shortened(late.caller)}" if late.caller else "")
    return (
        f"The straggler is {late.name}. {last * bool(late.collectives)}The others waited "
        f"{duration(late.caused_wait_ns)} for it in all, while it was mostly in {did} "
        f"({duration(late.doing_ns)})."
    )


def _blame(trace: Trace, needs: RankNeeds, wait: I64) -> _Blame:
    """Share out the blame for each wait.

    While the awaited rank was itself waiting, the blame passes on to the rank that it waited for.
    """
    spans = trace.spans
    own = _Blame(needs.span, needs.other, spans.start[needs.span], spans.start[needs.span] + wait)
    settled, left = [], own
    for _ in range(_LONGEST_CHAIN):
        wait_of = last_before(
            spans.track[own.waiter], own.start, spans.track[left.other], left.end - 1
        )
        overlaps = pick(own.end, wait_of, NULL) > left.start
        settled.append(left.take(~overlaps))
        left, inner = left.take(overlaps), own.take(wait_of[overlaps])
        first, last = np.maximum(left.start, inner.start), np.minimum(left.end, inner.end)
        settled.append(replace(left, start=last))
        left = _Blame.concat(
            [replace(left, end=first), replace(left, other=inner.other, start=first, end=last)]
        )
        if not len(left := left.take(left.end > left.start)):
            break
    found = _Blame.concat([*settled, left])
    return found.take(found.end > found.start)


def _without_late_starts(trace: Trace, blame: _Blame, found: Communication) -> _Blame:
    """A rank whose record begins later than another's comes that much later to its first exchange.

    Nothing shows why, so that much of the wait is nobody's fault.
    """
    spans, count, posted = trace.spans, len(trace.processes), found.parts.posted
    began = min_by(trace.track_process[spans.track], spans.start, count)
    first_met = min_by(trace.process_of(posted), spans.end[posted], count)
    late, waiting = trace.process_of(blame.other), trace.process_of(blame.waiter)
    is_first = spans.start[blame.other] < first_met[late]
    excused = spans.start[blame.waiter] + (began[late] - began[waiting]) * is_first
    blame = replace(blame, start=np.maximum.reduce([blame.start, excused, began[late]]))
    return blame.take(blame.end > blame.start)


def _scatter(trace: Trace) -> int:
    """Of the clocks. An error that is the same in every exchange makes no rank's own work longer."""
    return max((clock._scatter_ns for clock in trace.clocks), default=0)


def _times_last(trace: Trace, found: Communication, owners: _Owners) -> tuple[I64, I64]:
    """By owner: its number of collectives, and to how many it came last beyond the clocks' doubt."""
    parts, size = found.parts, len(owners.names)

    counts = (parts.pattern >= Pattern.ALL_TO_ALL) & ~roles.labels_with(trace, Role.JOB_SET_UP)[
        trace.spans.label[parts.posted]
    ]
    arrival, exchange = found.arrival[counts], parts.exchange[counts]
    order = np.lexsort((trace.spans.start[arrival], exchange))
    arrival, exchange = arrival[order], exchange[order]
    is_last = (exchange != np.append(exchange[1:], -1)) & (exchange == np.append(-1, exchange[:-1]))
    is_last &= np.diff(trace.spans.start[arrival], prepend=0) > _scatter(trace)
    owner = owners.of(arrival)
    return np.bincount(owner, minlength=size), np.bincount(owner[is_last], minlength=size)


def _stands_out(trace: Trace, length: int, worst: RankTime, ranks: int, delays: F64) -> bool:
    """Whether a rank caused most of the waiting, or far more than chance would give it."""
    by_chance = delays.sum() / ranks + 3 * np.sqrt((delays**2).sum() * (ranks - 1)) / ranks
    least = max(_WORTH_NAMING * length, worst.collectives * _scatter(trace))
    # It may itself have waited for ranks that are missing, or in what was not matched.
    unmatched = trace.spans.take(communication(trace).unmatched)
    unseen = gaps_of(trace).stood_for(unmatched.start, unmatched.end).sum() / ranks
    least = max(least, unseen + worst.transfer_ns * bool(absent_ranks(trace)))
    caused = worst.caused_wait_ns
    return bool(caused >= min(_MOST * delays.sum(), by_chance) and caused / (ranks - 1) > least)


def _lateness(trace: Trace, blame: _Blame) -> Lateness:
    spans = trace.spans
    # Several ranks may have waited at once, and that time counts once here.
    blame = blame.take(np.lexsort((blame.start, spans.track[blame.other])))
    track = spans.track[blame.other]
    end = loops.running_max(track, blame.end)
    start = np.where(run_starts(track), blame.start, np.maximum(blame.start, np.roll(end, 1)))
    return Lateness.of(
        track=track, issuer=_issuing_tracks(trace, blame.other), start=start, end=end
    )


def doing(trace: Trace, activity: Activity, late: Lateness) -> Doing:
    """What a late track spent most of its lateness in."""
    spans, track, issuer = trace.spans, late.track, late.issuer
    interval, piece, start, end = activity.cut(track, late.start, late.end)
    # A device or a library's own thread is idle because of the thread that gives it work.
    is_idle = (activity.span[piece] < 0) | roles.labels_with(trace, Role.WAIT)[
        pick(spans.label, activity.span[piece], 0)
    ]
    is_idle &= issuer[interval] != track[interval]
    _, other_piece, other_start, other_end = activity.cut(
        issuer[interval[is_idle]], start[is_idle], end[is_idle]
    )
    piece = np.append(piece[~is_idle], other_piece)
    start, end = np.append(start[~is_idle], other_start), np.append(end[~is_idle], other_end)
    time = gaps_of(trace).stood_for(start, end)
    # Work takes longer on a busy machine, but is still the cause, unless it hardly got to run.
    is_queued = activity.state[piece] == PathState.RUNNABLE
    if time[is_queued].sum() < _NEARLY_ALL * time.sum():
        piece, time = piece[~is_queued], time[~is_queued]
    above = pick(call_tree.above(trace), activity.span[piece])
    user_code = call_tree.nearest(trace, roles.labels_with(trace, Role.USER_CODE))
    caller = pick(spans.label, pick(user_code, above))
    firsts, group = group_rows(activity.label[piece], caller)
    totals = sum_by(group, time, len(firsts))
    top = firsts[np.argmax(totals)]
    name = path_labels(trace)[activity.label[piece[top]]].name
    return name, int(totals.max()), trace.labels[caller[top]].name if caller[top] >= 0 else None


def _issuing_tracks(trace: Trace, rows: I64) -> I64:
    """For each span, the thread that gave it to a stream or a worker, or else its own track."""
    spans = trace.spans
    main = {
        t.process: i for i, t in enumerate(trace.tracks) if t.tid == trace.processes[t.process].pid
    }
    of_process = np.array([main.get(process, -1) for process in range(len(trace.processes))])[
        trace.process_of(rows)
    ]
    on_worker = roles.labels_with(trace, Role.COLLECTIVE_ON_WORKER)[spans.label[rows]]
    issuer = np.where(on_worker, of_process, pick(spans.track, spans.launch[rows]))
    return np.where(issuer >= 0, issuer, spans.track[rows])
