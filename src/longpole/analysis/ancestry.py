"""The operator or marker on whose behalf a span ran."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from longpole.analysis.dependencies.rules import Role, role_of
from longpole.model import events
from longpole.model.columns import I64, pick
from longpole.model.events import Kind, Label
from longpole.model.trace import Trace


def is_marker(label: Label) -> bool:
    return label.kind is Kind.MARKER


def is_operator(label: Label) -> bool:
    """Work that a program's author would know by name, not the plumbing below it."""
    is_plumbing = label.category in (events.PYTHON_C, events.WAIT) or label.name.startswith(
        "<built-in"
    )
    return label.kind is Kind.CALL and not is_plumbing and role_of(label) is Role.NOT_RUNTIME


def above(trace: Trace) -> I64:
    """Each span's parent, or for device work its launch."""
    spans = trace.spans
    return np.where(spans.launch >= 0, spans.launch, spans.parent).astype(np.int64)


def nearest(trace: Trace, test: Callable[[Label], bool]) -> I64:
    """For each span, itself or the innermost span above it that passes the test, or -1."""
    passes = trace.labels_where(test)[trace.spans.label]
    found = np.where(passes, np.arange(len(passes)), above(trace))
    # Each round doubles the distance climbed, so deep stacks take few of them.
    while len(climbing := np.flatnonzero(~pick(passes, found, True))):
        found[climbing] = found[found[climbing]]
    return found
