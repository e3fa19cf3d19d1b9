"""Deciding when the profiler runs.

What a program's steps are is known only as it goes on, and so is how many it makes. So the profiler
starts with the first call of a model, and each better window takes the place of the one before.
"""

from __future__ import annotations

import _thread
import os

from .profiler import Profiler
from .request import Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LATER_STEPS = 5
"""So many are timed after the window, to tell how much the profiler slowed it."""
_GROWING_SECONDS = 5
"""Memory that grows in fewer seconds than this is a model's or a library's, and not the events'."""


class Source:
    """What marks steps, from the least telling."""

    NONE, MODEL, MARKER, OPTIMISER = range(4)


class _Attempt:
    """One window, which a later one may replace."""

    def __init__(self, source: int, key: object, first: int, last: int, now: int) -> None:
        self.source, self.key, self.first, self.last = source, key, first, last
        self.thread, self.tid = _thread.get_ident(), _thread.get_native_id()
        self.edges = [now]
        """When it began, and when each step ended."""
        self.range_end = 0
        """Of the last range that was a step. If no other follows, its step ends there."""
        self.later: list[int] = []
        self.looked_at = self.growing_seconds = 0
        self.peak_at_start = self.peak = _peak_bytes()


class StepWatcher:
    def __init__(self, probe: Any, torch: Any, request: Request) -> None:
        self._probe, self._torch, self._request = probe, torch, request
        self.profiler = Profiler(probe, torch)
        self._counts: dict[object, int] = {}
        self._best = self._tried = Source.NONE
        """The most telling source that has been seen, and that has had a window."""
        self._seen: dict[int, int] = {}
        """The most steps of each source."""
        self._open: _Attempt | None = None
        self._kept: _Attempt | None = None
        self._is_awaited = False
        """Another thread makes steps, and cannot start the profiler while this window is open."""
        self._is_ending = False
        """A thread is saving a window. Another that began one meanwhile would mix their files."""
        self._facts: dict[str, object] = {}
        """For the launcher: see `Report` in ../report.py."""
        self.is_done = False

    @property
    def has_seen_steps(self) -> bool:
        return bool(self._counts)

    def torch_is_imported(self) -> None:
        self._report()
        if self._request.is_whole_run:
            self._begin_window()

    def leave_alone(self) -> None:
        if self._open:
            self._open = None
            self._probe.tick(False)
            with self.profiler.own_work():
                self.profiler.stop()
                self.profiler.discard()
                self._note_running(False)

    def begin(self, source: int, key: object) -> None:
        """A step begins: with a call or a range, or as an optimiser's step ends."""
        request = self._request
        if self.is_done or (request.marker and source != Source.MARKER) or not self._can_switch():
            return
        count = self._counts[key] = self._counts.get(key, 0) + 1
        number, window = count + (source == Source.OPTIMISER), self._open
        if request.is_whole_run:
            if not window and not self._kept:  # A forked rank did not import PyTorch itself.
                self._begin_window()
            return
        is_in_first = window and window.first == len(window.edges) == 1 and self._is_ours(window)
        if window and is_in_first and window.source < source == Source.OPTIMISER:
            self._tried = source
            window.source, window.key = source, key  # Nothing of an optimiser's begins step 1.
        self._best = max(self._best, source)
        if window and window.key == key:
            if self._is_ours(window):
                self._next_step(window)
        elif self._kept and self._kept.key == key:
            if self._is_ours(self._kept):
                self._time_later_step(self._kept)
        elif source == self._best:
            self._seen[source] = max(count, self._seen.get(source, 0))
            self._consider(source, key, number)

    def _consider(self, source: int, key: object, number: int) -> None:
        request, earlier = self._request, self._open or self._kept
        if self._is_ending:
            return
        if number >= request.first and source > self._tried:
            if self._open and not self._is_ours(self._open):
                self._is_awaited = True
                return
            self._end_window()
            last = request.last if number <= request.last else number + request.last - request.first
            self._begin_window(source, key, number, last)
        elif not earlier and request.is_default:
            self._begin_window()

    def marker_ends(self, name: object) -> None:
        window = self._open
        if not window or window.key != name or not self._is_ours(window):
            return
        window.range_end = self._probe.now()
        if window.first + len(window.edges) > window.last:
            self._next_step(window)

    def _next_step(self, window: _Attempt) -> None:
        self.profiler.end_range("step")
        window.edges.append(self._probe.now())
        number = window.first + len(window.edges) - 1
        if number > window.last:
            self._end_window()
        else:
            self.profiler.begin_step(number)

    def _time_later_step(self, window: _Attempt) -> None:
        if len(window.later) <= _LATER_STEPS:
            window.later.append(self._probe.now())
            if len(window.later) > _LATER_STEPS:
                self._report(later=window.later)
                self.is_done = window.source == Source.OPTIMISER or bool(self._request.marker)

    def _begin_window(
        self, source: int = Source.NONE, key: object = None, first: int = 0, last: int = 0
    ) -> None:
        """With no arguments, it has no steps and no end."""
        if self._torch.autograd._profiler_enabled():
            self.give_way()
            return
        with self.profiler.own_work():
            self._note_running(True)
            window = _Attempt(source, key, first, last, self._probe.now())
            self._open, self._tried, self._is_awaited = window, source, False
            self.profiler.start()
            self._probe.tick(True)
        window.edges[0] = self._probe.now()
        if window.key:
            self.profiler.begin_step(window.first)

    def _end_window(self, why: str = "") -> None:
        if window := self._open:
            self._is_ending, self._open = True, None
            try:
                self._save(window, why)
            finally:
                self._is_ending = False

    def _save(self, window: _Attempt, why: str) -> None:
        """One without a whole step is kept only for want of any other."""
        self._probe.tick(False)
        self.profiler.wait_for_device()
        end = self._probe.now()
        with self.profiler.own_work():
            self.profiler.stop()
            if window.range_end > window.edges[-1]:
                window.edges.append(window.range_end)
            steps = len(window.edges) - 1
            if steps or not self._kept:
                self._kept = window
                is_cut = 0 < steps <= window.last - window.first
                self._facts["later"] = []
                self._facts["window"] = {
                    "tid": window.tid,
                    "start": window.edges[0],
                    "end": window.edges[-1] if is_cut else end,
                    "first_step": window.first,
                    "edges": window.edges,
                    "cut_by": why,
                    **self.profiler.keep(),
                }
            else:
                self.profiler.discard()
            self._note_running(False)

    def tick(self) -> None:
        """Stop the profiler if it would use up memory, or if another thread needs it."""
        window, now = self._open, self._probe.now()
        if not window or now < window.looked_at + 9 * 10**8 or not self._is_ours(window):
            return
        peak = _peak_bytes()
        window.growing_seconds += peak > window.peak
        window.looked_at, window.peak = now, peak
        is_full = peak - window.peak_at_start > self._request.most_bytes
        if is_full and window.growing_seconds >= _GROWING_SECONDS and self._can_switch():
            self._end_window("memory")
        elif self._is_awaited and self._can_switch():
            self._end_window()

    def device_may_have_started(self) -> None:
        if self._is_ours(self._open) and self.profiler.lacks_device():
            self.before_fork()
            self.after_fork()

    def before_fork(self) -> None:
        """A child would inherit the profiler, and gather events for as long as it lives."""
        if self._is_ours(self._open):
            self.profiler.wait_for_device()
            with self.profiler.own_work():
                self.profiler.stop()

    def after_fork(self) -> None:
        if self._is_ours(self._open):
            with self.profiler.own_work():
                self.profiler.start()

    def give_way(self) -> None:
        """PyTorch has room for one profiler, and the program wants it."""
        if not self._facts.get("gave_way"):
            self.is_done = self._facts["gave_way"] = True
            if self._is_ours(self._open):
                self._end_window("profiler")
            self._report()

    def thread_ends(self) -> None:
        if (window := self._open) and self._is_ours(window):
            if window.source == Source.MODEL and len(window.edges) == 1:
                window.range_end = self._probe.now()  # A server gave this request a thread.
            self._end_window()

    def finish(self) -> None:
        if self._is_ours(self._open):
            self._end_window()
        self._probe.tick(False)
        if self.has_seen_steps:
            self._report(later=self._kept.later if self._kept else [])

    def fail(self, error: str) -> None:
        from contextlib import suppress

        self.is_done, self._open = True, None
        self._probe.tick(False)
        with suppress(Exception), self.profiler.own_work():
            self.profiler.stop()
        with suppress(OSError):
            self._note_running(False, error=error)

    def _note_running(self, is_running: bool, **facts: object) -> None:
        """Operators need the waits and states of their time, which a long recording would leave out."""
        self._probe.hold_window(is_running)
        self._report(is_running=is_running, **facts)

    def _report(self, **facts: object) -> None:
        self._facts |= facts | {"steps_seen": self._seen.get(self._best, 0)}
        self.profiler.write_report(self._facts)

    def _is_ours(self, window: _Attempt | None) -> bool:
        """Only the thread that started the profiler is profiled, and only it can stop that."""
        return window is not None and window.thread == _thread.get_ident()

    def _can_switch(self) -> bool:
        """A backward pass puts its thread's profiler back as it ends, and a capture cannot wait."""
        torch = self._torch
        if torch._C._current_graph_task_id() != -1:
            return False
        return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _peak_bytes() -> int:
    descriptor = os.open("/proc/self/status", os.O_RDONLY)
    try:
        return 1024 * int(os.read(descriptor, 1 << 16).partition(b"VmHWM:")[2].split()[0])
    finally:
        os.close(descriptor)
