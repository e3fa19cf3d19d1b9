"""Whether the long pole depends on a wait whose cause is in doubt.

Even a brief wait matters, since all of the path before it would be another thread's. So every way of
settling the doubts is tried at once, to find the one that leaves the long pole the least time.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from longpole.answers.health.coarse import REMEDY
from longpole.answers.path.folded.origins import OriginTotals
from longpole.answers.path.functions import commonest
from longpole.answers.path.pole import Pole, pole
from longpole.answers.path.rows import Totals
from longpole.answers.path.verdict.in_code import called_library
from longpole.columns import loops
from longpole.columns.arrays import group_rows, last_before, pick, sum_by
from longpole.columns.dtypes import F64, I64, Bool
from longpole.graph.delays import Delay, path_labels
from longpole.graph.dependencies import Dependencies
from longpole.graph.doubts import Doubts, Waiting
from longpole.graph.edges import WORK
from longpole.graph.gaps import gaps_of
from longpole.graph.route import Route
from longpole.model.system import Coverage
from longpole.model.trace import Trace
from longpole.notices import Notice
from longpole.predict.changes import Affected
from longpole.predict.scaled_time import ScaledTime
from longpole.runtimes.names import shortened
from longpole.runtimes.polling import is_sleep
from longpole.units import duration

_MOST_LOST = 0.4
"""The long pole stands if it keeps more than the rest of its time, whatever the truth is."""
_MOST_LISTED = 3
_WHAT = {
    Waiting.BLOCKED: "was blocked for {}, and it is not known what woke it",
    Waiting.POLLING: "slept in a loop for {}, which may be a way of waiting",
    Waiting.WORKING: "went on for {} and ended just as it was joined, as if told to stop",
    Waiting.SPINNING: "spun for {}, and it is not known for what",
    Waiting.UNSEEN: "made no calls for {}, and the trace does not say whether for another thread",
}
_RECORD_WAITS = "`longpole run` records which thread waits for which. So do flow arrows in a trace."
_RECORD_WAKERS = "Record as root, or with CAP_PERFMON and tracefs, and the kernel names the waker."
_TRY_IT = "To tell, make that work take longer and see whether the run does."


def ambiguity(trace: Trace, found: Dependencies, route: Route) -> list[Notice]:
    doubts = found.doubts
    if len(doubts):
        part = last_before(route.track, route.start, doubts.track, doubts.end - 1)
        is_on_path = (part >= 0) & (pick(route.end, part) >= doubts.end)
    if not len(doubts) or not is_on_path.any():
        return []
    if (top := pole(trace, totals := Totals.of(trace, route))) is None:
        return []
    # It is the verdict's long pole that has to stand, and that may be a call with many small names in it.
    top = called_library(top, OriginTotals.of(trace, route, route.duration), totals) or top
    is_pole, time = _as_named(trace, found, top, totals)
    lost = (
        _lost(found, np.where(is_pole, _weights(trace, found), 0.0), int(route.start.min()))
        * is_on_path
    )
    if lost.max() <= _MOST_LOST * time:
        return []
    # The longest of the waits by which the harm is done tells the most.
    worst = np.argmax((lost > _MOST_LOST * time) * (doubts.end - doubts.start + 1))
    alike = (doubts.track == doubts.track[worst]) & (doubts.waiting == doubts.waiting[worst])
    return [Notice("ambiguous_wait", _in_words(trace, found, doubts.take(alike & is_on_path)))]


def _as_named(trace: Trace, found: Dependencies, top: Pole, totals: Totals) -> tuple[Bool, int]:
    """The pieces of the activity that are the long pole, and their time on the path.

    One function's sleep is another long pole than the next one's, though both have one name.
    """
    affected, caller = Affected(trace, found.activity), commonest(totals.for_callers).get(top.label)
    is_pole = affected.by(top.removal(trace))
    if caller and is_sleep(top.label) and 2 * totals.for_callers[top.label, caller] >= top.path_ns:
        is_pole &= affected.by(replace(top, label=caller).removal(trace))
        return is_pole, totals.for_callers[top.label, caller]
    return is_pole, top.inclusive_ns


def _weights(trace: Trace, found: Dependencies) -> F64 | float:
    """By piece: for how many times its length it counts on the path."""
    gaps = gaps_of(trace)
    return gaps.weight(found.activity.start, found.activity.end) if len(gaps) else 1.0


def _lost(found: Dependencies, as_pole: F64, first: int) -> I64:
    """By doubt: the most that the long pole could lose of its time from `first` up to there."""
    graph, doubts = found.graph, found.doubts
    edges = graph.edges.take(graph.binding[1:])
    start, end = (graph.time[nodes].clip(min=first) for nodes in (edges.source, edges.target))
    work, held = np.flatnonzero(edges.label == WORK), np.zeros(len(edges), np.int64)
    only_pole = ScaledTime(found.activity, as_pole)
    held[work] = only_pole.duration(edges.track[work], start[work], end[work])
    nothing = np.zeros(len(graph.time), np.int64)
    measured = loops.longest_paths(edges.source, edges.target, held, nothing)[0]

    source = last_before(graph.track, graph.time, doubts.candidate, doubts.time)
    target = last_before(graph.track, graph.time, doubts.track, doubts.end)
    may_be = (source >= 0) & (source < target)
    sources, targets = (
        np.append(edges.source, source[may_be]),
        np.append(edges.target, target[may_be]),
    )
    weight, order = np.append(-held, 0 * source[may_be]), np.argsort(targets, kind="stable")
    least = -loops.longest_paths(sources[order], targets[order], weight[order], nothing)[0]
    return np.asarray((measured - least)[target])


def _in_words(trace: Trace, found: Dependencies, doubts: Doubts) -> str:
    """The doubts are all of one thread, and about one way of waiting."""
    track, how = int(doubts.track[0]), Waiting(doubts.waiting[0])
    length = doubts.end - doubts.start
    waited = duration(int(length[group_rows(doubts.end)[0]].sum()))
    weight = sum_by(doubts.candidate, length + 1, len(trace.tracks))
    tracks = np.argsort(-weight, kind="stable")[: np.count_nonzero(weight)].tolist()
    names = ", ".join(_described(trace, found, doubts, own) for own in tracks[:_MOST_LISTED])
    more = f", and {len(tracks) - _MOST_LISTED:,} more" if len(tracks) > _MOST_LISTED else ""
    has_wakers = Coverage.WAKERS in trace.processes[trace.tracks[track].process].coverage
    remedy = _RECORD_WAKERS if how is Waiting.BLOCKED and not has_wakers else _TRY_IT
    remedy = _RECORD_WAITS if how is Waiting.UNSEEN else remedy
    if gaps_of(trace).hold(doubts.end - 1).any():
        remedy = f"Its end fell between the windows of this recording. {REMEDY}"
    return (
        f"{trace.track_name(track)} {_WHAT[how].format(waited)}. The long pole depends on that. "
        f"It may have waited for {names}{more}. {remedy}"
    )


def _described(trace: Trace, found: Dependencies, doubts: Doubts, track: int) -> str:
    """A candidate, with what it mostly did meanwhile."""
    own = doubts.take(doubts.candidate == track)
    _, piece, start, end = found.activity.cut(own.candidate, own.start, own.end)
    labels, label = path_labels(trace), found.activity.label[piece]
    time = sum_by(label, end - start, len(labels))
    time[[delay.index(trace) for delay in Delay]] = 0
    doing = f" (in {shortened(labels[int(np.argmax(time))].name, 40)})" if time.any() else ""
    return trace.track_name(track) + doing
