"""From a program's exit to a finished recording, beside VizTracer: python bench_finish.py [SCALE].

longpole's time includes writing the package and printing the critical path.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import print_table, under_longpole

import longpole

PROGRAM = """
import sys, time
def leaf():
    pass
def branch():
    leaf(), leaf(), leaf(), leaf()
for _ in range(int(sys.argv[1]) // 5):
    branch()
print(time.monotonic(), file=open(sys.argv[2], "w"), flush=True)
"""


def after_exit(command: list[object], folder: Path) -> tuple[float, float]:
    """The seconds from the program's last line, and the peak MB of the largest process."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command), folder / "ended"], **quiet) as process:
        usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - float((folder / "ended").read_text()), usage.ru_maxrss * 1024 / 1e6


def occurrences(path: Path, text: bytes) -> int:
    count, tail = 0, b""
    with path.open("rb") as file:
        while piece := file.read(1 << 24):
            count, tail = count + (tail + piece).count(text), piece[1 - len(text) :]
    return count


def main(scale: float) -> None:
    calls = round(1_000_000 * scale) * 5
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (program := folder / "program.py").write_text(PROGRAM)
        viztracer = [sys.executable, "-m", "viztracer", "--tracer_entries", calls + 1000]
        commands = [
            [*under_longpole(folder / "out", "--exact"), sys.executable, program, calls],
            [*viztracer, "-o", folder / "out.json", program, calls],
        ]
        rounds = [[after_exit(command, folder) for command in commands] for _ in range(2)]
        rows = longpole.summary(longpole.load(folder / "out")).rows
        counted = next(row.calls for row in rows if row.name == "leaf")
        if not counted == occurrences(folder / "out.json", b'"name": "leaf (') == calls // 5 * 4:
            sys.exit("The two recordings do not both hold every call.")
    ours, theirs = map(min, zip(*rounds, strict=True))
    print_table(
        f"From the program's exit to the end, for {calls:,} Python calls",
        ["", "longpole", "VizTracer", "ratio", "target"],
        [
            [what, f"{a:,.1f}", f"{b:,.1f}", f"{a / b:.2f}", f"at most {target}"]
            for what, a, b, target in zip(
                ["seconds", "peak MB"], ours, theirs, [0.25, 0.4], strict=True
            )
        ],
    )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1)
