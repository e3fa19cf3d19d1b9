"""Threads that got the id of an earlier one, and so share its track.

Linux often has only 32,768 ids, and a server with a thread for each request is through them in a
minute. Each such thread follows from its creator, and not from the one that had the id before.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from longpole.columns.arrays import last_before, pick
from longpole.columns.dtypes import I32, I64, NULL
from longpole.columns.loops import find_last
from longpole.columns.tables import Table
from longpole.graph import ties
from longpole.graph.builder import GraphBuilder
from longpole.graph.delays import Delay
from longpole.graph.edges import EdgeKind
from longpole.graph.rules.thread_events import ThreadEvents
from longpole.graph.threads.blocks import Scheduling
from longpole.model.synchronisation import Evidence, Space, State
from longpole.model.system import Coverage


@dataclass(frozen=True, eq=False)
class _Births(Table):
    track: I32
    time: I64
    creator: I32
    created: I64


def add(graph: GraphBuilder, threads: Scheduling, sync: ThreadEvents) -> None:
    seen = _seen_by_kernel(threads)
    births = _Births.concat([seen, _only_logged(threads, sync, seen)])
    ended = _last_sign_before(threads, births)
    births, ended = births.take(ended != NULL), ended[ended != NULL]
    graph.link(
        EdgeKind.START,
        graph.add_nodes(births.creator, births.created, ties.EARLY),
        graph.add_idle(births.track, ended, births.time),
        Evidence.RECORDED,
        label=Delay.START_UP.index(graph.trace),
    )


def _seen_by_kernel(threads: Scheduling) -> _Births:
    states, is_exact = threads.trace.thread_states, threads.tracks_with(Coverage.SWITCHES)
    own = states.take(
        (states.state == State.RUNNABLE) & (states.waker >= 0) & is_exact[states.track]
    )
    return _Births(own.track, own.start, own.waker, own.start)


def _only_logged(threads: Scheduling, sync: ThreadEvents, seen: _Births) -> _Births:
    """The starts that the probes logged, less those of threads that were `seen` and have not ended since."""
    starts = sync.receives.take(sync.receives.space == Space.THREAD_START)
    signals = threads.trace.signals.read()
    ends = threads.trace.instants.take(signals.event[signals.space == Space.THREAD_END])
    born, ended = (
        pick(own.time, last_before(own.track, own.time, starts.track, starts.time), NULL)
        for own in (seen, ends)
    )
    sent = sync.signals.latest(starts.key, starts.time)
    creator, created = pick(sync.signals.track, sent), pick(sync.signals.time, sent)
    found = _Births.of(track=starts.track, time=starts.time, creator=creator, created=created)
    return found.take((sent >= 0) & (born <= ended))


def _last_sign_before(threads: Scheduling, births: _Births) -> I64:
    """NULL for the first thread of a track. Polled states are too inexact to tell."""
    instants, lives = threads.trace.instants, threads.lives
    last = find_last(instants.track, instants.time, births.track, births.time - 1)
    life = find_last(lives.track, lives.end, births.track, births.time)
    life[~threads.tracks_with(Coverage.SWITCHES)[births.track]] = -1
    return np.asarray(np.maximum(pick(instants.time, last, NULL), pick(lives.end, life, NULL)))
