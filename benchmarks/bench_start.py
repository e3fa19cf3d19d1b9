"""How long commands take to start, against an interpreter that does the least that they must."""

import sys
import time

from harness import LONGPOLE, output_of, print_table

PAIRS = {
    "`longpole --help`": ([*LONGPOLE, "--help"], "pass"),
    "`import longpole`": ([sys.executable, "-c", "import longpole"], "pass"),
    "`longpole avail list`": ([*LONGPOLE, "avail", "list"], "import numpy"),
}


def seconds(*command: object) -> float:
    start = time.perf_counter()
    output_of(*command)
    return time.perf_counter() - start


def main() -> None:
    rows = []
    for name, (command, code) in PAIRS.items():
        rounds = [(seconds(*command), seconds(sys.executable, "-c", code)) for _ in range(15)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        rows.append(
            [
                name,
                f"{1000 * ours:.0f}",
                f"`{code}`",
                f"{1000 * theirs:.0f}",
                f"{ours / theirs:.2f}",
            ]
        )
    print_table("Start-up", ["command", "ms", "against `python -c`", "ms", "ratio"], rows)


if __name__ == "__main__":
    main()
