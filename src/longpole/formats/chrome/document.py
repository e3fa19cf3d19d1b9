"""Decoding the JSON into typed events."""

from __future__ import annotations

import decimal
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from longpole.formats.json_text import decode_file
from longpole.model.builder import MAX_TIME, Builder

Id = int | float | str | None


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    name: str | int | None = None
    cat: str | None = None
    pid: Id = 0
    tid: Id = 0
    # Microseconds since 1970 with three decimals have more digits than a float holds.
    ts: Decimal | None = None
    dur: Decimal | None = None
    id: Id = None
    id2: dict[str, Id] | None = None
    scope: Id = None
    args: msgspec.Raw = msgspec.Raw(b"{}")

    def arguments(self) -> dict[str, Any]:
        try:
            decoded = msgspec.json.decode(self.args)
        except msgspec.DecodeError:
            return {}
        return decoded if isinstance(decoded, dict) else {}


class Document(msgspec.Struct, rename="camel"):
    trace_events: list[Event]
    schema_version: Any = None
    base_time_nanoseconds: int | None = None
    distributed_info: dict[str, Any] | None = None
    device_properties: list[dict[str, Any]] | None = None
    host_name: str | None = msgspec.field(default=None, name="host_name")

    @property
    def is_kineto(self) -> bool:
        return self.schema_version is not None


_EXACT = decimal.Context(prec=40, traps=[])


def nanoseconds(microseconds: Decimal) -> int:
    """Round to the nearest. What is out of range becomes a time that the builder refuses."""
    if not microseconds.is_finite() or microseconds.adjusted() > 18:
        return MAX_TIME
    return round(microseconds.scaleb(3, _EXACT))


def read_document(path: Path, builder: Builder) -> Document:
    return decode_file(path, builder, "Chrome trace", _decode)


def _decode(data: bytes) -> Document:
    if not data[:4096].lstrip().startswith(b"["):
        return msgspec.json.decode(data, type=Document)
    # The format lets a bare list go unclosed, so that a tracer can crash.
    data = data.rstrip().removesuffix(b"]").rstrip().removesuffix(b",") + b"]"
    return Document(msgspec.json.decode(data, type=list[Event]))
