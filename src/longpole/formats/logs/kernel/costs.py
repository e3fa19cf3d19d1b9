"""What being watched cost each process, and the units in which costs are priced on its machine.

The prices here and in measurements/overhead.py were fitted with benchmarks/bench_estimate.py.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from longpole.columns.arrays import run_starts, sum_by
from longpole.columns.dtypes import F64, I64, Bool
from longpole.formats.logs.kernel.file import KernelFile
from longpole.formats.logs.kernel.format import Source
from longpole.model.synchronisation import State, ThreadStates

_SWITCH, _TRACED_SWITCH, _STACK_COPY = 40, 80, 120
"""In readings of the clock."""
_TIMER = 0.6
"""In interrupts: setting the sampling timer as a thread gets a core, and clearing it as it leaves."""
_ONE_SWITCH_NS = 3000
_INHERITING = 10
"""In fresh pages: a new thread's copies of perf's events."""


class Units(NamedTuple):
    """In ns. These stand in where nothing was measured, as when the launcher was killed."""

    clock: int = 25
    page: int = 1000
    interrupt: int = 5000

    @classmethod
    def of(cls, file: KernelFile | None) -> Units:
        if not file or not len(file.costs):
            return cls()
        measured = {name: int(file.costs[name][-1]) for name in cls._fields}
        return cls(**{name: ns for name, ns in measured.items() if 0 < ns < 10**6})


def of_watching(file: KernelFile, states: ThreadStates, samples: I64) -> I64:
    """By process of the file, as `samples` is. The tracks of the states are the file's threads."""
    units, count = Units.of(file), len(file.processes)
    running = states.take(states.state == State.RUNNING)
    process = file.threads["process"][running.track]
    weight, ran = _weights(file, running), sum_by(process, running.end - running.start, count)
    cost = ran / max(ran.sum(), 1) * _taken_by_launcher(file, states)
    if file.has(Source.SWITCHES):
        switch = _TRACED_SWITCH if file.has(Source.WAKERS) else _SWITCH
        each = np.full(len(running), switch * units.clock)
        if file.has(Source.SAMPLES):
            each += _starts_timer(running) * int(_TIMER * units.interrupt)
        cost += np.bincount(process, each * weight, count)
        in_all = np.bincount(process, (running.end - running.start) * weight, count)
        cost += samples * in_all / ran.clip(min=1) * (units.interrupt + _STACK_COPY * units.clock)
        cost += np.bincount(file.threads["process"], minlength=count) * _INHERITING * units.page
    return np.asarray(cost, np.int64)


def _starts_timer(running: ThreadStates) -> Bool:
    """The sampling timer runs on if a core passes straight from one of the program's threads to another."""
    order = np.lexsort((running.start, running.cpu))
    cpu, start, end = running.cpu[order], running.start[order], running.end[order]
    starts = np.empty(len(order), bool)
    starts[order] = run_starts(cpu) | (start > np.roll(end, 1) + _ONE_SWITCH_NS)
    return starts


def _weights(file: KernelFile, running: ThreadStates) -> F64:
    """For how many each stands. A gap leaves out the records, but the kernel still makes them."""
    gaps, weight = file.left_out, np.ones(len(running))
    if len(gaps) and len(running):
        first, last = gaps["start"].min(), running.end.max()
        unseen = (gaps["end"].clip(max=last) - gaps["start"]).clip(min=0).sum()
        weight[running.start > first] = max(1, (last - first) / max(last - first - unseen, 1))
    return weight


def _taken_by_launcher(file: KernelFile, states: ThreadStates) -> float:
    """Its CPU time costs the program nothing while a core is free."""
    awake = states.take(states.state != State.BLOCKED)
    if not len(file.costs) or not len(awake):
        return 0
    time, change = np.append(awake.end, awake.start), np.repeat([-1, 1], len(awake))
    order = np.argsort(time, kind="stable")
    is_full = np.cumsum(change[order])[:-1] >= file.costs["cores"][-1]
    length = max(int(states.end.max() - states.start.min()), 1)
    spent = min(max(int(file.costs["launcher"][-1]), 0), length)
    return spent * int(np.diff(time[order]) @ is_full) / length
