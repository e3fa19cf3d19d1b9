"""Reading logs into the builder: which process each belongs to, and what was lost."""

from __future__ import annotations

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from longpole.formats.logs import clock
from longpole.formats.logs.events import Image
from longpole.formats.logs.layout import MAGIC, Log, Record, decode, read_log
from longpole.model.builder import Builder
from longpole.model.system import Clock, Ending, Host, Process, rank_from

FOLDER = "logs"

_PROBLEMS = {
    "c_calls": "this Python is too new for calls of C functions to be recorded. "
    "Their time stays with their callers.",
    "hooks": "Python calls were not recorded, because another tool holds the interpreter's hooks.",
}


def recognises(head: bytes) -> bool:
    return head.startswith(MAGIC)


def read(paths: list[Path], builder: Builder, ends: dict[int, int] | None = None) -> None:
    """`ends` gives the time at which some pids ended. A killed process cannot record that."""
    logs = [log for log in map(read_log, paths) if log is not None]
    clock.convert(logs)
    processes: dict[object, dict[int, list[Log]]] = defaultdict(lambda: defaultdict(list))
    for log in sorted(logs, key=lambda log: (log.header.image, log.time[:1].tolist())):
        processes[log.header.boot, log.header.pid, log.header.born][log.header.image].append(log)
    for images in processes.values():
        _read_process(images, builder, ends or {})


def _read_process(images: dict[int, list[Log]], builder: Builder, ends: dict[int, int]) -> None:
    """A process has an image for each program that it has executed."""
    logs = [log for image in images.values() for log in image]
    last_image = images[max(images)]
    process = _describe(last_image, dict(_info(logs)))
    process.start = min(images)
    process.end = max(process.start, *map(_last_time, logs))
    if process.ending is Ending.CUT_OFF:
        process.end = max(process.end, ends.get(process.pid, 0))
    index = builder.add_process(process)
    for image, next_image in zip(images.values(), [*list(images)[1:], process.end], strict=True):
        Image(image, dict(_info(image)), index, next_image, builder).read()
    for code, problem in _losses(process, logs, last_image):
        builder.warn(code, f"{process.program} {process.pid}: {problem}", index)


def _info(logs: list[Log]) -> Iterator[tuple[str, bytes]]:
    for log in logs:
        for text in log.each_text(Record.INFO):
            key, _, value = text.partition(b"=")
            yield decode(key), value


def _last_time(log: Log) -> int:
    return int(log.time[log.type > Record.CLOCK].max(initial=0))


def _describe(image: list[Log], info: dict[str, bytes]) -> Process:
    header = image[0].header
    variables = (decode(value) for key, value in _info(image) if key == "environment")
    environment = {name: value for name, _, value in (v.partition("=") for v in variables)}
    described = "hostname", "system_name", "release", "version", "hardware_name"
    host = {key: decode(info[key]) for key in described if key in info}
    words = decode(info.get("command", b"")).removesuffix("\0").split("\0")
    offset = info.get("wall_offset")
    exited = any(len(log.signals_in("/process-end:")) for log in image)
    return Process(
        pid=header.pid,
        source=str(image[0].path.parent),
        format="longpole",
        host=Host(machine_id=f"{header.boot % 2**64:016x}", **host),  # type: ignore[arg-type]
        ppid=header.ppid,
        rank=rank_from(environment),
        command=shlex.join(words),
        environment=environment,
        ending=Ending.EXITED if exited else Ending.CUT_OFF,
        clock=Clock.BOOT,
        wall_offset=None if offset is None else int.from_bytes(offset[:8], "little", signed=True),
    )


def _losses(process: Process, logs: list[Log], last_image: list[Log]) -> Iterator[tuple[str, str]]:
    for key, value in _info(logs):
        if key == "problem" and decode(value) in _PROBLEMS:
            yield "python_not_recorded", _PROBLEMS[decode(value)]
    if process.program.startswith(("python", "pypy")) and "python" not in dict(_info(last_image)):
        yield (
            "python_not_recorded",
            "Python calls were not recorded. That needs CPython 3.10 or later with the GIL, "
            "started without -I, -E or -S, and with PYTHONPATH as longpole set it.",
        )
    headers = [log.header for log in logs]
    if lossy := [h for h in headers if h.dropped_calls or h.dropped_markers or h.dropped_other]:
        causes = {
            os.strerror(h.stop_errno) if h.stop_errno else "inside a signal handler" for h in lossy
        }
        since = (min(h.stop_time for h in lossy) - (process.start or 0)) / 1e9
        yield (
            "dropped_events",
            f"{sum(h.dropped_calls for h in lossy):,} calls and "
            f"{sum(h.dropped_markers for h in lossy):,} markers were dropped, from {since:.3f} s "
            f"after its start ({'; '.join(sorted(causes))}).",
        )
