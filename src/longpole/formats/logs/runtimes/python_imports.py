"""Leaving out the short calls that libraries make while Python imports them.

Importing PyTorch makes a million calls, and nobody acts on any but a few hundred. They would be most
of the package, and of the time that each analysis takes. Their time stays with their callers.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from longpole.columns import loops
from longpole.columns.arrays import expand_ranges, pick, run_starts
from longpole.columns.dtypes import I64, NEVER, Bool
from longpole.formats.logs.image import Image
from longpole.formats.logs.layout import Log
from longpole.formats.logs.loops import RETURNED, CallRows
from longpole.formats.logs.native_code import Definition
from longpole.log_format import Record
from longpole.model import events
from longpole.runtimes.native import is_library_script

_SHORT_NS = 1_000_000
_WORTH_LEAVING_OUT = 10_000
"""A program with fewer such calls keeps them, and with them its exact counts."""
_NOTABLE_SHARE, _NOTABLE_MEAN_NS = 0.25, 20_000
"""A function stays whose short calls fill this much of the time in any, since it may be the long pole."""
_BOOKKEEPING = (
    *(Record.DATA, Record.CLOCK, Record.THROTTLED, Record.MAPPING),
    *(Record.NAME, Record.BYTECODE, Record.CODE, Record.PYTHON_FRAME, Record.PYTHON_STACK),
)
"""Any other record is of something that the call did, such as a wait."""


class ImportCalls(NamedTuple):
    """Of one log."""

    functions: I64
    """The libraries' that an import called, with none of the program's own code in between."""
    left_out: I64
    """Rows of its calls."""
    times: tuple[I64, I64]
    """The starts and ends of the times in which it ran nothing but a library's import."""


class _Functions(NamedTuple):
    """These are by id."""

    is_import: Bool
    is_own: Bool
    is_library: Bool


def find(
    image: Image, definitions: Mapping[int, Definition], imports: list[int]
) -> list[ImportCalls] | None:
    """For each log of an image, or None if all calls stay. `imports` are the ids of imports."""
    logs, fewest = image.logs, 0 if image.withdrawn_calls else _WORTH_LEAVING_OUT
    if not imports or sum(len(log.calls) for log in logs) < fewest:
        return None
    count = 1 + max(*imports, *definitions, *(log.calls.function.max(initial=0) for log in logs))
    functions = _Functions(*np.zeros((3, count), bool))
    functions.is_import[imports] = True
    for id, definition in definitions.items():
        if definition.category in (events.PYTHON, events.PYTHON_C):
            (functions.is_own if _is_own(definition) else functions.is_library)[id] = True
    found = [_in_log(log, functions) for log in logs]
    return found if sum(len(own.left_out) for own in found) >= fewest else None


def _is_own(function: Definition) -> bool:
    """Code that was compiled from text, as a dataclass's is, is nobody's unless it is the script."""
    if not function.file or function.file.startswith("<"):
        return function.category == events.PYTHON and function.module == "__main__"
    return not is_library_script(function.file)


def _in_log(log: Log, functions: _Functions) -> ImportCalls:
    calls = log.calls
    hosts = np.flatnonzero((functions.is_import | functions.is_own)[calls.function])
    start, end = _importing(log, hosts, functions.is_import[calls.function[hosts]])
    inside = expand_ranges(*(np.searchsorted(calls.start, edge) for edge in (start, end)))[1]
    inside = inside[functions.is_library[calls.function[inside]]]
    within = calls.take(inside)

    is_short = (within.end - within.start < _SHORT_NS) & (within.flags & RETURNED != 0)
    is_notable = _notable(within, is_short)
    own = hosts[functions.is_own[calls.function[hosts]]]
    calls_own = np.append(calls.start[own], NEVER)[np.searchsorted(own, inside)] < within.end
    deeds = np.append(0, np.cumsum(~np.isin(log.type, _BOOKKEEPING)))
    did_nothing = deeds[within.first] == deeds[within.stop]
    is_left_out = is_short & ~is_notable[within.function] & did_nothing & ~calls_own
    return ImportCalls(
        np.flatnonzero(np.bincount(within.function)), inside[is_left_out], (start, end)
    )


def _importing(log: Log, hosts: I64, is_import: Bool) -> tuple[I64, I64]:
    """The starts and ends of the times in which the innermost of these calls was an import."""
    calls = log.calls.take(hosts)
    end = np.where(calls.stop < 0, log.last_time, calls.end)
    _, since, host = loops.flatten(hosts * 0, calls.start, end, np.ones(len(hosts), bool), 1, 0)
    pieces = np.flatnonzero(pick(is_import, host[:-1], False))
    return since[pieces], since[pieces + 1]


def _notable(calls: CallRows, is_short: Bool) -> Bool:
    """By id. Long calls have no say, so it does not matter how long the thread waited for a core."""
    length, end = (calls.end - calls.start) * is_short, calls.end * is_short
    is_outermost = run_starts(np.maximum.accumulate(end, out=end))
    least = _NOTABLE_SHARE * length[is_outermost].sum()
    count, total = np.bincount(calls.function, is_short), np.bincount(calls.function, length)
    return np.asarray((total > least) & (total > _NOTABLE_MEAN_NS * count))
