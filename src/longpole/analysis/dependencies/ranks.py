"""Messages and collectives that wait for other ranks."""

from __future__ import annotations

import numpy as np

from longpole.analysis.dependencies.device_order import LAUNCH, STEPS, WAIT
from longpole.analysis.dependencies.runtime import Runtime
from longpole.analysis.graph import GraphBuilder
from longpole.analysis.ranks.waits import communication
from longpole.analysis.timeline import Delay
from longpole.model.columns import I64, locate, max_by, min_by, pick


def add(graph: GraphBuilder, runtime: Runtime) -> None:
    trace, found = graph.trace, communication(graph.trace)
    spans, needs, label = trace.spans, found.needs, Delay.WAKE_UP.index(trace)
    calls, who = np.unique(needs.span, return_inverse=True)
    start, end = _times(runtime, calls)
    resume = max_by(who, _times(runtime, needs.other)[0], len(calls)).clip(start, end)

    def arrivals(rows: I64, by: I64) -> I64:
        """Where clocks disagree, one may seem to come after what it led to."""
        time = np.minimum(_times(runtime, rows)[0], by)
        return graph.add_nodes(spans.track[rows], time, _order(runtime, rows, LAUNCH))

    # One node that needs every rank, and that every rank needs, saves an edge for each pair.
    of_all = needs.exchange >= 0
    exchanges, once, meeting = np.unique(
        needs.exchange[of_all], return_index=True, return_inverse=True
    )
    last = needs.other[of_all][once]
    met = np.minimum(_times(runtime, last)[0], min_by(meeting, resume[who[of_all]], len(last)))
    joins = graph.add_nodes(spans.track[last], met, 0, is_chained=False)
    attends = locate(exchanges, found.parts.exchange)
    attends, arrival = attends[attends >= 0], found.arrival[attends >= 0]
    evidence = needs.evidence[of_all][once][attends]
    graph.link(arrivals(arrival, met[attends]), joins[attends], evidence, label)

    sources = np.empty(len(needs), np.int64)
    sources[of_all] = joins[meeting]
    sources[~of_all] = arrivals(needs.other[~of_all], resume[who[~of_all]])
    targets = graph.add_waits(spans.track[calls], start, resume, _order(runtime, calls, WAIT))
    graph.link(sources, targets[who], needs.evidence, label)


def _times(runtime: Runtime, rows: I64) -> tuple[I64, I64]:
    """Device work has the times that it has in the graph."""
    work, spans = locate(runtime.work.span, rows), runtime.spans
    return (
        np.where(work < 0, spans.start[rows], pick(runtime.work.start, work)),
        np.where(work < 0, spans.end[rows], pick(runtime.work.end, work)),
    )


def _order(runtime: Runtime, rows: I64, step: int) -> I64:
    """On a device, nodes of equal order follow the start of their work as they are added."""
    work = locate(runtime.work.span, rows)
    return np.where(work < 0, STEPS * rows + step, 2 * work)
