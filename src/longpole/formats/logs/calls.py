"""Function calls, from entries and exits."""

from __future__ import annotations

import fnmatch
from collections import defaultdict

import numpy as np

from longpole.columns.dtypes import I32, I64, NEVER, U8, Bool
from longpole.formats.logs import interpreter, jumps, qualnames
from longpole.formats.logs.control import ControlFile
from longpole.formats.logs.gpu.records import gpu_action
from longpole.formats.logs.image import Image, Thread
from longpole.formats.logs.layout import Log, decode
from longpole.formats.logs.loops import RETURNED, UNSEEN
from longpole.formats.logs.native_code import Definition, NativeCode
from longpole.formats.logs.runtimes import python_imports
from longpole.formats.logs.runtimes.facts import RuntimeCalls
from longpole.formats.logs.sampled.thinning import Thinning
from longpole.formats.logs.symbols import Symbols, file_name
from longpole.ingest.builder import Builder
from longpole.log_format import Record
from longpole.model import events
from longpole.model.events import Kind, Label
from longpole.model.system import Process

_CALIBRATION = "_longpole_calibration"
_OPENMP_PROBE = "liblongpole-openmp"
"""A construct that the runtime made up has no code, and is logged with an address in our probe."""
_NO_CALLS = RuntimeCalls.concat([])


class Calls:
    def __init__(
        self, builder: Builder, control: ControlFile, logs: list[Log], thinning: Thinning
    ) -> None:
        self._builder, self._filters, self._symbols = builder, control.filters, Symbols()
        self._exact, self._lacks_qualnames, self._thinning = control.exact, False, thinning
        self._shown: dict[Label, Label] = {}
        """The label of each function that has a span, by the one that its log gave it."""
        self._called_in_imports: list[tuple[Process, list[Label]]] = []
        self._native_code = NativeCode(logs, self._symbols)
        self._correlations = 0
        self._functions: dict[int, tuple[Label, str] | None] = {}

    def label_of(self, id: int) -> Label | None:
        """That of a function in the image that was added last."""
        return self._in_full(known[0]) if (known := self._functions.get(id)) else None

    def _in_full(self, label: Label) -> Label:
        """Finding a qualified name compiles the source, so it is done only for what is shown."""
        if not self._lacks_qualnames or not label.file:
            return label
        return label._replace(name=qualnames.qualified(label.name, label.file, label.line))

    def finish(self) -> None:
        """Note whose counts are lower bounds. A function's other calls may be in any process."""
        for process, labels in self._called_in_imports:
            process.undercounted.update(self._shown[own] for own in labels if own in self._shown)

    def add(self, image: Image, threads: list[Thread], lacks_qualnames: bool) -> list[RuntimeCalls]:
        """Return each thread's calls of MPI, OpenCL and a GPU's runtime."""
        if not image.may_have(Record.NAME, Record.CODE) and not any(t.log.calls for t in threads):
            self._functions = {}
            return [_NO_CALLS] * len(threads)
        definitions = dict(self._native_code.definitions(image.logs))
        throttled: dict[int, int] = {}
        for log in image.logs:
            ids = log.keys(log.rows(Record.NAME)).tolist()
            definitions.update(zip(ids, map(_definition, log.each_text(Record.NAME)), strict=True))
            rows = log.rows(Record.THROTTLED)
            throttled.update(zip(log.payload[rows].tolist(), log.time[rows].tolist(), strict=True))
        self._lacks_qualnames = lacks_qualnames
        functions = self._functions = {
            id: self._describe(given) for id, given in definitions.items()
        }
        native = {id for id, given in definitions.items() if given.category == events.NATIVE}
        jumps.settle(image, native - throttled.keys(), self._builder)
        process = self._builder.processes[image.process]
        process.throttled.update(_partly_heard(image, functions))
        for label, module in filter(None, map(functions.get, throttled)):
            process.throttled[self._in_full(label)] = module
        _number_namesakes(functions)
        imports = interpreter.name_calls(image, functions)
        kept = self._kept(image, threads, definitions, imports)
        # Ids are small, so a table by id is quicker than sorting.
        most = max(int(log.calls.function.max(initial=0)) for log in image.logs)
        is_called = np.zeros(most + 1, bool)
        for log, is_kept in zip(image.logs, kept, strict=True):
            is_called[log.calls.function[is_kept]] = True
        label_of, is_runtime = np.zeros(most + 1, np.int32), np.zeros(most + 1, bool)
        action, is_traced = np.zeros(most + 1, np.uint8), np.zeros(most + 1, bool)
        for id in np.flatnonzero(is_called).tolist():
            known = functions.get(id, (Label(Kind.CALL, "", "unknown"), ""))
            label_of[id] = -1 if known is None else self._show(known[0])
            is_runtime[id] = known is not None and known[0].category in (events.MPI, events.OPENCL)
            action[id] = gpu_action(known[0]) if known else 0
            is_traced[id] = known is not None and known[0].category in events.TRACED
        is_runtime |= action > 0
        if process.calls_until is not None:
            for thread in threads:
                _end_calls(thread, is_traced, process.calls_until)
        return [
            self._add_thread(thread, is_kept, label_of, is_runtime, action, throttled)
            for thread, is_kept in zip(threads, kept, strict=True)
        ]

    def _show(self, label: Label) -> int:
        self._shown[label] = self._in_full(label)
        return self._builder.label(*self._shown[label])

    def _kept(
        self,
        image: Image,
        threads: list[Thread],
        definitions: dict[int, Definition],
        imports: list[int],
    ) -> list[Bool]:
        """By log and call: whether it is to be a span. The process is told of the others."""
        found = None if self._exact else python_imports.find(image, definitions, imports)
        kept = [np.ones(len(log.calls), bool) for log in image.logs]
        process = self._builder.processes[image.process]
        process.calls_left_out += image.withdrawn_calls
        # Once tracing has stopped, nothing tells when an import ends, and samples are all there is.
        until = NEVER if process.calls_until is None else process.calls_until
        for thread, is_kept, (ids, left_out, times) in zip(
            threads, kept, found or [], strict=False
        ):
            self._thinning.add(thread.track, *np.minimum(times, until))
            is_kept[left_out] = False
            process.calls_left_out += len(left_out)
            labels = [known[0] for known in map(self._functions.get, ids.tolist()) if known]
            self._called_in_imports.append((process, labels))
        return kept

    def _add_thread(
        self,
        thread: Thread,
        is_kept: Bool,
        label_of: I32,
        is_runtime: Bool,
        action: U8,
        throttled: dict[int, int],
    ) -> RuntimeCalls:
        calls = thread.log.calls
        if not len(calls):
            return _NO_CALLS
        # A call that was open when its function was throttled has no exit, and counts until then.
        is_open = calls.stop < 0
        for row in np.flatnonzero(calls.flags & RETURNED == 0).tolist():
            if (time := throttled.get(int(calls.function[row]))) is not None:
                calls.end[row], is_open[row] = time, False
        labels, of_runtime = label_of[calls.function], is_runtime[calls.function]
        seen = is_kept & (labels >= 0) & (calls.flags & UNSEEN == 0)

        def add(rows: Bool | I64, correlation: I64 | int) -> I64:
            start, end = calls.start[rows], calls.end[rows]
            flags = thread.close(start, end, is_open[rows])
            return self._builder.add_spans(
                start=start,
                end=end,
                track=thread.track,
                label=labels[rows],
                flags=flags,
                correlation=correlation,
            )

        add(seen & ~of_runtime, 0)
        if not len(rows := np.flatnonzero(of_runtime)):
            return _NO_CALLS
        span, correlation = np.full(len(rows), -1), self._correlations + 1 + np.arange(len(rows))
        self._correlations += len(rows)
        span[seen[rows]] = add(rows[seen[rows]], correlation[seen[rows]])
        return RuntimeCalls(
            **calls.take(rows).columns(),
            span=span,
            correlation=correlation,
            gpu_action=action[calls.function[rows]],
        )

    def _describe(self, definition: Definition) -> tuple[Label, str] | None:
        """A function's label and module, or None if it is not to be shown."""
        category, name, file, number, module = definition
        if category == events.NATIVE:
            name, module = self._symbols.name(file, number), file_name(file)
            return (
                (Label(Kind.CALL, category, name), module) if self._passes(module, name) else None
            )
        if category == events.OPENMP:
            is_programs = file and not file_name(file).startswith(_OPENMP_PROBE)
            place = self._symbols.name(file, number - 1) if is_programs else "the runtime"
            return Label(Kind.CALL, category, f"{name} in {place}"), f"{file}\0{number:020d}"
        return (
            None
            if module == _CALIBRATION
            else (Label(Kind.CALL, category, name, file, number), module)
        )

    def _passes(self, module: str, name: str) -> bool:
        """The target does not know native names, so their filters are applied here."""

        def matches(field: str, pattern: str) -> bool:
            subjects = [module] if field.endswith("modules") else [name, name.partition("(")[0]]
            return any(fnmatch.fnmatchcase(subject, pattern) for subject in subjects)

        includes = [matches(*filter) for filter in self._filters if filter[0].startswith("include")]
        excludes = [matches(*filter) for filter in self._filters if filter[0].startswith("exclude")]
        return not any(excludes) and (any(includes) or not includes)


def _end_calls(thread: Thread, is_traced: Bool, until: int) -> None:
    """Traced calls count until tracing stopped. From then on, samples say what the thread was in."""
    calls = thread.log.calls
    is_open = (calls.stop < 0) & (thread.cut_at > until)
    is_late = is_traced[calls.function] & (is_open | (calls.end > until))
    calls.flags[is_late & (calls.start >= until)] |= UNSEEN
    calls.end[is_late], calls.stop[is_late] = until, calls.first[is_late]
    calls.flags[is_late] |= RETURNED


def _definition(text: bytes) -> Definition:
    category, name, file, line, module, *_ = *decode(text).split("\0"), "", "", "", ""
    number = int(line) if line.isdecimal() and len(line) < 19 else 0
    return Definition(category, name, file, number, module)


def _partly_heard(image: Image, functions: interpreter.Functions) -> list[tuple[Label, str]]:
    """The built-in functions that are named in code which ran without the hook that hears of them."""
    names = {name for note in image.all_of("unheard") for name in note.split()}
    built_in = (f for f in functions.values() if f and f[0].category == events.PYTHON_C)
    heard = set(image.all_of("always_heard"))
    return [f for f in built_in if f[0].name.rpartition(".")[2] in names and f[0].name not in heard]


def _number_namesakes(functions: dict[int, tuple[Label, str] | None]) -> None:
    """OpenMP constructs of one function go by the order of their addresses."""
    constructs = {id: f for id, f in functions.items() if f and f[0].category == events.OPENMP}
    places = defaultdict(set)
    for label, place in constructs.values():
        places[label].add(place)
    for id, (label, place) in constructs.items():
        if number := sorted(places[label]).index(place):
            functions[id] = label._replace(name=f"{label.name} #{number + 1}"), place
