"""A run that would outgrow --max-size is recorded to its end, in less detail."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import longpole
from longpole.graph.gaps import gaps_of
from support import unsampled
from support.calm import calmly
from support.commands import compiled, record_command, script
from support.premises import program
from support.traces import MS, calls, codes, on_path, tiled_path
from support.unsampled import record
from support.watched import watched

SERVER = Path(__file__).with_name("server.c").read_text()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("python", ["3.11", "3.13"], indirect=True)
def test_python_calls_go_first_and_markers_stay(tmp_path, python):
    """A thousand functions are each called too seldom to be throttled."""
    source = """
        import longpole
        functions = [eval("lambda: None") for _ in range(1000)]
        def outer():
            for _ in range(100):
                with longpole.region("round"):
                    for function in functions:
                        function()
        outer()
    """
    flags = ["--max-size", "20MB", "--include-module", "__main__"]
    recorded = record(tmp_path, source, python, flags=flags)
    summary = longpole.summary(recorded.trace)
    counts = {row.name: (row.calls, row.throttled) for row in summary.rows}
    assert counts["round"] == (100, False)
    assert counts["outer"] == (1, True)
    assert 1000 < counts["<lambda>"][0] < 100_000
    assert codes(summary) & {"coarser", "dropped_events", "unfinished_spans"} == {"coarser"}
    assert tiled_path(recorded.trace).verdict
    assert size_of(recorded.folder) <= 20e6


def test_a_native_function_has_one_name_while_traced_and_while_sampled(tmp_path):
    source = """
        #include <time.h>
        volatile long sink;
        #define SMALL(n) __attribute__((noinline)) void small##n(void) { sink++; }
        #define TEN(m, n) m(n##0) m(n##1) m(n##2) m(n##3) m(n##4) m(n##5) m(n##6) m(n##7) m(n##8) m(n##9)
        #define HUNDRED(m) TEN(m, 0) TEN(m, 1) TEN(m, 2) TEN(m, 3) TEN(m, 4) \\
                           TEN(m, 5) TEN(m, 6) TEN(m, 7) TEN(m, 8) TEN(m, 9)
        #define CALL(n) small##n();
        HUNDRED(SMALL)
        __attribute__((noinline)) void slow(void) { for (int i = 0; i < 100000; i++) sink += i; }
        int main(void) {
            for (int i = 0; i < 1000 || clock() < CLOCKS_PER_SEC / 3; i++) { HUNDRED(CALL) slow(); }
        }
    """
    program = compiled(tmp_path, source, "-finstrument-functions")
    trace = record_command(tmp_path, program, flags=["--max-size", "5MB"]).trace
    assert 0 < calls(trace)["slow"] < 500
    path = tiled_path(trace)
    (row,) = (row for row in path.rows if row.name == "slow")
    assert path.long_pole.name == "slow"
    assert (
        row.path_ns
        > 2 * sum(r.total_ns for r in longpole.summary(trace).rows if r.name == "slow") / 3
    )


class Served(NamedTuple):
    trace: longpole.Trace
    size: int


def served(tmp_path, source, size, *arguments, flags=()):
    program = compiled(tmp_path, SERVER, "-O1", "-fPIC", "-pthread", *flags)
    trace, _ = watched(tmp_path, source, program, *arguments, flags=["--max-size", size])
    assert "dropped_events" not in codes(trace)
    return Served(trace, size_of(tmp_path / f"{source}.rpdb"))


@pytest.mark.parametrize("source", ["wakers", "polls"])
def test_a_late_bottleneck_is_not_hidden_by_the_detailed_start(tmp_path, source):
    """`early` has the first twelfth of the requests, and so most of those that are recorded."""
    trace, size = served(tmp_path, source, "20MB", "1000", "early", *["late"] * 11)
    gaps, path = gaps_of(trace), tiled_path(trace)
    assert size <= 30e6
    assert calls(trace)["read wait"] < 12_000
    assert gaps.end[-1] > (trace.start_ns + trace.end_ns) / 2
    times = on_path(path)
    assert times["late"] > times["early"]
    assert times["semaphore wait"] + times["recording paused"] < times["late"]
    assert "coarser" in codes(path)
    assert not path.long_pole or path.long_pole.name != "early"


def test_threads_in_gaps_leave_nothing_and_the_path_goes_through_the_rest(tmp_path):
    trace, size = calmly(served, tmp_path, "switches", "4MB", "3000", "late", flags=["-DTHREADS"])
    assert size <= 4e6
    assert 20 < len(trace.tracks) < 1500
    times = on_path(tiled_path(trace))
    assert times["time before the track's first event"] < MS
    assert (
        max(s.end_ns - s.start_ns for s in tiled_path(trace).segments())
        < (trace.end_ns - trace.start_ns) / 2
    )


def test_markers_are_all_kept_where_waits_are_not(tmp_path):
    trace, size = served(tmp_path, "switches", "8MB", "6000", "late", flags=["-DMARKERS"])
    summary = {row.name: row for row in longpole.summary(trace).rows}
    assert size <= 8e6
    assert (summary["request"].calls, summary["request"].throttled) == (6000, False)
    assert summary["read wait"].throttled
    assert (
        longpole.whatif(trace, {"request": 1}, marker="request").measured_ns
        >= summary["request"].total_ns
    )


def test_markers_that_would_overflow_are_counted_and_still_nest(tmp_path):
    source = """
        import longpole, time
        for epoch in range(5):
            with longpole.region(f"epoch {epoch}"):
                for _ in range(10_000):
                    with longpole.region("outer"), longpole.region("inner"):
                        pass
                time.sleep(0.01)
    """
    recorded = record(tmp_path, source, flags=["--markers-only", "--max-size", "5MB"])
    trace = recorded.trace
    (loss,) = (warning.message for warning in trace.warnings if warning.code == "dropped_markers")
    dropped = int(re.match(r"[\d,]+", loss)[0].replace(",", ""))
    counts = calls(trace)
    epochs = [counts[f"epoch {epoch}"] for epoch in range(5)]
    assert epochs == [1] * 5
    assert 0 < dropped == 100_000 - counts["outer"] - counts["inner"]
    names = np.array([label.name for label in trace.labels])[trace.spans.label]
    assert set(names[trace.spans.parent[names == "outer"]]) == {f"epoch {n}" for n in range(5)}
    assert not codes(longpole.summary(trace)) & {"unfinished_spans", "dropped_events"}
    assert size_of(recorded.folder) <= 5e6


@pytest.mark.parametrize("exact", [[], ["--exact"]], ids=["coarser", "exact"])
@pytest.mark.parametrize("kind", ["processes", "pipe", "threads"])
def test_the_whole_folder_keeps_to_the_size(tmp_path, kind, exact):
    commands = {
        "processes": lambda: ["sh", "-c", "for i in $(seq 100); do /bin/true; done"],
        "pipe": lambda: [compiled(tmp_path, SERVER, "-O1", "-pthread"), "2000", "late"],
        "threads": lambda: [
            compiled(tmp_path, SERVER, "-O1", "-pthread", "-DTHREADS"),
            "1000",
            "late",
        ],
    }
    flags = ["--max-size", "2MB", *exact]
    recorded = unsampled.record_command(tmp_path, *commands[kind](), flags=flags)
    assert 0.3e6 < size_of(recorded.folder) <= 2e6
    assert ("dropped_events" in codes(recorded.trace)) == (bool(exact) and kind != "processes")


def test_a_small_limit_is_not_spent_on_what_never_reaches_the_package(tmp_path):
    """Such as the names and bytecode of functions that run after calls were given up."""
    source = """
        import longpole
        for _ in range(1500):
            eval("lambda: None")()
        longpole.mark("done")
    """
    recorded = record(tmp_path, source, flags=["--max-size", "1MB"])
    assert "dropped_events" not in codes(recorded.trace)
    assert calls(recorded.trace)["done"] == 1
    assert size_of(recorded.folder) <= 1e6


def test_a_function_that_is_included_by_name_is_traced_after_many_other_calls(tmp_path):
    source = """
        functions = [eval("lambda: None") for _ in range(100)]
        for _ in range(300):
            for function in functions:
                function()
        class Report:
            def write(self): pass
        Report().write()
    """
    flags = ["--max-size", "10MB", "--include-function", "Report.write"]
    trace = record(tmp_path, source, flags=flags).trace
    assert (trace.processes[0].calls_until, calls(trace)["Report.write"]) == (None, 1)


SUPERVISORS = {
    "a timeout": "subprocess.run(command, timeout=1000)",
    "a shell": """
        line = f"{shlex.join(command)} & while kill -0 $!; do sleep 0.02; done"
        os.execvp("bash", ["bash", "-c", line])
        """,
    "an event": """
        done = threading.Event()
        threading.Thread(target=lambda: (subprocess.run(command), done.set())).start()
        while not done.wait(0.02):
            pass
        """,
}


@pytest.mark.parametrize("how", SUPERVISORS)
def test_the_path_is_in_the_work_and_not_in_the_naps_of_its_supervisor(tmp_path, how):
    """Most of those fall in gaps, and so does the last. A busy machine may leave too few to tell."""
    command = [str(compiled(tmp_path, SERVER, "-O1", "-pthread")), "6000", "late"]
    source = program(
        f"import os, shlex, subprocess, threading\ncommand = {command}\n", SUPERVISORS[how]
    )
    trace = record_command(
        tmp_path, sys.executable, script(tmp_path, source), flags=["--max-size", "10MB"]
    ).trace
    gaps, path = gaps_of(trace), tiled_path(trace)
    (server,) = (process for process in trace.processes if process.program == "program")
    at_gaps = [s for s in path.segments() if gaps.start[0] <= s.start_ns < server.end]
    in_server = [s.end_ns - s.start_ns for s in at_gaps if f" {server.pid}:" in s.track]
    assert path.verdict is None or sum(in_server) > 0.9 * (server.end - gaps.start[0])


def test_a_sleep_has_one_name_while_traced_and_afterwards(tmp_path):
    source = """
        import time
        functions = [eval("lambda: None") for _ in range(1000)]
        def rest():
            time.sleep(0.2)
        rest()
        for _ in range(50):
            for function in functions:
                function()
        rest()
    """
    flags = ["--max-size", "20MB"]
    trace = record_command(tmp_path, sys.executable, script(tmp_path, source), flags=flags).trace
    assert calls(trace)["time.sleep"] == 1
    assert on_path(tiled_path(trace))["time.sleep"] > 300 * MS


def test_awaits_that_outlast_the_windows_give_no_verdict(tmp_path):
    """Each window sees both end equally often, though one takes five times as long."""
    source = """
        import asyncio
        async def brief(): await asyncio.sleep(0.02)
        async def long(): await asyncio.sleep(0.1)
        async def client(delay):
            await asyncio.sleep(delay)
            for _ in range(20):
                await brief()
                await long()
        async def main():
            await asyncio.gather(*(client(n / 2000) for n in range(240)))
        asyncio.run(main())
    """
    path = tiled_path(record(tmp_path, source, flags=["--max-size", "8MB"]).trace)
    assert "coarser" in codes(path)
    assert path.long_pole is None or path.long_pole.name != "brief"
    assert "few_windows" in codes(path) or on_path(path)["long"] > 2 * on_path(path)["brief"]
