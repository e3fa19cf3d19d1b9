"""Turning TSC readings into CLOCK_BOOTTIME, by the pairs of both that the logs hold."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from longpole.formats.logs.layout import Log, Record
from longpole.model.columns import I64

_CLOSEST_PAIRS_NS = 1_000_000
"""A pair is off by some tens of nanoseconds. Between close pairs, that would bend durations."""


def convert(logs: list[Log]) -> None:
    """All logs of a host share one increasing map, so the order of their events is kept."""
    hosts = defaultdict(list)
    for log in logs:
        if log.header.uses_tsc:
            hosts[log.header.boot].append(log)
    for host_logs in hosts.values():
        ticks, times = _pairs(host_logs)
        for log in host_logs:
            log.time = _interpolate(log.time, ticks, times)
            stop_time = _interpolate(np.array([log.header.stop_time]), ticks, times)
            log.header = log.header._replace(stop_time=int(stop_time[0]))


def _pairs(logs: list[Log]) -> tuple[I64, I64]:
    rows = [(log, log.rows(Record.CLOCK)) for log in logs]
    ticks = np.concatenate([log.time[at] for log, at in rows])
    times = np.concatenate([log.payload[at] + log.header.image for log, at in rows])
    order = np.argsort(ticks)
    pairs = list(zip(ticks[order].tolist(), times[order].tolist(), strict=True))
    kept = pairs[:1] or [(0, logs[0].header.image)]
    for tick, time in pairs:
        if tick > kept[-1][0] and time >= kept[-1][1] + _CLOSEST_PAIRS_NS:
            kept.append((tick, time))
    if len(kept) == 1:
        # With no second pair, the process died within microseconds, and any rate will do.
        is_later = pairs and pairs[-1][0] > kept[0][0] and pairs[-1][1] > kept[0][1]
        kept.append(pairs[-1] if is_later else (kept[0][0] + 2500, kept[0][1] + 1000))
    columns = np.array(kept, np.int64)
    return columns[:, 0], columns[:, 1]


def _interpolate(readings: I64, ticks: I64, times: I64) -> I64:
    rates = np.diff(times) / np.diff(ticks)
    overall = (times[-1] - times[0]) / (ticks[-1] - ticks[0])
    following = np.searchsorted(ticks, readings, "right")
    base = (following - 1).clip(min=0)
    elapsed = (readings - ticks[base]) * np.concatenate([[overall], rates, [overall]])[following]
    # Slots that hold text instead of a time come through here too, and may be out of any range.
    return np.asarray(times[base] + elapsed.clip(-(2.0**61), 2.0**61).astype(np.int64))
