"""Statistics of durations by group, exact where they are integers."""

from __future__ import annotations

import numpy as np

from longpole.model.columns import F64, I64, SIDES, Ints, pick, sum_by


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


def medians(group: Ints, values: I64, groups: int) -> I64:
    """The lower median of each group, which is one of its values. 0 for an empty one."""
    order = np.lexsort((values, group))
    first, stop = (np.searchsorted(group[order], np.arange(groups), side) for side in SIDES)
    return pick(values, pick(order, np.where(stop > first, (first + stop - 1) // 2, -1)), 0)
