"""What changed between two runs: on the critical path, and then in all."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from longpole.analysis import route as routes
from longpole.analysis import steps
from longpole.analysis.breakdown import outliers
from longpole.analysis.caveats import caveats
from longpole.analysis.dependencies import dependencies
from longpole.analysis.health import UNDERMINING, health
from longpole.analysis.names import shortened
from longpole.analysis.path_rows import Grouping, path_rows
from longpole.analysis.timeline import is_waiting, path_labels
from longpole.display import Displayed
from longpole.model.columns import F64, I64, expand_ranges, sum_by
from longpole.model.events import Kind
from longpole.model.trace import Trace
from longpole.model.units import duration, share, signed_duration
from longpole.notices import Notice

Key = tuple[str, str]
_GROUPINGS: tuple[Grouping, ...] = "kind", "name", "operator", "marker"
_MOST_CELLS = 20_000_000
_EXPLAINS, _STANDS_OUT = 0.8, 0.4
_INCIDENTAL = re.compile(r" at 0x[0-9a-f]+|(?<=\.py)\(\d+\)(?=: )")
"""An object's address, and the line number in PyTorch's name for a Python function."""
_VENDOR = re.compile(r"^(?:hip|cuda)(?=[A-Z])")


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    a_ns: int
    b_ns: int
    change_ns: int
    status: str
    """`new` or `vanished` if only one trace has the name at all, else `both`."""
    noise_ns: int | None
    """How large a change could be chance, where steps show that."""

    @property
    def remark(self) -> str:
        if self.status != "both":
            return self.status
        return (
            "noise"
            if self.noise_ns is not None and 0 < abs(self.change_ns) <= self.noise_ns
            else ""
        )


@dataclass(frozen=True)
class Diff(Displayed):
    basis: str
    """`step` if every time is a mean for one step, or `run`."""
    a_ns: int
    b_ns: int
    change_ns: int
    change_percent: float
    noise_ns: int | None
    a_steps: int
    b_steps: int
    verdict: str
    kinds: list[Change]
    rows: list[Change]
    operators: list[Change]
    markers: list[Change]
    """These four each split the change on the path, largest first."""
    names: list[Change]
    """Self times, on the path or off it, without waits."""
    warnings: list[Notice]


def diff(a: Trace, b: Trace, *, marker: str | None = None, per_step: bool = True) -> Diff:
    """How B differs from A. Where both have two steps or more, it is for one step."""
    found = [_step_edges(trace, marker) if per_step else None for trace in (a, b)]
    by_step = all(edges is not None for edges in found)
    first, second = (
        _Side(
            trace,
            edges if by_step else None,
            across_vendors=_vendors(a) ^ _vendors(b) == {"hip", "cuda"},
        )
        for trace, edges in zip((a, b), found, strict=True)
    )
    before, after = round(first.lengths.mean()), round(second.lengths.mean())
    noise = _noise(first.lengths, second.lengths)
    kinds, rows, operators, markers = (
        _changes(first, second, first.on_path[by], second.on_path[by], has_noise=by == "name")
        for by in _GROUPINGS
    )
    warnings = [
        Notice(w.code, f"{name}: {w.message}")
        for name, side in (("A", first), ("B", second))
        for w in side.warnings
    ]
    if any(edges is not None for edges in found) and not by_step:
        warnings.append(
            Notice("whole_runs", "Only one of the two has steps, so whole runs are compared.")
        )
    verdict = _amount(before, after, noise, by_step)
    if doubt := next((UNDERMINING[w.code] for w in warnings if w.code in UNDERMINING), None):
        verdict += f" What caused that cannot be said: {doubt}."
    elif abs(after - before) > (noise or 0):
        verdict += _cause(after - before, kinds, rows, [markers, operators], " per step" * by_step)
    return Diff(
        "step" if by_step else "run",
        before,
        after,
        after - before,
        100 * (after - before) / max(before, 1),
        noise,
        len(first.lengths) * by_step,
        len(second.lengths) * by_step,
        verdict,
        kinds,
        rows,
        operators,
        markers,
        _changes(first, second, first.totals, second.totals, has_noise=False),
        warnings,
    )


def _step_edges(trace: Trace, marker: str | None) -> I64 | None:
    """A step lasts until the next one starts. They are one thread's, as ranks take theirs together."""
    ranges = steps.find_steps(trace, marker).spans
    ranges = ranges[trace.spans.track[ranges] == trace.spans.track[ranges[:1]].sum()]
    if len(ranges) < 2:
        return None
    return np.append(trace.spans.start[ranges], trace.spans.end[ranges[-1]])


def _common_name(kind: str, name: str, across_vendors: bool) -> str:
    """Without what differs between any two runs, or between two vendors' names for one call."""
    if kind == str(Kind.MARKER):
        return re.sub(r"[ _#:=-]*\d+$", "", name) if steps.is_step_name(name) else name
    name = _INCIDENTAL.sub("", name)
    return _VENDOR.sub("[hip|cuda]", name) if across_vendors else name


def _vendors(trace: Trace) -> set[str]:
    return {match[0] for label in trace.labels if (match := _VENDOR.match(label.name))}


class _Side:
    def __init__(self, trace: Trace, edges: I64 | None, across_vendors: bool) -> None:
        found = dependencies(trace)
        route = routes.measured(found)
        self.warnings = health(trace) + found.warnings + caveats(trace, route)
        edges = (
            np.array([trace.start_ns, found.graph.time[found.graph.end]])
            if edges is None
            else edges
        )
        if outliers(np.diff(edges).tolist())[0]:
            edges = edges[1:]
            self.warnings.append(
                Notice("warm_up", "The first step is unlike the rest, and is left out.")
            )
        self.lengths = np.diff(edges).astype(float)
        self._route, self._edges = route.clipped(edges[0], edges[-1]), edges
        self._across_vendors = across_vendors
        self._keys = [self._key(str(x.kind), x.name) for x in path_labels(trace)]
        self.known = set(self._keys)
        self.on_path = {
            by: self._means((r.kind, r.name, r.path_ns) for r in path_rows(trace, self._route, by))
            for by in _GROUPINGS
        }
        spans = trace.spans
        inside = (spans.start >= edges[0]) & (spans.start <= edges[-1])
        own = sum_by(spans.label[inside], spans.self_ns[inside], len(trace.labels))
        own = (own * ~trace.labels_where(is_waiting)).tolist()
        self.totals = self._means(
            (str(x.kind), x.name, time) for x, time in zip(trace.labels, own, strict=True)
        )

    def _key(self, kind: str, name: str) -> Key:
        return kind, _common_name(kind, name, self._across_vendors)

    def _means(self, rows: Iterable[tuple[str, str, int]]) -> dict[Key, int]:
        totals: Counter[Key] = Counter()
        for kind, name, time in rows:
            totals[self._key(kind, name)] += time
        return {key: round(total / len(self.lengths)) for key, total in totals.items() if total}

    def by_step(self, keys: list[Key]) -> F64:
        """The time of each key on the path in each step."""
        route, edges, place = (
            self._route,
            self._edges,
            {key: index for index, key in enumerate(keys)},
        )
        part, step = expand_ranges(
            np.searchsorted(edges, route.start, "right") - 1, np.searchsorted(edges, route.end)
        )
        row = np.array([place.get(key, -1) for key in self._keys])[route.label[part]]
        time = np.minimum(route.end[part], edges[step + 1]) - np.maximum(
            route.start[part], edges[step]
        )
        table = np.zeros((len(keys) + 1, len(self.lengths)))
        np.add.at(table, (row, step), time)
        return table[:-1]


def _changes(
    a: _Side, b: _Side, before: Mapping[Key, int], after: Mapping[Key, int], has_noise: bool
) -> list[Change]:
    keys = sorted(
        before.keys() | after.keys(),
        key=lambda key: (-abs(after.get(key, 0) - before.get(key, 0)), key),
    )
    largest = keys[: has_noise * _MOST_CELLS // max(len(a.lengths), len(b.lengths))]
    noise = dict(zip(largest, map(_noise, a.by_step(largest), b.by_step(largest)), strict=True))
    return [
        Change(
            *key,
            before.get(key, 0),
            after.get(key, 0),
            after.get(key, 0) - before.get(key, 0),
            "both"
            if (key in a.known) == (key in b.known)
            else "new"
            if key in b.known
            else "vanished",
            noise.get(key),
        )
        for key in keys
    ]


def _noise(a: F64, b: F64) -> int | None:
    """Half of Welch's 95% interval for the difference of the means."""
    if min(len(a), len(b)) < 2:
        return None
    parts = [float(x.var(ddof=1)) / len(x) for x in (a, b)]
    if not sum(parts):
        return 0
    freedom = sum(parts) ** 2 / sum(
        part**2 / (len(x) - 1) for part, x in zip(parts, (a, b), strict=True)
    )
    # Within 2% of Student's t from one degree of freedom on.
    t = 1.96 + 2.4 / freedom + 2.6 / freedom**2 + 2 / freedom**3 + 3.75 / freedom**4
    return round(t * float(np.sqrt(sum(parts))))


def _amount(before: int, after: int, noise: int | None, by_step: bool) -> str:
    change, each = after - before, " per step" * by_step
    times = f"{duration(after)} against {duration(before)}"
    if not change:
        return f"B takes as long as A: {duration(after)}{each}."
    if noise is not None and abs(change) <= noise:
        return (
            f"No change beyond noise: {times}{each}, and steps vary enough for ±{duration(noise)}."
        )
    within = "" if noise is None else f" ± {duration(noise)}"
    lone = " One run of each cannot tell that from noise." * (noise is None)
    amount = f"{duration(abs(change))}{within} {'slower' if change > 0 else 'faster'}{each}"
    return f"B is {amount}, {share(abs(change), before)}: {times}.{lone}"


def _cause(
    change: int, kinds: list[Change], rows: list[Change], holders: list[list[Change]], each: str
) -> str:
    def largest(changes: list[Change]) -> Change:
        return max(changes, key=lambda row: row.change_ns * np.sign(change))

    top, kind = largest(rows), largest(kinds)
    found = [
        h for h in map(largest, holders) if h.name != top.name and not steps.is_step_name(h.name)
    ]
    # A name that only replaced another explains nothing. What holds the two shows the net change.
    if top.status != "both" and (lasting := [h for h in found if h.status == "both"]):
        top = largest(lasting)
    if top.change_ns / change < _STANDS_OUT:
        return (
            f" No one name explains it. The largest change by kind is {kind.name}: "
            f"{signed_duration(kind.change_ns)}{each}."
        )
    alike = (h for h in found if _EXPLAINS < h.change_ns / top.change_ns < 1 / _EXPLAINS)
    holder = next((h for h in alike if h is not top), None)
    name = shortened(top.name) + (f" in {shortened(holder.name)}" if holder else "")
    return f" The largest part on the path is {name}: {signed_duration(top.change_ns)}{each}."
