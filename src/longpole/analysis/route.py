"""A chain of graph edges, cut into parts that each have one name."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from longpole.analysis.dependencies import Dependencies
from longpole.analysis.graph import WORK, Evidence
from longpole.analysis.timeline import Pace
from longpole.model.columns import I32, I64, U8, Table, pick, run_starts
from longpole.native import loops


@dataclass(frozen=True, eq=False)
class Route(Table):
    """In time order. Start and end are as measured; `duration` differs from them in a replay."""

    start: I64
    end: I64
    duration: I64
    track: I32
    span: I64
    """Whose time it is. For a launch, the work that was launched. For any other delay, -1."""
    label: I64
    evidence: U8

    def clipped(self, start: int, end: int) -> Route:
        first, last = self.start.clip(start, end), self.end.clip(start, end)
        return replace(self, start=first, end=last, duration=last - first).take(last > first)


def measured(found: Dependencies, track: int | None = None, time: int = 0) -> Route:
    """The binding edges back from the end of the run, or from a moment on a track."""
    graph = found.graph
    node = graph.end if track is None else graph.node_before(track, time)
    route = along(
        found, loops.walk_back(graph.edges.source, graph.binding, node)[::-1], graph.edges.weight
    )
    if track is None:
        return route
    rest = _work(found, np.array([track]), graph.time[node : node + 1], np.array([time]), None)[1]
    return Route.concat([route, rest])


def along(found: Dependencies, path: I64, weight: I64, pace: Pace | None = None) -> Route:
    graph, edges = found.graph, found.graph.edges.take(path)
    start, end = graph.time[edges.source], graph.time[edges.target]
    is_work = edges.label == WORK
    edge, work = _work(found, edges.track[is_work], start[is_work], end[is_work], pace)
    delays = np.flatnonzero(~is_work & (weight[path] > 0))
    following = found.timeline.span[found.timeline.at(edges.track[delays], end[delays])]
    waiting = Route.of(
        start=start[delays],
        end=end[delays],
        duration=weight[path[delays]],
        track=edges.track[delays],
        span=np.where(found.is_launch[edges.label[delays]], following, -1),
        label=edges.label[delays],
        evidence=0,
    )
    edge = np.concatenate([np.flatnonzero(is_work)[edge], delays])
    # A stretch of one track is on the path because of the edge by which the path leaves it.
    crossings = np.flatnonzero(~edges.is_chain)
    leaves_by = np.append(crossings, -1)[np.searchsorted(crossings, edge)]
    evidence = pick(edges.evidence, leaves_by, Evidence.RECORDED)
    is_stream_order = edges.is_chain[edge] & ~is_work[edge] & found.is_stream[edges.track[edge]]
    evidence[is_stream_order] = np.maximum(evidence[is_stream_order], Evidence.IMPLIED)
    route = replace(Route.concat([work, waiting]), evidence=evidence)
    return _merged(route.take(np.argsort(edge, kind="stable")))


def _work(
    found: Dependencies, track: I32, start: I64, end: I64, pace: Pace | None
) -> tuple[I64, Route]:
    timeline = found.timeline
    interval, piece, start, end = timeline.cut(track, start, end)
    track = timeline.track[piece]
    return interval, Route.of(
        start=start,
        end=end,
        duration=end - start if pace is None else pace.duration(track, start, end),
        track=track,
        span=timeline.span[piece],
        label=timeline.label[piece],
        evidence=Evidence.RECORDED,
    )


def _merged(route: Route) -> Route:
    """Join the neighbours that only a node of the graph kept apart."""
    route = route.take(route.duration > 0)
    begins = run_starts(route.track, route.span, route.label, route.evidence)
    if begins.all():
        return route
    duration = np.add.reduceat(route.duration, np.flatnonzero(begins))
    return replace(route.take(begins), end=route.end[np.roll(begins, -1)], duration=duration)
