"""Peak memory and time for each event, of `summary` and `path` on 5 and 50 million events.

Usage: bench_memory.py [SCALE]. At full size it needs 14 GB of memory and as much room in TMPDIR.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import recordings
from harness import LONGPOLE, output_of, print_table

SIZES, RANKS = (5_000_000, 50_000_000), 8
TRACES = {
    "Nested calls": recordings.write_calls,
    "HIP calls and kernels": recordings.write_launches,
}
MOST_BYTES, MOST_GROWTH = {"summary": 100, "path": 300}, 1.5
# A process begins with its parent's peak, so the command gets a small parent.
MEASURE = """
import os, sys
_, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(used.ru_maxrss * 1024, used.ru_utime + used.ru_stime)
sys.exit(status != 0)"""


def measure(command: str, path: Path, events: int) -> tuple[float, float]:
    """Bytes, and nanoseconds on a CPU, for each event."""
    printed, usage = output_of(
        sys.executable, "-c", MEASURE, *LONGPOLE, command, "--json", path
    ).splitlines()
    result, (peak, seconds) = json.loads(printed), map(float, usage.split())
    if command == "summary":
        assert sum(row["calls"] for row in result["rows"]) == events
    else:
        assert (
            sum(row["path_ns"] for row in result["rows"]) == result["end_ns"] - result["start_ns"]
        )
    return peak / events, seconds * 1e9 / events


def by_size(folder: Path, sizes: list[int]) -> None:
    rows = []
    for name, write in TRACES.items():
        found = {command: [] for command in MOST_BYTES}
        for size in sizes:
            events = write(path := folder / "trace.db", size)
            for command, figures in found.items():
                figures.append(measure(command, path, events))
            path.unlink()
        for command, ((few_bytes, few_ns), (many_bytes, many_ns)) in found.items():
            memory = f"{few_bytes:.0f}, {many_bytes:.0f}", str(MOST_BYTES[command])
            times = f"{few_ns:.0f}, {many_ns:.0f}", f"{many_ns / few_ns:.2f}", str(MOST_GROWTH)
            rows.append([name, f"`{command}`", *memory, *times])
    header = ["Trace", "Command", "Peak bytes", "At most", "CPU ns", "Growth", "At most"]
    print_table(
        f"For each event, of {sizes[0]:,} and of {sizes[1]:,}: the whole process", header, rows
    )


def by_cores(folder: Path, events: int) -> None:
    for rank in range(RANKS):
        recordings.write_calls(folder / f"{rank}.db", events // RANKS, rank)
    every, rows, answers = sorted(os.sched_getaffinity(0)), [], set()
    for cores in every[:1], every:
        os.sched_setaffinity(0, cores)
        began = time.perf_counter()
        answers.add(output_of(*LONGPOLE, "summary", "--json", folder))
        rows.append([str(len(cores)), f"{time.perf_counter() - began:.2f}"])
    assert len(answers) == 1
    print_table(f"`summary` of {events:,} calls in {RANKS} files", ["Cores", "Wall time, s"], rows)


def main(scale: float = 1) -> None:
    sizes = [int(size * scale) for size in SIZES]
    with tempfile.TemporaryDirectory() as folder:
        by_size(Path(folder), sizes)
        by_cores(Path(folder), 2 * sizes[0])


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
