"""Writing rocpd against rocprofv3's method, and `summary` against SQLite running the view `top`.

Usage: bench_rocpd.py [SCALE]. It needs SQLite's headers, which Debian has in libsqlite3-dev.
"""

import json
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import recordings
from harness import HERE, LONGPOLE, output_of, print_table

from longpole.formats.rocpd import schema
from longpole.formats.rocpd.writer import write_recording
from longpole.ingest.builder import Builder
from longpole.model.events import Kind
from longpole.model.system import Process

ROUNDS = 3
TOP = (
    "import json, sqlite3, sys; query = 'SELECT name, total_calls, total_duration FROM top';"
    "print(json.dumps(sqlite3.connect(sys.argv[1]).execute(query).fetchall()))"
)
TOTALS = "SELECT count(*), sum(start % 1000003), sum(duration * length(name)) FROM regions"


def query(path: Path, sql: str) -> list[tuple]:
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


def write_ours(calls: dict[str, np.ndarray], path: Path) -> float:
    """From a trace in memory to a file that is synced and has its name."""
    builder = Builder()
    process = builder.add_process(Process(source="made", format="rocpd", pid=recordings.PID))
    labels = np.array([builder.label(Kind.CALL, "python", name) for name in recordings.STRINGS])
    track, label = builder.thread(process, recordings.PID), labels[calls["name_id"] - 1]
    builder.add_spans(track=track, start=calls["start"], end=calls["end"], label=label)
    trace = builder.build()
    path.unlink(missing_ok=True)
    began = time.perf_counter()
    write_recording(trace, path)
    return time.perf_counter() - began


def write_theirs(folder: Path, path: Path) -> float:
    with recordings.recording(path):
        pass
    ((guid,),) = query(path, "SELECT guid FROM rocpd_info_process")
    given = schema.suffix_of(guid), recordings.PID, recordings.string_id("python")
    return float(output_of(folder / "insert", path, *given, folder / "rows"))


def writing(folder: Path, count: int) -> tuple[float, float]:
    calls = recordings.nested_calls(count, recordings.ORIGIN, np.random.default_rng(0))
    np.column_stack(list(calls.values())).tofile(folder / "rows")
    output_of("cc", "-O2", HERE / "programs/insert_regions.c", "-lsqlite3", "-o", folder / "insert")
    ours, theirs = folder / "ours.db", folder / "theirs.db"
    times = [(write_ours(calls, ours), write_theirs(folder, theirs)) for _ in range(ROUNDS)]
    assert query(ours, TOTALS) == query(theirs, TOTALS)
    assert query(ours, "PRAGMA integrity_check") == [("ok",)]
    assert query(ours, "PRAGMA foreign_key_check") == []
    return np.min(times, axis=0)


def summarising(folder: Path, count: int, is_warm: bool = False) -> tuple[float, float]:
    """A virtual machine may give memory back to its host within seconds, and be slow to get it again."""

    def timed(*command: object) -> tuple[float, object]:
        began = time.perf_counter()
        printed = output_of(*command)
        return time.perf_counter() - began, json.loads(printed)

    recordings.write_calls(path := folder / "calls.db", count)
    times = []
    for _ in range(ROUNDS):
        for _ in range(1 + is_warm):
            ours, summary = timed(*LONGPOLE, "summary", "--json", path)
        theirs, top = timed(sys.executable, "-c", TOP, path)
        rows = [[row["name"], row["calls"], row["total_ns"] / 1000] for row in summary["rows"]]
        assert sorted(rows) == sorted(top)
        times.append((ours, theirs))
    return np.min(times, axis=0)


def main(scale: float = 1) -> None:
    rows = []
    for work, peer, measure, count in (
        ("Writing", "inserts of 1,024 rows in C", writing, 2_000_000),
        ("`summary` of", "SQLite running `top`", summarising, 5_000_000),
        ("A second `summary` of", "the same", partial(summarising, is_warm=True), 5_000_000),
    ):
        count = int(count * scale) // recordings.DEPTH * recordings.DEPTH
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = measure(Path(folder), count)
        figures = f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"
        rows.append([f"{work} {count:,} regions", peer, *figures])
    header = ["Work", "Against", "Ours, s", "Theirs, s", "Times as fast"]
    print_table(f"rocpd: wall time, best of {ROUNDS}", header, rows)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
