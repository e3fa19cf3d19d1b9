"""Statistics of durations by group, exact where they are integers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from longpole.model.columns import F64, I64, SIDES, Ints, pick, sum_by


@dataclass(frozen=True)
class Figures:
    calls: int
    total_ns: int
    min_ns: int
    max_ns: int
    median_ns: int
    p90_ns: int
    p95_ns: int
    p99_ns: int
    mean_ns: float
    stddev_ns: float


def totals(group: Ints, values: I64, groups: int) -> list[int]:
    """Sums as Python integers. Many long spans can pass 64 bits, but their halves cannot."""
    high, low = sum_by(group, values >> 32, groups), sum_by(group, values & 0xFFFFFFFF, groups)
    return [(upper << 32) + lower for upper, lower in zip(high.tolist(), low.tolist(), strict=True)]


def deviations(group: Ints, values: I64, smallest: I64) -> F64:
    """Sample standard deviations, 0 for a single value.

    Taking off each group's smallest value first keeps small differences between large values.
    """
    calls = np.bincount(group, minlength=len(smallest))
    excess = (values - smallest[group]).astype(float)
    excess -= (np.bincount(group, excess, len(smallest)) / calls.clip(min=1))[group]
    return np.asarray(
        np.sqrt(np.bincount(group, excess**2, len(smallest)) / (calls - 1).clip(min=1))
    )


def percentiles(group: Ints, values: I64, groups: int, *percents: int) -> list[I64]:
    """For each group, its smallest value with that share at or below it. 0 for an empty one."""
    order = np.lexsort((values, group))
    first, stop = (np.searchsorted(group[order], np.arange(groups), side) for side in SIDES)
    places = (
        first + (((stop - first) * percent + 99) // 100 - 1).clip(min=0) for percent in percents
    )
    return [pick(values, pick(order, np.where(stop > first, place, -1)), 0) for place in places]


def medians(group: Ints, values: I64, groups: int) -> I64:
    """The lower median of each group."""
    return percentiles(group, values, groups, 50)[0]


def figures(group: Ints, values: I64, groups: int) -> list[Figures]:
    calls, sums = np.bincount(group, minlength=groups).tolist(), totals(group, values, groups)
    ranked = percentiles(group, values, groups, 0, 100, 50, 90, 95, 99)
    means = [total / max(count, 1) for total, count in zip(sums, calls, strict=True)]
    columns = [column.tolist() for column in ranked] + [
        means,
        deviations(group, values, ranked[0]).tolist(),
    ]
    return [Figures(*row) for row in zip(calls, sums, *columns, strict=True)]
