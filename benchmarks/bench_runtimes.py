"""What the probes of MPI, OpenCL and OpenMP add to a call."""

import tempfile

from harness import HERE, best_of, output_of, print_table, under_longpole

BUILDS = {
    "`MPI_Allreduce` of one rank": ["mpicc", "-DMPI"],
    "`clEnqueueNDRangeKernel`": ["cc", "-DOPENCL", "-lOpenCL"],
    "An empty parallel region of two threads": ["clang", "-fopenmp"],
}


def main() -> None:
    rows = []
    for name, (compiler, *flags) in BUILDS.items():
        with tempfile.TemporaryDirectory() as folder:
            program = f"{folder}/program"
            output_of(compiler, "-O2", HERE / "programs/runtime_calls.c", *flags, "-o", program)
            recorded = [*under_longpole(f"{folder}/run.rpdb"), program]
            times = best_of({"plain": [program], "recorded": recorded}, rounds=5)
        plain, added = times["plain"], times["recorded"] - times["plain"]
        rows.append([name, f"{plain:,.0f}", f"{added:,.0f}"])
    print_table("Nanoseconds per call", ["call", "unrecorded", "added by recording"], rows)


if __name__ == "__main__":
    main()
