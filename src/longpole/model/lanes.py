"""Laying spans out for formats in which those of one row must nest. No time is ever altered."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from longpole.model.columns import I64, Bool, Ints, group_rows, pick
from longpole.model.events import DETACHED
from longpole.model.trace import Trace
from longpole.native import loops


@dataclass(frozen=True, eq=False)
class Lanes:
    """A row is split into as many lanes as its spans need. Lanes are numbered over all rows."""

    lane: I64
    """By span."""
    row: I64
    place: I64
    """By lane: its row, and its number within that. Number 0 is the row's own."""
    span: I64
    enters: Bool
    """By step: each span is entered and left. Steps go lane by lane, and in time within each."""


def lay_out(row: Ints, start: I64, end: I64, nests: Bool, apart: Bool) -> Lanes:
    """Spans that are `apart` never use a row's own lane. Those that nest may lie inside each other."""
    group = 2 * row.astype(np.int64) + apart
    order = np.lexsort((-end, start, group))
    level, holder = np.empty((2, len(order)), np.int64)
    level[order], inner = loops.assign_lanes(group[order], start[order], end[order], nests[order])
    holder[order] = pick(order, inner)
    firsts, lane = group_rows(group, level)

    by_lane = order[np.argsort(lane[order], kind="stable")]
    position = np.empty(len(order), np.int64)
    position[by_lane] = np.arange(len(order))
    steps = loops.enter_and_leave(pick(position, holder[by_lane]))
    lane_row = row[firsts].astype(np.int64)
    first_lane = np.searchsorted(lane_row, lane_row)
    place = np.arange(len(firsts)) - first_lane + apart[firsts][first_lane]
    return Lanes(lane, lane_row, place, by_lane[np.where(steps < 0, ~steps, steps)], steps >= 0)


def lanes_of(trace: Trace, row: Ints) -> Lanes:
    """The trace's spans, given the row of each. Device work never nests."""
    spans = trace.spans
    nests = ~trace.track_is_device[spans.track]
    return lay_out(row, spans.start, spans.end, nests, spans.flags & DETACHED != 0)
