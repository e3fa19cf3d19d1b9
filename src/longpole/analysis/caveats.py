"""How far one particular path can be trusted, and what would make it surer."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from longpole.analysis.dependencies import rules
from longpole.analysis.dependencies.lifetimes import has_recorded_waits, parent_processes
from longpole.analysis.graph import Evidence
from longpole.analysis.ranks.waits import communication
from longpole.analysis.route import Route
from longpole.analysis.timeline import Delay
from longpole.model.columns import pick, run_starts
from longpole.model.trace import Trace
from longpole.model.units import duration, share
from longpole.notices import Notice

_WORTH_SAYING = 0.02
_LARGE = 0.2
_RECORD_SYNCS = {
    "kineto": "To record synchronisation on CUDA, give torch.profiler experimental_config="
    "_ExperimentalConfig(enable_cuda_sync_events=True). On ROCm, use rocprofv3 --runtime-trace.",
    "rocpd": "To record calls with their handles, use rocprofv3 --runtime-trace from the start.",
}
_RECORD_LAUNCHES = "To record every launch, synchronise before the profiler starts."
_MATCHED_BY_ORDER = "Collectives are matched across ranks by their order."
_SEEN_WAITING = "Where MPI leaves it open whether a call waits for another rank, they decide."
_RECORD_THREADS = "Only `longpole run` records which thread waits for which."


def caveats(trace: Trace, route: Route) -> list[Notice]:
    checks = _inferred, _late_start, _no_synchronisation, _unseen_thread_waits, _unlinked
    total = int(route.duration.sum())
    return [notice for check in checks for notice in check(trace, route, total)] if total else []


def _inferred(trace: Trace, route: Route, total: int) -> Iterator[Notice]:
    guessed = route.take(route.evidence == Evidence.INFERRED)
    if guessed.duration.sum() <= _WORTH_SAYING * total:
        return
    on_device = trace.track_is_device[guessed.track]
    unlaunched = on_device & (pick(trace.spans.launch, guessed.span) < 0)
    format = trace.processes[trace.track_process[guessed.track[0]]].format.partition("+")[0]
    # What is guessed in a trace of several ranks is mostly which collectives belong together.
    parts = communication(trace).parts
    times = {
        _RECORD_THREADS: guessed.duration[~on_device].sum(),
        _RECORD_LAUNCHES: guessed.duration[unlaunched].sum(),
        _RECORD_SYNCS.get(format, _RECORD_SYNCS["rocpd"]): guessed.duration[
            on_device & ~unlaunched
        ].sum(),
    }
    remedies = " ".join(text for text, time in times.items() if time > _LARGE * max(times.values()))
    if (parts.guessed >= 0).any():
        remedies = _MATCHED_BY_ORDER
    elif len(parts):
        remedies = _SEEN_WAITING
    amount = share(guessed.duration.sum(), total)
    yield Notice("inferred_path", f"{amount} of the path is inferred from the times. {remedies}")


def _late_start(trace: Trace, route: Route, total: int) -> Iterator[Notice]:
    late = int(route.duration[route.label == Delay.LATE_START.index(trace)].sum())
    if late > _WORTH_SAYING * total:
        yield Notice(
            "late_start",
            f"Launched work waited {duration(late)} on a device that looks free. The runtime may "
            "have been compiling it, or the device busy with work that the trace lacks: an earlier "
            "step's, or another process's.",
        )


def _no_synchronisation(trace: Trace, route: Route, total: int) -> Iterator[Notice]:
    """Traces get filtered down to their launches, which makes every wait look like host work."""
    roles = {rules.role_of(label) for label in trace.labels} - {rules.Role.NOT_RUNTIME}
    on_host = route.duration[~trace.track_is_device[route.track]].sum()
    if rules.Role.LAUNCHES in roles and roles <= set(rules.QUEUEING) and on_host > total / 2:
        yield Notice(
            "no_synchronisation",
            "The trace has launches but no synchronising calls. If those were filtered out, the "
            "host's waits for the device count as its own work here.",
        )


def _unseen_thread_waits(trace: Trace, route: Route, total: int) -> Iterator[Notice]:
    gaps = route.take(np.isin(route.label, [Delay.HOST.index(trace), Delay.WAIT.index(trace)]))
    if gaps.duration.sum() <= _LARGE * total:
        return
    spans, process = trace.spans, trace.track_process[gaps.track[np.argmax(gaps.duration)]]
    beside = (trace.track_process == process) & ~trace.track_is_device
    beside[route.track] = False
    elsewhere = spans.self_ns[beside[spans.track]].sum(dtype=float)
    if not has_recorded_waits(trace)[process] and elsewhere > gaps.duration.sum() / 2:
        yield Notice(
            "unseen_thread_waits",
            f"Other threads did {duration(elsewhere)} of work, and the unexplained time on the path "
            f"may be a wait for it. {_RECORD_THREADS}",
        )


def _unlinked(trace: Trace, route: Route, total: int) -> Iterator[Notice]:
    is_linked = has_recorded_waits(trace) & (parent_processes(trace) >= 0)
    is_active = np.isin(
        np.arange(len(is_linked)),
        trace.track_process[trace.spans.track[run_starts(trace.spans.track)]],
    )
    needs = communication(trace).needs
    talks = np.isin(np.arange(len(is_linked)), trace.process_of(np.append(needs.span, needs.other)))
    is_top = is_active & ~is_linked
    if (tops := np.count_nonzero(is_top & ~talks) + (is_top & talks).any()) > 1:
        yield Notice(
            "unlinked_processes",
            f"Nothing in the trace links its {tops:,} processes, so this is the path of the one "
            "that ends last. Its waiting for the others, as in a collective, counts as its work.",
        )
