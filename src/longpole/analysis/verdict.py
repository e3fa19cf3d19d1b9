"""Saying in words what a path means."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from longpole.analysis.dependencies.lifetimes import has_recorded_waits
from longpole.analysis.health import UNDERMINING
from longpole.analysis.names import shortened
from longpole.analysis.path_rows import PathRow
from longpole.analysis.route import Route
from longpole.analysis.sampled import SampledOnPath
from longpole.analysis.timeline import NO_WORK, Delay, is_waiting, path_labels
from longpole.model import events
from longpole.model.columns import sum_by
from longpole.model.events import Kind, Label
from longpole.model.trace import Trace
from longpole.model.units import duration, share
from longpole.notices import Notice

_DOMINANT = 0.2
_MOST = 2 / 3


def verdict(
    trace: Trace,
    route: Route,
    rows: list[PathRow],
    sampled: list[SampledOnPath],
    warnings: list[Notice],
) -> str | None:
    labels = path_labels(trace)
    unwatched = np.isin(route.label, [Delay.PAUSED.index(trace), Delay.OUTSIDE.index(trace)])
    route, rows = (
        route.take(~unwatched),
        [row for row in rows if row.path_ns and row.name not in NO_WORK],
    )
    if not rows or any(warning.code in UNDERMINING for warning in warnings):
        return None
    total = int(route.duration.sum())
    sentences = [
        *_host_or_device(trace, route, total),
        _largest(trace, route, rows[0], total),
        *_sampled_in(rows[0], sampled),
        *_contention(route, labels, total),
        *(
            ()
            if rows[0].kind == str(Kind.GAP)
            else _biggest_total_is_elsewhere(trace, route, total)
        ),
    ]
    return " ".join(sentences)


def _largest(trace: Trace, route: Route, top: PathRow, total: int) -> str:
    name = shortened(top.name) + (f" in {shortened(top.caller)}" if top.caller else "")
    amount = f"{duration(top.path_ns)}, {share(top.path_ns, total)} of the path"
    if top.path_ns < _DOMINANT * total:
        return f"No one name dominates; the largest is {name}: {amount}."
    if top.name == Delay.HOST.value[1]:
        return f"The long pole is {name}: {amount}{_longest_gap(trace, route)}."
    return f"The long pole is {name}: {amount}."


def _sampled_in(top: PathRow, sampled: list[SampledOnPath]) -> Iterator[str]:
    for row in [row for row in sampled if row.during == top.name][:1]:
        if row.self_ns > _DOMINANT * top.path_ns:
            yield f"Samples put about {duration(row.self_ns)} of that in {shortened(row.name)}."


def _contention(route: Route, labels: list[Label], total: int) -> Iterator[str]:
    behind = sum_by(route.blocks[route.blocks >= 0], route.duration[route.blocks >= 0], len(labels))
    for label in np.flatnonzero(behind > _DOMINANT * total).tolist():
        what = "the GIL" if labels[label].name == events.GIL_WAIT else "a lock"
        yield f"For {share(behind[label], total)} of the path, one thread held {what} and another waited."


def _longest_gap(trace: Trace, route: Route) -> str:
    gaps = np.where(route.label == Delay.HOST.index(trace), route.duration, 0)
    part = int(np.argmax(gaps))
    if gaps[part] < gaps.sum() / 4 or part + 1 == len(route) or route.span[part + 1] < 0:
        return ""
    following = shortened(trace.labels[trace.spans.label[route.span[part + 1]]].name)
    return f" ({duration(route.duration[part])} of it in one stretch before {following})"


def _host_or_device(trace: Trace, route: Route, total: int) -> Iterator[str]:
    spans, start, end = trace.spans, int(route.start[0]), int(route.end[-1])
    concerned = trace.track_is_device & np.isin(
        trace.track_process, trace.track_process[route.track]
    )
    work = spans.take(concerned[spans.track] & (spans.end > start) & (spans.start < end))
    if not (work.launch >= 0).any():
        return
    kind = np.array([label.kind for label in path_labels(trace)])[route.label]
    on_device = int(route.duration[(kind == Kind.KERNEL) | (kind == Kind.COPY)].sum())
    on_host = int(route.duration[~trace.track_is_device[route.track]].sum())
    device, host = share(on_device, total), share(on_host, total)
    if on_device > _MOST * total:
        yield f"The device sets the run time: its work is {device} of the path."
        return
    if on_host <= _MOST * total:
        yield f"Both sides matter: device work is {device} of the path, and the host's is {host}."
        return
    set_up = int(work.start.min()) - start
    if start == trace.start_ns and set_up > total / 2:
        yield f"Host set-up sets the run time: {share(set_up, total)} of it comes before any device work."
    else:
        yield f"The host sets the run time: its work is {host} of the path."
    if total < end - start:
        return
    kernels = work.take(trace.label_kind[work.label] == Kind.KERNEL)
    summed = (kernels.end.clip(max=end) - kernels.start.clip(min=start)).sum(dtype=float)
    yield f"All kernels together take {duration(summed)}, {share(summed, total)} of the run."


def _biggest_total_is_elsewhere(trace: Trace, route: Route, total: int) -> Iterator[str]:
    """What an ordinary profile would put first, if that is mostly off the path."""
    has_waits = has_recorded_waits(trace).all()
    if not has_waits or route.start[0] != trace.start_ns or not len(trace.spans):
        return
    own = sum_by(trace.spans.label, trace.spans.self_ns, len(trace.labels))
    own[trace.labels_where(is_waiting)] = 0
    biggest = int(np.argmax(own))
    on_path = int(route.duration[route.label == biggest].sum())
    if own[biggest] > total / 2 and on_path < own[biggest] / 4:
        amount = f"only {duration(on_path)}" if on_path else "none"
        yield (
            f"The biggest total, {shortened(trace.labels[biggest].name)} with {duration(own[biggest])}, "
            f"is not the long pole: {amount} of it is on the path."
        )
