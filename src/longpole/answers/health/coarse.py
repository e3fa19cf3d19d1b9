"""What a long recording gave up to keep within its size."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from longpole.answers.steps import traced_until
from longpole.columns.dtypes import I64, NULL
from longpole.graph.gaps import gaps_of
from longpole.ingest.call_stacks import has_lost_calls
from longpole.model import events
from longpole.model.events import Kind, Label
from longpole.model.system import Coverage
from longpole.model.trace import Trace
from longpole.notices import Notice
from longpole.runtimes import roles
from longpole.runtimes.meanings import Role
from longpole.units import count, duration, share

REMEDY = "For more detail, raise --max-size, or keep only the end with --last."


def coarse_notices(trace: Trace) -> Iterator[Notice]:
    untils = [p.calls_until for p in trace.processes if p.calls_until is not None]
    facts = []
    if has_lost_calls(trace):
        facts.append(
            f"calls were traced only for the first {duration(max(0, min(untils) - trace.start_ns))}, "
            "and samples name the time after that"
        )
    if len(gaps := gaps_of(trace)):
        rest = trace.end_ns - int(gaps.start[0])
        seen = rest - int((gaps.end - gaps.start).sum())
        messages = "MPI's calls, " * bool(roles.labels_with(trace, Role.MESSAGE_CALL).any())
        facts.append(
            f"after {duration(int(gaps.start[0]) - trace.start_ns)}, {messages}waits, states and "
            f"samples were kept only in {count(len(gaps), 'short window')}, {share(seen, rest)} of the "
            "time. Paths and what-ifs of that part are estimated from those"
        )
    if facts:
        yield Notice(
            "coarser",
            f"To keep within --max-size however long the run lasts, {'. And '.join(facts)}. "
            f"The counts and totals of what was left out are lower bounds. {REMEDY}",
        )


def for_whole_path(trace: Trace, warnings: list[Notice]) -> list[Notice]:
    """If only calls were given up, samples name all the time. That changes counts, but no long pole."""
    coarse = [process for process in trace.processes if process.calls_until is not None]
    if not coarse or any(p.gaps or Coverage.STACKS not in p.coverage for p in coarse):
        return warnings
    return [each.sized(0) if each.code == "coarser" else each for each in warnings]


def early_calls(trace: Trace, ranges: I64 | None) -> list[Notice]:
    """A warning for ranges that are calls of a function, if only its first calls were traced."""
    if ranges is None or (until := int(traced_until(trace, ranges).max(initial=NULL))) == NULL:
        return []
    name = trace.labels[trace.spans.label[ranges[0]]].name
    message = (
        f"This is only about the calls of {name} in the first {duration(until - trace.start_ns)} of "
        f"{duration(trace.end_ns - trace.start_ns)}, as no call was traced after that. For all of "
        f"them, record with --include-function {shlex.quote(name)}, or put a marker around it."
    )
    return [Notice("early_calls", message)]


def undercounted(trace: Trace) -> set[Label]:
    """The labels of which some calls were left out."""
    labels = {label for p in trace.processes for label in (*p.throttled, *p.undercounted)}
    categories: set[str] = set()
    if any(process.calls_until is not None for process in trace.processes):
        categories |= {*events.TRACED, events.INTERPRETER}
    if any(process.gaps for process in trace.processes):
        categories |= {events.WAIT, events.OPENMP, events.MPI}
    if any(process.markers_until is not None for process in trace.processes):
        labels |= {label for label in trace.labels if label.kind is Kind.MARKER}
    return labels | {label for label in trace.labels if label.category in categories}
