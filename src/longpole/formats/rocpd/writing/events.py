"""The rows that every written span or instant shares: its event, its arguments and its strings."""

from __future__ import annotations

import numpy as np

from longpole.columns.arrays import is_constant, joined, locate, per_distinct, pick, stretched
from longpole.columns.dtypes import I64, NULL, Ints
from longpole.columns.tables import Text
from longpole.formats.rocpd import completion, extensions
from longpole.formats.rocpd.arguments import instant_arguments, span_arguments
from longpole.formats.rocpd.writing.table_writer import TableWriter
from longpole.model.events import DETACHED, FRAGMENT, SEVERED, Kind
from longpole.model.system import TrackKind
from longpole.model.trace import Trace
from longpole.runtimes.domains import amd_category

_LARGEST_ID = 2**62
"""So that there is room to count on from any."""


def fill_ids(given: I64) -> I64:
    """Keep the first use of each id that was given, and number the other rows after the largest."""
    keep = (given != NULL) & (given < _LARGEST_ID)
    if not keep.any():
        return np.arange(1, len(given) + 1)
    keep &= locate(given, given) == np.arange(len(given))
    return np.where(keep, given, given.max(initial=0, where=keep) + np.cumsum(~keep))


class Strings:
    """The string table."""

    def __init__(self) -> None:
        self._ids = {"": 1}

    def id(self, text: str) -> int:
        return self._ids.setdefault(text, len(self._ids) + 1)

    def of_texts(self, trace: Trace, texts: Ints) -> I64:
        return per_distinct(lambda text: NULL if text < 0 else self.id(trace.texts[text]), texts)

    def write(self, tables: TableWriter) -> None:
        tables.rows("string", [{"id": id, "string": text} for text, id in self._ids.items()])


class EventRows:
    """One event for each span, then one for each instant. What came from rocpd keeps its values."""

    def __init__(self, trace: Trace, strings: Strings) -> None:
        self._trace, self._strings = trace, strings
        spans, instants = trace.spans, trace.instants
        self._origin_row = np.full(len(spans) + len(instants), -1, np.int32)
        origins = trace.origins.read()
        self._origin_row[origins.event] = np.arange(len(origins))
        self._all = np.arange(len(self._origin_row), dtype=np.int32)
        self._label = joined([spans.label, instants.label])
        self._flags = np.concatenate([spans.flags, np.zeros(len(instants), np.uint8)])
        self._ids = fill_ids(self.origin("event_id", self._all))
        self.span_ids, self.instant_ids = self._ids[: len(spans)], self._ids[len(spans) :]
        self._sites: dict[tuple[str, int], int] = {}
        self._json = ["{}"]

    @property
    def sites(self) -> list[tuple[str, int]]:
        return list(self._sites)

    def origin(self, column: str, events: Ints, missing: int = NULL) -> I64:
        origins = self._trace.origins.read()
        if not len(origins):
            return stretched(np.array(missing, np.int64), len(events))
        values = getattr(origins, column).astype(np.int64, copy=False)
        return pick(values, self._origin_row[events], missing)

    def origin_json(self, column: str, events: Ints) -> Text | str:
        texts = self.origin(column, events, -1)
        if is_constant(texts):
            return self._given(texts[0])
        return Text(per_distinct(lambda text: self._keep(self._given(text)), texts), self._json)

    def name_ids(self, spans: Ints) -> I64:
        def name_id(given: int, label: int, flags: int) -> int:
            described = self._trace.labels[label]
            if given >= 0:
                return self._strings.id(self._trace.texts[given])
            if flags & FRAGMENT:
                return self._strings.id(extensions.fragment_name(described))
            if described.kind is not Kind.MARKER:
                return self._strings.id(described.name)
            is_free = flags & DETACHED
            return self._strings.id(
                extensions.PROCESS_RANGE if is_free else extensions.THREAD_RANGE
            )

        given = self.origin("name", spans, -1)
        return per_distinct(name_id, given, self._label[spans], self._flags[spans])

    def write(self, tables: TableWriter, stacks_beside: bool) -> None:
        def category_id(label: int, is_fragment: int) -> int:
            described = self._trace.labels[label]
            return self._strings.id(
                extensions.fragment_name(described) if is_fragment else amd_category(described)
            )

        stack, parent_stack = self._stack_ids()
        given_extdata = self.origin("event_extdata", self._all, -1)
        given_place = self.origin("line_info", self._all, -1)
        tables.columns(
            "event",
            id=self._ids,
            category_id=per_distinct(category_id, self._label, self._flags & FRAGMENT),
            stack_id=stack,
            parent_stack_id=parent_stack,
            correlation_id=self.origin("correlation_id", self._all, 0),
            call_stack=self.origin_json("call_stack", self._all),
            line_info=Text(per_distinct(self._line_info, given_place, self._label), self._json),
            extdata=Text(
                per_distinct(self._extdata, given_extdata, self._label, self._flags), self._json
            ),
        )
        owners = (
            (*span_arguments(self._trace), self.span_ids),
            (*instant_arguments(self._trace, stacks_beside), self.instant_ids),
        )
        for args, spellings, ids in owners:
            texts = {c: Text(getattr(args, c), spellings) for c in ("type", "name", "value")}
            tables.columns("arg", event_id=ids[args.event], position=args.position, **texts)

    def _stack_ids(self) -> tuple[I64, I64]:
        """Device work has its launch's id as both. A call's parent id is that of its caller."""
        spans = self._trace.spans
        stack = np.concatenate([spans.correlation, self._trace.instants.correlation])
        on_device = self._trace.tracks_of(TrackKind.STREAM)[spans.track]
        needs_id = (stack == 0) & (self._origin_row < 0)
        needs_id[: len(spans)] &= ~on_device
        last = stack.max(initial=0, where=stack < _LARGEST_ID)
        stack[needs_id] = last + 1 + np.arange(np.count_nonzero(needs_id))
        parent = pick(
            stack, joined([spans.parent, np.full(len(stack) - len(spans), -1, np.int32)]), 0
        )
        work, origins = np.flatnonzero(on_device), self._trace.origins.read()
        parent[work] = stack[work]
        parent[origins.event] = origins.parent_stack_id
        return stack, parent

    def _line_info(self, given: int, label: int) -> int:
        described = self._trace.labels[label]
        if not described.file:
            return self._keep(self._given(given))
        site = self._sites.setdefault((described.file, described.line), len(self._sites))
        return self._keep(extensions.to_json({"site": site}))

    def _extdata(self, given: int, label: int, flags: int) -> int:
        if given >= 0 and not flags & SEVERED:
            return self._keep(completion.with_message(self._given(given)))
        ours = extensions.extdata(self._trace.labels[label], flags)
        both = extensions.to_json(extensions.json_object(self._given(given)) | ours)
        return self._keep(completion.with_message(both))

    def _given(self, text: int) -> str:
        return self._trace.texts[text] if text >= 0 else "{}"

    def _keep(self, json: str) -> int:
        self._json.append(json)
        return len(self._json) - 1
