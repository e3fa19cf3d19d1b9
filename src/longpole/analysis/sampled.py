"""What sampled stacks say: time for each function, and what the critical path was doing."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from longpole.analysis.route import Route
from longpole.analysis.timeline import path_labels
from longpole.model.columns import Bool, group_rows, pick, sum_by
from longpole.model.stacks import sampled_stacks
from longpole.model.trace import Trace


@dataclass(frozen=True)
class SampledRow:
    """Times are estimates: samples times their period, which counts only time on a CPU."""

    name: str
    samples: int
    self_ns: int
    total_ns: int


@dataclass(frozen=True)
class SampledOnPath:
    name: str
    during: str
    """The path's row whose own time it fell in."""
    samples: int
    self_ns: int


def sampled_rows(trace: Trace, is_chosen: Bool) -> list[SampledRow]:
    """`is_chosen` is by instant."""
    rows, stack, period = sampled_stacks(trace)
    stack, period = stack[is_chosen[rows]], period[is_chosen[rows]]
    texts, which = np.unique(stack, return_inverse=True)
    samples, own, total = Counter[str](), Counter[str](), Counter[str]()
    for text, count, time in zip(
        texts, np.bincount(which).tolist(), sum_by(which, period, len(texts)).tolist(), strict=True
    ):
        frames = trace.texts[text].split("\n")
        samples[frames[-1]] += count
        own[frames[-1]] += time
        total.update(dict.fromkeys(frames, time))
    listed = (SampledRow(name, samples[name], own[name], time) for name, time in total.items())
    return sorted(listed, key=lambda row: (-row.self_ns, -row.total_ns, row.name))


def sampled_on_path(trace: Trace, route: Route) -> list[SampledOnPath]:
    rows, _, period = sampled_stacks(trace)
    samples = trace.instants.take(rows)
    part = np.searchsorted(route.start, samples.time, "right") - 1
    on_path = (pick(route.track, part) == samples.track) & (samples.time < pick(route.end, part))
    function, during = samples.label[on_path], route.label[part[on_path]]
    firsts, group = group_rows(function, during)
    labels, times = path_labels(trace), sum_by(group, period[on_path], len(firsts))
    found = (
        SampledOnPath(labels[function[row]].name, labels[during[row]].name, count, time)
        for row, count, time in zip(
            firsts, np.bincount(group).tolist(), times.tolist(), strict=True
        )
    )
    return sorted(found, key=lambda row: -row.self_ns)
