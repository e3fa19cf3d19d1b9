"""One thread's log as arrays. This mirrors native/log/format.h, which explains the format."""

from __future__ import annotations

import enum
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longpole.errors import Error
from longpole.model import events
from longpole.model.columns import I64, U8, Ints

MAGIC = b"\x89LPLOG\r\n"
VERSION = 1
SUFFIX = ".lplog"
OVER_BUDGET = -1
FREE_KEY, OBJECT_KEY = 1 << 30, 1 << 31
DID_NOT_BLOCK = 1
NO_OBJECT = {0: events.TIMEOUT, DID_NOT_BLOCK: "none", 2: "unknown"}
WAIT_NAMES = [
    "semaphore wait",
    events.PYTHON_LOCK_WAIT,
    events.GIL_WAIT,
    events.MUTEX_WAIT,
    events.RWLOCK_WAIT,
    "condition wait",
    "barrier wait",
    "futex wait",
    "thread join",
    "process wait",
    events.READ_WAIT,
    events.WRITE_WAIT,
    events.POLL_WAIT,
    "accept wait",
    "omp barrier wait",
    "omp task wait",
]
SPACES = [
    "",
    "thread-start:",
    "thread-end:",
    "/process-start:",
    "/process-end:",
    "/kill:",
    "/any-child:",
    "/semaphore:",
    "/pipe:",
    "/socket:",
    "/connection:",
    "omp:",
]
"""How an object's text starts. One that starts with a slash is the same for a whole host."""
ROCTX_CALLS = {
    6: "roctxProfilerPause",
    7: "roctxProfilerResume",
    8: "roctxNameOsThread",
    9: "roctxNameHsaAgent",
    10: "roctxNameHipDevice",
    11: "roctxNameHipStream",
}

_HEADER = struct.Struct("<8sIIiiiiqqqqqqqq32x")
_SLOT = 16
_DATA_BYTES = 15
_DATA_COLUMNS = [*range(8), *range(9, 16)]


class Record(enum.IntEnum):
    DATA = 1
    CLOCK = enum.auto()
    INFO = enum.auto()
    THREAD_NAME = enum.auto()
    NAME = enum.auto()
    ENTER = enum.auto()
    ENTER_UNSEEN = enum.auto()
    EXIT = enum.auto()
    THROTTLED = enum.auto()
    MARK = enum.auto()
    BEGIN = enum.auto()
    BEGIN_UNSEEN = enum.auto()
    END = enum.auto()
    SUSPEND = enum.auto()
    RESUME = enum.auto()
    STRAY_END = enum.auto()
    ROCTX_CALL = enum.auto()
    GATE = enum.auto()
    WAIT = enum.auto()
    WOKEN = enum.auto()
    SIGNAL = enum.auto()
    RECEIVE = enum.auto()
    WROTE = enum.auto()
    READ = enum.auto()
    CONNECTED = enum.auto()
    FACT = enum.auto()
    COUNTED = enum.auto()


class Fact(enum.IntEnum):
    COMMUNICATOR = 0
    POSTED = enum.auto()
    PREPARED = enum.auto()
    RESTARTED = enum.auto()
    COMPLETED = enum.auto()
    ABANDONED = enum.auto()
    QUEUE = enum.auto()
    AFTER = enum.auto()
    GEOMETRY = enum.auto()
    COMMAND = enum.auto()
    RAN = enum.auto()
    ALLOCATED = enum.auto()
    FREED = enum.auto()
    USER_EVENT = enum.auto()


class Header(NamedTuple):
    magic: bytes
    version: int
    uses_tsc: int
    pid: int
    ppid: int
    tid: int
    stop_errno: int
    born: int
    image: int
    boot: int
    stop_time: int
    dropped_other: int
    dropped_calls: int
    dropped_markers: int
    ignored: int


@dataclass
class Log:
    header: Header
    slots: U8
    type: U8
    time: I64
    """In the log's own clock until `clock.convert` has run."""
    payload: I64

    def rows(self, *types: Record) -> I64:
        wanted = np.zeros(256, bool)
        wanted[list(types)] = True
        return np.flatnonzero(wanted[self.type])

    def objects_in(self, space: str, record: Record = Record.SIGNAL) -> I64:
        rows = self.rows(record)
        return np.asarray(rows[self.payload[rows] >> 48 == SPACES.index(space)])

    def keys(self, rows: Ints) -> I64:
        return self.payload[rows] >> 24

    def numbers(self, rows: Ints) -> I64:
        """The number in the data slot after each record."""
        after = np.minimum(rows + 1, len(self.slots) - 1)
        return self.slots[after, :8].copy().view("<i8").ravel()

    def words(self, rows: Ints, count: int) -> I64:
        """The text of each record as so many numbers."""
        slots = np.minimum(
            rows[:, None] + 1 + np.arange(-(-8 * count // _DATA_BYTES)), len(self.slots) - 1
        )
        data = self.slots[slots][:, :, _DATA_COLUMNS].reshape(
            len(rows), slots.shape[1] * _DATA_BYTES
        )
        return np.ascontiguousarray(data[:, : 8 * count]).view("<i8")

    def texts(self, rows: Ints) -> tuple[list[bytes], I64]:
        """The distinct texts of these records, and which of them each has."""
        room = (len(self.slots) - 1 - rows) * _DATA_BYTES
        sizes = np.minimum(self.payload[rows] & 0xFFFFFF, room)
        distinct: list[bytes] = []
        which = np.zeros(len(rows), np.int64)
        for size in np.unique(sizes).tolist():
            same = np.flatnonzero(sizes == size)
            if size == 0:
                texts, inverse = [b""], np.zeros(len(same), np.int64)
            else:
                slots = rows[same, None] + 1 + np.arange(-(-size // _DATA_BYTES))
                data = self.slots[slots][:, :, _DATA_COLUMNS].reshape(len(same), -1)[:, :size]
                whole = np.ascontiguousarray(data).view(f"V{size}").ravel()
                found, inverse = np.unique(whole, return_inverse=True)
                texts = found.tolist()
            which[same] = len(distinct) + inverse
            distinct += texts
        return distinct, which

    def each_text(self, record: Record) -> list[bytes]:
        texts, which = self.texts(self.rows(record))
        return [texts[index] for index in which.tolist()]


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def parse(path: Path, data: bytes) -> Log | None:
    """None for a file whose thread was killed before it had written the header."""
    if len(data) < _HEADER.size or not data.startswith(MAGIC):
        return None
    header = Header(*_HEADER.unpack_from(data))
    if header.version != VERSION:
        raise Error(
            f"{path}: written by a newer longpole (log {header.version}). Upgrade longpole."
        )
    count = (len(data) - _HEADER.size) // _SLOT
    slots = np.frombuffer(data, np.uint8, count * _SLOT, _HEADER.size).reshape(count, _SLOT)
    words = slots.view("<u8")
    time, payload = words[:, 0].astype(np.int64), (words[:, 1] >> np.uint64(8)).astype(np.int64)
    return Log(header, slots, slots[:, 8].copy(), time, payload)


def object_text(number: int) -> str:
    space, address = divmod(number, 1 << 48)
    return f"{SPACES[space] if space < len(SPACES) else f'{space}:'}{address:#x}"
