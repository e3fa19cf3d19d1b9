"""Deriving the dependency graph from a trace, by running each of the rules."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from longpole.columns.dtypes import I32, I64, Bool
from longpole.errors import Error
from longpole.graph.activity import Activity
from longpole.graph.builder import GraphBuilder
from longpole.graph.delays import Delay, path_labels
from longpole.graph.doubts import Doubts
from longpole.graph.edges import Graph
from longpole.graph.gaps import paused_in_gaps
from longpole.graph.gpu.runtime import Runtime
from longpole.graph.gpu.streams import Streams
from longpole.graph.polls import rule as polling
from longpole.graph.rules import (
    autograd,
    collective_workers,
    device_order,
    endings,
    hand_offs,
    host_waits,
    kernel_wake_ups,
    launchers,
    lifetimes,
    native_pools,
    ranks,
    reused_ids,
    spinning,
    wake_ups,
)
from longpole.graph.rules.thread_events import thread_events
from longpole.graph.tasks import rule as tasks
from longpole.graph.tasks.workers import charged_to_tasks
from longpole.graph.threads.blocks import Scheduling
from longpole.graph.threads.charges import charged
from longpole.graph.threads.pieces import in_detail
from longpole.graph.threads.queueing import queued_times
from longpole.graph.unseen import rule as unseen_waits
from longpole.model.derived import once_per_trace
from longpole.model.events import Kind
from longpole.model.system import TrackKind
from longpole.model.trace import Trace
from longpole.notices import Notice
from longpole.units import count


@dataclass(frozen=True, eq=False)
class Dependencies:
    """A trace's graph, and what it takes to name the time along its edges."""

    activity: Activity
    graph: Graph
    warnings: list[Notice]
    queued: I64
    """By edge: the part of a delay in which its thread waited for a core."""
    doubts: Doubts
    loops: tasks.Loops
    span_label: I32
    core_label: int
    """That of waiting for a core."""
    is_launch: Bool
    """By label."""
    is_stream: Bool
    """By track."""
    lateness: tuple[int, ...]
    """How late the last track ends. Among a job's shards, the run ends in the one with the largest."""


@once_per_trace
def dependencies(trace: Trace) -> Dependencies:
    """The graph of a trace."""
    require_events(trace)
    return derive(trace, ranks.add)


def require_events(trace: Trace) -> None:
    if trace.is_empty:
        source = trace.processes[0].source if trace.processes else "the trace"
        raise Error(f"{source} holds no events, so it has no path. Record again with tracing on.")


def derive(
    trace: Trace, add_ranks: Callable[[GraphBuilder, Runtime], None], run_end: int | None = None
) -> Dependencies:
    """Run the rules.

    A shard of a job cannot see the other ranks, so it passes its own `add_ranks` and the job's
    `run_end`.
    """
    activity, graph = Activity.of(trace), GraphBuilder(trace)
    runtime = Runtime(trace)
    device, warnings = _add_devices(graph, Streams(runtime))
    threads, sync = Scheduling(trace), thread_events(trace, launchers.add(graph))
    reused_ids.add(graph, threads, sync)
    served, sync = native_pools.settle(activity, threads, sync)
    usual_wake_up, explained = wake_ups.add(graph, sync, threads)
    hand_offs.add(graph, activity, sync, threads, usual_wake_up)
    loops = tasks.add(graph, activity, sync, threads, explained)
    autograd.add(graph, runtime, activity)
    collective_workers.add(graph, activity)
    add_ranks(graph, runtime)
    host_waits.add_silent(graph, runtime, device, activity)
    activity = charged_to_tasks(trace, charged(in_detail(activity, threads), threads, served))
    activity = paused_in_gaps(activity, trace, wake_ups.signalled_in_gaps(trace, sync, explained))
    if len(trace.thread_states):  # These come last, and deal with the waiting that is left.
        doubts = Doubts.concat(
            [
                kernel_wake_ups.add(graph, threads, explained),
                polling.add(graph, threads, sync),
                spinning.add(graph, threads, activity),
                endings.doubt_joins(graph, threads, sync),
            ]
        )
        endings.add_kills(graph, threads)
    else:
        doubts = polling.add(graph, threads, sync)
    doubts = Doubts.concat([doubts, unseen_waits.add(graph, activity)])
    end, lateness = lifetimes.add(graph, runtime, run_end)
    del runtime, device, sync  # Building the graph is the peak of memory.
    built = graph.build(end)
    return Dependencies(
        activity=activity,
        graph=built,
        warnings=warnings + _contradictions(built),
        queued=queued_times(built, threads),
        doubts=Doubts.concat([doubts, loops.doubts]),
        loops=loops,
        span_label=trace.spans.label,
        core_label=Delay.CORE.index(trace),
        is_launch=np.array([label.kind is Kind.LAUNCH for label in path_labels(trace)]),
        is_stream=trace.tracks_of(TrackKind.STREAM),
        lateness=lateness,
    )


def _contradictions(graph: Graph) -> list[Notice]:
    message = (
        f"Left out: {count(graph.contradicted, 'dependency', 'dependencies')} that the recorded "
        "times contradict. The clocks are too coarse, or disagree."
    )
    if not graph.contradicted:
        return []
    return [
        Notice("contradicted_dependencies", message).sized(graph.contradicted / len(graph.time))
    ]


def _add_devices(
    graph: GraphBuilder, streams: Streams
) -> tuple[device_order.DeviceNodes, list[Notice]]:
    device = device_order.add(graph, streams)
    return device, host_waits.add(graph, streams, device)
