"""Pairing the records of one program image into spans and instants."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from longpole.formats.logs import layout, qualnames
from longpole.formats.logs.layout import Log, Record, decode
from longpole.model import events
from longpole.model.builder import Builder
from longpole.model.columns import I64, Bool, Table, group_rows, per_distinct, pick
from longpole.model.events import DETACHED, UNFINISHED, Args, Kind
from longpole.native import loops


@dataclass(frozen=True, eq=False)
class _RangeEnds(Table):
    """Beginnings and ends of ranges. They are paired last, as a range may end on another thread."""

    time: I64
    track: I64
    key: I64
    label: I64
    is_begin: Bool
    cut_at: I64


class Image:
    def __init__(
        self, logs: list[Log], info: dict[str, bytes], process: int, end: int, builder: Builder
    ) -> None:
        self.logs, self.process, self.end, self.builder = logs, process, end, builder
        self.lacks_qualnames = info.get("python") == b"3.10"
        self.functions: dict[int, int] = {}

    def read(self) -> None:
        for log in self.logs:
            keys = log.keys(log.rows(Record.NAME)).tolist()
            labels = map(self._function_label, log.each_text(Record.NAME))
            self.functions.update(zip(keys, labels, strict=True))
        ranges = []
        for log in self.logs:
            name = next(map(decode, reversed(log.each_text(Record.THREAD_NAME))), None)
            track = self.builder.thread(self.process, log.header.tid, name)
            cut_at = self._cut_at(log)
            self._add_calls(log, track, cut_at)
            self._add_waits(log, track, cut_at)
            self._add_instants(log, track)
            ranges.append(self._range_ends(log, track, cut_at))
        self._add_ranges(_RangeEnds.concat(ranges))

    def _cut_at(self, log: Log) -> int:
        """Where a span that never ended stops: nothing is known of a thread past its log's end."""
        if log.header.stop_errno:
            return log.header.stop_time
        ended = log.signals_in("thread-end:")
        return int(log.time[ended[-1]]) if len(ended) else self.end

    def _function_label(self, text: bytes) -> int:
        category, name, file, line, *_ = *decode(text).split("\0"), "", "", ""
        number = int(line) if line.isdecimal() and len(line) < 10 else 0
        if self.lacks_qualnames and file:
            name = qualnames.qualified(name, file, number)
        return self.builder.label(Kind.CALL, category, name, file, number)

    def _add_calls(self, log: Log, track: int, cut_at: int) -> None:
        def label(function: int) -> int:
            known = self.functions.get(function)
            return self.builder.label(Kind.CALL, "", "unknown") if known is None else known

        rows = log.rows(Record.ENTER, Record.EXIT)
        is_entry = log.type[rows] == Record.ENTER
        exits = pick(rows, loops.pair_calls(is_entry, log.payload[rows])[is_entry])
        entries = rows[is_entry]
        self._add_spans(
            log, track, cut_at, entries, exits, per_distinct(label, log.payload[entries])
        )

    def _add_waits(self, log: Log, track: int, cut_at: int) -> None:
        def label(wait: int) -> int:
            name = layout.WAIT_NAMES[wait] if wait < len(layout.WAIT_NAMES) else "wait"
            return self.builder.label(Kind.CALL, events.WAIT, name)

        def object_text(number: int) -> int:
            is_timeout = number == layout.TIMED_OUT
            return self.builder.text(events.TIMEOUT if is_timeout else layout.object_text(number))

        rows = log.rows(Record.WAIT, Record.WOKEN)
        is_begin = log.type[rows] == Record.WAIT
        ends = pick(rows, loops.pair_calls(is_begin, np.zeros(len(rows), np.int64))[is_begin])
        begins = rows[is_begin]
        spans = self._add_spans(
            log, track, cut_at, begins, ends, per_distinct(label, log.payload[begins])
        )
        objects = per_distinct(object_text, log.payload[ends[ends >= 0]])
        self.builder.add_details(self._args(spans[ends >= 0], 0, "object", objects))

    def _add_spans(
        self, log: Log, track: int, cut_at: int, begins: I64, ends: I64, label: I64
    ) -> I64:
        start = log.time[begins]
        return self.builder.add_spans(
            start=start,
            end=np.maximum(start, pick(log.time, ends, cut_at)),
            track=track,
            label=label,
            flags=np.where(ends < 0, UNFINISHED, 0),
        )

    def _add_instants(self, log: Log, track: int) -> None:
        builder = self.builder
        marks = log.rows(Record.MARK)
        builder.add_instants(
            time=log.time[marks], track=track, label=self._marker_labels(log, marks)
        )
        for record, name in (Record.SIGNAL, events.SIGNAL), (Record.RECEIVE, events.RECEIVE):
            rows = log.rows(record)
            label = builder.label(Kind.CALL, events.SYNC, name)
            instants = builder.add_instants(time=log.time[rows], track=track, label=label)
            objects = per_distinct(lambda n: builder.text(layout.object_text(n)), log.payload[rows])
            builder.add_instant_args(self._args(instants, 0, "object", objects))
            if record is Record.RECEIVE:
                back = per_distinct(lambda n: builder.text(str(n)), log.numbers(rows))
                builder.add_instant_args(self._args(instants, 1, "back", back))

    def _args(self, owners: I64, position: int, name: str, values: I64) -> Args:
        text = self.builder.text
        return Args.of(
            event=owners, position=position, type=text("string"), name=text(name), value=values
        )

    def _marker_labels(self, log: Log, rows: I64) -> I64:
        texts, which = log.texts(rows)
        labels = [self.builder.label(Kind.MARKER, events.MARKER, decode(text)) for text in texts]
        return np.array(labels, np.int64)[which]

    def _range_ends(self, log: Log, track: int, cut_at: int) -> _RangeEnds:
        rows = log.rows(Record.BEGIN, Record.END)
        is_begin = log.type[rows] == Record.BEGIN
        label = np.full(len(rows), -1)
        label[is_begin] = self._marker_labels(log, rows[is_begin])
        key = np.where(is_begin, log.keys(rows), log.payload[rows])
        return _RangeEnds.of(
            time=log.time[rows], track=track, key=key, label=label, is_begin=is_begin, cut_at=cut_at
        )

    def _add_ranges(self, ends: _RangeEnds) -> None:
        closer = np.full(len(ends), -1)
        _pair(ends, np.arange(len(ends)), group_rows(ends.track, ends.key)[1], closer)
        unpaired = np.where(ends.is_begin, closer < 0, ~np.isin(np.arange(len(ends)), closer))
        rows = np.flatnonzero(unpaired)
        _pair(ends, rows[np.argsort(ends.time[rows], kind="stable")], ends.key, closer)

        begins, closer = ends.take(ends.is_begin), closer[ends.is_begin]
        is_open = closer < 0
        moved = ~is_open & (pick(ends.track, closer) != begins.track)
        self.builder.add_spans(
            start=begins.time,
            end=np.maximum(begins.time, np.where(is_open, begins.cut_at, pick(ends.time, closer))),
            track=begins.track,
            label=begins.label,
            flags=is_open * UNFINISHED | moved * DETACHED,
        )


def _pair(ends: _RangeEnds, rows: I64, group: I64, closer: I64) -> None:
    """Among these rows, which are in time order, close each group's innermost open range first."""
    rows = rows[np.argsort(group[rows], kind="stable")]
    closer[rows] = pick(rows, loops.pair_calls(ends.is_begin[rows], group[rows]))
