"""What is missing from the communication between a trace's ranks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from longpole.columns.arrays import sum_by
from longpole.graph.gaps import gaps_of
from longpole.graph.rank_waits import communication
from longpole.ingest.communication.jobs import absent_ranks, present_ranks
from longpole.model.events import UNFINISHED
from longpole.model.shard import Shard
from longpole.model.synchronisation import Pattern
from longpole.model.trace import Trace
from longpole.notices import Notice
from longpole.runtimes import roles
from longpole.runtimes.launchers import expects_mpi_calls
from longpole.runtimes.meanings import Role
from longpole.runtimes.names import shortened
from longpole.units import count, duration, have

_MOST_NAMED = 4


def rank_notices(trace: Trace) -> list[Notice]:
    """A shard gets none, since only the skeleton of its whole job can tell."""
    if isinstance(trace, Shard):
        return []
    return [*_missing_ranks(trace), *_unmatched(trace), *_no_calls(trace), *_stuck(trace)]


def _missing_ranks(trace: Trace) -> Iterator[Notice]:
    if missing := absent_ranks(trace):
        there = present_ranks(trace)
        size = len(there) + missing
        candidates = range(min(size, len(there) + _MOST_NAMED))
        first = [str(rank) for rank in candidates if rank not in there][:_MOST_NAMED]
        yield Notice(
            "missing_ranks",
            f"{missing:,} of the job's {size:,} ranks are missing ({', '.join(first)}"
            f"{', …' * (missing > len(first))}). Waiting for them counts as transfer.",
        )


def _unmatched(trace: Trace) -> Iterator[Notice]:
    found, gaps = communication(trace), gaps_of(trace)
    spans = trace.spans.take(found.unmatched)
    if len(spans := spans.take(~gaps.contain(spans.start, spans.end))):
        time = sum_by(spans.label, gaps.stood_for(spans.start, spans.end), len(trace.labels))
        labels = np.unique(spans.label)
        name = shortened(trace.labels[labels[np.argmax(time[labels])]].name)
        more = f" and {count(len(labels) - 1, 'other name')}" * (len(labels) > 1)
        calls = count(int(np.isin(trace.spans.label, labels).sum()), "call")
        yield Notice(
            "unmatched_communication",
            f"{len(spans):,} of {calls} of {name}{more} cannot be matched across ranks, by their "
            f"order or their times. Their {duration(int(time.sum()))} count as work, waiting included.",
        ).sized(time.sum() / max(trace.end_ns - trace.start_ns, 1))
    parts = found.parts
    receives = parts.take((parts.pattern == Pattern.RECEIVE) & (parts.done >= 0))
    # A send may have fallen into a gap, and then it kept no receive in a window waiting.
    receives = receives.take(gaps.era(trace.spans.end[receives.done]) == 0)
    sent = parts.exchange[parts.pattern <= Pattern.SYNCHRONOUS_SEND]
    if lone := int(np.count_nonzero(~np.isin(receives.exchange, sent))):
        message = (
            f"{lone:,} of {count(len(receives), 'received message')} {have(lone)} no recorded send."
        )
        message += " Waiting for them counts as transfer."
        yield Notice("unmatched_communication", message).sized(lone / len(receives))


def _no_calls(trace: Trace) -> Iterator[Notice]:
    if expects_mpi_calls(trace) and not roles.labels_with(trace, Role.MESSAGE_CALL).any():
        yield Notice(
            "no_mpi_calls",
            "No MPI call was seen, so nothing links the ranks. If there were some: a static MPI goes "
            "round the probe, and --markers-only turns it off.",
        )


def _stuck(trace: Trace) -> Iterator[Notice]:
    calls = roles.spans_with(trace, Role.MESSAGE_CALL)
    inside = calls[trace.spans.flags[calls] & UNFINISHED != 0]
    # A rank whose recording stopped may well have returned.
    is_whole = np.array([process.lost_from is None for process in trace.processes], bool)
    if not len(inside := inside[is_whole[trace.process_of(inside)]]):
        return
    stuck = np.unique(trace.process_of(inside))
    others = np.setdiff1d(trace.process_of(calls), stuck).tolist()
    call = trace.labels[trace.spans.label[inside[0]]].name
    named = ", ".join(map(trace.process_name, others[:_MOST_NAMED]))
    named += ", …" * (len(others) > _MOST_NAMED)
    advice = (
        f"Look at what the rest did: {named}." if others else "All were in MPI, as in a deadlock."
    )
    yield Notice(
        "stuck_in_mpi",
        f"{count(len(stuck), 'rank')} never returned from {call} or another MPI call, "
        f"and that time is not split into waiting and transfer. {advice}",
    )
