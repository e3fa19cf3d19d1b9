"""Parsing the watcher's file. native/host/launcher/kernel_format.h explains it."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longpole.columns.arrays import run_starts
from longpole.formats.logs.kernel import format
from longpole.formats.logs.kernel.format import Content, Source

Rows = NDArray[Any]
"""An array of one of the format's structs."""
_LATEST_TIME = 2**61


def _dtype(layout: struct.Struct, fields: tuple[str, ...]) -> np.dtype[Any]:
    codes = re.findall(r"(\d*)(\w)", layout.format)
    types = [f"S{size}" if code == "s" else f"<{code}" for size, code in codes]
    return np.dtype(list(zip(fields, types, strict=True)))


TABLES: dict[int, np.dtype[Any]] = {
    Content.PROCESS: _dtype(format.FAMILY, format.Family._fields),
    Content.THREAD: _dtype(format.BIRTH, format.Birth._fields),
    Content.CHANGES: _dtype(format.CHANGE, format.Change._fields),
    Content.POLLS: _dtype(format.POLL, format.Poll._fields),
    Content.LOOKS: _dtype(format.LOOK, format.Look._fields),
    Content.GAP: _dtype(format.GAP, format.Gap._fields),
    Content.COSTS: _dtype(format.COSTS, format.Costs._fields),
    Content.LEFT_OUT: _dtype(format.GAP, format.Gap._fields),
}
_OF_CODE = {Content.PROCESS, Content.EXEC, Content.MAPPING, Content.COPY}


@dataclass
class KernelFile:
    """A thread's number is its row in `threads`, and a process's its row in `processes`."""

    preamble: format.Preamble
    commands: dict[int, bytes]
    """Of each process that called exec, its last command line."""
    in_go: set[int]
    of_code: list[tuple[int, memoryview]]
    """The entries that stacks are made from, in their order."""
    until: int
    """The time up to which it is complete."""
    unread: range
    """The bytes from the first damage on."""
    processes: Rows
    threads: Rows
    changes: Rows
    polls: Rows
    looks: Rows
    gaps: Rows
    costs: Rows
    left_out: Rows
    """The gaps between windows, where `gaps` are those of records that were lost."""

    def has(self, source: Source) -> bool:
        return bool(self.preamble.sources & source)


def parse(data: bytes) -> KernelFile | None:
    """None if it is cut off within the preamble, or is of a later version."""
    if len(data) < format.PREAMBLE.size:
        return None
    preamble = format.Preamble(*format.PREAMBLE.unpack_from(data))
    if preamble.version != format.KERNEL_VERSION:
        return None
    pieces: dict[int, list[memoryview]] = {content: [] for content in [*TABLES, Content.COMMAND]}
    of_code, until, end = [], 0, format.PREAMBLE.size
    for time, entries in batches(memoryview(data), end):
        until, end = time, end + format.BATCH.size + len(entries)
        for content, body in entries_in(entries):
            if content in pieces:
                pieces[content].append(body)
            if content in _OF_CODE:
                of_code.append((content, body))
    tables = (_rows(pieces[content], dtype) for content, dtype in TABLES.items())
    file = KernelFile(preamble, {}, set(), of_code, until, range(end, len(data)), *tables)
    _drop_impossible_rows(file)
    # A gap that was cut short is listed again.
    file.left_out = file.left_out[run_starts(file.left_out["start"][::-1])[::-1]]
    for body in pieces[Content.COMMAND]:
        if len(body) >= format.PROGRAM.size:
            process, is_go = format.PROGRAM.unpack_from(body)
            file.commands[process] = bytes(body[format.PROGRAM.size :])
            file.in_go |= {process} if is_go else set()
    return file


def batches(data: memoryview, at: int) -> Iterator[tuple[int, memoryview]]:
    """The time and the entries of each, from a byte up to the first damage."""
    while (first := at + format.BATCH.size) <= len(data):
        size, time, check = format.BATCH.unpack_from(data, at)
        entries, at = data[first : first + size], first + size
        if size % 8 or at > len(data) or not 0 < time < _LATEST_TIME:
            return
        if (int(np.frombuffer(entries, np.uint64).sum()) + size + time) % 2**64 != check:
            return
        yield time, entries


def entries_in(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while (first := at + format.ENTRY.size) <= len(data):
        content, size = format.ENTRY.unpack_from(data, at)
        yield content, data[first : first + size]
        at = first + size + -size % 8


def _rows(pieces: list[memoryview], dtype: np.dtype[Any]) -> Rows:
    whole = (piece[: len(piece) - len(piece) % dtype.itemsize] for piece in pieces)
    return np.frombuffer(bytearray().join(whole), dtype)


def _drop_impossible_rows(file: KernelFile) -> None:
    """So that no later step need check a number. The watcher writes no such rows."""

    def within(numbers: Rows, count: int) -> Rows:
        return (numbers >= 0) & (numbers < count)

    threads, processes = file.threads, file.processes
    is_sound = within(threads["process"], len(processes)) & within(threads["time"], _LATEST_TIME)
    file.threads = threads = threads[np.logical_and.accumulate(is_sound)]
    threads["creator"][~within(threads["creator"], len(threads))] = -1
    parent = processes["parent"]
    parent[(parent < 0) | (parent >= np.arange(len(parent)))] = -1
    file.changes, file.polls, file.looks = (
        rows[within(rows["thread"], len(threads)) & within(rows["time"], _LATEST_TIME)]
        for rows in (file.changes, file.polls, file.looks)
    )
    file.looks["peer"][~within(file.looks["peer"], len(processes))] = -1
