"""Putting processes that were timed by different clocks on one time axis."""

from __future__ import annotations

from collections.abc import Iterator

from longpole.model.system import Clock, Process
from longpole.model.trace import Notice


def _domain(process: Process) -> tuple[object, ...]:
    """Processes with the same domain read the very same clock."""
    if process.clock is Clock.BOOT:
        return process.clock, process.host.hostname, process.host.machine_id
    if process.clock is Clock.WALL:
        return process.clock, process.host.hostname or process.source
    return process.clock, process.source


def align(processes: list[Process]) -> tuple[list[int], list[Notice]]:
    """Move processes to the wall clock if their clocks differ. Return what to add to their times.

    Times from a single clock stay as they were recorded.
    """
    domains = [_domain(process) for process in processes]
    if len(set(domains)) < 2:
        return [0] * len(processes), []
    # One offset per domain, so that the processes of a host keep their exact order.
    offsets: dict[tuple[object, ...], int] = {}
    for domain, process in zip(domains, processes, strict=True):
        if process.wall_offset is not None:
            offsets.setdefault(domain, process.wall_offset)
    for domain, process in zip(domains, processes, strict=True):
        if domain in offsets:
            process.clock, process.wall_offset = Clock.WALL, 0
            process.start = None if process.start is None else process.start + offsets[domain]
            process.end = None if process.end is None else process.end + offsets[domain]
    how = (
        "They are lined up by wall-clock time, which is only as good as the hosts' time service"
        if offsets.keys() == set(domains)
        else "Some have no reference to a common clock and keep their own times"
    )
    message = (
        f"The inputs were timed by {len(set(domains))} clocks. {how}; alignment is unverified."
    )
    return [offsets.get(domain, 0) for domain in domains], [Notice("unaligned_clocks", message)]


def disjoint_inputs(extents: dict[str, tuple[int, int]]) -> Iterator[Notice]:
    """Warn of the first hole between the inputs, given each one's first and last time."""
    reach: tuple[int, str] | None = None
    for source, (start, end) in sorted(extents.items(), key=lambda item: item[1]):
        if reach is not None and start > reach[0]:
            yield Notice(
                "disjoint_inputs",
                f"The inputs cover disjoint time ranges: {source} starts "
                f"{(start - reach[0]) / 1e9:,.3f} s after {reach[1]} ends. "
                "If they are separate runs, open them one at a time.",
            )
            return
        reach = max(reach or (end, source), (end, source))
