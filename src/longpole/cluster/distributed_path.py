"""The critical path of a job, found shard by shard.

A path passes from one shard to another only at a meeting: a message or a collective, where ranks wait
for the last of them to arrive. So it is found in three steps.

First, each shard builds its own graph, and reports for each of its arrivals at which earlier meeting
the path to it entered the shard. Next, the driver follows those links back from the end of the run.
Last, each shard adds up the pieces of the path that lie in it.
"""

from __future__ import annotations

import heapq
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from longpole.answers import steps
from longpole.answers.health.checks import health
from longpole.answers.path.critical import CriticalPath, PathSums, Question, Segment, segments_of
from longpole.answers.path.model.tree import CountedTimes
from longpole.cluster.health import ShardHealth
from longpole.cluster.plan import JobPlan
from longpole.cluster.shards import ShardSpec
from longpole.cluster.workers import Workers
from longpole.columns import loops
from longpole.columns.arrays import best_of_each, rows_by_group
from longpole.columns.dtypes import I64, Ints
from longpole.columns.tables import Table
from longpole.errors import Error
from longpole.graph import route as routes
from longpole.graph.builder import GraphBuilder
from longpole.graph.delays import Delay
from longpole.graph.dependencies import Dependencies, derive, require_events
from longpole.graph.gaps import gaps_of
from longpole.graph.gpu.runtime import Runtime
from longpole.graph.rank_waits import communication
from longpole.graph.route import Route
from longpole.graph.rules import lifetimes, ranks
from longpole.graph.rules.ranks import Arrivals, MeetingWaits
from longpole.model.shard import Shard
from longpole.model.trace import Trace


@dataclass(frozen=True, eq=False)
class _PathEnds(Table):
    """The time ranges whose path is wanted, with the track and the node where each ends in one shard."""

    start: I64
    end: I64
    track: I64
    node: I64
    entry: I64
    """The meeting at which the path to that node entered the shard, or -1."""


@dataclass(frozen=True)
class _ShardReport:
    """What a shard tells the driver in the first step."""

    entries: I64
    """For each of its arrivals, the meeting at which the path to it entered the shard, or -1."""
    ends: _PathEnds
    lateness: tuple[int, ...]
    health: ShardHealth


@dataclass
class _PathPiece:
    """The part of one time range's path that lies in one shard."""

    start: int
    end: int
    arrivals: list[int] = field(default_factory=list)
    ends_at: tuple[int, int] | None = None
    """The track and the node, if the stretch ends in this shard."""
    previous_end: int = 0


@dataclass(frozen=True, eq=False)
class _ShardPath:
    """A shard and its graph, which a worker keeps from the first step to the last."""

    shard: Shard
    found: Dependencies | None
    """None if the shard is empty."""
    waited_at: I64
    """The meeting of each of its waits. The graph's `meetings` are those, and then its arrivals."""
    asked: Question

    @classmethod
    def of(
        cls,
        trace: Trace,
        spec: ShardSpec,
        arrivals: Arrivals,
        waits: MeetingWaits,
        run_end: int,
        asked: Question,
    ) -> _ShardPath:
        """Spans of `arrivals` and `waits` are rows of the shard's skeleton."""
        shard, rows = spec.open(trace)
        arrivals = replace(arrivals, span=rows[arrivals.span])
        waits = replace(waits, span=rows[waits.span])

        def add_ranks(graph: GraphBuilder, runtime: Runtime) -> None:
            waited, arrived = (ranks.add_meetings(graph, t) for t in (waits.met, arrivals.time))
            ranks.add_arrivals(graph, runtime, arrivals, arrived)
            ranks.add_waits(graph, runtime, waits, waited)

        found = None if shard.is_empty else derive(shard, add_ranks, run_end)
        return cls(shard, found, waits.meeting, asked)

    def report(self) -> _ShardReport:
        shard, found, warnings = self.shard, self.found, health(self.shard)
        if found is None:
            return _ShardReport(
                np.empty(0, np.int64), _PathEnds.concat([]), (), ShardHealth.of(shard, warnings)
            )
        graph, (waited, arrived) = (
            found.graph,
            np.split(found.graph.meetings, [len(self.waited_at)]),
        )
        # Along binding edges of no weight, each node inherits the number of the meeting behind it.
        entry = np.full(len(graph.time), -1)
        entry[waited] = self.waited_at
        edges = graph.edges.take(np.delete(graph.binding, np.append(0, waited)))
        entry = loops.longest_paths(edges.source, edges.target, 0 * edges.weight, entry)[0]
        node = np.array([graph.end])
        track: Ints = graph.track[node]
        start, end = graph.time[:1], graph.time[node]
        if self.asked.is_of_ranges:
            ranges = steps.select(shard, self.asked.marker, self.asked.step)
            track, start, end = steps.stretches(shard, ranges)
            node = routes.last_nodes(found, track, end)
        ends = _PathEnds.of(start=start, end=end, track=track, node=node, entry=entry[node])
        return _ShardReport(
            entry[arrived], ends, found.lateness, ShardHealth.of(shard, warnings + found.warnings)
        )

    def sums(self, pieces: list[_PathPiece], during: CountedTimes) -> PathSums:
        found = self.found if pieces else None
        return PathSums.of(self.shard, found, self._route(pieces), self.asked.by, during)

    def segments(self, pieces: list[_PathPiece]) -> list[Segment]:
        return list(segments_of(self.shard, self._route(pieces)))

    def _route(self, pieces: list[_PathPiece]) -> Route:
        if not pieces or (found := self.found) is None:
            return Route.concat([])
        arrived, parts = found.graph.meetings[len(self.waited_at) :], []
        for piece in pieces:
            on_the_way = routes.back_from(
                found, arrived[piece.arrivals[::-1]].tolist(), piece.start
            )
            parts.append(on_the_way.clipped(piece.start, piece.end))
            if piece.ends_at:
                track, before, start = np.array(
                    [[piece.ends_at[0]], [piece.previous_end], [piece.start]]
                )
                parts.append(routes.up_to(found, *piece.ends_at, piece.start, piece.end))
                parts.append(routes.filler(track, before, start, Delay.OUTSIDE.index(self.shard)))
        return routes.in_order(parts)


def critical_path(plan: JobPlan, workers: Workers, asked: Question) -> CriticalPath:
    trace = plan.skeleton
    require_events(trace)
    if asked.slowest:
        raise Error("--slowest needs the whole trace in one process. Leave out --scheduler.")
    if len(plan.shards) > 1 and len(gaps_of(trace)) and len(communication(trace).parts):
        raise Error(
            "this job was recorded in windows, and estimating its path from those needs the whole "
            "trace in one process. Leave out --scheduler."
        )
    is_loop = asked.is_of_ranges and steps.are_of_a_loop(
        trace, steps.select(trace, asked.marker, asked.step), asked.step
    )
    run_end, (arrivals, waits) = lifetimes.end_of_run(trace), ranks.meetings(Runtime(trace))
    first, last, clamped = asked.window(trace, run_end)
    arriving, waiting = (
        rows_by_group(plan.shard_of_spans(table.span), len(plan.shards))
        for table in (arrivals, waits)
    )
    arrivals = replace(arrivals, span=plan.rows_in_shards(arrivals.span))
    waits = replace(waits, span=plan.rows_in_shards(waits.span))
    parts = [
        (*shard, arrivals.take(came), waits.take(waited), run_end, asked)
        for shard, came, waited in zip(plan.tasks(), arriving, waiting, strict=True)
    ]
    paths, reports = workers.keep(
        "Finding where the path enters", _ShardPath.of, parts, _ShardPath.report
    )
    owners, ends = (
        _stretches(reports, is_loop) if asked.is_of_ranges else _run(reports, first, last)
    )
    first, last = int(ends.start[0]), int(ends.end[-1])
    pieces = _LastArrivals(arrivals, arriving, reports).follow(owners, ends)
    tasks = list(zip(paths, pieces, strict=True))
    during = CountedTimes.between(first, last)
    if asked.is_of_ranges:
        during = CountedTimes.of_ranges(trace, steps.select(trace, asked.marker, asked.step))
    sums = workers.map("Adding up the path", _ShardPath.sums, [(*task, during) for task in tasks])

    def segments() -> Iterator[Segment]:
        listed = workers.map(
            "Listing the path", _ShardPath.segments, [task for task in tasks if task[1]]
        )
        return heapq.merge(*listed, key=operator.attrgetter("start_ns"))

    warnings = plan.warnings(report.health for report in reports) + clamped
    return reduce(operator.iadd, sums).path(trace, asked.by, first, last, warnings, segments)


def _run(reports: list[_ShardReport], first: int, last: int) -> tuple[I64, _PathEnds]:
    """The shard in which the run ends, and the end of the path there."""
    owner = max(
        range(len(reports)),
        key=lambda index: (reports[index].lateness, len(reports[index].ends), index),
    )
    return np.array([owner]), replace(
        reports[owner].ends, start=np.array([first]), end=np.array([last])
    )


def _stretches(reports: list[_ShardReport], is_loop: bool) -> tuple[I64, _PathEnds]:
    """Merge the shards' time ranges. Return the shard in which each merged range ends, and those ends."""
    owner = np.repeat(np.arange(len(reports)), [len(report.ends) for report in reports])
    ends = _PathEnds.concat([report.ends for report in reports])
    start, last = steps.unions(ends.start, ends.end)
    start, kept = steps.bridged(start, ends.end[last], is_loop)
    return owner[last[kept]], replace(ends.take(last[kept]), start=start)


class _LastArrivals:
    """For each meeting, the arrival that came last, its shard, and the meeting before that on its path."""

    def __init__(
        self, arrivals: Arrivals, of_shards: list[I64], reports: list[_ShardReport]
    ) -> None:
        place = np.argsort(np.concatenate(of_shards))[
            last := best_of_each(arrivals.meeting, arrivals.time)
        ]
        self._shards, self._time = len(of_shards), arrivals.time[last]
        self._shard = np.repeat(np.arange(self._shards), list(map(len, of_shards)))[place]
        self._arrival = np.concatenate([np.arange(len(rows)) for rows in of_shards])[place]
        self._before = np.concatenate([report.entries for report in reports])[place]

    def follow(self, owners: I64, ends: _PathEnds) -> list[list[_PathPiece]]:
        """Walk back from each end, meeting by meeting. Return the pieces of the path, by shard."""
        pieces: list[list[_PathPiece]] = [[] for _ in range(self._shards)]
        previous_ends = np.append(ends.start[:1], ends.end[:-1])
        columns = (column.tolist() for column in (owners, previous_ends, *ends.columns().values()))
        for owner, previous_end, start, end, track, node, entry in zip(*columns, strict=True):
            own = {owner: _PathPiece(start, end, [], (track, node), previous_end)}
            for meeting in self._back_from(entry, start):
                piece = own.setdefault(int(self._shard[meeting]), _PathPiece(start, end))
                piece.arrivals.append(int(self._arrival[meeting]))
            for shard, piece in own.items():
                pieces[shard].append(piece)
        return pieces

    def _back_from(self, meeting: int, start: int) -> Iterator[int]:
        for count in itertools.count():
            if meeting < 0 or self._time[meeting] <= start:
                return
            if count > len(self._time):
                raise Error(
                    "by their clocks, some ranks wait for each other in a circle. "
                    "Only the whole trace can settle that: leave out --scheduler."
                )
            yield meeting
            meeting = int(self._before[meeting])
