"""The launcher's file among the logs: one page of settings, then the sampled process metrics.

The page is `struct lp_control` of native/target/log/format.h. The launcher imports this before the
target starts, so it uses nothing heavy.
"""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from longpole import log_format
from longpole.errors import Error
from longpole.log_format import CONTROL, PERIOD, Option

FOLDER = "logs"
FILE = log_format.CONTROL_FILE
STACKS_MAGIC = b"\x89LPSTK\r\n"
"""Of the file of samples that version 0.1.0 wrote. kernel/old_stacks.py reads it."""
_TABLE_OPTIONS = {
    "core": Option.CORE_TABLE,
    "control": Option.CONTROL_TABLE,
    "name": Option.NAME_TABLE,
}
TABLES = tuple(_TABLE_OPTIONS)
_EMPTY_PACKAGE_BYTES = 300_000
_UNSHARED_BYTES = 120_000
"""Of a small limit, what stays for the first samples, the processes and the last windows."""
_LEAST_LOG_BYTES = 750_000
"""The names and bytecode of a small Python program's functions alone take 300 kB of its logs."""
_CALLS_BYTES, _PACED_BYTES = 70_000_000, 100_000_000
"""What calls, and what waits and states, may take of a package of the default size. Finishing needs
about five times as much memory."""
_IMPORT_SHARES = 7
"""What libraries' imports may be charged, in shares of calls. Few of their calls reach the package."""
PART_FOR_METRICS = 8
_AT_FIRST_ZERO = (
    *("calls_until", "markers_until", "gap_from", "gap_until", "free_until"),
    *("spent", "paced", "sampled", "in_window", "in_imports", "dropped_markers"),
    *("wall_lead", "messages_until", "gap_cut_at", "held_until"),
)

SAMPLE = struct.Struct("<qihhd")
"""Time, pid, the metric's place in METRICS, a CPU's or GPU's number, and a value. NaN says it is missing."""
_FILTER_LETTERS = {
    "include_modules": "M",
    "exclude_modules": "m",
    "include_functions": "F",
    "exclude_functions": "f",
}


class Metric(NamedTuple):
    """Named as rocprof-sys names it."""

    name: str
    symbol: str
    units: str


RESIDENT = Metric("process_physical_memory", "Page RSS", "MB")
VIRTUAL = Metric("process_virtual_memory", "Virt Mem", "MB")
PEAK = Metric("process_memory_hwm", "Peak RSS", "MB")
SWITCHES = Metric("process_context_switch", "Ctx Switches", "count")
FAULTS = Metric("process_page_fault", "Page Faults", "count")
USER_TIME = Metric("process_user_cpu_time", "User Time", "sec")
KERNEL_TIME = Metric("process_kernel_cpu_time", "Kernel Time", "sec")
FREQUENCY = Metric("cpu_frequency", "Frequency", "MHz")
GPU_BUSY = Metric("device_busy_gfx", "GFX Busy", "%")
GPU_MEMORY_BUSY = Metric("device_busy_umc", "UMC Busy", "%")
GPU_MEMORY = Metric("device_memory_usage", "Memory Usage", "MB")
GPU_POWER = Metric("device_power", "Current Power", "W")
GPU_TEMPERATURE = Metric("device_temp", "Temperature", "°C")
OF_GPUS = [GPU_BUSY, GPU_MEMORY_BUSY, GPU_MEMORY, GPU_POWER, GPU_TEMPERATURE]
METRICS = [RESIDENT, VIRTUAL, PEAK, SWITCHES, FAULTS, USER_TIME, KERNEL_TIME, FREQUENCY, *OF_GPUS]


def memory_metrics(status: str) -> dict[Metric, float]:
    """From the text of /proc/PID/status, which counts in units of 1024 bytes."""
    wanted = {"VmRSS:": RESIDENT, "VmSize:": VIRTUAL, "VmHWM:": PEAK}
    lines = (line.split() for line in status.splitlines())
    return {
        wanted[words[0]]: int(words[1]) * 1024 / 1e6
        for words in lines
        if len(words) == 3 and words[0] in wanted and words[1].isdecimal()
    }


@dataclass(frozen=True)
class Settings:
    """What to record. docs/recording.md explains each."""

    exact: bool = False
    markers_only: bool = False
    selected_regions: bool = False
    collection_periods: Sequence[tuple[float, float, int]] = ()
    """Delay and duration in seconds, and how often to repeat the two. 0 is for ever."""
    only_in: str | None = None
    occurrences: tuple[int, int] | None = None
    include_modules: Sequence[str] = ()
    exclude_modules: Sequence[str] = ()
    include_functions: Sequence[str] = ()
    exclude_functions: Sequence[str] = ()
    marker_tables: Sequence[str] = TABLES
    max_size: int = 2 * 10**9
    last: float | None = None
    """Keep only so many seconds, the newest."""
    metrics_rate: float | None = None
    cpus: Sequence[int] | None = None

    def page(self, sample_period: int = 0, keeps_waits: bool = False) -> bytes:
        """With a `sample_period`, in ns, the target samples its own stacks by a signal.

        One that `keeps_waits` has no windows, as another profiler records beside it all the time.
        """
        periods = b"".join(
            PERIOD.pack(round(delay * 1e9), round(duration * 1e9), repeat)
            for delay, duration, repeat in self._checked_periods()
        )
        if self.last is not None and not 0 < self.last < 1e9:
            raise Error(
                f"cannot keep the last {self.last:g} seconds. Give a shorter time, above 0."
            )
        first, last = self._checked_occurrences()
        only_in = (self.only_in or "").encode(errors="backslashreplace")
        size = self._checked_size()
        calls_share, paced_share = self._shares(size)
        limit = size - size // PART_FOR_METRICS - _EMPTY_PACKAGE_BYTES
        calls_share = min(calls_share, limit * 9 // 10 - paced_share - _UNSHARED_BYTES)
        spare = max(0, limit - calls_share - paced_share - _UNSHARED_BYTES)
        page = log_format.Control(
            magic=log_format.CONTROL_MAGIC,
            version=log_format.VERSION,
            options=self._options(),
            budget=max(size // 2, _LEAST_LOG_BYTES),
            lost_logs=0,
            lost_errno=0,
            lost_time=0,
            origin=time.clock_gettime_ns(time.CLOCK_BOOTTIME),
            first=first,
            last=last,
            period_count=len(self.collection_periods),
            sample_units=0,
            periods=periods,
            launcher=os.getpid(),
            sample_period=min(sample_period, 2**32 - 1),
            only_in=_fitted(only_in, 567, "the range's name"),
            filters=_fitted(self._filters(), 2878, "the filters"),
            coarseness=log_format.Coarseness.FULL_DETAIL,
            keeps_waits=keeps_waits,
            limit=limit,
            calls_share=calls_share,
            imports_share=min(_IMPORT_SHARES * calls_share, spare // 3),
            paced_share=paced_share,
            paced_free=_free_part(paced_share),
            clock_lead=_clock_lead(),
            **dict.fromkeys(_AT_FIRST_ZERO, 0),
        )
        return CONTROL.pack(*page)

    def _shares(self, size: int) -> tuple[int, int]:
        """Of traced calls, and of waits and states. They grow again beyond the default size."""
        if self.exact:
            return 0, 0
        scale, room = max(1, size / Settings.max_size), size - _EMPTY_PACKAGE_BYTES
        if self.last is not None:  # It has no windows, so calls may have their share too.
            return min(room // 2, int((_CALLS_BYTES + _PACED_BYTES) * scale)), 0
        return min(room // 5, int(_CALLS_BYTES * scale)), min(room // 2, int(_PACED_BYTES * scale))

    def _options(self) -> int:
        if unknown := set(self.marker_tables) - set(TABLES):
            raise Error(f"{min(unknown)!r} is not a marker table. Choose from {', '.join(TABLES)}.")
        if self.selected_regions and "control" not in self.marker_tables:
            raise Error("selected regions could never begin without the control table. Add it.")
        switches = {
            Option.EXACT: self.exact,
            Option.MARKERS_ONLY: self.markers_only,
            Option.START_PAUSED: self.selected_regions,
            Option.NEWEST_ONLY: self.last is not None,
            Option.AVOID_TSC: os.environ.get("LONGPOLE_CLOCK") == "boottime",
            **{option: table in self.marker_tables for table, option in _TABLE_OPTIONS.items()},
        }
        return sum(option for option, is_on in switches.items() if is_on)

    def _filters(self) -> bytes:
        filters = b""
        for field, letter in _FILTER_LETTERS.items():
            patterns = getattr(self, field)
            for pattern in [patterns] if isinstance(patterns, str) else patterns:
                filters += f"{letter}{pattern}\0".encode(errors="backslashreplace")
        return filters

    def _checked_periods(self) -> Sequence[tuple[float, float, int]]:
        periods = self.collection_periods
        if len(periods) > 16 or not all(
            0 <= d < 1e9 and 1e-9 <= t < 1e9 and 0 <= n < 1e9 for d, t, n in periods
        ):
            raise Error("give up to 16 collection periods, each with a duration above 0.")
        return periods

    def _checked_occurrences(self) -> tuple[int, int]:
        if self.occurrences is None:
            return 1, 2**63
        if not self.only_in or not 1 <= self.occurrences[0] <= self.occurrences[1] < 2**63:
            raise Error(
                "occurrences count from 1, and are those of the range that --only-in names."
            )
        return self.occurrences

    def _checked_size(self) -> int:
        if not 10**6 <= self.max_size < 2**63:
            raise Error(
                f"a recording cannot be kept to {self.max_size:,} bytes. Allow 1MB or more."
            )
        return int(self.max_size)


def _free_part(paced_share: int) -> int:
    """What comes before the first gap. A small share must keep more of itself for the windows."""
    if paced_share >= _PACED_BYTES:
        return paced_share * 2 // 5
    return max(paced_share // 5, min(paced_share * 2 // 3, 250_000))


def _fitted(text: bytes, room: int, what: str) -> bytes:
    if len(text) > room:
        raise Error(f"{what} may take {room:,} bytes, not {len(text):,}. Use a shorter form.")
    return text


def _clock_lead() -> int:
    """How far our time namespace puts CLOCK_BOOTTIME ahead of the machine's."""
    try:
        with open("/proc/self/timens_offsets") as file:
            seconds, rest = map(int, file.read().partition("boottime")[2].split()[:2])
    except (OSError, ValueError):
        return 0
    return seconds * 10**9 + rest


class ControlFile(NamedTuple):
    """What a reader needs of the file."""

    lost_logs: int = 0
    lost_errno: int = 0
    """Why a thread or a new program could not make a log. Logs of version 0.1.0 do not say."""
    filters: Sequence[tuple[str, str]] = ()
    """Each a field of Settings, and a pattern."""
    samples: bytes = b""
    origin: int = 0
    periods: Sequence[tuple[int, int, int]] = ()
    """The collection periods, in ns from `origin`."""
    starts_shut: bool = False
    """Nothing is wanted of a process until it asks, by resuming or by opening the chosen range."""
    calls_until: int = 0
    """When calls stopped being traced, to keep within the budget. 0 if they never did."""
    markers_until: int = 0
    dropped_markers: int = 0
    """From when markers were kept only in windows, and how many that left out."""
    exact: bool = False
    clock_lead: int = 0
    lost_time: int = 0
    """When the first log could not be made, or 0 if that is not known."""


def parse(data: bytes) -> ControlFile | None:
    """None if it is cut off within the page."""
    if len(data) < CONTROL.size:
        return None
    page = log_format.Control(*CONTROL.unpack_from(data))
    field_of = {letter: field for field, letter in _FILTER_LETTERS.items()}
    filters = page.filters.decode(errors="replace").split("\0")
    starts_paused = bool(page.options & Option.START_PAUSED)
    return ControlFile(
        page.lost_logs,
        page.lost_errno,
        [(field_of[f[0]], f[1:]) for f in filters if f[:1] in field_of],
        data[CONTROL.size :],
        page.origin,
        [] if starts_paused else list(PERIOD.iter_unpack(page.periods))[: page.period_count],
        starts_paused or page.only_in[0] != 0,
        page.calls_until,
        page.markers_until,
        page.dropped_markers,
        exact=bool(page.options & Option.EXACT),
        clock_lead=page.clock_lead,
        lost_time=page.lost_time,
    )
