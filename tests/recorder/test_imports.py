"""The short calls that libraries make while they are imported."""

import sys

import pytest

import longpole
from support import commands
from support.commands import probed, script
from support.traces import codes
from support.unsampled import record, record_command

TINY = 300
"""Each function is called 100 times, which is too seldom to be throttled."""
LIBRARY = f"""
    import time, longpole
    exec("".join(f"def tiny_{{n}}(): pass\\n" for n in range({TINY})))
    def shared(): pass
    def slow(): time.sleep(0.005)
    def marks(): longpole.mark("noted")
    def calls_back(): __import__("__main__").callback()
    for _ in range(100):
        for n in range({TINY}):
            globals()[f"tiny_{{n}}"]()
        shared()
    slow(), marks(), calls_back()
    import small_part
"""
OWN_MODULE = """
    import library
    def own(): library.tiny_1()
    for _ in range(70):
        own()
"""
PROGRAM = """
    import sys
    def callback(): pass
    sys.path.append("site-packages")
    import own_module, library
    for _ in range(5):
        library.shared()
"""


def planted(folder, library=LIBRARY):
    (folder / "site-packages").mkdir()
    script(folder / "site-packages", library, "library.py")
    script(folder / "site-packages", "", "small_part.py")
    script(folder, OWN_MODULE, "own_module.py")
    return script(folder, PROGRAM)


def rows_of(trace):
    return {row.name: row for row in longpole.summary(trace).rows}


def tiny_calls(rows):
    return sum(row.calls for name, row in rows.items() if name.startswith("tiny_"))


def test_a_librarys_short_calls_go_and_what_matters_stays(tmp_path, python):
    trace = probed(tmp_path, python, planted(tmp_path)).trace
    rows = rows_of(trace)
    assert 70 <= tiny_calls(rows) < 100 * TINY // 10  # A call that loses its core is not short.
    for name in "import library", "import small_part", "slow", "marks", "calls_back", "callback":
        assert rows[name].calls == 1
    assert rows["slow"].total_ns >= 5_000_000
    assert (rows["own"].calls, rows["own"].throttled) == (70, False)
    assert rows["tiny_1"].calls >= 70
    assert (rows["shared"].calls >= 5, rows["shared"].throttled) == (True, True)


def test_exact_keeps_every_call_of_an_import(tmp_path, python):
    rows = rows_of(probed(tmp_path, python, planted(tmp_path), exact=True).trace)
    assert tiny_calls(rows) == 100 * TINY + 70
    assert (rows["shared"].calls, rows["shared"].throttled) == (105, False)


def test_the_package_counts_what_was_left_out(tmp_path):
    planted(tmp_path)
    trace = record(tmp_path, PROGRAM).trace
    summary, (process,) = longpole.summary(trace), trace.processes
    (said,) = [warning.message for warning in summary.warnings if warning.code == "throttled"]
    assert process.calls_left_out >= 100 * TINY + 70 - tiny_calls(rows_of(trace)) > 0
    assert f"Left out {process.calls_left_out:,} short calls within imports" in said
    assert rows_of(trace)["shared"].throttled


def test_short_calls_that_fill_an_import_stay(tmp_path):
    work = """
    def compute():
        until = time.thread_time() + 0.0003
        while time.thread_time() < until:
            pass
    for _ in range(1000):
        compute()
    """
    trace = probed(tmp_path, sys.executable, planted(tmp_path, LIBRARY + work)).trace
    assert trace.processes[0].calls_left_out > 0
    assert rows_of(trace)["compute"].calls == 1000


def test_the_briefest_calls_of_a_large_import_are_not_even_logged(tmp_path, python):
    """A call takes a slot of 16 bytes. The first 10,000 stay, in case the import is a small one."""
    more = LIBRARY.replace("range(100)", "range(1000)")
    trace = probed(tmp_path, python, planted(tmp_path, more)).trace
    assert trace.processes[0].calls_left_out >= 1000 * TINY * 0.9
    logs = b"".join(log.read_bytes().rstrip(b"\0") for log in tmp_path.glob("logs*/[0-9]*.lplog"))
    assert 16 * 10_000 < len(logs) < 16 * 1000 * TINY / 2


def test_a_librarys_import_has_fewer_samples_that_stand_for_as_much_time(tmp_path):
    burn = """
    def {0}():
        until = time.thread_time() + 0.4
        while time.thread_time() < until:
            sum(range(20_000))
    """
    library = LIBRARY + burn.format("in_library") + "in_library()"
    planted(tmp_path, library)
    program = PROGRAM.replace("def callback(): pass", "import time" + burn.format("callback"))
    trace = commands.record(tmp_path, program).trace
    samples = trace.stack_samples.read()
    time, periods = trace.instants.time[samples.event], {}
    for name in "in_library", "callback":
        (span,) = trace.labels_where(lambda x, name=name: x.name == name)[
            trace.spans.label
        ].nonzero()[0]
        periods[name] = samples.period[
            (trace.spans.start[span] < time) & (time < trace.spans.end[span])
        ]
    counts = {name: len(own) for name, own in periods.items()}
    assert 5 < counts["callback"] / counts["in_library"] < 12
    assert all(0.3e9 < own.sum() < 0.6e9 for own in periods.values())


BUSY = """
    functions = [eval("lambda: None") for _ in range({})]
    for _ in range(1000):
        for function in functions:
            function()
"""
"""Each function is called too seldom to be throttled. A call is charged 165 bytes."""


def importer(folder, place, source):
    """A program that imports a module with this source from that place, and then calls `step`."""
    (folder / place).mkdir()
    script(folder / place, source, "busy.py")
    return f"""
        import sys
        sys.path.append("{place}")
        import busy
        def step(): pass
        for _ in range(50):
            step()
    """


@pytest.mark.parametrize("python", ["3.11", "3.13"], indirect=True)
def test_a_librarys_import_leaves_the_program_its_share_of_calls(tmp_path, python):
    """It is charged 83 MB, where calls have 70 MB."""
    trace = record(tmp_path, importer(tmp_path, "site-packages", BUSY.format(500)), python).trace
    assert trace.processes[0].calls_until is None
    assert rows_of(trace)["step"].calls == 50


@pytest.mark.parametrize("python", ["3.11", "3.13"], indirect=True)
def test_the_imports_of_many_processes_leave_it_too(tmp_path, python):
    """Their calls would be charged 40 MB, where calls have 20 MB and imports 6 MB."""
    program = script(tmp_path, importer(tmp_path, "site-packages", BUSY.format(40)))
    command = "sh", "-c", f"for i in 1 2 3 4 5 6; do {python} {program}; done"
    trace = record_command(tmp_path, *command, flags=["--max-size", "100MB"]).trace
    rows = [row for row in longpole.summary(trace).rows if row.name in ("step", "<lambda>")]
    assert {process.calls_until for process in trace.processes} == {None}
    assert [(row.calls, row.throttled) for row in rows if row.name == "step"] == [(300, False)]
    kept = sum(row.calls for row in rows if row.name == "<lambda>")
    assert kept + sum(process.calls_left_out for process in trace.processes) >= 6 * 40_000


@pytest.mark.parametrize(
    ("place", "source"),
    [("site-packages", "for _ in range(20_000): eval('lambda: None')()"), ("own", BUSY.format(27))],
    ids=["a library's first calls", "own"],
)
def test_a_program_that_works_within_an_import_still_gets_coarser(tmp_path, place, source):
    """Calls have 4 MB, and libraries' imports 1 MB more. The program's own is charged 4.5 MB."""
    recorded = record(tmp_path, importer(tmp_path, place, source), flags=["--max-size", "20MB"])
    warnings = codes(longpole.summary(recorded.trace))
    assert warnings & {"coarser", "dropped_events"} == {"coarser"}
    assert "step" not in rows_of(recorded.trace) or rows_of(recorded.trace)["step"].throttled
    assert sum(path.stat().st_size for path in recorded.folder.rglob("*")) <= 20e6
