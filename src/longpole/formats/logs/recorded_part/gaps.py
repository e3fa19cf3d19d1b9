"""The gaps between the windows of a long recording. native/target/log/pace.h explains them."""

from __future__ import annotations

import bisect

from longpole.formats.logs import windows
from longpole.formats.logs.control import ControlFile
from longpole.formats.logs.image import Thread
from longpole.formats.logs.kernel.file import KernelFile
from longpole.formats.logs.layout import Log
from longpole.formats.logs.waits.instants import add_sync
from longpole.formats.logs.windows import Windows
from longpole.ingest.builder import Builder
from longpole.log_format import Record
from longpole.model import events
from longpole.model.synchronisation import Signals, Space
from longpole.model.system import Process
from longpole.units import count

_LATEST_TIME = 2**61


def find(logs: list[Log], kernel: KernelFile | None) -> Windows:
    """Whoever ends a window logs the gap, and the watcher notes those that it hears of."""
    logged: list[tuple[int, int]] = []
    for log in logs:
        if len(rows := log.rows(Record.GAP)):
            ends = log.numbers(rows)
            logged.extend(zip((ends - log.payload[rows]).tolist(), ends.tolist(), strict=True))
    # One that was cut short is logged twice, and the earlier end holds.
    found = [*dict(sorted(logged, reverse=True)).items()]
    found += kernel.left_out[["start", "end"]].tolist() if kernel else []
    return windows.merged(gap for gap in found if 0 < gap[0] < gap[1] < _LATEST_TIME)


def describe(process: Process, gaps: Windows, control: ControlFile) -> None:
    """Say what was left out during its life."""
    start, end = process.start or 0, process.end or 0
    first = bisect.bisect_right(gaps, start, key=lambda gap: gap[1])
    process.gaps = gaps[first : bisect.bisect_left(gaps, (end, 0))]
    if 0 < control.calls_until < end:
        process.calls_until = control.calls_until
    if control.dropped_markers and control.markers_until < end:
        process.markers_until = control.markers_until


def add_starts(threads: list[Thread], builder: Builder) -> None:
    """A thread that began in a gap names its creator, in place of that one's signal."""
    latest: dict[int, int] = {}
    for thread in threads:  # They are in the order of their logs' starts.
        log = thread.log
        latest[log.header.tid] = thread.track
        rows = log.rows(Record.STARTED_BY)[:1]
        if len(rows) and (creator := latest.get(int(log.payload[rows[0]]))) is not None:
            starts = log.objects_in(Space.THREAD_START, Record.RECEIVE)[:1]
            number = log.payload[starts] % 2**48
            instant = add_sync(builder, creator, log.time[starts] - 1, events.SIGNAL)
            builder.add_instant_details(
                Signals.of(event=instant, space=Space.THREAD_START, number=number)
            )


def warn_of_markers(control: ControlFile, builder: Builder) -> None:
    if control.dropped_markers:
        since = (control.markers_until - control.origin) / 1e9
        builder.warn(
            "dropped_markers",
            f"{count(control.dropped_markers, 'marker')} were dropped, from {since:.3f} s after the "
            "start, to keep within --max-size. From then on, frequent markers were kept only in "
            "windows. Their counts and totals are lower bounds, and --marker is of those that were kept.",
        )
