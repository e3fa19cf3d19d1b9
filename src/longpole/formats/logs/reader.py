"""Reading logs into the builder: which process each belongs to, and how that process ended."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Set
from io import BufferedReader
from pathlib import Path

import numpy as np

from longpole import log_format, progress
from longpole.columns.dtypes import NEVER
from longpole.formats.logs import (
    clock,
    control,
    interpreter,
    losses,
    markers,
    salvage,
    windows,
)
from longpole.formats.logs.attached.reader import Attached
from longpole.formats.logs.calls import Calls
from longpole.formats.logs.gpu import reader as gpu
from longpole.formats.logs.gpu.helpers import Helpers
from longpole.formats.logs.image import HOST_NAMES, Image, Thread, share_host_notes
from longpole.formats.logs.kernel import allowance, old_stacks
from longpole.formats.logs.kernel.costs import Units
from longpole.formats.logs.kernel.file import KernelFile, parse
from longpole.formats.logs.kernel.format import KERNEL_MAGIC
from longpole.formats.logs.kernel.reader import Endings, KernelReader
from longpole.formats.logs.layout import Log, decode
from longpole.formats.logs.measurements import overhead
from longpole.formats.logs.measurements.metrics import Metrics
from longpole.formats.logs.newest.reading import Newest, held_still
from longpole.formats.logs.python_stacks.reader import PythonStacks
from longpole.formats.logs.recorded_part import gaps, old_frames, stopping
from longpole.formats.logs.runtimes import facts, mpi, opencl, openmp
from longpole.formats.logs.sampled.by_signal import SignalSamples
from longpole.formats.logs.sampled.collector import SampleCollector, Samples
from longpole.formats.logs.tasks.reader import TaskReader
from longpole.formats.logs.waits.inner import drop_inner
from longpole.formats.logs.waits.instants import add_process_end
from longpole.formats.logs.waits.reader import WaitReader
from longpole.ingest.builder import Builder
from longpole.log_format import Record
from longpole.model import events
from longpole.model.synchronisation import Space
from longpole.model.system import Clock, Coverage, Ending, Host, Process
from longpole.ranks import rank_from, size_from
from longpole.runtimes import cpython
from longpole.units import count


def read(
    paths: list[Path],
    builder: Builder,
    ends: dict[int, int] | None = None,
    exited: Set[int] = frozenset(),
) -> None:
    """`ends` gives the time at which some pids ended, and `exited` those that no signal ended.

    A killed process cannot record that, and nor can one that exits by a bare system call.
    """
    folders = defaultdict(list)
    for path in paths:
        folders[path.parent].append(path)
    for folder, its_paths in folders.items():
        with (
            held_still(folder),
            progress.stage("Reading the logs", _total_size(its_paths)) as stage,
        ):
            _Folder(folder, its_paths, builder, stage).read(ends or {}, exited)


def _total_size(paths: list[Path]) -> int | None:
    try:
        return sum(path.stat().st_size for path in paths)
    except OSError:  # Opening the file says why.
        return None


class _Folder:
    def __init__(
        self, folder: Path, paths: list[Path], builder: Builder, stage: progress.Stage
    ) -> None:
        self.folder, self.builder = folder, builder
        self.control, self.logs = control.ControlFile(), list[Log]()
        self.stacks, self.watched = b"", defaultdict[int, list[tuple[int, int, int]]](list)
        self.blank: list[Path] = []
        self.losses: list[int] = []
        """When whole logs were lost, or 0 where that is not known."""
        self.spanned = defaultdict[int, windows.Windows](list)
        self.kernel_file: KernelFile | None = None
        self.attached = Attached(builder, str(folder))
        self.python_stacks = PythonStacks(builder)
        self.collector = SampleCollector(builder, self._take_samples)
        self.newest = Newest(folder)
        self.by_signal = SignalSamples(builder, self.collector, self.newest.open)
        for path in self.newest.logs_among(paths):
            with self.newest.open(path) as file:
                self._read_file(path, file, stage)
        clock.convert(self.logs)
        self.logs = stopping.until_the_stop(self.logs)
        self.newest.choose_window(self.logs, self.kernel_file)
        self.logs.sort(key=lambda log: (log.header.image, log.time[:1].tolist()))
        self.kernel = self.kernel_file and KernelReader(
            self.kernel_file, self.control, str(folder), builder
        )
        self.units = Units.of(self.kernel_file)
        self.gaps = gaps.find(self.logs, self.kernel_file)
        self.tasks = TaskReader(builder)
        self.metrics = Metrics(self.control.samples)
        self.calls, self.waits = (
            Calls(builder, self.control, self.logs, self.collector.thinning),
            WaitReader(builder, self.logs, self.newest.connections, self.control.exact),
        )
        self.killed_at = _last_times(self.logs, Record.SIGNAL, Space.KILL)
        self.reaped_at = _last_times(self.logs, Record.WOKEN, Space.PROCESS_END)
        self.exited = {
            pid for log in self.logs for pid in log.payload[log.rows(Record.CHILD_EXITED)].tolist()
        }
        # For each pid, when each of its programs began and what was known of it.
        self.python: dict[int, list[tuple[int, dict[str, bytes]]]] = defaultdict(list)

    def _read_file(self, path: Path, file: BufferedReader, stage: progress.Stage) -> None:
        head = file.read(log_format.HEADER.size)
        if head.startswith(log_format.CONTROL_MAGIC) and (
            parsed := control.parse(head + file.read())
        ):
            self.control = parsed
        elif head.startswith(control.STACKS_MAGIC):
            self.stacks = head + file.read()
        elif head.startswith(KERNEL_MAGIC) and (kernel_file := parse(head + file.read())):
            self.kernel_file = kernel_file
        elif self.by_signal.take_file(path, head) or self.attached.take_file(path, head, file):
            pass
        elif header := salvage.read_header(path, head):
            self.logs += salvage.read_runs(path.name, header, file, stage)
        elif head[:8].strip(b"\0") or file.read(salvage.PIECE_BYTES).strip(b"\0"):
            message = f"{path} is damaged in its header, and all that it held is lost."
            self.builder.warn("dropped_events", message)
            self.losses.append(0)
        else:
            self.blank.append(path)

    def read(self, ends: dict[int, int], exited: Set[int]) -> None:
        self.exited |= exited
        first_process = len(self.builder.processes)
        processes: dict[object, dict[int, list[Log]]] = defaultdict(lambda: defaultdict(list))
        for log in self.logs:
            processes[log.header.boot, log.header.pid, log.header.born][log.header.image].append(
                log
            )
        schedule = None
        if self.kernel and self.control.periods and not self.control.starts_shut:
            schedule = windows.scheduled(self.control, self.kernel.file.until)
        images_of_each = [
            [Image(logs, schedule, self.newest.since) for logs in images.values()]
            for images in processes.values()
        ]
        share_host_notes([image for images in images_of_each for image in images])
        for images in images_of_each:
            self._read_process(images, ends)
        self.calls.finish()
        self.waits.finish()
        old_stacks.add(self.stacks, str(self.folder), dict(self.watched), self.builder)
        self._add_stacks_and_states(ends)
        self.by_signal.warn()
        gaps.warn_of_markers(self.control, self.builder)
        self._warn_of_missing_logs()
        self._note_first_loss(first_process)
        self.metrics.warn(self.builder, self.folder / control.FILE)
        self.newest.finish(self.builder, first_process)

    def _add_stacks_and_states(self, ends: dict[int, int]) -> None:
        if self.kernel:
            logged = {log.header.pid for log in self.logs}
            why = losses.why_no_log(self.control.lost_errno)
            known = Endings(self.reaped_at | ends, self.exited, self.killed_at.keys())
            first_unlogged = len(self.builder.processes)
            self.kernel.add_unlogged(known, logged, why)
            for process in self.builder.processes[first_unlogged:]:
                gaps.describe(process, self.gaps, self.control)
            self.kernel.add_stacks(self.collector)
        stack_of_token = self.collector.finish(hides_interpreter=self.attached.is_present)
        if self.kernel:
            self.kernel.add_states(stack_of_token)
            self._add_pauses_between_states(self.kernel)
            self.attached.finish()
        self.python_stacks.finish()

    def _take_samples(self, samples: Samples) -> None:
        self.attached.take_samples(self.python_stacks.without_own(samples))

    def _add_pauses_between_states(self, kernel: KernelReader) -> None:
        """As `_add_pauses`, for the time that lies outside a thread's spans."""
        for track, between in kernel.pauses():
            outside = windows.complement(windows.merged(self.spanned[track]))
            if pauses := windows.common(between, outside):
                start, end = np.array(pauses).T
                self.builder.add_spans(
                    start=start, end=end, track=track, label=_paused(self.builder)
                )

    def _read_process(self, images: list[Image], ends: dict[int, int]) -> None:
        process = _describe(images[-1], str(self.folder))
        if why := losses.unsupported_libc(images[-1]):
            self.builder.warn("not_recorded", f"{process.program} {process.pid}: {why}")
            if not (images := [i for i in images if not losses.unsupported_libc(i)]):
                return
            process = _describe(images[-1], str(self.folder))
            images[-1].info.pop("exec", None)  # It has been said what became of it.
        process.start = images[0].logs[0].header.image
        last_record = max(log.last_time for image in images for log in image.logs)
        has_no_end = process.ending is not Ending.EXITED
        process.end = self._end_of(process.pid, last_record, ends) if has_no_end else last_record
        life = self.kernel and self.kernel.life_of(process.pid, process.start, last_record)
        if self.kernel and life and has_no_end:
            process.end = self.kernel.end_of(life, last_record) or process.end
            if images[-1].info.get("exec") or not process.command:
                process.command = self.kernel.command_of(life) or process.command
        if process.ending is Ending.CUT_OFF and process.pid in self.exited:
            process.ending = Ending.EXITED
        gaps.describe(process, self.gaps, self.control)
        index = self.builder.add_process(process)
        following = [image.logs[0].header.image for image in images[1:]]
        for image, end in zip(images, [*following, process.end], strict=True):
            image.process, image.end = index, end
            edges = [
                image.logs[0].header.image,
                *(time for pause in image.pauses for time in pause),
                end,
            ]
            self.watched[process.pid] += [
                (index, a, min(b, end)) for a, b in zip(edges[::2], edges[1::2], strict=True)
            ]
            threads = self._read_image(image, process, is_fork=image is images[0])
        if self.kernel and life:
            stretches = self.watched[process.pid]
            self.kernel.adopt(life, index, [(a, b) for owner, a, b in stretches if owner == index])
            old_frames.add(images[0], self.kernel, life, self.builder)
        if self.kernel and life and life.gone and has_no_end and process.pid not in self.killed_at:
            self.kernel.add_process_end(life, index)
        elif (
            has_no_end
            and process.end == self.reaped_at.get(process.pid)
            and process.pid not in self.killed_at
        ):
            # Its parent waited for it, and the path should cross to it although it could not say so.
            add_process_end(self.builder, threads[0].track, process.end, process.pid)
        self.metrics.add(images[-1], self.builder)
        problems = list(losses.warnings(process, images, self.control.lost_errno))
        if "python" not in self.python[process.pid][-1][1] and "command" in images[-1].info:
            problems += losses.python_was_missed(process)
        for code, problem in problems:
            self.builder.warn(code, f"{process.program} {process.pid}: {problem}", index)

    def _end_of(self, pid: int, last_record: int, ends: dict[int, int]) -> int:
        """The last moment at which anyone saw a process that could not record its own end."""
        reaped = ends.get(pid) or self.reaped_at.get(pid, 0)
        sampled = self.metrics.last_seen(pid, reaped or NEVER)
        killed = self.killed_at.get(pid)
        # A parent that kills may reap much later. One that only waits is woken at once.
        return max(
            last_record,
            sampled,
            min(killed, reaped or killed) if killed and pid not in ends else reaped,
        )

    def _read_image(self, image: Image, process: Process, is_fork: bool) -> list[Thread]:
        # A forked child runs its parent's Python, which has described itself already.
        began, parents = image.logs[0].header.image, self.python.get(image.logs[0].header.ppid, [])
        inherited = next((info for time, info in reversed(parents) if is_fork and time < began), {})
        same_program = inherited.get("command") == image.info.get("command")
        python = (inherited if same_program else {}) | image.info
        self.python[process.pid].append((began, python))
        if "python" in python:
            process.extdata["python"] = decode(python["python"])
        if python.get("hot_code") == b"unhooked":
            process.extdata[cpython.HOT_CODE] = "unhooked"
        threads = image.threads(self.builder)
        runtime = self.calls.add(image, threads, lacks_qualnames=python.get("python") == b"3.10")
        helpers = Helpers(threads)
        for thread, calls in zip(threads, runtime, strict=True):
            drop_inner(thread.log, calls.first, calls.stop, helpers.starts)
        if self.kernel:
            self.kernel.left_out |= {(image.process, tid) for tid in helpers.tids()}
        self.waits.add(image, threads)
        if process.gaps:
            gaps.add_starts(threads, self.builder)
        noted = facts.collect(threads, runtime)
        mpi.add(image, noted, self.builder, self.newest.exchanges(image.logs[0]))
        opencl.add(image, noted, self.builder)
        gpu.add(image, threads, runtime, self.builder)
        openmp.add(threads, self.builder)
        self.tasks.add(threads, self.calls.label_of, markers.add(image, threads, self.builder))
        interpreter.add_start_and_end(image, threads, self.builder)
        self.python_stacks.add(threads, self.calls.label_of)
        self.collector.bytecodes.add(image, python.get("python"))
        self.by_signal.add(image, process)
        _add_pauses(image, threads, self.builder)
        for thread in threads:
            self.spanned[thread.track].append((thread.first, thread.last))
        process.overhead_ns += overhead.of_probes(
            image, python, self.units, is_fork and same_program
        )
        return threads

    def _note_first_loss(self, first_process: int) -> None:
        """A lost thread may have been any process's, so it is noted for them all."""
        own = losses.first_time(self.logs)
        for process in self.builder.processes[first_process:]:
            process.lost_from = min(self.losses + ([] if own is None else [own]), default=None)

    def _warn_of_missing_logs(self) -> None:
        if lost := self.control.lost_logs:
            self.losses.append(self.control.lost_time)
            self.builder.warn(
                "dropped_events",
                f"{count(lost, 'thread')} could not create a log, and recorded nothing. "
                + losses.why_no_thread_log(self.control.lost_errno),
            )
        if len(self.blank) > lost:
            self.builder.warn(
                "partly_recorded",
                f"Nothing is in {count(len(self.blank), 'log')}, such as {self.blank[0]}. Its thread "
                "was ended as it began, or else the file has lost what it held.",
            )
        started = _last_times(self.logs, Record.SIGNAL, Space.PROCESS_START)
        seen = {log.header.pid for log in self.logs} | (
            self.kernel.pids() if self.kernel else set()
        )
        if unseen := started.keys() - seen:
            message = f"{count(len(unseen), 'child process', 'child processes')} left no log."
            why = losses.why_no_log(self.control.lost_errno)
            self.builder.warn("not_recorded", f"{message} {why}")


def _add_pauses(image: Image, threads: list[Thread], builder: Builder) -> None:
    """Time in which nothing was recorded must not count as the work of a span that was open."""
    if not image.pauses:
        return
    label = _paused(builder)
    for thread in threads:
        start, end = np.array(image.pauses).clip(min=thread.first).clip(max=thread.last).T
        builder.add_spans(
            start=start[end > start], end=end[end > start], track=thread.track, label=label
        )


def _paused(builder: Builder) -> int:
    return builder.label(events.Kind.CALL, events.PAUSED, "recording paused")


def _last_times(logs: list[Log], record: Record, space: Space) -> dict[int, int]:
    """When each pid was last the object of such a record."""
    found = (
        (time, payload % 2**48)
        for log in logs
        for rows in [log.objects_in(space, record)]
        for time, payload in zip(log.time[rows].tolist(), log.payload[rows].tolist(), strict=True)
    )
    return {pid: time for time, pid in sorted(found)}


def _describe(image: Image, source: str) -> Process:
    header, info = image.logs[0].header, image.info
    environment = dict(variable.partition("=")[::2] for variable in image.all_of("environment"))
    host = {key: decode(info[key]) for key in HOST_NAMES if key in info}
    offset, command = info.get("wall_offset"), decode(info.get("command", b""))
    exited = any(len(log.objects_in(Space.PROCESS_END)) for log in image.logs)
    return Process(
        pid=header.pid,
        source=source,
        format="longpole",
        coverage=Coverage.THREAD_WAITS,
        host=Host(machine_id=f"{header.boot % 2**64:016x}", **host),  # type: ignore[arg-type]
        ppid=header.ppid,
        rank=rank_from(environment),
        world_size=size_from(environment),
        command=shlex.join(command.removesuffix("\0").split("\0")) if command else None,
        environment=environment,
        ending=Ending.EXITED if exited else Ending.UNKNOWN if info.get("exec") else Ending.CUT_OFF,
        cpus=allowance.cpus(info),
        cpu_quota=allowance.cpu_quota(info),
        clock=Clock.BOOT,
        wall_offset=None if offset is None else int.from_bytes(offset[:8], "little", signed=True),
    )
