"""Threads and processes that wait for each other, from the signals that longpole's probes record."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from longpole.analysis.dependencies.device_order import STEPS
from longpole.analysis.graph import Evidence, GraphBuilder
from longpole.analysis.timeline import Delay
from longpole.model import events
from longpole.model.columns import (
    I64,
    Bool,
    Ints,
    expand_ranges,
    group_rows,
    join,
    pick,
    run_starts,
    sum_by,
)
from longpole.model.trace import Trace
from longpole.native import loops

_SATURATED = 0.05
"""A lock that threads wait for during this share of the run sets their order, not just delays them."""
_SIGNALLING_FILES = "/threading.py", "/queue.py", "/concurrent/futures/thread.py"


@dataclass(frozen=True, eq=False)
class _Signals:
    """Sorted by object, then time."""

    key: I64
    time: I64
    track: I64

    def latest(self, key: Ints, time: I64) -> I64:
        return loops.find_last(self.key, self.time, key, time)


def add(graph: GraphBuilder) -> None:
    trace = graph.trace
    waits = trace.spans_where(lambda label: label.category == events.WAIT)
    sent, received = sync_instants(trace, events.SIGNAL), sync_instants(trace, events.RECEIVE)
    awaited = trace.argument(trace.span_args, waits, ["object"])
    objects = trace.argument(trace.instant_args, np.concatenate([sent, received]), ["object"])
    tracks = np.concatenate(
        [trace.instants.track[sent], trace.instants.track[received], trace.spans.track[waits]]
    )
    keys = _object_keys(trace, np.concatenate([objects, awaited]), tracks)
    sent_key, received_key, wait_key = np.split(keys, [len(sent), len(objects)])

    order = np.lexsort((trace.instants.time[sent], sent_key))
    signals = _Signals(
        sent_key[order], trace.instants.time[sent[order]], tracks[order].astype(np.int64)
    )
    wake_up = _add_waits(graph, signals, waits, wait_key, awaited)
    _add_receives(graph, signals, received, received_key, objects[len(sent) :], wake_up)


def sync_instants(trace: Trace, name: str) -> I64:
    wanted = trace.labels_where(lambda label: (label.category, label.name) == (events.SYNC, name))
    return np.flatnonzero(wanted[trace.instants.label])


def _object_keys(trace: Trace, objects: Ints, tracks: Ints) -> I64:
    hosts: dict[object, int] = {}
    host = np.array([hosts.setdefault(p.host, len(hosts)) for p in trace.processes], np.int64)
    process = trace.track_process[tracks]
    is_shared = trace.texts_where(objects, lambda text: text.startswith("/"))
    return group_rows(objects, np.where(is_shared, host[process], process))[1]


def _add_waits(graph: GraphBuilder, signals: _Signals, waits: I64, key: I64, objects: Ints) -> int:
    """Return the usual time from a signal to the waiter's going on."""
    trace, spans = graph.trace, graph.trace.spans
    track, end = spans.track[waits], spans.end[waits]
    start = _start_of_retries(
        trace, waits, trace.texts_where(objects, events.TIMEOUT.__eq__), signals
    )
    signal = signals.latest(key, end)
    sent_at = pick(signals.time, signal, trace.start_ns)
    # An address is reused, so only a signal during the wait counts. A thread ends just once.
    is_address = trace.texts_where(objects, lambda text: text.startswith("0x"))
    blocked = sent_at >= start
    matched = (signal >= 0) & (pick(signals.track, signal) != track) & (blocked | ~is_address)

    lent = matched & blocked & _is_passing_contention(trace, waits, key)
    _lend(graph, signals, waits[lent], start[lent], key[lent], signal[lent])
    rows = np.flatnonzero(matched & ~lent)
    resume = graph.add_waits(track[rows], start[rows], end[rows], STEPS * waits[rows])
    _link(graph, signals, signal[rows], resume, Delay.WAKE_UP.index(trace), 0)
    delays = (end - sent_at)[matched & blocked]
    return int(np.median(delays)) if len(delays) else 0


def _start_of_retries(trace: Trace, waits: I64, timed_out: Bool, signals: _Signals) -> I64:
    """A wait that times out and is at once tried again is one wait, not a delay of fixed length."""
    spans = trace.spans
    track, start, end = spans.track[waits], spans.start[waits], spans.end[waits]
    order = np.lexsort((signals.time, signals.track))
    sent_so_far = loops.find_last(signals.track[order], signals.time[order], track, start)
    is_prompt = start - np.roll(end, 1) <= np.roll(end - start, 1) // 10
    is_retry = (
        ~run_starts(track, spans.label[waits], sent_so_far) & np.roll(timed_out, 1) & is_prompt
    )
    return np.asarray(start[~is_retry][np.cumsum(~is_retry) - 1])


def _is_passing_contention(trace: Trace, waits: I64, key: I64) -> Bool:
    """Waits for a lock that is mostly free. In a changed run, the threads might not even meet."""
    spans = trace.spans
    is_python = trace.labels_where(lambda label: label.category == events.PYTHON)
    signalling = trace.labels_where(
        lambda label: (
            label.name.startswith("SimpleQueue.")
            or (
                label.file.endswith(_SIGNALLING_FILES)
                and label.name.rpartition(".")[2]
                in ("wait", "join", "_wait_for_tstate_lock", "_shutdown")
            )
        )
    )
    inner = spans.parent[waits].astype(np.int64)
    caller = np.where(
        pick(is_python, pick(spans.label, inner), False), inner, pick(spans.parent, inner)
    )
    labels = pick(spans.label, inner), pick(spans.label, caller)
    is_lock = (
        pick(is_python, labels[1], False)
        & ~pick(signalling, labels[0], False)
        & ~pick(signalling, labels[1], False)
    )
    is_lock &= trace.labels_where(lambda label: label.name == "sem_wait")[spans.label[waits]]
    waited = sum_by(key, (spans.end - spans.start)[waits] * is_lock, key.max(initial=0) + 1)
    return np.asarray(is_lock & (waited[key] < _SATURATED * (trace.end_ns - trace.start_ns)))


def _lend(
    graph: GraphBuilder, signals: _Signals, waits: I64, start: I64, key: I64, last: I64
) -> None:
    """Fill each wait with the work of those who held the lock meanwhile, and tie it to nothing."""
    trace = graph.trace
    track, order = trace.spans.track[waits], STEPS * waits
    before = signals.latest(key, start - 1)
    wait, signal = expand_ranges(
        np.where(before >= 0, before + 1, np.searchsorted(signals.key, key)), last + 1
    )
    graph.add_nodes(track, start, order)
    graph.add_nodes(track[wait], signals.time[signal], order[wait], runs_on=signals.track[signal])
    graph.add_nodes(track, trace.spans.end[waits], order, label=Delay.WAKE_UP.index(trace))


def _add_receives(
    graph: GraphBuilder, signals: _Signals, received: I64, key: I64, objects: Ints, wake_up: int
) -> None:
    trace = graph.trace
    track, time = trace.instants.track[received], trace.instants.time[received]
    back = trace.integers(trace.argument(trace.instant_args, received, ["back"]), 1)
    latest = signals.latest(key, time)
    nth = np.where((latest >= 0) & (back > 0), latest - back + 1, -1)
    nth[pick(signals.key, nth) != key] = -1
    of_all = np.flatnonzero(back == 0)
    each, signal = _latest_of_each_thread(signals, key[of_all], time[of_all])
    who, signal = np.concatenate([np.arange(len(key)), of_all[each]]), np.concatenate([nth, signal])
    keep = (signal >= 0) & (pick(signals.track, signal) != track[who])
    rows, who = np.unique(who[keep], return_inverse=True)

    # A thread's first receive is its start: it comes before the thread's other nodes.
    is_start = trace.texts_where(objects[rows], lambda text: "-start:" in text)
    is_start &= run_starts(trace.instants.track)[received[rows]]
    nodes = graph.add_nodes(track[rows], time[rows], np.where(is_start, -1, 0), waits=is_start)
    label = np.where(is_start, Delay.START_UP.index(trace), Delay.WAKE_UP.index(trace))
    _link(graph, signals, signal[keep], nodes[who], label[who], wake_up)


def _latest_of_each_thread(signals: _Signals, key: I64, time: I64) -> tuple[I64, I64]:
    relevant = np.flatnonzero(np.isin(signals.key, key))
    order = relevant[np.lexsort((signals.track[relevant], signals.key[relevant]))]
    firsts, sender = group_rows(signals.key[order], signals.track[order])
    who, wanted = join(key, signals.key[order[firsts]])
    return who, pick(order, loops.find_last(sender, signals.time[order], wanted, time[who]))


def _link(
    graph: GraphBuilder, signals: _Signals, signal: I64, targets: I64, label: int | I64, delay: int
) -> None:
    sources = graph.add_nodes(signals.track[signal], signals.time[signal], 0)
    graph.link(sources, targets, Evidence.RECORDED, label, delay)
