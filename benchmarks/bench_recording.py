"""How recording scales, and how long it holds anyone up: python bench_recording.py [SCALE]."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import output_of, print_table, under_longpole

import longpole

CALLS = """
functions = [eval("lambda: 0") for _ in range(2000)]
for _ in range(COUNT // 2000):
    for function in functions:
        function()
"""
RANGES = """
import longpole
start = time.monotonic()
for batch in range(1000):
    for _ in range(COUNT // 1000):
        with longpole.region("range"):
            pass
    time.sleep(max(0, start + (batch + 1) * COUNT / 10**8 - time.monotonic()))
"""
HELPER = """
import subprocess
open("helper", "w").write(str(subprocess.Popen(["sleep", "20"]).pid))
"""
LAST_WORDS = """
peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
print(time.monotonic(), peak, file=open("ended", "w"), flush=True)
"""
TICKS = """
import time, longpole
def tick():
    global last, longest
    time.sleep(0.01)
    last, longest = time.monotonic(), max(longest, time.monotonic() - last)
last, longest = time.monotonic(), 0
for name in "first", "second":
    with longpole.record(name):
        for _ in range(100):
            for _ in range(COUNT // 100):
                longpole.mark("event")
            tick()
    tick()
print(longest)
"""


def run(source: str, count: int, *flags: str) -> tuple[float, float]:
    """The seconds from the program's last line to longpole's exit, and the program's peak MB."""
    program = f"import time\nCOUNT = {count}{source}{LAST_WORDS}"
    command = [*under_longpole("out", *flags), sys.executable, "-c", program]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    ended, peak = map(float, Path("ended").read_text().split())
    return time.monotonic() - ended, peak * 1024 / 1e6


def check(folder: str, name: str, count: int) -> None:
    rows = longpole.summary(longpole.load(folder)).rows
    if (found := max(row.calls for row in rows if row.name == name)) != count:
        sys.exit(f"The recording has {found:,} of {name}, not {count:,}.")


def finishing(count: int) -> list[str]:
    waits = []
    for calls in count // 5, count * 2:
        waits.append(run(CALLS, calls, "--exact")[0])
        check("out", "<lambda>", calls)
    measured = f"{waits[0]:.1f} s, {waits[1]:.1f} s: {waits[1] / waits[0]:.1f} times"
    return [f"Finishing {count // 5:,} and {count * 2:,} calls", measured, "at most 12 times"]


def writing(count: int) -> list[str]:
    wait, _ = run(RANGES, count)
    check("out", "range", count)
    return [
        f"Finishing {count:,} ranges",
        f"{wait:.1f} s, {count / wait:,.0f} a second",
        "at most 5 s",
    ]


def memory(count: int) -> list[str]:
    """The program ends the launcher, since only the recording is of interest here."""
    peaks = []
    for calls in count, 10 * count:
        program = f"import time\nCOUNT = {calls}{CALLS}{LAST_WORDS}"
        output_of(sys.executable, "-c", program)
        alone = float(Path("ended").read_text().split()[1])
        leave = "import os; os.kill(os.getppid(), 9)"
        subprocess.run([*under_longpole("out", "--exact"), sys.executable, "-c", program + leave])
        peaks.append((float(Path("ended").read_text().split()[1]) - alone) * 1024 / 1e6)
        check("out", "<lambda>", calls)
    measured = f"{peaks[0]:.1f} MB, {peaks[1]:.1f} MB: {peaks[1] / peaks[0]:.2f} times"
    return [f"Memory added to {count:,} and {10 * count:,} calls", measured, "at most 1.5 times"]


def stopping(count: int) -> list[str]:
    longest = float(output_of(sys.executable, "-c", f"COUNT = {count // 2}{TICKS}"))
    for folder in "first", "second":
        check(folder, "event", count // 2)
    what = f"Longest 10 ms tick around two recordings of {count // 2:,} events"
    return [what, f"{longest * 1000:.0f} ms", "under 250 ms"]


def leaving(_: int) -> list[str]:
    wait, _ = run(HELPER, 0)
    os.kill(int(Path("helper").read_text()), signal.SIGKILL)
    return ["Returning while a helper sleeps on", f"{wait:.1f} s", "at most 2 s"]


def main(scale: float) -> None:
    count = max(1, round(100 * scale)) * 10_000
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        rows = [case(count) for case in (finishing, writing, memory, stopping, leaving)]
    print_table("Recording at scale", ["", "measured", "target"], rows)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1)
