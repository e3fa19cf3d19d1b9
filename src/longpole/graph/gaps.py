"""The gaps of a long recording, in which waits and states were left out, and what stands for them.

Each gap ends when a timer says so, whatever the program is doing. So the moments after it are a fair
sample of the run, and their time is stretched to fill it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from longpole.columns.arrays import expand_ranges, max_by, min_by, pick, run_starts
from longpole.columns.dtypes import F64, I64, Bool, Ints
from longpole.graph.activity import Activity, PathState
from longpole.graph.delays import Delay
from longpole.graph.threads.stretches import Stretches
from longpole.model.derived import once_per_trace
from longpole.model.trace import Trace
from longpole.runtimes import roles
from longpole.runtimes.meanings import Role


@dataclass(frozen=True, eq=False)
class WindowGaps:
    start: I64
    end: I64
    """In order, and within the trace."""
    first: int
    last: int
    """The trace's extent."""
    switching: Stretches
    """When PyTorch's profiler was started or stopped, on any track."""

    def __len__(self) -> int:
        return len(self.start)

    def era(self, time: I64) -> I64:
        """Windows and gaps are numbered in turn, so a gap's number is odd."""
        return np.asarray(np.searchsorted(self._edges, time, "right"))

    def hold(self, time: I64) -> Bool:
        return np.asarray(self.era(time) % 2 == 1)

    def contain(self, start: I64, end: I64) -> Bool:
        """Whether each stretch lies within one gap."""
        return np.asarray(self.hold(start) & (self.era(start) == self.era(end)))

    def time_in(self, start: I64, end: I64) -> I64:
        """How much of each stretch is in gaps."""
        if not len(self):
            return np.zeros(len(start), np.int64)
        whole = Stretches.of(track=0, start=self.start, end=self.end)
        return whole.between(np.zeros(len(start), np.int32), start, end)

    def time_outside(self, start: I64, end: I64) -> I64:
        """How much of each stretch is in windows."""
        return end - start - self.time_in(start, end)

    def weight(self, start: I64, end: I64) -> F64:
        """For how many times its own length each stretch stands. In a gap that is 0."""
        end = np.maximum(end, start + 1)
        return np.asarray((self._so_far(end) - self._so_far(start)) / (end - start))

    def stood_for(self, start: I64, end: I64) -> I64:
        """The time that each stretch stands for. Without gaps, that is its own."""
        if not len(self):
            return end - start
        return np.round((end - start) * self.weight(start, end)).astype(np.int64)

    def estimate(self, stretches: Stretches, track: Ints, start: I64, end: I64) -> I64:
        """As `Stretches.between`, of the time that they stand for."""
        if not len(self):
            return stretches.between(track, start, end)
        times = stretches.start, stretches.end, start, end
        own_start, own_end, start, end = (self._so_far(time).astype(np.int64) for time in times)
        return Stretches(stretches.track, own_start, own_end).between(track, start, end)

    def _so_far(self, time: I64) -> F64:
        """The time that all before each moment stands for."""
        return np.asarray(np.interp(time - self.first, *self._clock))

    @cached_property
    def _edges(self) -> I64:
        return np.stack([self.start, self.end], 1).ravel()

    @cached_property
    def _stand_ins(self) -> tuple[I64, I64]:
        """For each gap: the start of the next window, if that is a fair sample, or else the end of the last.

        It is none at the very end of the run, or where a profiler starts. A window lasts for so many
        events, so one in which the program stalled is long. Only as much of it counts as the gap
        and the window before it had, or the stall would fill the gap too.
        """
        opens, closes = np.append(self.first, self.end), np.append(self.start, self.last)
        before, after = (closes - opens)[:-1].clip(min=1), (closes - opens)[1:]
        length = np.minimum(before, self.end - self.start)
        looks_back = after < (length // 4).clip(min=1)
        looks_back[:-1] = False
        reach = self.end + np.minimum(length, after)
        looks_back |= self.switching.between(np.zeros(len(self), np.int32), self.end, reach) > 0
        length = np.minimum(length, np.where(looks_back, np.median(before), after))
        start = np.where(looks_back, self.start - length, self.end).astype(np.int64)
        return start, start + length.astype(np.int64)

    @cached_property
    def _clock(self) -> tuple[I64, F64]:
        """Moments since the start, and the time that all before each stands for."""
        start, end = self._stand_ins
        pace = (self.end - self.start) / (end - start)
        time = np.concatenate([[self.first, self.last + 1], self.start, self.end, start, end])
        ones = np.ones(len(self))
        change = np.concatenate([[1, 0], -ones, ones, pace, -pace])
        order = np.argsort(time, kind="stable")
        time, slope = time[order] - self.first, np.cumsum(change[order]).round(6).clip(min=0)
        return time, np.concatenate([[0], np.cumsum(np.diff(time) * slope[:-1])])


@once_per_trace
def gaps_of(trace: Trace) -> WindowGaps:
    """Those of all processes together. Most traces have none."""
    every = {gap for process in trace.processes for gap in process.gaps}
    start, end = np.array(list(every), np.int64).reshape(-1, 2).T
    first, last = (trace.start_ns, trace.end_ns) if every else (0, 0)
    start, end = start.clip(min=first + 1), end.clip(max=last)
    start, end = start[start < end], end[start < end]
    union = _union(start, end)
    own = trace.spans.take(roles.spans_with(trace, Role.PROFILERS_WORK) if every else slice(0))
    return WindowGaps(union.start, union.end, first, last, _union(own.start, own.end))


def _union(start: I64, end: I64) -> Stretches:
    return Stretches.covering(np.zeros(len(start), np.int32), start, end)


def paused_in_gaps(activity: Activity, trace: Trace, signalled: I64) -> Activity:
    """A thread whose waits were left out must not seem to have worked.

    `signalled` has the waits that were woken in a gap. What is left of those was for a core.
    """
    if not len(gaps := gaps_of(trace)):
        return activity
    count, is_later = len(trace.tracks), ~run_starts(activity.track)
    own, start = activity.track[is_later], activity.start[is_later]
    first = np.searchsorted(gaps.end, min_by(own, start, count), "right")
    stop = np.searchsorted(gaps.start, max_by(own, start, count), "right")
    track, gap = expand_ranges(first, np.maximum(first, stop))
    activity = activity.split(
        np.tile(track, 2).astype(np.int32), np.append(gaps.start[gap], gaps.end[gap])
    )
    era = gaps.era(activity.start)
    is_paused = activity.end <= pick(gaps.end, np.where(era % 2 == 1, era // 2, -1), 0)
    cases = [is_paused, np.isin(activity.span, signalled) & (activity.state != PathState.RUNNING)]
    labels = [Delay.PAUSED.index(trace), Delay.CORE.index(trace)]
    states = [np.uint8(PathState.UNKNOWN), np.uint8(PathState.RUNNABLE)]
    return replace(
        activity,
        label=np.select(cases, labels, activity.label).astype(np.int32),
        state=np.select(cases, states, activity.state),
        stack=np.where(is_paused, -1, activity.stack).astype(np.int32),
        sample=np.where(is_paused, -1, activity.sample).astype(np.int32),
    )
