"""Reading rocprofv3's JSON into the builder."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from longpole.formats.json_text import decode_file
from longpole.formats.records import Records, add_arguments
from longpole.formats.rocprofv3 import agents
from longpole.formats.sniff import Sniff
from longpole.model import domains
from longpole.model.builder import Builder
from longpole.model.columns import I64, NULL, locate, signed
from longpole.model.events import DETACHED, CounterValues
from longpole.model.system import Clock, CodeObject, Counter, Host, KernelSymbol, Process

_KEY = "rocprofiler-sdk-tool"
_STORAGE = {1: "FILE", 2: "MEMORY"}
R = TypeVar("R")
D = TypeVar("D", Host, CodeObject, KernelSymbol, Counter)


class _Handle(msgspec.Struct, gc=False, frozen=True):
    handle: int | None = None


class _Correlation(msgspec.Struct, gc=False, frozen=True):
    internal: int = 0
    external: int = 0


class _Size(msgspec.Struct, gc=False, frozen=True):
    x: int | None = None
    y: int | None = None
    z: int | None = None


class _Dispatch(msgspec.Struct, gc=False, frozen=True):
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()
    kernel_id: int | None = None
    dispatch_id: int | None = None
    private_segment_size: int | None = None
    group_segment_size: int | None = None
    workgroup_size: _Size = _Size()
    grid_size: _Size = _Size()


class _Record(msgspec.Struct, gc=False):
    """Any kind of record. Each has only some of these."""

    kind: int = -1
    operation: int = -1
    thread_id: int | None = None
    correlation_id: _Correlation = _Correlation()
    start_timestamp: int | None = None
    end_timestamp: int | None = None
    args: list[dict[str, Any]] | None = None
    dispatch_info: _Dispatch = _Dispatch()
    stream_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()
    agent_id: _Handle = _Handle()
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    bytes: int | None = None
    allocation_size: int | None = None
    address: Any = None
    src_address: Any = None
    dst_address: Any = None


class _Value(msgspec.Struct, gc=False):
    counter_id: _Handle = _Handle()
    value: float | None = None


class _Counted(msgspec.Struct, gc=False):
    dispatch_data: _Record
    records: list[_Value] = []
    thread_id: int | None = None


class _Callbacks(msgspec.Struct):
    counter_collection: list[_Counted] = []


class _Kind(msgspec.Struct):
    kind: str = ""
    operations: list[str] = []


class _Pair(msgspec.Struct):
    key: int
    value: str


class _Strings(msgspec.Struct):
    buffer_records: list[_Kind] = []
    marker_api: list[_Pair] = []
    correlation_id: dict[str, list[_Pair]] = {}


class _Metadata(msgspec.Struct):
    pid: int = 0
    node: dict[str, Any] = {}
    init_time: int | None = None
    fini_time: int | None = None
    command: list[str] = []
    config: dict[str, object] = {}


class _Run(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    strings: _Strings = msgspec.field(default_factory=_Strings)
    callback_records: _Callbacks = msgspec.field(default_factory=_Callbacks)
    buffer_records: dict[str, list[_Record]] = {}
    agents: list[dict[str, Any]] = []
    counters: list[dict[str, Any]] = []
    code_objects: list[dict[str, Any]] = []
    kernel_symbols: list[dict[str, Any]] = []


class _Document(msgspec.Struct):
    runs: list[_Run] = msgspec.field(name=_KEY)


def recognises(file: Sniff) -> bool:
    return file.text.startswith(b"{") and f'"{_KEY}"'.encode() in file.text[:200]


def read(paths: list[Path], builder: Builder) -> None:
    seen: dict[object, Path] = {}
    for path in paths:
        for run in decode_file(path, builder, "rocprofv3 trace", _decode).runs:
            facts = run.metadata
            identity = facts.pid, facts.init_time, facts.fini_time, str(facts.node)
            if facts.init_time is None or seen.setdefault(identity, path) == path:
                _Process(path, run, builder).read()
            else:
                builder.warn(
                    "duplicate_recording", f"{path} repeats {seen[identity]}. It counts once."
                )


def _decode(data: bytes) -> _Document:
    return msgspec.json.decode(data, type=_Document)


class _Process:
    def __init__(self, path: Path, run: _Run, builder: Builder) -> None:
        self.path, self.run, self.builder = path, run, builder
        facts = run.metadata
        self.process = Process(
            pid=signed(facts.pid),
            source=str(path),
            format="rocprofv3",
            host=_described(Host, facts.node, id=None, hash=None),
            command=shlex.join(facts.command) or None,
            extdata=facts.config,
            start=facts.init_time,
            end=facts.fini_time,
            clock=Clock.BOOT,
        )
        self.records = Records(builder, self.process)
        self.agent_ids: dict[int | None, int] = {}

    def read(self) -> None:
        self._describe()
        by_kind = {kind: self._timed(kind, rows) for kind, rows in self.run.buffer_records.items()}
        self._read_kernels(by_kind.pop("kernel_dispatch", []))
        self._read_copies(by_kind.pop("memory_copy", []))
        self._read_allocations(
            by_kind.pop("memory_allocation", []) + by_kind.pop("scratch_memory", [])
        )
        self._read_calls([row for rows in by_kind.values() for row in rows])

    def _timed(self, kind: str, rows: list[_Record]) -> list[_Record]:
        timed = [row for row in rows if None not in (row.start_timestamp, row.end_timestamp)]
        if lost := len(rows) - len(timed):
            message = (
                f"{self.path}: skipped {lost:,} records of {kind}, which have no start and end."
            )
            self.builder.warn("skipped_events", message)
        return timed

    def _describe(self) -> None:
        process = self.process
        for properties in self.run.agents:
            agent = agents.from_properties(properties)
            process.agents[agent.id] = agent
            self.agent_ids[_number(properties.get("id"))] = agent.id
        for row in self.run.code_objects:
            code = _described(
                CodeObject,
                row,
                id=_number(row.get("code_object_id")) or 0,
                agent_id=self.agent_ids.get(_number(row.get("agent_id"))),
                storage_type=_STORAGE.get(_number(row.get("storage_type")) or 0),
            )
            process.code_objects[code.id] = code
        for row in self.run.kernel_symbols:
            name = row.get("formatted_kernel_name") or row.get("kernel_name")
            if id := _number(row.get("kernel_id")):
                code_id = _number(row.get("code_object_id")) or 0
                process.symbols[id] = _described(
                    KernelSymbol,
                    row,
                    id=id,
                    code_object_id=code_id,
                    display_name=name and str(name),
                )
        for row in self.run.counters:
            id, name = _number(row.get("id")) or 0, str(row.get("name", ""))
            agent_id = self.agent_ids.get(_number(row.get("agent_id")))
            process.counters[id] = _described(
                Counter, row, id=id, name=name, symbol=name, agent_id=agent_id, target_arch="GPU"
            )

    def _read_kernels(self, traced: list[_Record]) -> None:
        counted = self.run.callback_records.counter_collection
        known = {row.dispatch_info.dispatch_id for row in traced}
        rows = traced + [
            msgspec.structs.replace(c.dispatch_data, thread_id=c.thread_id)
            for c in counted
            if c.dispatch_data.dispatch_info.dispatch_id not in known
        ]
        info = [row.dispatch_info for row in rows]
        labels = {
            pair.key: pair.value for pair in self.run.strings.correlation_id.get("external", [])
        }
        plain = "kernel_id", "dispatch_id", "private_segment_size", "group_segment_size"
        columns = {name: _numbers(getattr(i, name) for i in info) for name in plain}
        spans = self.records.kernels(
            **_common(rows),
            **columns,
            **{
                f"{size}_{axis}": _numbers(getattr(getattr(i, size), axis) for i in info)
                for size in ("workgroup_size", "grid_size")
                for axis in "xyz"
            },
            name=self._texts(info, self._kernel_name),
            agent_id=self._agents([i.agent_id for i in info]),
            queue_id=_numbers(i.queue_id.handle for i in info),
            stream_id=_numbers(row.stream_id.handle for row in rows),
            region_name=self._texts(rows, lambda row: labels.get(row.correlation_id.external)),
        )
        values = [
            (c.dispatch_data.dispatch_info.dispatch_id, v) for c in counted for v in c.records
        ]
        ids = _numbers(value.counter_id.handle or 0 for _, value in values)
        for id in np.unique(ids).tolist():
            self.process.counters.setdefault(id, Counter(id, f"counter {id}", f"counter {id}"))
        self.builder.add_details(
            CounterValues.of(
                event=spans[locate(columns["dispatch_id"], _numbers(id for id, _ in values))],
                counter_id=ids,
                value=np.array([value.value for _, value in values], float),
            )
        )

    def _read_copies(self, rows: list[_Record]) -> None:
        self.records.copies(
            **_common(rows),
            name=self._texts(rows, self._operation),
            src_agent_id=self._agents([row.src_agent_id for row in rows]),
            dst_agent_id=self._agents([row.dst_agent_id for row in rows]),
            src_address=_numbers(_number(row.src_address) for row in rows),
            dst_address=_numbers(_number(row.dst_address) for row in rows),
            stream_id=_numbers(row.stream_id.handle or 0 for row in rows),
            size=_numbers(row.bytes for row in rows),
        )

    def _read_allocations(self, rows: list[_Record]) -> None:
        self.records.allocations(
            **_common(rows),
            name=self._texts(rows, self._operation),
            agent_id=self._agents([row.agent_id for row in rows]),
            queue_id=_numbers(row.queue_id.handle for row in rows),
            address=_numbers(_number(row.address) for row in rows),
            size=_numbers(row.allocation_size for row in rows),
        )

    def _read_calls(self, rows: list[_Record]) -> None:
        messages = {pair.key: pair.value for pair in self.run.strings.marker_api}

        def name(row: _Record) -> str:
            is_marker = domains.is_marker_category(self._kind(row).kind)
            return (is_marker and messages.get(row.correlation_id.internal)) or self._operation(row)

        free = "roctxProcessRangeA", "roctxRangeStartA", "roctxRangeStop"
        spans = self.records.calls_and_marks(
            **_common(rows),
            name=self._texts(rows, name),
            category=self._texts(rows, lambda row: self._kind(row).kind),
            flags=[DETACHED * (self._operation(row) in free) for row in rows],
        )
        add_arguments(
            self.builder,
            (
                (span, str(arg.get("type", "")), str(arg.get("name", "")), arg.get("value", ""))
                for span, row in zip(spans.tolist(), rows, strict=True)
                if span >= 0
                for arg in row.args or []
            ),
        )

    def _kind(self, row: _Record) -> _Kind:
        kinds = self.run.strings.buffer_records
        return kinds[row.kind] if 0 <= row.kind < len(kinds) else _Kind(f"kind {row.kind}")

    def _operation(self, row: _Record) -> str:
        kind = self._kind(row)
        is_named = 0 <= row.operation < len(kind.operations)
        return kind.operations[row.operation] if is_named else f"{kind.kind} {row.operation}"

    def _kernel_name(self, info: _Dispatch) -> str:
        symbol = self.process.symbols.get(info.kernel_id or 0)
        return (symbol and symbol.display_name) or f"kernel {info.kernel_id}"

    def _texts(self, rows: Sequence[R], text: Callable[[R], str | None]) -> I64:
        return np.array(
            [-1 if t is None else self.builder.text(t) for t in map(text, rows)], np.int64
        )

    def _agents(self, handles: list[_Handle]) -> I64:
        return _numbers(self.agent_ids.get(h.handle, h.handle or None) for h in handles)


def _common(rows: list[_Record]) -> dict[str, I64]:
    return {
        "start": _numbers(row.start_timestamp or 0 for row in rows),
        "end": _numbers(row.end_timestamp or 0 for row in rows),
        "correlation": _numbers(row.correlation_id.internal for row in rows),
        "tid": _numbers(row.thread_id for row in rows),
    }


def _numbers(values: Any) -> I64:
    return np.array([NULL if value is None else signed(value) for value in values], np.int64)


def _number(value: object) -> int | None:
    """Versions differ in how they write a handle or an address."""
    if isinstance(value, dict):
        value = value.get("handle", value.get("value"))
    try:
        return signed(int(value, 0) if isinstance(value, str) else int(value))  # type: ignore[call-overload]
    except (TypeError, ValueError, OverflowError):
        return None


def _described(cls: type[D], row: dict[str, Any], **given: Any) -> D:
    """The fields that have the same names in the file. As in rocpd, `extdata` is the whole row."""
    for field in fields(cls):
        if field.name == "extdata":
            given["extdata"] = json.dumps(row, separators=(",", ":"))
        elif field.name in row and field.name not in given:
            value = row[field.name]
            given[field.name] = _number(value) if "int" in str(field.type) else str(value)
    return cls(**given)
