"""The source lines that a path ran, and whether their time was bytecode, a library's or the kernel's."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from longpole.answers.path.functions import sampling_variance, stretching
from longpole.answers.path.places import (
    BLOCKED,
    BUILT_IN,
    BYTECODE,
    IN_KERNEL,
    OF_PYTHON,
    Places,
    lines_served,
    places_of,
)
from longpole.answers.path.samples import samples_on
from longpole.answers.sums import Sums, counted, counted_pairs
from longpole.columns.arrays import pick, sum_by
from longpole.columns.dtypes import I64, Bool
from longpole.graph.activity import PathState
from longpole.graph.delays import Delay, first_function, path_labels
from longpole.graph.gaps import gaps_of
from longpole.graph.route import Route
from longpole.ingest import call_tree
from longpole.ingest.call_stacks import call_stacks
from longpole.ingest.own_code.callers import own_code
from longpole.model.events import Label
from longpole.model.system import Coverage
from longpole.model.trace import Trace
from longpole.runtimes import roles
from longpole.runtimes.meanings import Role


@dataclass
class LineTotals(Sums):
    """A route's time by source line. What no stack gives a line keeps its own name."""

    own: Counter[Label] = field(default_factory=Counter)
    runs_in: Counter[tuple[Label, str]] = field(default_factory=Counter)
    variance: Counter[Label] = field(default_factory=Counter)
    """As in `FunctionTotals`."""

    @classmethod
    def of(cls, trace: Trace, route: Route) -> LineTotals:
        places, labels = places_of(call_stacks(trace)), path_labels(trace)
        line = lines_of(trace, route, places)
        group, groups = np.where(line >= 0, len(labels) + line, route.label), labels + places.lines
        runner = _runners(trace, route, places)
        variance = sampling_variance(trace, route) * (line >= 0)
        return cls(
            counted(groups, sum_by(group, route.duration, len(groups))),
            counted_pairs(groups, group, places.runners, runner, route.duration * (runner >= 0)),
            counted(groups, sum_by(group, variance, len(groups))),
        )

    def runners(self) -> dict[Label, dict[str, int]]:
        """For each line or name, its time by what ran. The largest is first."""
        found: dict[Label, dict[str, int]] = {}
        for (label, runner), time in self.runs_in.most_common():
            found.setdefault(label, {})[runner] = time
        return found


@dataclass
class LinesInCalls(Sums):
    """Which lines of Python the own time of each name ran on.

    A sample also stands for the short calls around it. So only those taken in a name's own time count.
    """

    time: Counter[tuple[Label, Label, str]] = field(default_factory=Counter)
    """By the name, the line, and what ran."""
    unsampled_kernel: Counter[Label] = field(default_factory=Counter)
    on_own_lines: Counter[tuple[Label, Label]] = field(default_factory=Counter)
    """By the name, and the line of the user's that ran."""
    without_line: Counter[Label] = field(default_factory=Counter)
    """The time in which a stack gives only the line of the running function's caller."""

    @classmethod
    def of(cls, trace: Trace, route: Route) -> LinesInCalls:
        stacks = call_stacks(trace)
        if OF_PYTHON.isdisjoint(stacks.libraries):
            return cls()
        places, labels, (rows, part) = (
            places_of(stacks),
            path_labels(trace),
            samples_on(trace, route),
        )
        if not places.lines:
            return cls()
        sampled = _time_of_samples(trace, route, rows, part)
        blocked = np.flatnonzero((route.state == PathState.BLOCKED) & (route.stack >= 0))
        node, part = (
            np.append(stacks.of_samples[rows], route.stack[blocked]),
            np.append(part, blocked),
        )
        time = np.append(sampled, route.duration[blocked])
        runner = places.runner[node]
        runner[len(rows) :] = places.runners.index(BLOCKED)
        # Polled states are inexact, and may put a sample where its thread seems to wait for a core.
        is_queued = route.state[part] == PathState.RUNNABLE
        label = np.where(is_queued, pick(trace.spans.label, route.span[part]), route.label[part])
        served = lines_served(trace, route, places)[part]
        line = np.where(places.is_python[node], places.line[node], served)
        pairs = [(line, runner) for line in places.lines for runner in places.runners]
        pair, is_known = line * len(places.runners) + runner, (line >= 0) & (label >= 0)
        is_callers = is_known & (label == _function_without_line(trace)[node])
        is_known &= ~is_callers
        found = counted_pairs(labels, label[is_known], pairs, pair[is_known], time[is_known])
        in_kernel = route.duration * _is_unsampled_kernel(trace, route)
        is_own = is_known & (line == pick(places.line, own_code(trace).line_of_stacks[node]))
        return cls(
            Counter({(name, *pair): time for (name, pair), time in found.items()}),
            counted(labels, sum_by(route.label, in_kernel, len(labels))),
            counted_pairs(labels, label[is_own], places.lines, line[is_own], time[is_own]),
            counted(labels, sum_by(label[is_callers], time[is_callers], len(labels))),
        )

    def of_name(self, name: Label) -> dict[Label, Counter[str]]:
        """For each line, its time by what ran. The largest is first."""
        found: dict[Label, Counter[str]] = {}
        for (label, line, runner), time in self.time.items():
            if label == name:
                found.setdefault(line, Counter())[runner] += time
        return dict(sorted(found.items(), key=lambda item: (-item[1].total(), item[0])))


def _time_of_samples(trace: Trace, route: Route, rows: I64, part: I64) -> I64:
    """Short windows catch few samples. Those of a name then share out the time for which it ran."""
    time = trace.stack_samples.read().period[rows] * stretching(trace, route)[part]
    if not len(gaps_of(trace)):
        return np.asarray(time)
    label, count = route.label[part], len(path_labels(trace))
    ran = sum_by(route.label, route.duration * (route.state == PathState.RUNNING), count)
    return np.asarray(time * (ran / sum_by(label, time, count).clip(min=1))[label], np.int64)


def _function_without_line(trace: Trace) -> I64:
    """By node: the place in `path_labels` of its running Python function if that has no line, or -1."""
    stacks = call_stacks(trace)
    has_file = np.array([bool(each.file) for each in stacks.functions], bool)[stacks.named]
    lacks_line = stacks.in_script & has_file & (stacks.line[stacks.owner] == 0)
    return np.where(lacks_line, first_function(trace) + stacks.named.astype(np.int64), -1)


def lines_of(trace: Trace, route: Route, places: Places) -> I64:
    """By part: its place in `places.lines`, or -1."""
    line = np.where(_may_have_line(trace, route, places), pick(places.line, route.stack), -1)
    is_queued = route.state == PathState.RUNNABLE
    return np.where((line >= 0) | is_queued, line, lines_served(trace, route, places))


def _may_have_line(trace: Trace, route: Route, places: Places) -> Bool:
    """By part. Under a Python call only a line of Python says anything, and not one of CPython's C."""
    is_scripted = roles.labels_with(trace, Role.INTERPRETED, Role.BUILT_IN, Role.IMPORT)
    in_script = pick(call_tree.nearest(trace, is_scripted), route.span) >= 0
    keeps_name = np.isin(route.label, [Delay.CORE.index(trace), Delay.PAUSED.index(trace)])
    is_telling = pick(places.is_python, route.stack, False) | ~in_script
    return np.asarray(is_telling & ~keeps_name & ~_has_role(trace, route, Role.HOUSEKEEPING))


def _runners(trace: Trace, route: Route, places: Places) -> I64:
    """By part: its place in `places.runners`, or -1."""
    index, runner = places.runners.index, pick(places.runner, route.stack)
    is_built_in = _has_role(trace, route, Role.BUILT_IN)
    runner[is_built_in & (runner == index(BYTECODE))] = index(BUILT_IN)
    runner[_is_unsampled_kernel(trace, route)] = index(IN_KERNEL)
    runner[route.state == PathState.BLOCKED] = index(BLOCKED)
    is_delay = (route.label >= len(trace.labels)) & (route.label < first_function(trace))
    runner[(route.state == PathState.RUNNABLE) | is_delay & (route.stack < 0)] = -1
    runner[_has_role(trace, route, Role.HOUSEKEEPING)] = -1
    return runner


def _has_role(trace: Trace, route: Route, role: Role) -> Bool:
    """By part: whether its span has."""
    return pick(roles.labels_with(trace, role), pick(trace.spans.label, route.span), False)


def _is_unsampled_kernel(trace: Trace, route: Route) -> Bool:
    """By part: whether it ran in a gap between samples that are taken only in user mode."""
    is_blind = trace.processes_with(Coverage.STACKS) & ~trace.processes_with(
        Coverage.TIME_IN_KERNEL
    )
    has_samples = np.isin(route.track, route.track[route.sample >= 0])
    is_gap = (route.state == PathState.RUNNING) & (route.sample < 0) & (route.span >= 0)
    return np.asarray(is_gap & has_samples & is_blind[trace.track_process[route.track]])
