"""Stretches of a trace's time, as users name them."""

from __future__ import annotations

import re
from fractions import Fraction

from longpole.errors import Error
from longpole.model.trace import Trace

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9}
_BOUND = re.compile(r"\s*(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})\s*(%|ns|us|µs|ms|s|min)?\s*")

Bound = int | str | None
"""A timestamp in ns as rocpd takes it, a share such as "25%", or an offset such as "1.5s"."""


def resolve(trace: Trace, start: Bound, end: Bound) -> tuple[int, int]:
    """The two timestamps, clamped to the trace."""
    first = trace.start_ns if start is None else _timestamp(trace, start)
    last = trace.end_ns if end is None else _timestamp(trace, end)
    if start is not None and end is not None and last <= first:
        raise Error(f"the window ends ({end}) no later than it starts ({start}). Swap the two.")
    if (start is not None and first >= trace.end_ns) or (
        end is not None and last <= trace.start_ns
    ):
        raise Error(
            f"the window lies outside the trace, which runs from {trace.start_ns} to "
            f"{trace.end_ns} ns. A bare number is a timestamp; for a time from the start of the "
            "trace, add a unit, as in 1.5s."
        )
    return max(first, trace.start_ns), min(last, trace.end_ns)


def _timestamp(trace: Trace, bound: int | str) -> int:
    if not isinstance(bound, str):
        return int(bound)
    if not (match := _BOUND.fullmatch(bound)):
        raise Error(
            f"{bound!r} is not a time. Write it like 1.5s, 200ms, 25% or a timestamp in ns."
        )
    number, unit = Fraction(match[1]), match[2]
    if unit is None:
        return round(number)
    scale = Fraction(trace.end_ns - trace.start_ns, 100) if unit == "%" else _NANOSECONDS[unit]
    return trace.start_ns + round(number * scale)
