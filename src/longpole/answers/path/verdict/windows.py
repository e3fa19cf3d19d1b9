"""Whether the windows of a long recording are enough to support a verdict."""

from __future__ import annotations

import numpy as np

from longpole.answers.health.coarse import REMEDY
from longpole.answers.path.functions import sampling_variance
from longpole.graph import cut_waits, estimated
from longpole.graph.delays import Delay, first_function
from longpole.graph.gaps import gaps_of
from longpole.graph.route import Route
from longpole.model.trace import Trace
from longpole.notices import Notice
from longpole.units import share

_WIDEST_SPREAD = 0.15


def few_windows(trace: Trace, route: Route) -> list[Notice]:
    """A warning for an estimated path that rests on too little."""
    if not estimated.unseen_share(trace, route):
        return []
    if _spread(trace, route) <= _WIDEST_SPREAD and not cut_waits.lead(trace, route):
        return []
    whole_ms = max(1, (int(gaps_of(trace).start[0]) - trace.start_ns) // 10**6)
    message = (
        f"{share(estimated.unseen_share(trace, route), 1)} of this path lies between the windows in "
        f"which waits were recorded, which are too few or too short to say what it was. {REMEDY} "
        f"For the part before the first gap, give `longpole path` only --end {whole_ms}ms."
    )
    return [Notice("few_windows", message)]


def _spread(trace: Trace, route: Route) -> float:
    """The standard error of a half share of the work, by its windows or by the samples in those."""
    work = route.take(~np.isin(route.label, [d.index(trace) for d in (Delay.CORE, Delay.OUTSIDE)]))
    sampled = work.take(work.label >= first_function(trace))
    error_ns = 1000 * np.sqrt(sampling_variance(trace, sampled).sum(dtype=float)) / 2
    return max(estimated.spread(trace, route), float(error_ns / max(1, work.duration.sum())))
