"""The links between spans that no reader has to work out: parents, self times and launches."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from longpole.model.columns import I32, I64, U8, Bool, locate_rows, pick, sum_by
from longpole.model.events import DETACHED, SUSPENDED, Kind, Spans
from longpole.native import loops


def stacked_rows(spans: Spans, track_is_device: Bool) -> I64:
    """The spans that are part of a thread's call stack."""
    return np.flatnonzero(~track_is_device[spans.track] & (spans.flags & DETACHED == 0))


def nest(spans: Spans, track_is_device: Bool) -> Spans:
    """Fill in parents and self times. Device work never nests, even where it overlaps."""
    rows = stacked_rows(spans, track_is_device)
    track, start, end = spans.track[rows], spans.start[rows], spans.end[rows]
    parent = np.full(len(spans), -1, np.int32)
    parent[rows] = pick(rows, loops.find_parents(track, end))
    # A track's last piece has no owner, so no owned piece reaches into the next track.
    _, piece_start, owner = loops.flatten(track, start, end)
    owned = owner[:-1] >= 0
    self_ns = spans.end - spans.start
    self_ns[rows] = sum_by(owner[:-1][owned], np.diff(piece_start)[owned], len(rows))
    self_ns[spans.flags & SUSPENDED != 0] = 0
    return replace(spans, parent=parent, self_ns=self_ns)


def link_launches(spans: Spans, kind: U8, track_process: I32, track_is_device: Bool) -> Spans:
    """Join device work to the call of the same process that has its correlation id.

    Where rocprofv3 traces markers but no calls, that is the enclosing marker.
    """
    correlated = spans.correlation != 0
    work = np.flatnonzero(correlated & track_is_device[spans.track])
    if not len(work):
        return spans
    calls = np.flatnonzero(correlated & (kind[spans.label] <= Kind.MARKER))
    # A graph's own record has its launch's id too.
    calls = calls[np.argsort(spans.flags[calls] & DETACHED, kind="stable")]
    keys, wanted = ((track_process[spans.track[r]], spans.correlation[r]) for r in (calls, work))
    launch = np.full(len(spans), -1, np.int32)
    launch[work] = pick(calls, locate_rows(keys, wanted))
    return replace(spans, launch=launch)
