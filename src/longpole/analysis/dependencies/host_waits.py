"""Host calls that wait for the device.

A call waits from its start until the last work that it needs has ended. What is left of it is the
host's own time, and so is all of a call that found the device done. The edge is there even then,
because the call would wait if the host were faster.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from longpole.analysis.dependencies import rules
from longpole.analysis.dependencies.device_order import DRAIN, STEPS, WAIT, Device
from longpole.analysis.dependencies.rules import Role
from longpole.analysis.dependencies.runtime import TOLERANCE_NS, skew_notice
from longpole.analysis.dependencies.streams import Demands, Needs, Streams
from longpole.analysis.graph import Evidence, GraphBuilder
from longpole.analysis.timeline import Delay
from longpole.model.columns import (
    I64,
    NULL,
    Bool,
    expand_ranges,
    group_rows,
    join,
    last_before,
    max_by,
    pick,
    run_starts,
)
from longpole.model.trace import Notice
from longpole.model.units import count, duration
from longpole.native import loops

_LOOP_BODY_NS = 200_000
"""A loop that does more than this between its queries is working, not waiting."""
_FULL_QUEUE = 256
"""Launch queues hold about a thousand entries. With fewer than this in one, it is not full."""


def add(graph: GraphBuilder, streams: Streams, device: Device) -> list[Notice]:
    waits = _HostWaits(graph, streams, device)
    waits.add_synchronisation()
    waits.add_polling_loops()
    waits.add_blocking_copies()
    waits.add_full_queues()
    if not len(waits.too_early):
        return []
    most = int(waits.too_early.max())
    message = (
        f"{count(len(waits.too_early), 'synchronising call')} returned before the awaited work "
        f"ended, by up to {duration(most)}."
    )
    return [skew_notice(graph.trace, most, message)]


class _HostWaits:
    def __init__(self, graph: GraphBuilder, streams: Streams, device: Device) -> None:
        self.graph, self.streams, self.device = graph, streams, device
        self.runtime, self.spans, self.work = (
            streams.runtime,
            graph.trace.spans,
            streams.runtime.work,
        )
        self.too_early = np.zeros(0, np.int64)

    def add_synchronisation(self) -> None:
        runtime = self.runtime
        copies = runtime.calls_that(Role.COPIES)
        untraced_copies = copies[runtime.own_work(copies)[0] < 0]
        calls = np.union1d(
            runtime.calls_that(*rules.BLOCKING, Role.MAY_WAIT_FOR_DEVICE), untraced_copies
        )
        start, end = self.spans.start[calls], self.spans.end[calls]
        needs = self._needs(calls, start, end)
        is_late = self.work.end[needs.work] > end[needs.who] + TOLERANCE_NS
        is_sure = np.isin(runtime.role[calls[needs.who]], rules.BLOCKING) & (
            needs.evidence != Evidence.INFERRED
        )
        early = needs.take(is_late & is_sure)
        lead = max_by(early.who, self.work.end[early.work] - end[early.who], len(calls))
        self.too_early = lead[lead != NULL]
        # A call that only may wait, and returned before some of the work ended, waited for none.
        did_not_wait = np.isin(
            needs.who, needs.who[is_late & ~is_sure & (needs.evidence != Evidence.INFERRED)]
        )
        self._wait(calls, start, end, needs.take(is_sure | ~(is_late | did_not_wait)), WAIT)

    def add_polling_loops(self) -> None:
        """Queries in a row are a wait if the work ended between the first and the last of them."""
        calls = self.runtime.calls[self.runtime.role[self.runtime.calls] != Role.OTHER]
        subject = self.runtime.number(
            calls, [*rules.EVENT_ARGS, *rules.STREAM_ARGS, "event_record"]
        )
        caller = pick(self.spans.label, self.spans.parent[calls])
        begins = run_starts(self.spans.track[calls], self.spans.label[calls], subject, caller)
        begins |= self._work_before(calls) > _LOOP_BODY_NS
        is_poll = np.isin(self.runtime.role[calls], rules.POLLING)
        first, last = (
            np.flatnonzero(begins & is_poll),
            np.flatnonzero(np.roll(begins, -1) & is_poll),
        )
        start, end = self.spans.start[calls[first]], self.spans.end[calls[last]]
        needs = self._needs(calls[first], start, end)
        done_at = max_by(needs.who, self.work.end[needs.work], len(first))
        succeeded = done_at <= end
        last_failure = self.spans.start[calls[np.maximum(last - 1, first)]]
        is_loop = (last > first) & succeeded & (done_at > last_failure - TOLERANCE_NS)
        # One query that succeeds looks like a loop that had no need to go round. It is taken for one
        # unless its thread is seen going on after a failure, or a framework's allocator made it.
        track = self.spans.track[calls[first]]
        in_framework = self.graph.trace.labels_where(lambda label: label.category == "cpu_op")
        in_framework &= ~self.graph.trace.labels_where(rules.is_autograd)
        is_wait = is_loop | (last == first) & ~np.isin(track, track[~succeeded])
        needs = needs.take((is_wait & ~pick(in_framework, caller[first], False))[needs.who])
        self._wait(calls[first], start, end, _as(Evidence.INFERRED, needs), WAIT)

    def add_blocking_copies(self) -> None:
        """Such a call waits for the stream, starts its copy, and then waits for that."""
        runtime, work = self.runtime, self.work
        calls = np.unique(work.call[self.device.blocks])
        first, last = runtime.own_work(calls)
        is_pageable = runtime.trace.labels_where(lambda label: "Pageable" in label.name)
        is_sure = (runtime.role[calls] == Role.COPIES) | is_pageable[
            self.spans.label[work.span[first]]
        ]
        evidence = np.where(is_sure, Evidence.IMPLIED, Evidence.INFERRED)
        who = np.arange(len(calls))
        start, end = self.spans.start[calls], self.spans.end[calls]
        launch = work.start[first].clip(start, end)

        call, need = join(first, self.device.needs.who)
        across = self.device.needs.take(need)
        before = Needs.concat(
            [
                Needs.of(who=who, work=runtime.predecessor()[first], evidence=evidence),
                replace(across, who=call),
            ]
        )
        # Where queues stand in for streams, any of them may hold the stream's earlier work.
        is_queue = np.array([track.queue is not None for track in runtime.trace.tracks], bool)
        other = self._ended_during(calls, start, launch)
        other[~pick(is_queue, pick(work.track, other), False)] = -1
        before = Needs.concat([before, Needs.of(who=who, work=other, evidence=Evidence.INFERRED)])
        self._wait(calls, start, launch, before.take(before.work >= 0), DRAIN)
        self._wait(calls, launch, end, Needs.of(who=who, work=last, evidence=evidence), WAIT)

    def add_full_queues(self) -> None:
        """A launch into a full queue waits until earlier work makes room."""
        runtime, work = self.runtime, self.work
        own = np.flatnonzero(runtime.leads_launch() & ~self.device.blocks)
        own = own[np.unique(work.call[own], return_index=True)[1]]
        calls = work.call[own]
        start, end = self.spans.start[calls], self.spans.end[calls]
        freed = runtime.last_to_end(runtime.process_of(calls), end)
        depth = np.where(pick(work.track, freed) == work.track[own], own - freed, 0)
        duration = end - start
        # In a queue that is merely long, work ends during launches too, but does not slow them.
        usual = np.median(duration[depth < _FULL_QUEUE]) if (depth < _FULL_QUEUE).any() else 0
        stalled = (depth >= _FULL_QUEUE) & (pick(work.end, freed, NULL) > start + 2 * usual)
        needs = Needs.of(
            who=np.flatnonzero(stalled), work=freed[stalled], evidence=Evidence.INFERRED
        )
        self._wait(calls, start, end, needs, DRAIN)

    def _work_before(self, calls: I64) -> I64:
        """The traced time between each call and the one before it, sleeping aside."""
        sleeps = self.graph.trace.labels_where(
            lambda label: "sleep" in label.name or "yield" in label.name
        )
        so_far = np.cumsum(
            self.spans.self_ns * ~sleeps[self.spans.label] * (self.runtime.role == Role.NOT_RUNTIME)
        )
        return np.diff(so_far[calls], prepend=0)

    def _wait(self, calls: I64, start: I64, end: I64, needs: Needs, step: int) -> None:
        rows, who = np.unique(needs.who, return_inverse=True)
        calls, start, end = calls[rows], start[rows], end[rows]
        resume = max_by(who, self.work.end[needs.work], len(rows)).clip(start, end)
        targets = self.graph.add_waits(self.spans.track[calls], start, resume, STEPS * calls + step)
        sources = self.device.nodes_by(self.graph, self.runtime, needs.work, resume[who])
        is_unlaunched = self.work.call[needs.work] < 0
        evidence = np.where(is_unlaunched, Evidence.INFERRED, needs.evidence)
        self.graph.link(sources, targets[who], evidence, Delay.WAKE_UP.index(self.graph.trace))

    def _needs(self, calls: I64, start: I64, end: I64) -> Needs:
        """The work that each call waits for, or asks about, by its role."""
        role = self.runtime.role[calls]
        on_event = np.isin(role, [Role.WAITS_FOR_EVENT, Role.POLLS_EVENT])
        on_device = np.isin(role, [Role.WAITS_FOR_DEVICE, Role.MAY_WAIT_FOR_DEVICE])
        parts = []
        for chosen, demand in (
            (on_event, self._event_demands),
            (on_device, self._device_demands),
            (~on_event & ~on_device, self._stream_demands),
        ):
            rows = np.flatnonzero(chosen)
            demands = demand(calls[rows], start[rows], end[rows])
            parts.append(replace(demands, who=rows[demands.who]))
        return self.streams.needs(Demands.concat(parts))

    def _event_demands(self, calls: I64, start: I64, end: I64) -> Demands:
        demands = self.streams.event_demands(calls, end)
        # Without the event's identity, work that ended just as the call did is the better guess.
        work = self._ended_during(calls, start, end)
        better = (demands.evidence == Evidence.INFERRED) & (work >= 0)
        return replace(
            demands,
            stream=np.where(better, pick(self.work.track, work), demands.stream),
            time=np.where(better, pick(self.work.queued, work) + 1, demands.time),
        )

    def _stream_demands(self, calls: I64, start: I64, end: I64) -> Demands:
        stream = self.streams.handles.stream(calls)
        is_known = stream >= 0
        by_rule = self.runtime.role[calls] == Role.COPIES
        # On a process's only stream there is nothing to guess.
        is_only = (
            self._count_per_process(calls, np.flatnonzero(self.graph.trace.track_is_device)) == 1
        )
        return Demands.of(
            who=np.arange(len(calls)),
            stream=np.where(is_known, stream, self._likely_stream(calls, start, end)),
            time=start,
            deadline=end,
            evidence=np.select(
                [is_known & ~by_rule, is_known | is_only & self._stream_drained(calls, start, end)],
                [Evidence.RECORDED, Evidence.IMPLIED],
                Evidence.INFERRED,
            ),
        )

    def _device_demands(self, calls: I64, start: I64, end: I64) -> Demands:
        trace = self.graph.trace
        streams = np.flatnonzero(trace.track_is_device)
        agents = np.array([NULL if t.agent is None else t.agent for t in trace.tracks], np.int64)
        agent = self.streams.handles.agent(calls)
        is_known = agent != NULL
        devices = streams[group_rows(trace.track_process[streams], agents[streams])[0]]
        is_only = self._count_per_process(calls, devices) == 1
        only = pick(
            agents[devices],
            np.searchsorted(trace.track_process[devices], self.runtime.process_of(calls)).clip(
                max=len(devices) - 1
            ),
            NULL,
        )
        guess = np.where(is_only, only, pick(agents, self._likely_stream(calls, start, end), NULL))
        who, stream = self._streams_in_use(
            calls, np.where(is_known, agent, guess), agents[self.work.track]
        )
        evidence = np.where(is_known | is_only, Evidence.IMPLIED, Evidence.INFERRED)
        return Demands.of(
            who=who, stream=stream, time=start[who], deadline=end[who], evidence=evidence[who]
        )

    def _streams_in_use(self, calls: I64, agent: I64, work_agent: I64) -> tuple[I64, I64]:
        """For each call, the streams of its device that got work since its thread last drained that.

        Pairing every call with every stream would be quadratic where each request has a stream.
        """
        work, start, end = self.work, self.spans.start[calls], self.spans.end[calls]
        process = np.concatenate(
            [self.runtime.process_of(calls), self.graph.trace.track_process[work.track]]
        )
        device, work_device = np.split(
            group_rows(process, np.concatenate([agent, work_agent]))[1], [len(calls)]
        )
        known_by = np.where(work.call >= 0, work.queued, work.start)
        order = np.lexsort((known_by, work_device))

        def last_by(rows: I64, time: I64) -> I64:
            return loops.find_last(work_device[order], known_by[order], device[rows], time)

        every = np.arange(len(calls))
        drained_at = pick(
            loops.running_max(work_device[order], work.end[order]), last_by(every, start - 1), NULL
        )
        rows = np.flatnonzero(
            (drained_at <= end + TOLERANCE_NS) | (self.runtime.role[calls] == Role.WAITS_FOR_DEVICE)
        )
        _, waiter = group_rows(self.spans.track[calls[rows]], device[rows])
        since = pick(start[rows], last_before(waiter, rows, waiter, rows - 1), NULL + 1)
        before = last_by(rows, since - 1)
        first = np.where(before >= 0, before + 1, np.searchsorted(work_device[order], device[rows]))
        who, place = expand_ranges(first, last_by(rows, end[rows]) + 1)
        firsts, _ = group_rows(who, work.track[order[place]])
        return rows[who[firsts]], work.track[order[place[firsts]]].astype(np.int64)

    def _count_per_process(self, calls: I64, tracks: I64) -> I64:
        trace = self.graph.trace
        return np.bincount(trace.track_process[tracks], minlength=len(trace.processes))[
            self.runtime.process_of(calls)
        ]

    def _ended_during(self, calls: I64, start: I64, end: I64) -> I64:
        """The last work that ended during each call and was queued before it, or -1."""
        work = self.runtime.last_to_end(self.runtime.process_of(calls), end)
        fits = (pick(self.work.end, work, NULL) > start) & (pick(self.work.queued, work) < start)
        return np.where(fits, work, -1)

    def _likely_stream(self, calls: I64, start: I64, end: I64) -> I64:
        """The stream that ran dry during the call, or else the one that the thread last used."""
        work = self._ended_during(calls, start, end)
        following = np.where((work >= 0) & (work + 1 < len(self.work)), work + 1, -1)
        track = pick(self.work.track, work)
        has_more = (pick(self.work.track, following) == track) & (
            pick(self.work.call, following) >= 0
        )
        ran_dry = (work >= 0) & ~(has_more & (pick(self.work.queued, following) < start))
        return np.where(ran_dry, track, pick(self.work.track, self.runtime.last_launched(calls)))

    def _stream_drained(self, calls: I64, start: I64, end: I64) -> Bool:
        """Whether the thread's last work ended in time. If not, it waited on an unseen stream."""
        return pick(self.work.end, self.runtime.last_launched(calls), NULL) <= end + TOLERANCE_NS


def _as(evidence: Evidence, needs: Needs) -> Needs:
    return Needs.of(who=needs.who, work=needs.work, evidence=evidence)
