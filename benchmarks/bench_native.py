"""A ROCTx push and pop, and an instrumented call, beside the same call under uftrace."""

import shlex
import shutil
import sys
import tempfile

from harness import HERE, LONGPOLE, best_of, output_of, print_table, under_longpole


def main() -> None:
    if not shutil.which("uftrace"):
        print("Skipping the native benchmark: install uftrace.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder:
        build = ["cc", "-O2", HERE / "programs/ranges.c", "-o"]
        ranges, calls = f"{folder}/ranges", f"{folder}/calls"
        output_of(
            *build,
            ranges,
            "-DROCTX",
            *shlex.split(output_of(*LONGPOLE, "config", "--cflags", "--libs")),
        )
        output_of(*build, calls, "-finstrument-functions")
        ours = under_longpole(f"{folder}/out", "--exact")
        times = best_of(
            {
                "a call under uftrace": ["uftrace", "record", "-d", f"{folder}/uftrace", calls],
                "a ROCTx push and pop under longpole": [*ours, ranges],
                "a call under longpole --exact": [*ours, calls],
            },
            rounds=5,
        )
    peer = times["a call under uftrace"]
    rows = [[what, f"{ns:.0f}", f"{ns / peer:.2f}"] for what, ns in times.items()]
    rows = [[*row, "at most 0.7" * ("ROCTx" in row[0])] for row in rows]
    print_table("Native events", ["event", "ns", "ratio to uftrace", "target"], rows)


if __name__ == "__main__":
    main()
