"""Sampled values, such as process metrics: a pmc_event for the value and a sample for its time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from longpole.formats.rocpd.events import Strings
from longpole.formats.rocpd.tables import TableWriter
from longpole.model.builder import Builder
from longpole.model.columns import I64, NULL, group_rows, locate, per_distinct, pick, rows_by_group
from longpole.model.system import Series
from longpole.model.trace import Trace

Columns = dict[str, I64]


def find_samples(values: Columns, samples: Columns, value_name: I64, sample_name: I64) -> I64:
    """The sample that dates each value, or -1.

    Older rocprof-sys gives one event to a whole round of values, so the names have to match too.
    """
    count = len(sample_name)
    _, key = group_rows(
        np.concatenate([samples["event_id"], values["event_id"]]),
        np.concatenate([sample_name, value_name]),
    )
    by_name, by_event = (
        locate(key[:count], key[count:]),
        locate(samples["event_id"], values["event_id"]),
    )
    by_event[values["event_id"] == NULL] = by_name[values["event_id"] == NULL] = -1
    by_id = locate(samples["id"], values["sample_id"])
    return np.select([by_id >= 0, by_name >= 0], [by_id, by_name], by_event)


def read(
    builder: Builder,
    counters: Columns,
    values: Columns,
    time: I64,
    name: I64,
    category: I64,
    process: Callable[[int], int],
) -> None:
    """`time`, `name` and `category` are those of each value's sample."""

    def text(index: int) -> str:
        return builder.texts[index] if index >= 0 else ""

    counter = locate(counters["id"], values["pmc_id"])
    owner = per_distinct(process, pick(counters["pid"], counter, NULL))
    firsts, series = group_rows(owner, counter, name)
    units, symbols = pick(counters["units"], counter), pick(counters["symbol"], counter)
    for first, rows in zip(firsts, rows_by_group(series, len(firsts)), strict=True):
        texts = (text(column[first]) for column in (name, units, symbols, category))
        builder.add_series(
            Series(int(owner[first]), *texts), time[rows], values["value"][rows].view(float)
        )


def write(
    trace: Trace,
    tables: TableWriter,
    strings: Strings,
    owner: dict[str, int],
    cpu: int,
    last_ids: dict[str, int],
) -> None:
    """`last_ids` are the highest ids so far in the tables that instants use too."""
    rows, samples = list(enumerate(trace.series, 1)), trace.samples
    fixed = {
        "agent_id": cpu,
        "target_arch": "CPU",
        "value_type": "ABS",
        "is_constant": 0,
        "is_derived": 0,
    }
    tables.rows(
        "info_pmc",
        [
            owner | fixed | {"id": id, "name": s.name, "symbol": s.symbol, "units": s.units}
            for id, s in rows
        ],
    )
    tables.rows(
        "track",
        [owner | {"id": last_ids["track"] + id, "name_id": strings.id(s.name)} for id, s in rows],
    )
    category = np.array([strings.id(series.category) for series in trace.series], np.int64)
    event, sample = (last_ids[table] + 1 + np.arange(len(samples)) for table in ("event", "sample"))
    none = {"stack_id": 0, "parent_stack_id": 0, "correlation_id": 0}
    tables.columns("event", id=event, category_id=category[samples.series], **none)
    tables.columns(
        "sample",
        id=sample,
        track_id=last_ids["track"] + 1 + samples.series,
        timestamp=samples.time,
        event_id=event,
    )
    tables.columns(
        "pmc_event",
        event_id=event,
        sample_id=sample,
        pmc_id=samples.series + 1,
        value=samples.value,
    )
