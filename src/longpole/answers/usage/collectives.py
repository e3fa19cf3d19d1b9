"""Collectives by kind and group: their sizes, their bandwidth, and waiting against transfer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from longpole import units
from longpole.answers.stragglers import waits
from longpole.columns.arrays import (
    group_rows,
    locate,
    max_by,
    or_else,
    pick,
    rows_by_group,
    sum_by,
)
from longpole.columns.dtypes import I64, NULL, Bool
from longpole.columns.tables import Table
from longpole.graph import route as routes
from longpole.graph.delays import Delay
from longpole.graph.dependencies import dependencies
from longpole.graph.gaps import gaps_of
from longpole.graph.rank_waits import communication
from longpole.ingest import call_tree
from longpole.model.system import Coverage
from longpole.model.trace import Trace
from longpole.runtimes.tensors import collective_calls as described
from longpole.runtimes.tensors.collective_calls import KINDS, CollectiveCalls

_MOST = 0.8


@dataclass(frozen=True)
class CollectiveRow:
    """Calls, bytes and times are added up over the ranks. None is for what the trace does not tell."""

    kind: str
    group: str | None
    group_size: int | None
    ranks: int
    """How many of the trace's ranks or devices took part."""
    calls: int
    matched_calls: int
    """Those that were found on every rank of their group. In the others, waiting may go unseen."""
    bytes: int | None
    largest_bytes: int | None
    total_ns: int
    wait_ns: int | None
    transfer_ns: int | None
    """The rest. None unless some calls are matched."""
    path_ns: int | None
    bytes_per_second: float | None
    bus_bytes_per_second: float | None


@dataclass(frozen=True, eq=False)
class _CallTimes(Table):
    """More columns for `CollectiveCalls`."""

    member: I64
    duration: I64
    wait: I64
    path: I64
    exchange: I64
    parts: I64
    """On how many ranks its exchange was found. It is 1 for a call that was not matched."""


def collective_rows(trace: Trace, with_path: bool = True) -> list[CollectiveRow]:
    """The trace may be the skeleton of a job, which has no path."""
    calls = described.collective_calls(trace, call_tree.nearest)
    if not len(calls):
        return []
    timed = _timed(trace, calls, with_path)
    keys = calls.kind, calls.group, calls.communicator, calls.members, calls.is_blocking
    firsts, group = group_rows(*keys)
    rows = [
        _row(trace, calls.take(own), timed.take(own), with_path)
        for own in rows_by_group(group, len(firsts))
    ]
    return sorted(rows, key=lambda row: (-row.total_ns, row.kind, row.group or ""))


def notes(trace: Trace, rows: list[CollectiveRow]) -> list[str]:
    """What the rows lack, and how to get it."""
    has_operators = any(Coverage.OPERATORS in own.coverage for own in trace.processes)
    tests: list[tuple[Callable[[CollectiveRow], object], str]] = [
        (
            lambda _: len(gaps_of(trace)),
            "The collectives are only those that were recorded, while the ranks' times are estimates "
            "for the whole run.",
        ),
        (
            lambda row: row.wait_ns is None and row.group_size != 1,
            "Where no other rank's call was found, waiting cannot be told from transfer, and the "
            "bandwidth is a lower bound. Open the traces of all ranks together.",
        ),
        (
            lambda row: row.wait_ns is not None and row.matched_calls < row.calls,
            "Some collectives were not found on every rank, so there may be more waiting than is shown.",
        ),
        (
            lambda row: has_operators and row.bytes is None and _could_have_size(row),
            described.HOW_TO_RECORD,
        ),
        (
            lambda row: (
                _needs_group(row) or (row.bytes_per_second and row.bus_bytes_per_second is None)
            ),
            "The bus bandwidth needs the size of the group, which some collectives do not record.",
        ),
    ]
    return [note for test, note in tests if any(map(test, rows))]


def has_data(row: CollectiveRow) -> bool:
    return not row.kind.endswith("barrier")


def _could_have_size(row: CollectiveRow) -> bool:
    return has_data(row) and row.kind not in described.UNSIZED and not _needs_group(row)


def _needs_group(row: CollectiveRow) -> bool:
    return row.kind == "all_gather" and row.group_size is None


def group_in_words(row: CollectiveRow) -> str:
    size = units.count(row.group_size, "rank") if row.group_size else "size unknown"
    return size if row.group is None else f"{size}, {row.group}"


def split_in_words(row: CollectiveRow) -> tuple[str, str]:
    """Waiting and transfer, as bounds where waiting may have gone unseen."""
    if row.wait_ns is None:
        return "unknown", "unknown"
    least, most = ("≥ ", "≤ ") if row.matched_calls < row.calls else ("", "")
    return least + units.duration(row.wait_ns), most + units.duration(row.total_ns - row.wait_ns)


def rates_in_words(row: CollectiveRow) -> list[str]:
    """The plain bandwidth and the bus's, likewise."""
    least, rates = "≥ " * (not row.matched_calls), (row.bytes_per_second, row.bus_bytes_per_second)
    missing = "unknown" * has_data(row)
    return [missing if rate is None else f"{least}{units.size(rate)}/s" for rate in rates]


def _timed(trace: Trace, calls: CollectiveCalls, with_path: bool) -> _CallTimes:
    spans, parts = trace.spans, communication(trace).parts
    part = locate(parts.posted, calls.span)
    exchange = pick(parts.exchange, part)
    # A non-blocking collective is waited for in a later call, which it may share with others.
    done = np.where(calls.is_blocking, -1, pick(parts.done, part))
    sharers = pick(np.bincount(parts.done[parts.done >= 0]), done, 1)
    needs, wait = waits(trace, communication(trace).needs)

    def of_both_calls(values: Callable[[I64], I64]) -> I64:
        return np.asarray(values(calls.span) + values(done) // sharers)

    on_path = _on_path(trace, np.append(calls.span, done[done >= 0])) if with_path else None
    agent = trace.track_agent[spans.track[calls.span]]
    return _CallTimes.of(
        member=group_rows(trace.process_of(calls.span), agent)[1],
        duration=of_both_calls(lambda rows: pick(spans.end, rows, 0) - pick(spans.start, rows, 0)),
        wait=of_both_calls(lambda rows: pick(wait, locate(needs.span, rows), 0)),
        path=0 if on_path is None else of_both_calls(lambda rows: pick(on_path, rows, 0)),
        exchange=exchange,
        parts=pick(np.bincount(parts.exchange), exchange, 1),
    )


def _on_path(trace: Trace, rows: I64) -> I64:
    """By span: its time on the critical path with its callees', if it is one of these."""
    route, is_chosen = routes.measured(dependencies(trace)), np.zeros(len(trace.labels), bool)
    is_chosen[trace.spans.label[rows]] = True
    owner = pick(call_tree.nearest(trace, is_chosen), route.span)
    before = Delay.LAUNCH.index(trace), Delay.LATE_START.index(trace)
    is_own = (owner >= 0) & ~np.isin(route.label, before)
    return sum_by(owner[is_own], route.duration[is_own], len(trace.spans))


def _row(trace: Trace, calls: CollectiveCalls, timed: _CallTimes, with_path: bool) -> CollectiveRow:
    kind, members = KINDS[calls.kind[0]], _group_size(trace, calls, timed)
    firsts, call = group_rows(timed.member, calls.source)
    size = or_else(described.size(calls.take(firsts), np.full(len(firsts), members or NULL)), 0)
    is_message = kind in ("send", "recv")
    is_matched = timed.parts >= (2 if is_message else max(members or 2**62, 2))
    is_split = (timed.parts > 1).any() or timed.wait.any()
    total, wait = int(timed.duration.sum()), int(timed.wait.sum())
    rate = _rate(timed, is_matched, call, size) if calls.is_blocking[0] else None
    factor = described.bus_factor(kind, members)
    return CollectiveRow(
        kind=kind if calls.is_blocking[0] else f"non-blocking {kind}",
        group=_group_name(trace, int(calls.group[0]), int(calls.communicator[0])),
        group_size=members,
        ranks=len(np.unique(timed.member)),
        calls=len(firsts),
        matched_calls=int(is_matched[firsts].sum()),
        bytes=sum(size.tolist()) if size.all() else None,
        largest_bytes=int(size.max()) or None,
        total_ns=total,
        wait_ns=wait if is_split else None,
        transfer_ns=total - wait if is_matched.any() else None,
        path_ns=int(timed.path.sum()) if with_path else None,
        bytes_per_second=rate,
        bus_bytes_per_second=None if rate is None or factor is None else rate * factor,
    )


def _group_name(trace: Trace, text: int, communicator: int) -> str | None:
    if communicator != NULL:
        return f"{communicator:010x}"
    return trace.texts[text] if text >= 0 else None


def _group_size(trace: Trace, calls: CollectiveCalls, timed: _CallTimes) -> int | None:
    """As recorded, or else the job's if the calls are found on all of its ranks."""
    if calls.members[0] != NULL:
        return int(calls.members[0])
    world = trace.processes[trace.process_of(calls.span[:1])[0]].world_size
    found = timed.parts[timed.parts > 1]
    return world if len(found) and np.mean(found == world) >= _MOST else None


def _rate(timed: _CallTimes, is_matched: Bool, call: I64, size: I64) -> float | None:
    """Bytes a second, of the calls with a size. The matched ones alone count, if there are any.

    A root may leave before its data has arrived, so an exchange takes as long as its longest transfer.
    """
    time = timed.duration - timed.wait
    exchange = np.unique(timed.exchange, return_inverse=True)[1]
    time = np.where(is_matched, max_by(exchange, time, len(time))[exchange], time)
    counts = size[call] > 0
    if (counts & is_matched).any():
        counts &= is_matched
    total = int(time[counts].sum())
    return float(size[np.unique(call[counts])].sum(dtype=float)) * 1e9 / total if total else None
