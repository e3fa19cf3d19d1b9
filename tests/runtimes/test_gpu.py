"""`run --gpu` with a stand-in for rocprofv3, and joining with real databases."""

import json
import os
import sqlite3
import sys
from contextlib import closing

import longpole
from longpole.formats.logs import control
from longpole.recorder import gpu_metrics
from longpole.recorder.sampler import Sampler
from support.commands import record, refusal, script
from support.traces import MS, Kineto, calls, codes, on_path, spans_of, tiled_path

STAND_IN = f"""\
#!{sys.executable}
import json, os, sys

def not_the_program():
    flags, command = sys.argv[1 : sys.argv.index("--")], sys.argv[sys.argv.index("--") + 1 :]
    folder, name = (flags[flags.index(flag) + 1] for flag in ("--output-directory", "--output-file"))
    database = f"{{folder}}/{{name}}_results.db".replace("%pid%", str(os.getpid()))
    os.execvpe(command[0], command, os.environ | {{"FLAGS": json.dumps(flags), "DATABASE": database}})

not_the_program()
"""
TIMED = """
import os, shutil, sqlite3, sys, threading, time
import longpole

def now():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)
"""


def stand_in(folder):
    script(folder, STAND_IN, "rocprofv3").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}", "MY_TOKEN": "hunter2hunter2"}


def test_calls_nest_markers_count_once_and_flags_are_passed_on(tmp_path):
    source = (
        TIMED
        + """
def synchronize():
    start = now()
    threading.Event().wait(0.3)
    return start, now()

with longpole.region("step"):
    begun = now()
    waited = synchronize()
with longpole.Writer(os.environ["DATABASE"]) as out:
    out.marker("step", begun, waited[1])
    launch = out.call("hipLaunchKernel", begun, begun + 10)
    out.dispatch(out.kernel_symbol("gemm"), begun + 20, waited[1] - 10_000, agent=out.agent(), launch=launch)
    out.call("hipDeviceSynchronize", *waited)
print(os.environ["FLAGS"])
"""
    )
    flags = (
        "--gpu",
        "--hsa-trace",
        "--pmc",
        "SQ_WAVES",
        "GRBM_COUNT",
        "--rocprofv3=--kernel-rename -M",
    )
    run = record(tmp_path, source, flags=flags, env=stand_in(tmp_path))
    assert json.loads(run.stdout)[:8] == [
        "--hsa-trace",
        "--kernel-rename",
        "-M",
        "--pmc",
        "SQ_WAVES",
        "GRBM_COUNT",
        "--output-format",
        "rocpd",
    ]
    assert len(run.trace.processes) == 1
    assert (calls(run.trace)["step"], calls(run.trace)["not_the_program"]) == (1, 0)
    assert spans_of(run.trace, "hipDeviceSynchronize")[0].parent == "synchronize"
    path = tiled_path(run.trace)
    assert on_path(path)["gemm"] > 290 * MS
    assert not codes(path) & {"unaligned_clocks", "unlinked_processes"}
    assert len(list(run.folder.glob("rocprofv3/*.db"))) == 1


def test_a_real_database_joins_the_recording_of_its_process(tmp_path, traces):
    original = traces / "rocpd/gfx1031_hip_hsa.db"
    source = (
        TIMED
        + f"""
def reduce():
    start = now()
    time.sleep(0.2)
    return start

start = reduce()
shutil.copyfile({str(original)!r}, os.environ["DATABASE"])
with sqlite3.connect(os.environ["DATABASE"]) as db:
    (first,) = db.execute("SELECT min(start) FROM regions").fetchone()
    for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        if table.startswith(("rocpd_region", "rocpd_kernel", "rocpd_memory")):
            db.execute(f'UPDATE "{{table}}" SET start = start + ?1, end = end + ?1', [start - first])
        for kind, change in ("process", "pid = ?1, environment = json_object('MY_TOKEN', ?3)"), ("thread", "tid = ?1"), ("node", "hostname = ?2"):
            if table.startswith("rocpd_info_" + kind):
                db.execute(f'UPDATE "{{table}}" SET {{change}} WHERE ?3 = ?3', [os.getpid(), os.uname().nodename, os.environ["MY_TOKEN"]])
"""
    )
    run = record(tmp_path, source, flags=["--gpu"], env=stand_in(tmp_path))
    theirs = calls(longpole.load(original))
    assert {name: count for name, count in calls(run.trace).items() if name in theirs} == theirs
    assert {span.parent for span in spans_of(run.trace, "hipLaunchKernel")} == {"time.sleep"}
    assert sum(segment.kind == "kernel" for segment in tiled_path(run.trace).segments()) == 21
    (database,) = run.folder.glob("*.db")
    assert [b"hunter2" in path.read_bytes() for path in run.folder.rglob("*.db")] == [False] * 2
    with closing(sqlite3.connect(database)) as db:
        assert db.execute("PRAGMA foreign_key_check").fetchall() == []
        assert db.execute(
            "SELECT count(*) FROM kernels JOIN regions USING (stack_id)"
        ).fetchone() == (21,)


def test_without_rocprofv3_or_its_records(tmp_path):
    message = refusal(
        "run",
        "--gpu",
        "--",
        "true",
        env={"ROCM_PATH": str(tmp_path), "PATH": str(tmp_path)},
        cwd=tmp_path,
    )
    assert ("rocprofiler-sdk" in message, os.listdir(tmp_path)) == (True, [])
    assert "Add --gpu" in refusal("run", "--hip-trace", "--", "true")
    assert "gpu_not_recorded" in codes(
        record(tmp_path, "pass", flags=["--gpu"], env=stand_in(tmp_path)).trace
    )


def test_a_pytorch_trace_of_the_same_run_is_on_the_same_clock(tmp_path):
    run = record(
        tmp_path,
        "import os, time\ndef step():\n  time.sleep(0.05); print(os.getpid(), time.time_ns()); time.sleep(0.05)\nstep()",
    )
    pid, wall = map(int, run.stdout.split())
    torch = Kineto()
    torch.op("aten::mm", -20_000, 20_000, pid=pid, tid=pid)
    trace = longpole.load(run.folder, torch.write(tmp_path, baseTimeNanoseconds=wall))
    assert (len(trace.processes), spans_of(trace, "aten::mm")[0].parent) == (1, "step")
    assert not codes(trace) & {"unaligned_clocks", "disjoint_inputs"}


def test_gpu_metrics_from_a_tree_like_the_driver_s(tmp_path, monkeypatch):
    files = {
        "gpu_busy_percent": 87,
        "mem_info_vram_used": 2_500_000,
        "hwmon/hwmon3/power1_input": 412_000_000,
        "hwmon/hwmon3/temp2_input": 61_000,
        "mem_busy_percent": "busy",
    }
    for name, value in files.items():
        path = tmp_path / "card1/device" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    monkeypatch.setattr(gpu_metrics, "CARDS", tmp_path)
    (tmp_path / control.FILE).touch()
    Sampler(tmp_path, os.getpid(), control.Settings()).sample_if_due()
    sampled = {
        control.METRICS[m]: value
        for _, _, m, _, value in control.SAMPLE.iter_unpack((tmp_path / control.FILE).read_bytes())
    }
    assert {m.name: v for m, v in sampled.items() if m in control.OF_GPUS} == {
        "device_busy_gfx": 87,
        "device_memory_usage": 2.5,
        "device_power": 412,
        "device_temp": 61,
    }
