"""Recordings by earlier versions open whole. What is expected comes from the programs beside this."""

import functools
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pytest

import longpole
from longpole import log_format
from longpole.formats.logs.sampled import sites
from longpole.log_format import Record
from longpole.model.synchronisation import Pattern
from support.traces import MS, calls, codes, on_path, spans_of, tiled_path

ARCHIVES = ["0.1.0", "format-2"]
OF_LOST_FILES = {"changed_files", "cut_stacks"}
in_every_archive = pytest.mark.parametrize("archive", ARCHIVES)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    @functools.cache
    def folder_of(archive):
        with tarfile.open(Path(__file__).with_name(f"{archive}.tar.xz")) as tar:
            tar.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
        return folder

    return folder_of


@pytest.fixture
def archive():
    return "format-2"


@pytest.fixture(params=["logs", "package"])
def stored(request, unpacked, archive, monkeypatch):
    """As on a machine that has none of the programs and libraries that were sampled."""
    monkeypatch.setattr(sites, "Binary", lambda file: None)
    return lambda program: longpole.load(unpacked(archive) / program / request.param)


def test_every_type_of_record_is_in_some_stored_log(unpacked):
    """A new type needs a new archive."""
    logs = (path.read_bytes() for name in ARCHIVES for path in unpacked(name).glob("*/logs/*"))
    first_type, slot = log_format.HEADER.size + 8, log_format.SLOT.size
    types = {t for log in logs if log.startswith(log_format.MAGIC) for t in log[first_type::slot]}
    assert [record.name for record in Record if record not in types] == []


@in_every_archive
def test_threads_a_child_markers_waits_and_metrics(stored):
    trace = stored("threads")
    parent, child = sorted(trace.processes, key=lambda process: process.start)
    assert (parent.command, child.ppid) == ("/usr/bin/python3 -B threads.py", parent.pid)
    expected = {
        "produce": 1,
        "item": 3,
        "received": 3,
        "in the child": 1,
        "time.sleep": 4,
        "tiny": 100,
    }
    assert {name: calls(trace)[name] for name in expected} == expected
    assert {(span.track.endswith("producer"), span.parent) for span in spans_of(trace, "item")} == {
        (True, "produce")
    }
    assert [span.pid for span in spans_of(trace, "in the child")] == [child.pid]
    assert [span.unfinished for span in spans_of(trace, "left open")] == [True]
    assert calls(trace)["process wait"] == 1
    # The main thread only waits for these, so they are on the path only if its waits are understood.
    inclusive = on_path(tiled_path(trace), "inclusive_ns")
    assert 150 * MS <= inclusive["item"] < 170 * MS
    assert 100 * MS <= inclusive["in the child"] < 120 * MS
    summary = longpole.summary(trace)
    (tiny,) = (row for row in summary.rows if row.name == "tiny")
    assert (tiny.file, tiny.line) == ("/mnt/threads.py", 19)
    assert {"process_physical_memory", "process_user_cpu_time"} <= {
        metric.name for metric in summary.metrics
    }
    assert codes(summary) - OF_LOST_FILES == {"unfinished_spans"}


@in_every_archive
def test_two_ranks(stored):
    trace = stored("ranks")
    rank_of = {process.pid: process.rank for process in trace.processes}
    names = "quick", "slow", "MPI_Allreduce", "MPI_Send", "MPI_Recv"
    assert Counter((rank_of[span.pid], span.name) for span in spans_of(trace, *names)) == {
        (0, "quick"): 5,
        (1, "slow"): 5,
        (0, "MPI_Allreduce"): 5,
        (1, "MPI_Allreduce"): 5,
        (1, "MPI_Send"): 1,
        (0, "MPI_Recv"): 1,
    }
    path = tiled_path(trace)
    assert 250 * MS <= on_path(path)["slow"] < 280 * MS
    assert (on_path(path)["quick"], codes(path)) == (0, set())


@pytest.mark.parametrize("archive", ["mpi-windows"])
def test_ranks_that_were_recorded_in_windows(stored):
    trace = stored("long_job")
    messages = trace.messages.read()
    sends, receives = (
        messages.take(messages.pattern == p) for p in (Pattern.SEND, Pattern.RECEIVE)
    )
    assert len(sends) < 1500
    assert sends.number.tolist() == sends.size.tolist()
    assert 1400 < receives.number.max() < 1500
    path = tiled_path(trace)
    assert (path.long_pole.name, codes(path)) == ("slow", {"coarser"})
    assert 1500 * MS <= on_path(path, "inclusive_ns")["slow"] < 1800 * MS
    halved = longpole.whatif(trace, {"slow": 2})
    assert 700 * MS <= halved.measured_ns - halved.predicted_ns < 950 * MS


def test_tasks(stored):
    trace = stored("tasks")
    ranges = spans_of(trace, "quick request", "slow request")
    quick, slow = (span for span in ranges if span.track != "main thread")
    assert (quick.track, slow.track) == ("task quick", "task slow")
    assert 50 * MS <= quick.end - quick.start < 60 * MS
    path = tiled_path(trace)
    assert 200 * MS <= on_path(path, "inclusive_ns")["slow request"] < 210 * MS
    assert (path.long_pole.name, codes(path)) == ("slow request", set())


def test_a_pause(stored):
    trace = stored("paused")
    assert (calls(trace)["nested"], calls(trace)["time.sleep"]) == (1, 0)
    assert 50 * MS <= on_path(tiled_path(trace))["recording paused"] < 55 * MS


def test_instrumented_c_with_a_counter(stored):
    """Only a package has the names of its functions, as the program is gone."""
    trace = stored("native")
    parent, child = sorted(trace.processes, key=lambda process: process.start)
    ranges = spans_of(trace, "preparing", "in the child", "around the pause", "unseen")
    assert [(span.name, span.pid) for span in ranges] == [
        ("preparing", parent.pid),
        ("in the child", child.pid),
        ("around the pause", parent.pid),
    ]
    assert ranges[0].track.endswith("preparer")
    assert not [span for span in spans_of(trace) if span.unfinished and span.pid == parent.pid]
    path = tiled_path(trace)
    assert 100 * MS <= on_path(path)["preparing"] < 105 * MS
    assert 50 * MS <= on_path(path)["in the child"] < 55 * MS
    assert {"stray_pops", "throttled", "paused"} <= codes(path)
    (counted,) = (row for row in longpole.counters(trace).rows if row.name == "preparing")
    assert 0 < counted.values["task-clock"] < 5 * MS  # It only sleeps.


def test_the_names_of_native_functions(unpacked, archive):
    trace = longpole.load(unpacked(archive) / "native/package")
    jumps = spans_of(trace, "jump", "inlined", "leap", "jump_unseen", "leap_unseen")
    assert [(span.name, span.parent) for span in jumps] == [
        ("jump", "main"),
        ("inlined", "jump"),
        ("leap", "inlined"),
        ("jump_unseen", "main"),
        ("leap_unseen", "jump_unseen"),
    ]


def test_kernels(stored):
    trace = stored("kernels")
    lengths = {s.name: s.end - s.start for s in spans_of(trace, "first", "second", "aside")}
    assert lengths == {"first": 100 * MS, "second": 50 * MS, "aside": 2 * MS}
    times = on_path(tiled_path(trace))
    assert [times[name] for name in ("first", "second", "aside")] == [100 * MS, 50 * MS, 0]
    assert trace.copies.read().size.tolist() == [32]


def test_stacks_in_place_of_calls(stored):
    trace = stored("no_calls")
    assert (calls(trace)["eval"], calls(trace)["round"]) == (1000, 20)
    assert 0 < calls(trace)["<lambda>"] < 20_000
    path = tiled_path(trace)
    assert 300 * MS <= on_path(path, "inclusive_ns")["late"] < 310 * MS
    assert "coarser" in codes(path)


def test_windows(stored):
    trace = stored("windows")
    phases = spans_of(trace, *(f"phase {number}" for number in range(4)))
    assert [span.name[-1] for span in phases] == list("0123")
    assert min(span.end - span.start for span in phases) >= 150 * 2 * MS
    assert len(trace.processes[0].gaps) > 1
    path = tiled_path(trace)
    assert on_path(path, "inclusive_ns")["answer"] > 600 * MS  # Estimated, from 1,200 ms of sleep.
    assert codes(path) & {"coarser", "dropped_events"} == {"coarser"}


def test_only_the_end(stored):
    trace = stored("last")
    path = tiled_path(trace)
    assert path.end_ns - path.start_ns == pytest.approx(50 * MS, rel=0.01)
    assert [span.name for span in spans_of(trace) if "phase" in span.name] == ["phase 3"]
    assert 10 < calls(trace)["answer"] <= 26
    assert (path.long_pole.name, "newest_only" in codes(path)) == ("time.sleep", True)


def test_samples_by_signal(stored):
    trace = stored("by_signal")
    assert 250 * MS < trace.stack_samples.read().period.sum() < 350 * MS
    assert 300 * MS <= on_path(tiled_path(trace), "inclusive_ns")["spin"] < 330 * MS


def test_an_attached_process(stored):
    """It was asleep by the time that longpole had started."""
    path = tiled_path(stored("attached"))
    inclusive = on_path(path, "inclusive_ns")
    assert 1200 * MS < inclusive["time.sleep"] < 1500 * MS
    assert 250 * MS < inclusive["spin"] < 350 * MS
    assert codes(path) - OF_LOST_FILES == {"attached"}


def test_children_that_share_a_database(stored, unpacked, archive):
    assert (unpacked(archive) / "shared/package/shared_results.db").exists()
    trace = stored("shared")
    shell, *children = sorted(trace.processes, key=lambda process: process.start)
    assert [(child.command, child.ppid) for child in children] == [
        (f"sleep 0.0{n}", shell.pid) for n in range(1, 6)
    ]
    assert 150 * MS <= on_path(tiled_path(trace))["clock_nanosleep"] < 155 * MS


def test_a_shared_database():
    """It has the children of `shell_and_children` in formats/test_shared_databases.py."""
    trace = longpole.load(Path(__file__).with_name("shared_results.db.xz"))
    assert [(p.pid, p.command, p.cpus) for p in trace.processes] == [
        (10 + n % 4, f"step {n}", (n,)) for n in range(6)
    ]
    assert [span.pid for span in spans_of(trace)] == [10, 11, 12, 13, 10, 11]
    assert trace.metric_values.value.tolist() == [n + 0.5 for n in range(6)]


def test_a_child_that_was_killed_before_its_first_note(unpacked, archive, tmp_path):
    """Its log is cut back to that. The watcher saw it, and so knows what it ran."""
    logs = shutil.copytree(unpacked(archive) / "threads/logs", tmp_path / "logs")
    parent, child = sorted(longpole.load(logs).processes, key=lambda process: process.start)
    (log,) = logs.glob(f"{child.pid}-*")
    data, size = log.read_bytes(), log_format.HEADER.size
    header = log_format.Header(*log_format.HEADER.unpack(data[:size]))._replace(reach=0)
    log.write_bytes(log_format.HEADER.pack(*header) + data[size : size + 32])
    trace = longpole.load(logs)
    assert [(p.command, p.host) for p in trace.processes] == [(parent.command, parent.host)] * 2
    assert not codes(trace) & {"python_not_recorded", "unaligned_clocks", "dropped_events"}
