"""`run --torch` in every Python and with each flag, on a stand-in for PyTorch, which imports at once."""

import sys
from textwrap import dedent

import numpy as np
import pytest

import longpole
from longpole.graph.gaps import gaps_of
from longpole.recorder.pytorch.inside.request import STEP_PATTERN
from longpole.runtimes import step_names
from support.commands import cli_json, compiled, refusal, script
from support.traces import MS, calls, codes, on_path
from support.unsampled import record
from support.watched import watched

PACKAGE = {
    "__init__": """
        import json, os, threading, time
        from types import SimpleNamespace as Names
        from torch.nn.modules.module import Module

        events = None

        def operator(name):
            # PyTorch spends microseconds on arguments and results, outside the operator's own time.
            # Two clocks agree only to tens of nanoseconds, so with no such time either may be first.
            for _ in range(500):
                pass
            start = time.time_ns()
            time.sleep(0.002)
            if events is not None:
                events.append((name, start, time.time_ns(), threading.get_native_id()))
            for _ in range(500):
                pass

        class profile:
            def __init__(self, **options):
                self.kineto_results = self
            def __enter__(self):
                global events
                events = self.events = []
            def __exit__(self, *exception):
                global events
                events = None
            def save(self, path):
                time.sleep(float(os.environ.get("EXPORT_SECONDS", 0)))
                if os.environ.get("IS_FULL"):
                    raise OSError("no room")
                base = self.events[0][1] if self.events else 1
                rows = [
                    dict(ph="X", cat="cpu_op", name=name, pid=os.getpid(), tid=tid, ts=(a - base) / 1e3, dur=(b - a) / 1e3)
                    for name, a, b, tid in self.events
                ]
                with open(path, "w") as file:
                    json.dump(dict(schemaVersion=1, baseTimeNanoseconds=base, traceEvents=rows), file)

        def nothing(*arguments, **options):
            pass

        autograd = Names(
            profiler=Names(profile=profile, record_function=type("record_function", (), {})),
            _profiler_enabled=lambda: events is not None,
            _add_metadata_json=nothing,
        )
        profiler = Names(_ExperimentalConfig=nothing, profiler=Names(_KinetoProfile=Names(_get_distributed_info=nothing)))
        cuda = Names(is_initialized=lambda: False)
        _C = Names(
            _dynamo=Names(eval_frame=Names(set_eval_frame=nothing)),
            _current_graph_task_id=lambda: -1,
            _autograd=Names(_record_function_with_args_enter=nothing, _record_function_with_args_exit=nothing),
            _profiler=Names(_RecordFunctionFast=lambda name: Names(__enter__=nothing, __exit__=nothing)),
        )
        """,
    "nn/modules/module": """
        import torch

        class Module:
            _modules, _parameters = {}, {"weight": 1}
            def _wrapped_call_impl(self, step, fails=False):
                torch.operator(f"aten::op{step}")
                if fails:
                    raise ValueError
            __call__ = _wrapped_call_impl
        """,
}
LOOP = """
    import longpole
    def prepare():
        pass
    prepare()
    import torch
    model = torch.Module()
    def serve(step):
        with longpole.region(f"request {step}"):
            model(step)
            try:
                model(step, fails=True)
            except ValueError:
                pass
    for step in range(1, 11):
        serve(step)
    """


@pytest.fixture
def folder(tmp_path):
    for name, source in PACKAGE.items():
        path = tmp_path / "torch" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(source))
    return tmp_path


def operators(recording):
    """The step of each, in order."""
    trace = recording.trace
    rows = trace.spans_where(lambda label: label.category == "cpu_op")
    return [int(trace.labels[label].name[8:]) for label in trace.spans.label[rows]]


def warnings(recording):
    return {notice.code: notice.message for notice in recording.trace.warnings}


def test_a_late_import_in_each_python(folder, python):
    recording = record(folder, LOOP, python, flags=["--torch"])
    assert operators(recording) == [2, 3, 3, 4, 4]  # The model's calls 4 to 8, some of which raise.
    trace = recording.trace
    rows = trace.spans_where(lambda label: label.category == "cpu_op")
    callers = trace.spans.label[trace.spans.parent[rows]]
    assert {trace.labels[label].name for label in callers} == {"operator"}


@pytest.mark.parametrize(
    ("flags", "steps", "warning"),
    [
        (["--torch-marker", "serve", "--torch-steps", "1-2"], [1, 1, 2, 2], None),
        (
            ["--torch-marker", "request *", "--torch-steps", "9-12"],
            [9, 9, 10, 10],
            "finished only 2",
        ),
        (["--torch-steps", "all"], sorted(2 * list(range(1, 11))), None),
        (["--torch-steps", "30"], [], "made 20 steps"),
        (["--torch-marker", "prepare"], [], "no range or function named 'prepare'"),
    ],
)
def test_flags_choose_the_window(folder, flags, steps, warning):
    recording = record(folder, LOOP, flags=flags)
    assert operators(recording) == steps
    said = [text for code, text in warnings(recording).items() if code.startswith("torch_")]
    assert [warning in text for text in said] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("source", "words"),
    [("import torch; torch.operator('aten::op1')", "--torch-steps all"), ("pass", "use --gpu")],
)
def test_a_program_without_steps_gets_the_remedy(folder, source, words):
    recording = record(folder, source, flags=["--torch"])
    assert words in warnings(recording)["torch_not_recorded"]
    assert not (recording.folder / "torch").exists()


def test_the_profilers_own_time_is_never_the_programs(folder):
    recording = record(folder, LOOP, flags=["--torch"], env={"EXPORT_SECONDS": "0.3"})
    whole = cli_json("path", recording.folder, "--whole-run")
    rows = {row["name"]: row for row in whole["rows"]}
    paused = rows["recording paused"]["path_ns"]
    assert paused >= 600 * MS
    assert whole["long_pole"]["path_ns"] <= whole["end_ns"] - whole["start_ns"] - paused
    totals = {row["name"]: row for row in cli_json("summary", recording.folder)["rows"]}
    assert totals["time.sleep"]["calls"] == 20
    for ns in rows["serve"]["inclusive_ns"], totals["serve"]["total_ns"]:
        assert 40 * MS <= ns <= whole["end_ns"] - whole["start_ns"] - paused
    targets = cli_json("whatif", recording.folder, "--whole-run")["targets"]
    assert (
        max(t["removed_gain_ns"] for t in targets) <= whole["end_ns"] - whole["start_ns"] - paused
    )
    assert "recording paused" not in [
        row["name"] for row in cli_json("path", recording.folder)["rows"]
    ]


@pytest.mark.parametrize("source", ["wakers", "polls"])
def test_a_long_run_has_gaps_before_and_after_the_profiled_steps_and_none_in_them(folder, source):
    """Each step passes 20 bytes to a thread and back, so all 600 would need 10 MB and more."""
    program = """
        import os, threading, torch
        (asks, ask), (answers, answer) = os.pipe(), os.pipe()
        def echo():
            while True:
                os.write(answer, os.read(asks, 1))
        threading.Thread(target=echo, daemon=True).start()
        model = torch.Module()
        for step in range(1, 601):
            model(step)
            for _ in range(20):
                os.write(ask, b"x")
                os.read(answers, 1)
        """
    flags = ["--torch-steps", "300-319", "--max-size", "6MB", "--no-sample"]
    trace, _ = watched(folder, source, sys.executable, script(folder, program), flags=flags)
    assert "dropped_events" not in codes(trace)
    window = trace.spans.take(trace.spans_where(lambda label: label.name == "torch.profiler"))
    gaps = gaps_of(trace)
    assert gaps.start[0] < window.start < gaps.start[-1]
    assert gaps.time_in(window.start, window.end) == 0
    written = trace.instants.time[trace.signals.read().event]
    assert np.count_nonzero((window.start < written) & (written < window.end)) >= 20 * 2 * 20
    path = longpole.critical_path(trace)
    assert (on_path(path)["recording paused"], "few_windows" in codes(path)) == (0, False)
    assert {f"aten::op{step}" for step in range(300, 320)} <= set(calls(trace))


def test_a_later_recording_replaces_the_traces(folder):
    first = set(record(folder, LOOP, flags=["--torch"]).folder.glob("torch/*"))
    second = set(record(folder, LOOP, flags=["--torch"]).folder.glob("torch/*"))
    assert len(first) == len(second) == len(second - first) == 1


def test_a_server_with_a_thread_for_each_request_is_profiled_once(folder):
    source = """
        import threading, torch
        model = torch.Module()
        for request in range(1, 31):
            thread = threading.Thread(target=model, args=(request,))
            thread.start()
            thread.join()
        """
    recording = record(folder, source, flags=["--torch"])
    assert operators(recording) == [4]
    pauses = recording.trace.spans_where(lambda label: label.category == "paused")
    assert len(pauses) == 4


def test_a_failing_profiler_leaves_the_program_alone(folder):
    recording = record(folder, LOOP + "print('done')", flags=["--torch"], env={"IS_FULL": "1"})
    assert recording.stdout == "done\n"
    assert "no room" in warnings(recording)["torch_not_recorded"]


def test_a_signal_handlers_exception_reaches_the_program(folder):
    source = """
        import signal, sys, torch
        def give_up(*_):
            raise TimeoutError
        signal.signal(signal.SIGUSR1, give_up)
        torch.autograd._add_metadata_json = lambda *_: signal.raise_signal(signal.SIGUSR1)
        try:
            torch.Module()(1)
        except TimeoutError:
            sys.exit(7)
        """
    assert operators(record(folder, source, flags=["--torch"], status=7)) in ([], [1])


@pytest.mark.heavy
def test_the_profiler_stops_when_memory_grows_with_no_call_that_we_follow(folder):
    source = """
        import time, torch
        torch.Module()(1)
        kept = []
        while torch.events is not None:
            kept.append(b"x" * 10**6)
            time.sleep(0.1)
        """
    recording = record(folder, source, flags=["--torch", "--max-size", "80MB"])
    assert "memory kept growing" in warnings(recording)["torch_cut_short"]


@pytest.mark.heavy
def test_a_warm_up_on_the_main_thread_gives_way_to_the_thread_that_serves(folder):
    """That one goes on making steps while the warm-up's trace is saved, and must not profile those."""
    source = """
        import threading, time, torch
        model = torch.Module()
        model(0)
        warm_up, save, steps = torch.events, torch.profile.save, threading.Semaphore(0)
        def save_during_steps(profile, path):
            if profile.events is warm_up:
                while steps.acquire(blocking=False):
                    pass
                print(steps.acquire(), steps.acquire(), torch.events)
            save(profile, path)
        torch.profile.save = save_during_steps
        def serve():
            while True:
                model(0)
                steps.release()
                if torch.events is not None and torch.events is not warm_up:
                    break
                time.sleep(0.05)
            for _ in range(9):
                model(1)
        thread = threading.Thread(target=serve)
        thread.start()
        while thread.is_alive():
            time.sleep(0.05)
        """
    recording = record(folder, source, flags=["--torch"])
    assert (recording.stdout, operators(recording)) == ("True True None\n", [0, 1, 1, 1, 1])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--torch", "--gpu"], "one profiler at a time"),
        (["--torch", "--rocprofiler-sdk"], "one profiler at a time"),
        (["--torch", "--markers-only"], "--include-module"),
        (["--torch-steps", "2", "--only-in", "step"], "--torch-marker"),
        (["--torch-steps", "all", "--torch-marker", "step"], "Leave one out"),
    ],
)
def test_flags_that_clash_are_refused(tmp_path, flags, words):
    assert words in refusal("run", *flags, "--", sys.executable, "-c", "pass", cwd=tmp_path)


def test_the_target_knows_steps_by_the_same_names():
    assert STEP_PATTERN.removeprefix("(?i)") == step_names._ANY_STEP.pattern


@pytest.mark.parametrize(
    ("library", "device", "words"),
    [
        ("libcuda.so.1", "nvidia-uvm", "an NVIDIA GPU"),
        ("libhsa-runtime64.so.1", "kfd", "an AMD GPU"),
        ("libcuda.so.1", "nvidiactl", None),
    ],
)
def test_a_gpu_that_nothing_recorded_is_named_with_the_flag(tmp_path, library, device, words):
    """Files of those names stand in for the library and the device."""
    compiled(tmp_path, "int stand_in;", "-shared").rename(tmp_path / library)
    (tmp_path / "dev").mkdir()
    script(tmp_path / "dev", "memory", device)
    source = f"""
        import ctypes, mmap, os, pathlib, re, time
        def launchers_naps():
            status = pathlib.Path("/proc", str(os.getppid()), "status").read_text()
            return re.search(r"\\svoluntary.*", status)[0]
        ctypes.CDLL("./{library}")
        with open("dev/{device}") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ):
            for _ in range(8):  # It looks in one of its next few rounds, whenever it gets to those.
                before = launchers_naps()
                while launchers_naps() == before:
                    time.sleep(0.06)
        """
    recording = record(tmp_path, source)
    said = warnings(recording).get("gpu_not_recorded")
    assert (words in said and "Add --gpu" in said) if words else said is None
    assert longpole.critical_path(recording.trace).verdict
