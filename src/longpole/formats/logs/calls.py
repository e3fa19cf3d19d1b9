"""Function calls, from entries and exits."""

from __future__ import annotations

import fnmatch
import os.path
from collections.abc import Sequence

import numpy as np

from longpole.formats.logs import qualnames
from longpole.formats.logs.image import Image, Thread
from longpole.formats.logs.layout import Record, decode
from longpole.formats.logs.symbols import Symbols
from longpole.model import events
from longpole.model.builder import Builder
from longpole.model.columns import per_distinct, pick
from longpole.model.events import Kind, Label
from longpole.native import loops

_CALIBRATION = "_longpole_calibration"


class Calls:
    def __init__(self, builder: Builder, filters: Sequence[tuple[str, str]]) -> None:
        self._builder, self._filters, self._symbols = builder, filters, Symbols()

    def add(self, image: Image, threads: list[Thread], lacks_qualnames: bool) -> None:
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
        for thread in threads:
            self._add_thread(thread, functions, throttled)

    def _add_thread(
        self,
        thread: Thread,
        functions: dict[int, tuple[Label, str] | None],
        throttled: dict[int, int],
    ) -> None:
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
        whole, cut = keep & ~was_cut, keep & was_cut
        thread.add_spans(self._builder, entries[whole], exits[whole], labels[whole])
        # A call that was open when its function was throttled has no exit, and counts until then.
        start = log.time[entries[cut]]
        end = per_distinct(throttled.__getitem__, log.payload[entries[cut]]).clip(min=start)
        self._builder.add_spans(start=start, end=end, track=thread.track, label=labels[cut])

    def _describe(self, text: bytes, lacks_qualnames: bool) -> tuple[Label, str] | None:
        """A function's label and module, or None if it is not to be shown."""
        category, name, file, line, module, *_ = *decode(text).split("\0"), "", "", "", ""
        number = int(line) if line.isdecimal() and len(line) < 19 else 0
        if category == events.NATIVE:
            name, module = self._symbols.name(file, number), os.path.basename(file)
            return (
                (Label(Kind.CALL, category, name), module) if self._passes(module, name) else None
            )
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
