"""The few packets that describe a trace. The many that are its events are encoded in C.

Numbers of fields are from Perfetto's trace_packet.proto and the files that it imports.
"""

from __future__ import annotations

from collections.abc import Sequence

CATEGORIES, EVENT_NAMES, ANNOTATION_NAMES, ANNOTATION_TEXTS = 1, 2, 3, 29
_SEQUENCE, _CLEARS_STATE = (10, 1), (13, 1)

Field = tuple[int, int | str | bytes]


def first_packet() -> bytes:
    return _packet(_CLEARS_STATE)


def interned(table: int, texts: Sequence[str], known: int = 0) -> bytes:
    """A text's id is its index plus one. The first few may be known from an earlier packet."""
    numbered = enumerate(texts[known:], known + 1)
    entries = [(table, _message((1, id), (2, text))) for id, text in numbered]
    batches = (entries[first : first + 4096] for first in range(0, len(entries), 4096))
    return b"".join(_packet((12, _message(*batch))) for batch in batches)


def process_track(uuid: int, pid: int, name: str) -> bytes:
    return _track(uuid, (3, _message((1, pid), (6, name))))


def thread_track(uuid: int, pid: int, tid: int, name: str) -> bytes:
    return _track(uuid, (4, _message((1, pid), (2, tid), (5, name))))


def named_track(uuid: int, name: str, parent: int | None = None) -> bytes:
    return _track(uuid, (2, name), *([] if parent is None else [(5, parent)]))


def counter_track(uuid: int, name: str, parent: int, units: str) -> bytes:
    return _track(uuid, (2, name), (5, parent), (8, _message((6, units)) if units else b""))


def _track(uuid: int, *fields: Field) -> bytes:
    return _packet((60, _message((1, uuid), *fields)))


def _packet(field: Field) -> bytes:
    return _message((1, _message(_SEQUENCE, field)))


def _message(*fields: Field) -> bytes:
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        else:
            data = value.encode(errors="replace") if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(parts)


def _varint(value: int) -> bytes:
    data = bytearray()
    while value > 127:
        data.append(value & 127 | 128)
        value >>= 7
    return bytes([*data, value])
