"""Unwinding only some of the samples from times in which they tell little.

The stacks of a large import are hundreds of frames deep and all differ. They would take longer to
unwind, name and store than the import took to run, and its traced calls say where its time went.
"""

from __future__ import annotations

import bisect
from collections import Counter

import numpy as np

from longpole.columns.dtypes import I64

_STRIDE = 8


class Thinning:
    def __init__(self) -> None:
        self._edges: dict[int, list[int]] = {}
        """By track: the start and the end of each such time, in order."""
        self._seen = Counter[int]()

    def add(self, track: int, start: I64, end: I64) -> None:
        """The times are in order, and after any that the track has already."""
        self._edges.setdefault(track, []).extend(np.column_stack([start, end]).ravel().tolist())

    def weight(self, track: int, time: int) -> int:
        """For how many samples the track's next one stands, or 0 if it is to be left out."""
        if bisect.bisect_right(self._edges.get(track, ()), time) % 2 == 0:
            return 1
        self._seen[track] += 1
        return _STRIDE if self._seen[track] % _STRIDE == _STRIDE // 2 else 0
