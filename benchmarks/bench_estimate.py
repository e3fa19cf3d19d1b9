"""What `longpole run` says that recording added, against how much longer the program really took.

Name some programs to run only those. The truth needs a quiet machine.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness import HERE, LONGPOLE, output_of, print_table, under_longpole

ROUNDS = 7
SAID = re.compile(r"Recording added about ([\d.,]+) (\w+), \S+ of the run(, and an unknown)?")
SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
DD = "dd if=/dev/zero bs=512 count=400000 status=none | dd of=/dev/null bs=512 status=none"


class Program(NamedTuple):
    command: list[object]
    flags: tuple[str, ...] = ()


def programs(busy: Path) -> dict[str, Program]:
    python = [sys.executable, HERE / "programs/busy.py"]
    return {
        "compute": Program([busy, "compute", 400_000_000]),
        "compute-5000Hz": Program([busy, "compute", 400_000_000], ("--sample", "5000")),
        "dd": Program(["sh", "-c", DD]),
        "lines": Program([busy, "lines", 150_000]),
        "ping-pong": Program([busy, "ping_pong", 10_000]),
        "naps": Program([busy, "naps", 4000]),
        "naps-in-windows": Program([busy, "naps", 60_000], ("--max-size", "10MB")),
        "execs": Program(["sh", "-c", "for i in $(seq 200); do /bin/true; done"]),
        "forks": Program([busy, "forks", 300]),
        "threads": Program([busy, "threads", 1000]),
        "own-lock": Program([busy, "own_lock", 3_000_000]),
        "shared-lock": Program([busy, "shared_lock", 500_000]),
        "markers": Program([busy, "markers", 300_000]),
        "python-start": Program([*python, "start", 0]),
        "python-calls": Program([*python, "calls", 2_000_000]),
        "python-exact": Program([*python, "calls", 300_000], ("--exact",)),
        "python-regions": Program([*python, "regions", 200_000]),
    }


def timed(before: list[object], command: list[object], folder: Path) -> tuple[float, str]:
    """The command's own seconds, without longpole's start and finish, and what was printed."""
    whole = [*before, folder / "stopwatch", folder / "times", *command]
    done = subprocess.run(list(map(str, whole)), capture_output=True, text=True, check=True)
    start, end = map(float, (folder / "times").read_text().split())
    return end - start, done.stderr


def row(program: Program, folder: Path) -> list[str]:
    bare, added, said = [], [], []
    for _ in range(ROUNDS):
        bare.append(timed([], program.command, folder)[0])
        took, text = timed(under_longpole(f"{folder}/out", *program.flags), program.command, folder)
        if not (found := SAID.search(text)):
            sys.exit(f"{program.command} was recorded without an estimate:\n{text}")
        added.append(took - bare[-1])
        said.append(float(found[1].replace(",", "")) * SECONDS[found[2]])
    truth, estimate = median(added), median(said)
    return [
        f"{median(bare) * 1e3:.0f}",
        f"{truth / median(bare):.1%}",
        f"{truth * 1e3:.1f}",
        f"{estimate * 1e3:.1f}" + " and unknown" * bool(found[3]),
        f"{estimate / truth:.2f}" if truth > 0.02 * median(bare) else "",
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, build = Path(name), ["cc", "-O2", "-pthread"]
        roctx = shlex.split(output_of(*LONGPOLE, "config", "--cflags", "--libs"))
        output_of(*build, HERE / "programs/busy.c", "-o", folder / "busy", *roctx)
        output_of(*build, HERE.parent / "accuracy/programs/stopwatch.c", "-o", folder / "stopwatch")
        known = programs(folder / "busy")
        if unknown := set(sys.argv[1:]) - known.keys():
            sys.exit(f"No program {min(unknown)}. Choose from {', '.join(known)}.")
        rows = [[each, *row(known[each], folder)] for each in sys.argv[1:] or known]
    version = ".".join(map(str, sys.version_info[:2]))
    print_table(
        f"Overhead and its estimate, as medians of {ROUNDS} pairs of runs, with Python {version}",
        ["program", "bare, ms", "slowdown", "added, ms", "said, ms", "said over added"],
        rows,
    )


if __name__ == "__main__":
    main()
