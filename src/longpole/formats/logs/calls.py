"""Function calls, from entries and exits."""

from __future__ import annotations

import fnmatch
import os.path
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from longpole.formats.logs import qualnames
from longpole.formats.logs.facts import RuntimeCalls
from longpole.formats.logs.image import Image, Thread
from longpole.formats.logs.layout import Record, decode
from longpole.formats.logs.symbols import Symbols
from longpole.model import events
from longpole.model.builder import Builder
from longpole.model.columns import I64, per_distinct, pick
from longpole.model.events import Kind, Label
from longpole.native import loops

_CALIBRATION = "_longpole_calibration"


class Calls:
    def __init__(self, builder: Builder, filters: Sequence[tuple[str, str]]) -> None:
        self._builder, self._filters, self._symbols = builder, filters, Symbols()
        self._correlations = 0

    def add(self, image: Image, threads: list[Thread], lacks_qualnames: bool) -> list[RuntimeCalls]:
        """Return each thread's calls of MPI and OpenCL."""
        functions: dict[int, tuple[Label, str] | None] = {}
        throttled: dict[int, int] = {}
        for log in image.logs:
            described = (
                self._describe(text, lacks_qualnames) for text in log.each_text(Record.NAME)
            )
            functions.update(zip(log.keys(log.rows(Record.NAME)).tolist(), described, strict=True))
            rows = log.rows(Record.THROTTLED)
            throttled.update(zip(log.payload[rows].tolist(), log.time[rows].tolist(), strict=True))
        process = self._builder.processes[image.process]
        process.throttled.update(filter(None, map(functions.get, throttled)))
        _number_namesakes(functions)
        return [self._add_thread(thread, functions, throttled) for thread in threads]

    def _add_thread(
        self,
        thread: Thread,
        functions: dict[int, tuple[Label, str] | None],
        throttled: dict[int, int],
    ) -> RuntimeCalls:
        def label(function: int) -> int:
            known = functions.get(function, (Label(Kind.CALL, "", "unknown"), ""))
            return -1 if known is None else self._builder.label(*known[0])

        log = thread.log
        rows = log.rows(Record.ENTER, Record.ENTER_UNSEEN, Record.EXIT)
        is_entry = log.type[rows] != Record.EXIT
        exits = pick(rows, loops.pair_calls(is_entry, log.payload[rows])[is_entry])
        entries = rows[is_entry]
        labels = per_distinct(label, log.payload[entries])
        keep = (labels >= 0) & (log.type[entries] == Record.ENTER)
        was_cut = pick(log.payload, exits) != log.payload[entries]
        was_cut &= np.isin(log.payload[entries], list(throttled))
        of_runtime = [
            id for id, f in functions.items() if f and f[0].category in (events.MPI, events.OPENCL)
        ]
        is_runtime = np.isin(log.payload[entries], of_runtime)
        whole, cut = keep & ~was_cut & ~is_runtime, keep & was_cut
        thread.add_spans(self._builder, entries[whole], exits[whole], labels[whole])
        # A call that was open when its function was throttled has no exit, and counts until then.
        start = log.time[entries[cut]]
        end = per_distinct(throttled.__getitem__, log.payload[entries[cut]]).clip(min=start)
        self._builder.add_spans(start=start, end=end, track=thread.track, label=labels[cut])
        return self._add_runtime_calls(
            thread, entries[is_runtime], exits[is_runtime], labels[is_runtime]
        )

    def _add_runtime_calls(
        self, thread: Thread, entries: I64, exits: I64, labels: I64
    ) -> RuntimeCalls:
        seen = thread.log.type[entries] == Record.ENTER
        correlation, span = (
            self._correlations + 1 + np.arange(len(entries)),
            np.full(len(entries), -1),
        )
        self._correlations += len(entries)
        span[seen] = thread.add_spans(
            self._builder, entries[seen], exits[seen], labels[seen], correlation[seen]
        )
        return RuntimeCalls(entries, exits, span, correlation)

    def _describe(self, text: bytes, lacks_qualnames: bool) -> tuple[Label, str] | None:
        """A function's label and module, or None if it is not to be shown."""
        category, name, file, line, module, *_ = *decode(text).split("\0"), "", "", "", ""
        number = int(line) if line.isdecimal() and len(line) < 19 else 0
        if category == events.NATIVE:
            name, module = self._symbols.name(file, number), os.path.basename(file)
            return (
                (Label(Kind.CALL, category, name), module) if self._passes(module, name) else None
            )
        if category == events.OPENMP:
            place = self._symbols.name(file, number - 1) if file else "the runtime"
            return Label(Kind.CALL, category, f"{name} in {place}"), f"{file}\0{number:020d}"
        if lacks_qualnames and file:
            name = qualnames.qualified(name, file, number)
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


def _number_namesakes(functions: dict[int, tuple[Label, str] | None]) -> None:
    """OpenMP constructs of one function go by the order of their addresses."""
    constructs = {id: f for id, f in functions.items() if f and f[0].category == events.OPENMP}
    places = defaultdict(set)
    for label, place in constructs.values():
        places[label].add(place)
    for id, (label, place) in constructs.items():
        if number := sorted(places[label]).index(place):
            functions[id] = label._replace(name=f"{label.name} #{number + 1}"), place
