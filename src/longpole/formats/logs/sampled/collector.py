"""Unwinds each copy as it comes, and keeps only its sites. They are named at the end."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from longpole.columns.dtypes import I32, I64, Bool
from longpole.columns.tables import Table
from longpole.formats.logs.sampled import line_budget
from longpole.formats.logs.sampled.bytecode import Bytecodes
from longpole.formats.logs.sampled.machines import own_processor
from longpole.formats.logs.sampled.naming import StackNamer
from longpole.formats.logs.sampled.sites import CodeFile, Site
from longpole.formats.logs.sampled.space import AddressSpace, StackCopy
from longpole.formats.logs.sampled.spinning import Spinning
from longpole.formats.logs.sampled.thinning import Thinning
from longpole.formats.logs.sampled.unwinding import Stop, Unwinder
from longpole.ingest.builder import Builder
from longpole.model import events
from longpole.model.stacks import KERNEL, StackSamples
from longpole.runtimes import cpython
from longpole.units import count, share

_MOSTLY_WHOLE, _MOSTLY_NAMED = 0.1, 0.2
_FEW_SAMPLES = 3
# What lies outside these is the C library's, and no loss.
_FIRST_FUNCTIONS = {"main", "__libc_start_main", "start_thread"}


class _Unwound(NamedTuple):
    sites: tuple[Site, ...]
    stop: Stop
    in_kernel: bool


@dataclass(frozen=True, eq=False)
class Samples(Table):
    """The columns of `StackSamples` and of their instants."""

    track: I32
    time: I64
    label: I32
    stack: I32
    period: I64
    is_spinning: Bool


def add_samples(builder: Builder, samples: Samples) -> None:
    if len(samples):
        columns = samples.columns()
        instants = builder.add_instants(**{n: columns.pop(n) for n in ("time", "track", "label")})
        builder.add_instant_details(StackSamples.of(event=instants, **columns))


class SampleCollector:
    """One serves a folder of logs. The samples go to `deliver`, or else straight to the builder."""

    def __init__(self, builder: Builder, deliver: Callable[[Samples], None] | None = None) -> None:
        self._deliver = deliver or partial(add_samples, builder)
        self._builder, self._unwinder = builder, Unwinder(own_processor())
        self._spinning = Spinning(own_processor())
        self.bytecodes = Bytecodes(own_processor())
        self.thinning = Thinning()
        self._distinct: dict[_Unwound, int] = {}
        self._samples, self._tokens = array("q"), array("q")
        """Of each sample its track, time, period, stack and whether it spins; of each token its stack."""

    def add_sample(
        self,
        track: int,
        time: int,
        period: int,
        space: AddressSpace,
        copy: StackCopy,
        in_kernel: bool = False,
    ) -> None:
        """Each track's samples come in the order of their times."""
        if not (weight := self.thinning.weight(track, time)):
            return
        unwound = _Unwound(*self._unwind(track, time, space, copy), in_kernel)
        is_stuck = not in_kernel and self._spinning.is_stuck(track, unwound.sites[0], copy)
        self._samples.extend((track, time, weight * period, self._number(unwound), is_stuck))

    def add_stack(
        self, space: AddressSpace, copy: StackCopy, track: int = -1, time: int = 0
    ) -> int:
        """Of a blocked thread. Returns a token: its place in what `finish` returns."""
        self._tokens.append(self._number(_Unwound(*self._unwind(track, time, space, copy), False)))
        return len(self._tokens) - 1

    def finish(self, hides_interpreter: bool = False) -> I32:
        """Adds the samples and the warnings to the builder, and returns the stack of each token.

        With `hides_interpreter`, CPython's own frames will be dropped, so their lines are not read. Nor
        are they where samples have lines of Python, which tell more.
        """
        samples = np.array(self._samples).reshape(-1, 5)
        _, time, _, number, _ = samples.T
        sampled = np.bincount(number, minlength=len(self._distinct)).tolist()
        running, present = Counter[Site](), Counter[Site]()
        for (sites, _, in_kernel), times in zip(self._distinct, sampled, strict=True):
            running[sites[0]] += 0 if in_kernel else times
            present.update(sites)
        seconds = (int(time.max()) - int(time.min())) / 1e9 if len(time) else 0
        shown = running, present
        if hides_interpreter or self.bytecodes.are_known:
            shown = _outside_interpreter(running), _outside_interpreter(present)
        namer = StackNamer(self._builder.stacks, line_budget.read(*shown, seconds))
        stacks = np.array([namer.stack(s, kernel) for s, _, kernel in self._distinct], np.int32)
        if len(samples):
            pausing = self._spinning.pausing(+running)
            self._add_samples(samples, sampled, stacks, namer, pausing)
            self._warn_of_cut_stacks(sampled, namer)
            self._warn_of_unnamed_code(running)
        self._warn_of_lost_files()
        return stacks.take(self._tokens)

    def _add_samples(
        self, samples: I64, sampled: list[int], stacks: I32, namer: StackNamer, pausing: set[Site]
    ) -> None:
        """`sampled` and `stacks` have an entry for each distinct stack."""
        builder = self._builder
        labels, spins = [], []
        for (sites, _, in_kernel), times in zip(self._distinct, sampled, strict=True):
            function = namer.innermost(sites)
            name = KERNEL if in_kernel else function
            labels.append(builder.label(events.Kind.CALL, events.SAMPLED, name) if times else -1)
            spins.append(function == "sched_yield" or sites[0] in pausing)
        track, time, period, number, is_stuck = samples.T
        self._deliver(
            Samples.of(
                track=track,
                time=time,
                label=np.take(labels, number),
                stack=stacks[number],
                period=period,
                is_spinning=np.take(spins, number) | (is_stuck != 0),
            )
        )

    def _unwind(
        self, track: int, time: int, space: AddressSpace, copy: StackCopy
    ) -> tuple[tuple[Site, ...], Stop]:
        walk, stop = self._unwinder.walk(space, copy)
        process = self._builder.tracks[track].process if track >= 0 else -1
        return self.bytecodes.with_line(process, time, walk), stop

    def _number(self, unwound: _Unwound) -> int:
        return self._distinct.setdefault(unwound, len(self._distinct))

    def _warn_of_cut_stacks(self, samples: list[int], namer: StackNamer) -> None:
        causes = Counter[str]()
        for (sites, stop, in_kernel), times in zip(self._distinct, samples, strict=True):
            if in_kernel and len(sites) == 1 and not sites[0].code.name:
                continue  # In exec, the old program is gone and the new one has no stack yet.
            outermost = (place.function for site in sites[-3:] for place in namer.places(site))
            if stop is not Stop.COMPLETE and _FIRST_FUNCTIONS.isdisjoint(outermost):
                causes[_cause(sites[-1], stop)] += times
        if causes.total() > max(_MOSTLY_WHOLE * sum(samples), _FEW_SAMPLES):
            self._builder.warn(
                "cut_stacks",
                f"{share(causes.total(), sum(samples))} of the sampled stacks stop short, so callers' "
                f"totals are too low. Self times hold. Most {causes.most_common(1)[0][0]}",
                share=causes.total() / sum(samples),
            )

    def _warn_of_unnamed_code(self, running: Counter[Site]) -> None:
        unmapped = sum(
            times
            for site, times in running.items()
            if site.code.jit_map and site.code.jit_map.is_empty
        )
        if unmapped > max(_MOSTLY_NAMED * running.total(), _FEW_SAMPLES):
            self._builder.warn(
                "no_jit_map",
                f"{share(unmapped, running.total())} of the samples are in code that was compiled at "
                "run time, which has no names. Give node --perf-basic-prof, or java "
                "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit.",
                share=unmapped / running.total(),
            )

    def _warn_of_lost_files(self) -> None:
        # A stack ends in a lost file, since its tables are lost with it.
        codes: set[CodeFile] = {each.sites[-1].code for each in self._distinct}
        if names := sorted({code.name for code in codes if code.is_lost and code.name}):
            self._builder.warn(
                "changed_files",
                f"Sampled code has no names or callers in {count(len(names), 'file')}, such as "
                f"{names[0]}, that had been replaced or deleted, or could not be read, when the run "
                "ended. Keep programs in place until longpole has finished.",
            )


def _outside_interpreter(sites: Counter[Site]) -> Counter[Site]:
    return Counter({s: n for s, n in sites.items() if not cpython.is_interpreter(s.code.name)})


def _cause(last: Site, stop: Stop) -> str:
    if stop is Stop.END_OF_COPY:
        return "are deeper than the part of the stack that a sample copies."
    if last.code.jit_map:
        return (
            "stop in code that was compiled at run time and keeps no frame pointer. "
            "For Java, add -XX:+PreserveFramePointer."
        )
    if not last.code.name:
        return "stop at an address that is in no known file."
    if last.code.is_lost:
        return f"stop in {last.code.name}, which has changed or cannot be read."
    if last.rule:
        return f"stop in {last.code.name}, where the unwind tables lead to no caller."
    return f"stop in {last.code.name}, in code that has no unwind tables."
