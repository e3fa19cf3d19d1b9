"""Sampled stacks in the terms in which a path names time.

A raw stack has frames that nobody could act on. They are folded away here:

- Code without a symbol counts for its caller in the same library, or else goes by the library's name.
- What the C library or a language's standard library calls within itself counts for the first call.
- What runs a thread before the program's own code is left out.
- A blocked thread's stack ends in its system call.
- A worker of a parallel region stands on the callers of the thread that opened the region.
- Native code that a Python function calls runs in that function's name, as when that is traced.
  So does a system call that a built-in function such as `time.sleep` blocks in.
"""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from longpole.columns.arrays import last_before, per_distinct, pick
from longpole.columns.dtypes import I32, I64, Bool, Ints
from longpole.ingest import teams
from longpole.model.derived import once_per_trace
from longpole.model.events import NATIVE, SAMPLED, TRACED, Kind, Label
from longpole.model.stacks import KERNEL, PYTHON, PYTHON_LINE, unnamed
from longpole.model.trace import Trace
from longpole.runtimes import native


@dataclass(frozen=True, eq=False)
class CallStacks:
    """A tree of calls. Each node is a stack: a function, on top of the node of its callers."""

    functions: list[Label]
    is_plumbing: Bool
    """By function: whether it is the system's, a language's or a runtime's own."""
    is_nameless: Bool
    """By function: whether it stands for the code without symbols in some file."""
    libraries: list[str]
    prefix: I32
    """Always an earlier node, or -1."""
    function: I32
    line: I32
    library: I32
    owner: I32
    """The node that names a node's time: itself, or the Python function for which it runs."""
    in_script: Bool
    """By node: whether a Python function is in it."""
    of_samples: I32
    of_states: I32
    """The node of each row of `Trace.stack_samples` and of `Trace.thread_states`, or -1."""

    def holding(self, is_chosen: Bool) -> Bool:
        """By node: whether any function in it is chosen."""
        found, above = is_chosen[self.function], self.prefix.astype(np.int64)
        while len(rows := np.flatnonzero(above >= 0)):
            found[rows] |= found[above[rows]]
            above[rows] = above[above[rows]]
        return np.asarray(found)

    def nearest(self, is_chosen: Bool) -> I64:
        """For each node, itself or its innermost caller that is chosen, or -1."""
        found = np.where(is_chosen, np.arange(len(is_chosen)), self.prefix)
        while len(climbing := np.flatnonzero(~pick(is_chosen, found, True))):
            found[climbing] = found[found[climbing]]
        return found

    def frames(self, nodes: Ints) -> tuple[I64, I64]:
        """Pairs of a place in `nodes`, and that node or one of its callers. Inner ones come first."""
        places, found = [np.flatnonzero(nodes >= 0)], [nodes[nodes >= 0].astype(np.int64)]
        while len(going_on := np.flatnonzero(self.prefix[found[-1]] >= 0)):
            places.append(places[-1][going_on])
            found.append(self.prefix[found[-1][going_on]].astype(np.int64))
        return np.concatenate(places), np.concatenate(found)

    @cached_property
    def named(self) -> I32:
        """By node: the function that names its time."""
        return self.function[self.owner]

    @cached_property
    def caller(self) -> I32:
        """By node: the nearest other function above it that is the program's own.

        It is -1 where there is none, or where that function has no name.
        """
        above = self.prefix[self.owner]
        while True:
            function = pick(self.function, above)
            passes = pick(self.is_plumbing, function, False) | (function == self.named)
            if not passes.any():
                return np.where(pick(self.is_nameless, function, True), -1, function)
            above[passes] = self.prefix[above[passes]]


@once_per_trace
def call_stacks(trace: Trace) -> CallStacks:
    tree, states = _Tree(), trace.thread_states
    folded: list[int] = []
    regions: list[int] = []  # The node of each stack's outermost call of an OpenMP runtime, or -1.
    places = _places(trace)
    in_runtime = [native.is_openmp_library(place.library) for place in places]
    for prefix, frame in zip(
        trace.stacks.prefix.tolist(), trace.stacks.frame.tolist(), strict=True
    ):
        folded.append(tree.add(folded[prefix] if prefix >= 0 else -1, places[frame]))
        region = regions[prefix] if prefix >= 0 else -1
        regions.append(folded[-1] if region < 0 and in_runtime[frame] else region)

    def blocked(callers: int, call: int) -> int:
        return tree.add_system_call(callers, trace.texts[call]) if call >= 0 else callers

    node_of = np.array(folded, np.int64)
    samples = trace.stack_samples.read() if folded else None
    of_samples = np.empty(0, np.int64) if samples is None else node_of[samples.stack]
    of_states = per_distinct(blocked, pick(node_of, states.stack), states.call)
    if samples is not None:
        at = trace.instants.take(samples.event)
        openers = _Openers(trace, at.track, at.time, np.array(regions)[samples.stack])
        of_samples = per_distinct(tree.nested, of_samples, openers.stacks_at(at.track, at.time))
        of_states = per_distinct(
            tree.nested, of_states, openers.stacks_at(states.track, states.start)
        )
    stacks = tree.finished(of_samples, of_states)
    return replace(stacks, functions=_named_as_traced(trace, stacks.functions))


def has_lost_calls(trace: Trace) -> bool:
    """Whether calls were traced at first, and then given up to keep the recording within its size."""
    is_coarse = any(process.calls_until is not None for process in trace.processes)
    return is_coarse and any(label.category in TRACED for label in trace.labels)


def _named_as_traced(trace: Trace, functions: list[Label]) -> list[Label]:
    """A function that was traced at first, and then only sampled, is one row of a path."""
    if not has_lost_calls(trace):
        return functions
    traced = [label for label in trace.labels if label.category in TRACED]
    namesakes = Counter((label.name, label.file) for label in traced)
    known = {(x.name, x.file): x for x in traced if namesakes[x.name, x.file] == 1}
    native_names = {label.name: label for label in traced if label.category == NATIVE}
    return [known.get((f.name, f.file)) or native_names.get(f.name, f) for f in functions]


class _Place(NamedTuple):
    function: str
    file: str
    line: int
    library: str
    is_script: bool = False
    is_block: bool = False


def _places(trace: Trace) -> list[_Place]:
    """By frame. All frames of a function get one file, so that it is one row of a path."""

    def text(index: int) -> str:
        return trace.texts[index] if index >= 0 else ""

    rows = list(zip(*(column.tolist() for column in trace.frames.columns().values()), strict=True))
    seen = Counter((function, library, file) for function, file, _, library in rows if file >= 0)
    files = {(function, library): file for (function, library, file), _ in seen.most_common()[::-1]}
    places = []
    for function, file, line, library in rows:
        own = -1 if native.is_system_library(text(library)) else files.get((function, library), -1)
        own = file if text(library) == PYTHON_LINE else own  # Namesakes are other functions.
        own = file if (is_script := text(library) == PYTHON) else own
        place = text(function), text(own), line * (file == own), text(library)
        places.append(_Place(*place, is_script))
    return places


class _Openers:
    """Finds the stack of the thread that opened the parallel region in which a worker is."""

    def __init__(self, trace: Trace, track: I32, time: I64, stack: I64) -> None:
        """The last three describe all samples, with their stacks up to the runtime's call, or -1."""
        self._spans = spans = trace.spans
        self._workers, self._openers = teams.shares(trace)
        sampled_in = np.where(stack >= 0, self._share_at(self._openers, track, time), -1)
        self._region = pick(spans.label, pick(self._openers, sampled_in))
        self._time, self._stack = time, stack

    def stacks_at(self, track: I32, time: I64) -> I64:
        """A short region has no sample of its own, so any from a run of the same code will do."""
        opener = pick(self._openers, self._share_at(self._workers, track, time))
        region, by = pick(self._spans.label, opener, -2), pick(self._spans.end, opener)
        earlier = last_before(self._region, self._time, region, by)
        later = last_before(self._region, -self._time, region, -by)
        return pick(self._stack, np.where(earlier >= 0, earlier, later))

    def _share_at(self, shares: I64, track: I32, time: I64) -> I64:
        spans = self._spans.take(shares)
        row = last_before(spans.track, spans.start, track, time)
        return np.where(pick(spans.end, row, 0) > time, row, -1)


class _Node(NamedTuple):
    prefix: int
    place: _Place


class _Tree:
    def __init__(self) -> None:
        self._ids: dict[_Node, int] = {}
        self._nodes: list[_Node] = []
        self._is_standard = cache(native.is_standard)
        self._is_system = cache(native.is_system_library)

    def add(self, callers: int, place: _Place) -> int:
        """The node for a frame that these callers called."""
        if place.is_script:
            return self._node(callers, place)
        if callers < 0 or native.starts_threads(place.function):
            return self._node(-1, place)
        above = self._nodes[callers]
        if place.function == KERNEL:
            return self._node(above.prefix, above.place._replace(library=KERNEL))
        if above.prefix < 0 and not above.place.is_script and self._is_start(above.place):
            return self._node(-1, place)
        if place.function == unnamed(place.library):
            owner = self._named_owner(callers, place.library)
            return owner if owner >= 0 else self._node(callers, place)
        return callers if self._is_part_of(place, above.place) else self._node(callers, place)

    def add_system_call(self, callers: int, name: str) -> int:
        """It takes the place of the C library's function of the same name."""
        if callers >= 0 and self._nodes[callers].place.function == name:
            callers = self._nodes[callers].prefix
        return self._node(callers, _Place(name, "", 0, KERNEL, is_block=True))

    def nested(self, worker: int, opener: int) -> int:
        """A worker's stack from where the runtime called the program, on the opener's call of it."""
        if worker < 0 or opener < 0:
            return worker
        node = opener
        for inner in itertools.dropwhile(self._is_openmp, self._chain(worker)):
            node = self.add(node, self._nodes[inner].place)
        return node

    def finished(self, of_samples: Ints, of_states: Ints) -> CallStacks:
        functions: dict[Label, int] = {}
        libraries: dict[str, int] = {}
        plumbing, nameless = set(), set()

        @cache
        def columns_of(place: _Place) -> tuple[int, int, int]:
            label = Label(Kind.CALL, SAMPLED, place.function, place.file)
            function = functions.setdefault(label, len(functions))
            if self._is_plumbing(place):
                plumbing.add(function)
            if place.function == unnamed(place.library):
                nameless.add(function)
            return function, place.line, libraries.setdefault(place.library, len(libraries))

        rows = [(prefix, *columns_of(place)) for prefix, place in self._nodes]
        prefixes, function_ids, lines, library_ids = np.array(rows, np.int32).reshape(-1, 4).T
        script, is_called = self._scripts()
        plumbing.update(function_ids[np.array(is_called, bool)].tolist())
        is_block = np.array([node.place.is_block for node in self._nodes], bool)
        is_built_in = np.array([not node.place.file for node in self._nodes], bool)
        is_own = (script < 0) | is_block & ~pick(is_built_in, script, False)
        return CallStacks(
            functions=list(functions),
            is_plumbing=np.isin(np.arange(len(functions)), list(plumbing)),
            is_nameless=np.isin(np.arange(len(functions)), list(nameless)),
            libraries=list(libraries),
            prefix=prefixes,
            function=function_ids,
            line=lines,
            library=library_ids,
            owner=np.where(is_own, np.arange(len(script)), script).astype(np.int32),
            in_script=script >= 0,
            of_samples=of_samples.astype(np.int32),
            of_states=of_states.astype(np.int32),
        )

    def _scripts(self) -> tuple[I64, list[bool]]:
        """By node: its innermost Python function or -1, and whether it only serves the program's own."""
        script, under_own, serves = list[int](), list[bool](), list[bool]()
        for node, (prefix, place) in enumerate(self._nodes):
            above, is_under = (script[prefix], under_own[prefix]) if prefix >= 0 else (-1, False)
            script.append(node if place.is_script else above)
            is_own = place.is_script and not native.is_library_script(place.file)
            is_served = is_under if place.is_script else above >= 0
            serves.append(not is_own and (is_served or native.is_standard_script(place.file)))
            # An installed program's launcher is only a module.
            under_own.append(is_under or (is_own and place.function != native.MODULE))
        return np.array(script, np.int64), serves

    def _node(self, prefix: int, place: _Place) -> int:
        node = _Node(prefix, place)
        if self._ids.setdefault(node, len(self._nodes)) == len(self._nodes):
            self._nodes.append(node)
        return self._ids[node]

    def _chain(self, node: int) -> list[int]:
        """From the outermost."""
        chain = []
        while node >= 0:
            chain.append(node)
            node = self._nodes[node].prefix
        return chain[::-1]

    def _is_openmp(self, node: int) -> bool:
        return native.is_openmp_library(self._nodes[node].place.library)

    def _is_start(self, place: _Place) -> bool:
        is_nameless = place.function == unnamed(place.library)
        return native.starts_threads(place.function) or (
            is_nameless and self._is_system(place.library)
        )

    def _named_owner(self, node: int, library: str) -> int:
        """The caller that code without a name counts for, or -1. It may have gone through `qsort`."""
        while node >= 0 and self._nodes[node].place.library != library:
            node = self._nodes[node].prefix if self._is_plumbing(self._nodes[node].place) else -1
        return -1 if node < 0 or native.is_main(self._nodes[node].place.function) else node

    def _is_part_of(self, place: _Place, caller: _Place) -> bool:
        is_standard = self._is_standard(place.function) and self._is_standard(caller.function)
        return place.library == caller.library and (is_standard or self._is_system(place.library))

    def _is_plumbing(self, place: _Place) -> bool:
        return not place.is_script and (
            self._is_system(place.library)
            or self._is_standard(place.function)
            or native.is_openmp_library(place.library)
            or native.starts_threads(place.function)
        )
