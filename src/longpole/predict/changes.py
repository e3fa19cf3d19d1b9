"""A change to a run, and the pieces of its activity that the change affects."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from longpole.columns.arrays import pick
from longpole.columns.dtypes import Bool
from longpole.graph.activity import Activity
from longpole.graph.delays import Delay, first_function
from longpole.graph.gaps import gaps_of
from longpole.graph.threads.native import adopted
from longpole.graph.threads.pieces import is_untraced
from longpole.ingest import call_tree, teams
from longpole.ingest.call_stacks import call_stacks, has_lost_calls
from longpole.model.events import SUSPENDED
from longpole.model.system import ON_HOST
from longpole.model.trace import Trace
from longpole.predict import phases
from longpole.runtimes import roles
from longpole.runtimes.meanings import WAITING, Role


class Scaling(NamedTuple):
    """The chosen labels take `scale` times as long."""

    is_chosen: Bool
    """By label of `path_labels`."""
    scale: float
    processes: tuple[int, ...] = ()
    """All the work of these is chosen too."""
    spans: Bool | None = None
    """By span: so is the own time of these, on the host or on a device."""


class Affected:
    def __init__(self, trace: Trace, activity: Activity) -> None:
        self._trace, self._activity = trace, activity
        self._own_label = pick(trace.spans.label, activity.span)
        self._is_wait = pick(roles.labels_with(trace, *WAITING), self._own_label, False)
        self._is_wait |= activity.label == Delay.WAIT.index(trace)
        # A gap must take all threads equally long, or they would come to the next window out of step.
        self._is_seen = activity.label != Delay.PAUSED.index(trace)
        paused = np.flatnonzero(~self._is_seen)
        self._is_seen[paused] = ~gaps_of(trace).hold(activity.start[paused])

    def by(self, change: Scaling) -> Bool:
        """By piece of the activity.

        A chosen call takes along what runs inside it, and what other threads do for it, but not its waits.
        """
        activity, is_chosen = self._activity, change.is_chosen
        inside = self._in_spans(is_chosen) | self._under_functions(is_chosen)
        if processes := [*change.processes, *phases.helpers(self._trace, is_chosen)]:
            inside |= np.isin(self._trace.track_process, processes)[activity.track]
        if change.spans is not None:
            inside |= pick(change.spans, activity.span, False)
        named = is_chosen[activity.label] | pick(is_chosen, self._own_label, False)
        return np.asarray((named | inside & ~self._is_wait) & self._is_seen)

    def _in_spans(self, is_chosen: Bool) -> Bool:
        trace, spans = self._trace, self._trace.spans
        rows = is_chosen[spans.label] & trace.tracks_of(*ON_HOST)[spans.track]
        rows &= spans.flags & SUSPENDED == 0  # Its fragments stand for it.
        if len(workers := teams.shares(trace)[0]):
            rows[workers] = call_tree.nearest(trace, is_chosen)[workers] >= 0
        inside = self._activity.covered_by(spans.track[rows], spans.start[rows], spans.end[rows])
        if len(pieces := adopted(trace, self._activity.track, self._activity.span)):
            inside[pieces] |= call_tree.nearest(trace, is_chosen)[self._activity.span[pieces]] >= 0
        return inside

    def _under_functions(self, is_chosen: Bool) -> Bool:
        """Where a function is traced as well as sampled, its spans are the more exact."""
        trace, activity, stacks = self._trace, self._activity, call_stacks(self._trace)
        is_sampled = is_chosen[first_function(trace) :]
        if not is_sampled.any():
            return np.zeros(len(activity.track), bool)
        chosen = (trace.labels[label] for label in np.flatnonzero(is_chosen[: len(trace.labels)]))
        traced = {label.name for label in chosen if not roles.has(label, Role.SAMPLE)}
        is_only_sampled = is_sampled & [label.name not in traced for label in stacks.functions]
        anywhere, untraced = (
            pick(stacks.holding(own), activity.stack, False)
            for own in (is_only_sampled, is_sampled)
        )
        is_beside = (
            is_untraced(trace, activity.span) if has_lost_calls(trace) else activity.span < 0
        )
        return np.asarray(anywhere | untraced & is_beside)
