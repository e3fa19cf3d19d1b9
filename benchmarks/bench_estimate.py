"""A recording's estimate of its own overhead, against the slowdown that the program measures."""

import sys
import tempfile

from harness import best_of, output_of, print_table, under_longpole

import longpole

PROGRAM = """
import time, longpole
def empty(): pass
def slow(): time.sleep(0.2)
def main():
    for _ in range(1_000_000):
        empty()
    slow()
start = time.perf_counter()
with longpole.region("all"):
    main()
print(time.perf_counter() - start)
"""


def main() -> None:
    command, rows = [sys.executable, "-c", PROGRAM], []
    for flags in ["--markers-only"], [], ["--exact"]:
        with tempfile.TemporaryDirectory() as folder:
            recorded = under_longpole(folder, *flags)
            plain, traced = best_of(
                {"plain": command, "traced": recorded + command}, rounds=3
            ).values()
            estimate = longpole.summary(longpole.load(folder)).overhead_ns or 0
            # Start-up is recorded too, but lies outside what the program times.
            output_of(*recorded, sys.executable, "-c", "import time, longpole")
            estimate -= longpole.summary(longpole.load(folder)).overhead_ns or 0
        added = traced - plain
        rows.append(
            [
                " ".join(flags) or "default",
                f"{added / plain:.1%}",
                f"{added * 1e3:.0f}",
                f"{estimate / 1e6:.0f}",
            ]
        )
    version = ".".join(map(str, sys.version_info[:2]))
    print_table(
        f"A million empty calls and a 200 ms sleep on Python {version}",
        ["level", "slowdown", "measured, ms", "estimated, ms"],
        rows,
    )


if __name__ == "__main__":
    main()
