"""The critical path: the chain of work that sets the run time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from longpole.analysis import route as routes
from longpole.analysis import steps, verdict
from longpole.analysis.caveats import caveats
from longpole.analysis.dependencies import dependencies
from longpole.analysis.graph import Evidence
from longpole.analysis.health import health
from longpole.analysis.path_rows import Grouping, PathRow, path_rows
from longpole.analysis.route import Route
from longpole.analysis.sampled import SampledOnPath, sampled_on_path
from longpole.analysis.timeline import Delay, path_labels
from longpole.display import Displayed
from longpole.errors import Error
from longpole.model import window
from longpole.model.columns import sum_by
from longpole.model.trace import Trace
from longpole.notices import Notice


@dataclass(frozen=True)
class Segment:
    start_ns: int
    end_ns: int
    kind: str
    name: str
    track: str
    evidence: str
    """`recorded`, `implied` by the API's rules, or `inferred` from the times."""


@dataclass(frozen=True)
class CriticalPath(Displayed):
    start_ns: int
    end_ns: int
    verdict: str | None
    """The long pole in words. None if the trace is too flawed to support one."""
    rows: list[PathRow]
    kinds: dict[str, int]
    tracks: dict[str, int]
    evidence: dict[str, int]
    sampled: list[SampledOnPath]
    warnings: list[Notice]
    _trace: Trace = field(repr=False, compare=False)
    _route: Route = field(repr=False, compare=False)

    def segments(self) -> Iterator[Segment]:
        """In time order. Each starts where the one before ends."""
        route, labels = self._route, path_labels(self._trace)
        tracks = {track: self._trace.track_name(track) for track in np.unique(route.track).tolist()}
        columns = route.start, route.end, route.label, route.track, route.evidence
        for start, end, label, track, evidence in zip(*(c.tolist() for c in columns), strict=True):
            kind, _, name, *_ = labels[label]
            yield Segment(start, end, str(kind), name, tracks[track], str(Evidence(evidence)))


def critical_path(
    trace: Trace,
    *,
    start: window.Bound = None,
    end: window.Bound = None,
    start_marker: str | None = None,
    end_marker: str | None = None,
    marker: str | None = None,
    step: steps.Choice = None,
    by: Grouping = "name",
) -> CriticalPath:
    """The path of the whole run, of its part between two times, or of a marker or a step."""
    found = dependencies(trace)
    clamped: list[Notice] = []
    if marker is None and step is None:
        first, last, clamped = window.resolve(trace, start, end, start_marker, end_marker)
        last = min(last, int(found.graph.time[found.graph.end]))
        route = routes.measured(found)
    elif all(edge is None for edge in (start, end, start_marker, end_marker)):
        track, starts, ends = steps.stretches(trace, steps.select(trace, marker, step))
        first, last = int(starts[0]), int(ends[-1])
        route = routes.measured_stretches(found, track, starts, ends, Delay.OUTSIDE.index(trace))
    else:
        raise Error("a path takes either a time window or a marker or step. Leave one out.")
    first = min(first, last)
    route = route.clipped(first, last)

    evidence = sum_by(route.evidence, route.duration, len(Evidence)).tolist()
    warnings = health(trace) + found.warnings + clamped + caveats(trace, route)
    by_name = path_rows(trace, route)
    sampled = sampled_on_path(trace, route)
    return CriticalPath(
        start_ns=first,
        end_ns=last,
        verdict=verdict.verdict(trace, route, by_name, sampled, warnings),
        rows=by_name if by == "name" else path_rows(trace, route, by),
        kinds={row.kind: row.path_ns for row in path_rows(trace, route, "kind")},
        tracks=_time_by_track(trace, route),
        evidence={str(level): evidence[level] for level in Evidence},
        sampled=sampled,
        warnings=warnings,
        _trace=trace,
        _route=route,
    )


def _time_by_track(trace: Trace, route: Route) -> dict[str, int]:
    time = sum_by(route.track, route.duration, len(trace.tracks))
    by_name: dict[str, int] = {}
    for track in np.flatnonzero(time).tolist():
        name = trace.track_name(track)
        by_name[name] = by_name.get(name, 0) + int(time[track])
    return dict(sorted(by_name.items(), key=lambda item: -item[1]))
