"""A gzipped Chrome trace of 5 million events with long names, summarised and cut. An argument scales it."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import HERE, LONGPOLE, output_of, print_table
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

NAMES = [f"{number:02}_".ljust(300, "x") for number in range(20)]
PERFETTO_SQL = HERE.parents[1] / "shared/tools/perfetto-sql"


def write_trace(path: Path, count: int) -> None:
    """Events of 1 us, 2 us apart."""
    line = '{"ph": "X", "name": "%s", "pid": 1, "tid": 1, "ts": %d, "dur": 1}'
    with gzip.open(path, "wt", compresslevel=1) as file:
        for first in range(0, count, 1000):
            events = (line % (NAMES[n % len(NAMES)], 2 * n) for n in range(first, first + 1000))
            file.write((",\n" if first else '{"traceEvents": [\n') + ",\n".join(events))
        file.write("]}")


def measured(*arguments: object) -> tuple[str, list[str]]:
    """What the command prints, then its seconds and its peak memory."""
    start = time.perf_counter()
    with subprocess.Popen(
        [*LONGPOLE, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    ) as run:
        output = run.stdout.read()
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0, arguments
    return output, [f"{time.perf_counter() - start:.1f}", f"{usage.ru_maxrss * 1024 / 1e6:,.0f}"]


def check_window(path: Path, slices: int) -> None:
    packets = Trace.FromString(path.read_bytes()).packet
    stored = [entry.name for packet in packets for entry in packet.interned_data.event_names]
    assert [stored.count(name) for name in NAMES] == [1] * len(NAMES)
    assert not any(packet.track_event.name for packet in packets)
    if not PERFETTO_SQL.exists():
        print(f"Not counting the slices, since {PERFETTO_SQL} is absent.", file=sys.stderr)
        return
    query = "SELECT count(*) AS slices FROM slice WHERE dur = 1000 AND name GLOB '[0-9][0-9]_x*'"
    assert json.loads(output_of(sys.executable, PERFETTO_SQL, path, query)) == [{"slices": slices}]


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_trace(trace := Path(folder, "trace.json.gz"), count)
        output, of_summary = measured("summary", trace, "--json")
        rows = {row["name"]: (row["calls"], row["total_ns"]) for row in json.loads(output)["rows"]}
        assert rows == dict.fromkeys(NAMES, (count // 20, count // 20 * 1000))
        window = "--start", "50%", "--end", "51%"
        _, of_window = measured("convert", trace, "-f", "pftrace", "-d", folder, *window)
        check_window(Path(folder, "out_results.pftrace"), count // 100)
    print_table(
        f"A gzipped Chrome trace of {count:,} events",
        ["command", "s", "peak MB", "target MB"],
        [["`summary`", *of_summary, "1,000"], ["`convert` of 1% to Perfetto", *of_window, "1,000"]],
    )


if __name__ == "__main__":
    main(1000 * round(5000 * (float(sys.argv[1]) if sys.argv[1:] else 1)))
