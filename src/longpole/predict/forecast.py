"""From the changes that were asked for to a predicted time, calibrated against the measured one.

The scheduler's fair shares are never quite what the kernel did, so its replay of the unchanged run
misses the measured time: a little, or by much where other programs took the cores or an event loop's
queue falls on other ranges. That miss is carried over to the changed run, for as much as the queueing
remains that caused it.

What recording added is taken out of both replays, and put back as one sum. So no change gains any of
it, and it hides no wait that the program would have had.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from longpole.columns import loops
from longpole.columns.dtypes import I64, Ints
from longpole.graph import estimated
from longpole.graph import route as routes
from longpole.graph.delays import Delay
from longpole.graph.dependencies import Dependencies, dependencies
from longpole.graph.gaps import gaps_of
from longpole.graph.route import Route
from longpole.graph.stretch_routes import Schedule, own_paths
from longpole.model.trace import Trace
from longpole.predict.asked import Asked
from longpole.predict.changes import Scaling
from longpole.predict.devices.graphs import as_graphs
from longpole.predict.devices.syncs import without_syncs
from longpole.predict.limits.core_count import with_cores
from longpole.predict.plan import Lean, Plan
from longpole.predict.pools.edit import with_pools
from longpole.predict.replay import Replay
from longpole.predict.replayed import Replayed
from longpole.predict.scheduler import has_circle
from longpole.predict.stragglers.balance import without_stragglers

_NOTHING = Asked()
_WORTH_SCHEDULING = 0.005
"""Of the measured time. Where less than this could ever queue, a replay goes without the scheduler."""
_WORTH_PLACING = 0.002
"""Of the measured time. For a smaller miss, no further replay asks which work it belongs to."""


class Extent(Protocol):
    """The part of a run whose time is predicted."""

    @property
    def found(self) -> Dependencies: ...
    @property
    def measured_ns(self) -> int: ...
    def total(self, schedule: Schedule) -> int: ...
    def route(self, schedule: Schedule) -> Route: ...


@dataclass(frozen=True)
class WholeRun:
    found: Dependencies

    @property
    def measured_ns(self) -> int:
        return self.total(Schedule.measured(self.found))

    def total(self, schedule: Schedule) -> int:
        return int(schedule.time[self.found.graph.end] - schedule.time[0])

    def route(self, schedule: Schedule) -> Route:
        if schedule.timing.duration is None:
            return routes.measured(self.found)
        graph = schedule.found.graph
        path = loops.walk_back(graph.edges.source, schedule.via, schedule.time, [graph.end])[0]
        return routes.along(schedule.found, path, schedule.timing)


@dataclass(frozen=True, eq=False)
class RunUpTo:
    """The run until a track gets to a moment. Both are arrays of one."""

    found: Dependencies
    track: Ints
    moment: I64

    @property
    def measured_ns(self) -> int:
        return self.total(Schedule.measured(self.found))

    def total(self, schedule: Schedule) -> int:
        return int(schedule.when(self.track, self.moment)[0] - schedule.time[0])

    def route(self, schedule: Schedule) -> Route:
        return own_paths(schedule, self.track, self.moment, np.array([self.total(schedule)]))[0]


@dataclass(frozen=True)
class Predicted:
    time_ns: int
    replayed: Replayed


class _Baseline(NamedTuple):
    """The times of the unchanged run. The first three are without the `overhead` of recording."""

    measured: int
    replayed: int
    least: int
    overhead: int


class _Unchanged(NamedTuple):
    plan: Plan
    times: tuple[int, int] | None = None
    """As from `Forecast._times`, if choosing the plan took a replay of it."""
    keeps_order: bool = False
    """The chosen ranges need the recorded order of the queues."""


class Forecast:
    def __init__(self, trace: Trace, scope: Extent | None = None, crowds: bool = False) -> None:
        """A change `crowds` if it adds threads or takes cores."""
        self.trace, self.scope = trace, scope or WholeRun(dependencies(trace))
        self.measured_ns = self.scope.measured_ns
        matters_ns = 0 if crowds else 1 + int(_WORTH_SCHEDULING * self.measured_ns)
        self.replay = Replay(trace, self.scope.found, matters_ns)
        self._baselines: dict[tuple[Extent, Lean], _Baseline] = {}
        self._paces: dict[Extent, float] = {}
        self._recorded: dict[Extent, int] = {}
        self._queued: dict[tuple[Extent, Lean], int] = {}

    @cached_property
    def measured_route(self) -> Route:
        return estimated.estimated(
            self.trace, self.scope.route(Schedule.measured(self.scope.found))
        )

    @property
    def is_limited(self) -> bool:
        """Whether work may have to queue, and so work off the path may be in the way."""
        return self.replay.sharing.is_needed or bool(self._unchanged.plan.queues)

    def outcome(
        self,
        scalings: Sequence[Scaling],
        asked: Asked = _NOTHING,
        lean: Lean = Lean.USUAL,
        named: Mapping[str, Scaling] | None = None,
    ) -> Predicted:
        """`scalings` stand for the speed-ups that were `asked` for, and `named` for its other names."""
        if replace(asked, speedups={}) == _NOTHING:
            plan = replace(self._unchanged.plan, lean=lean).scaled(*scalings)
        else:
            keeps_order = self._unchanged.keeps_order
            plan = self.replay.in_recorded_order if keeps_order else self.replay.plan
            plan = self._changed(replace(plan, lean=lean).scaled(*scalings), asked, named or {})
            if asked.workers or not keeps_order:
                plan = with_pools(plan, asked.workers, named or {})
        return self._outcome(plan)

    @property
    def overhead_ns(self) -> int:
        """How much shorter the measured time would be without what recording added."""
        return self._baseline(self.scope, Lean.USUAL).overhead

    def gain(self, scalings: Sequence[Scaling]) -> int:
        return self.measured_ns - self.outcome(scalings).time_ns

    def gain_as_recorded(self, scalings: Sequence[Scaling]) -> int:
        """The same, if what recording added to that work went with it."""
        plan = replace(self._unchanged.plan, is_recorded=True).scaled(*scalings)
        return self._as_recorded(self.scope) - self._time(
            self.replay.run(plan).schedule, self.scope
        )

    def route(self, outcome: Predicted) -> Route:
        """The predicted path. Its durations add up to the predicted time."""
        route = outcome.replayed.with_queueing_shown(self.scope.route(outcome.replayed.schedule))
        if self._pace(self.scope):
            route = estimated.filled(
                self.trace, route, self._time(outcome.replayed.schedule, self.scope)
            )
        route = self._lengthened(
            route, outcome.time_ns - self.overhead_ns - int(route.duration.sum())
        )
        if not self.overhead_ns:
            return route
        last = self.measured_route.take(slice(-1, None))
        ours = Route.of(
            start=last.end,
            end=last.end,
            duration=self.overhead_ns,
            track=last.track,
            label=Delay.OVERHEAD.index(self.trace),
        )
        return Route.concat([route, ours])

    @property
    def miss_ns(self) -> int:
        """By how much the replay of the unchanged run is off."""
        baseline = self._baseline(self.scope, Lean.USUAL)
        return abs(baseline.measured - baseline.replayed)

    def total(self, replayed: Replayed, scope: Extent) -> int:
        """A scope's time in a replay, once that is calibrated."""
        measured, was, least_before, overhead = self._baseline(scope, replayed.plan.lean)
        if not (miss := measured - was):
            return self._time(replayed.schedule, scope) + overhead
        time, least = self._times(replayed, scope)
        pace = self._recorded_queueing_left(replayed.plan, scope, least)
        pace = time / max(was, 1) if pace is None else pace
        remains = (time - least + abs(miss) * pace) / (was - least_before + abs(miss))
        least = least * min(measured, least_before) // max(least_before, 1)
        return max(time + round(miss * min(remains, max(pace, 1))), least) + overhead

    def _recorded_queueing_left(self, plan: Plan, scope: Extent, least: int) -> float | None:
        """The share of the scope's recorded queueing that still counts after a plan's speed-ups.

        What the scheduler fails to find of that goes only with the work that met it: a shorter sleep
        takes none of it away. None where this cannot place the miss, which then goes with the whole time.
        """
        unchanged, key = replace(self._unchanged.plan, lean=plan.lean), (scope, plan.lean)
        baseline = self._baseline(*key)
        miss = abs(baseline.measured - baseline.replayed)
        is_only_faster = plan.found is unchanged.found and plan.cores is None and not plan.paces
        if not is_only_faster or miss <= _WORTH_PLACING * baseline.measured:
            return None
        if key not in self._queued:
            before = self._time(self.replay.with_recorded_queueing(unchanged), scope)
            self._queued[key] = before - baseline.least
        if 2 * self._queued[key] < miss:
            return None
        after = self._time(self.replay.with_recorded_queueing(plan), scope)
        return max(0, after - least) / self._queued[key]

    def _times(self, replayed: Replayed, scope: Extent) -> tuple[int, int]:
        """The time, and the least that it could be without any queueing."""
        time = self._time(replayed.schedule, scope)
        return time, min(time, self._time(replayed.unlimited, scope))

    def _time(self, schedule: Schedule, scope: Extent) -> int:
        """Where the recording has gaps, those are taken to change as its windows do."""
        if not (pace := self._pace(scope)):
            return scope.total(schedule)
        return round(pace * float(estimated.weighted(self.trace, scope.route(schedule)).sum()))

    def _pace(self, scope: Extent) -> float:
        """A scope's measured time over what its windows stand for, or 0 if nothing is estimated."""
        if scope not in self._paces:
            self._paces[scope] = 0
            if len(gaps_of(self.trace)):
                route = scope.route(Schedule.measured(scope.found))
                if estimated.needs_estimate(self.trace, route):
                    self._paces[scope] = (
                        scope.measured_ns / estimated.weighted(self.trace, route).sum()
                    )
        return self._paces[scope]

    def _baseline(self, scope: Extent, lean: Lean) -> _Baseline:
        if (scope, lean) not in self._baselines:
            self._baselines[scope, lean] = self._replay_unchanged(scope, lean)
        return self._baselines[scope, lean]

    def _replay_unchanged(self, scope: Extent, lean: Lean) -> _Baseline:
        plan, measured = replace(self._unchanged.plan, lean=lean), scope.measured_ns
        is_exact = plan.found is self.scope.found and not self.replay.sharing.is_needed
        has_overhead = self.replay.overhead_shares(lean) is not None
        if is_exact and not has_overhead:
            return _Baseline(measured, measured, measured, 0)
        known = self._unchanged.times if (scope, lean) == (self.scope, Lean.USUAL) else None
        (time, least), overhead = known or self._times(self.replay.run(plan), scope), 0
        if has_overhead:
            recorded = measured if is_exact else self._as_recorded(scope)
            overhead = max(0, recorded - time) * min(measured, recorded) // max(recorded, 1)
        return _Baseline(measured - overhead, time, least, overhead)

    def _lengthened(self, route: Route, added_ns: int) -> Route:
        """The time goes to its waits for cores and for the GIL, if they are long enough."""
        if not added_ns or not len(route):
            return route
        waits = [delay.index(self.trace) for delay in (Delay.CORE, Delay.INTERPRETER)]
        takes = route.duration * np.isin(route.label, waits)
        takes = takes if takes.sum() > abs(added_ns) else route.duration
        added = np.diff(np.round(np.cumsum(takes) / takes.sum() * added_ns), prepend=0)
        route = replace(route, duration=route.duration + added.astype(np.int64))
        return route.take(route.duration > 0)

    def _as_recorded(self, scope: Extent) -> int:
        """Its time in a replay that leaves in what recording added."""
        if scope not in self._recorded:
            replayed = self.replay.run(replace(self._unchanged.plan, is_recorded=True))
            self._recorded[scope] = self._time(replayed.schedule, scope)
        return self._recorded[scope]

    def _outcome(self, plan: Plan) -> Predicted:
        self._baseline(self.scope, plan.lean)  # So that its replays are not in memory beside this.
        replayed = self.replay.run(plan)
        return Predicted(self.total(replayed, self.scope), replayed)

    @cached_property
    def _unchanged(self) -> _Unchanged:
        """A recording that its locks, loops or pools were misread in keeps its recorded order."""
        plan = with_pools(self.replay.plan, {}, {})
        if has_circle(plan):
            return _Unchanged(self.replay.in_recorded_order)
        if not plan.queues or isinstance(self.scope, WholeRun | RunUpTo):
            return _Unchanged(plan)
        return self._with_the_ranges_queueing(plan)

    def _with_the_ranges_queueing(self, plan: Plan) -> _Unchanged:
        """Ranges may have been slow because they happened to queue behind other work.

        When the queues are worked out anew, other ranges may meet that work in their place. If these
        then lose most of their time, the replay's path says little of theirs, and the order is kept.
        """
        times = self._times(self.replay.run(plan), self.scope)
        if 2 * times[0] < self.measured_ns:
            in_order = self._times(self.replay.run(self.replay.in_recorded_order), self.scope)
            if 2 * times[0] < in_order[0]:
                return _Unchanged(self.replay.in_recorded_order, in_order, keeps_order=True)
        return _Unchanged(plan, times)

    def _changed(self, plan: Plan, asked: Asked, named: Mapping[str, Scaling]) -> Plan:
        if asked.no_sync:
            names = {name: named[name] for name in asked.no_sync}
            plan = without_syncs(plan, names, self.replay.sharing.cores)
        if asked.graph:
            plan = as_graphs(plan, {name: named[name] for name in asked.graph})
        if asked.no_stragglers:
            plan = without_stragglers(plan, lambda so_far: self.replay.run(so_far).unlimited)
        if asked.cores is not None:
            plan = with_cores(plan, self.replay.sharing, asked.cores)
        return plan
