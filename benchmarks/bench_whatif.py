"""Predict a change to a real program from a recording of it, then make the change and time it."""

import statistics
import sys
import tempfile
import time

from harness import HERE, output_of, print_table, under_longpole

import longpole

ROUNDS = 3
CHANGES = {
    "pipeline": ["compress=4", "upload=4"],
    "small_buffer": ["download=2", "upload=2"],
    "fork_join": ["download=4", "query=4"],
    "thread_pool": ["download=2"],
    "bulk_synchronous": ["download=3", "query=0.5"],
    "hot_lock": ["query=4", "download=2"],
    "quiet_lock": ["download=4"],
    "prefetch": ["download=1.5", "derive_key=2"],
    "two_cores": ["derive_key=1.5"],
    "interpreter_bound": ["parse=2"],
    "process_pool": ["download=2", "query=4"],
    "process_pipeline": ["compress=3"],
    "mpi_allreduce": ["download=4", "query=2"],
    "mpi_pipeline": ["derive_key=2", "upload=2"],
    "opencl_overlap": ["simulate=4", "download=2"],
    "opencl_two_queues": ["simulate=1.5"],
    "omp_barriers": ["refine=3", "smooth=2"],
    "omp_tasks": ["refine=2", "smooth=2"],
}


def command_for(program: str, folder: str) -> list[object]:
    if program.startswith("omp_"):
        source = HERE / "programs/teams.c"
        output_of("clang", "-fopenmp", "-finstrument-functions", source, "-o", f"{folder}/teams")
        return [f"{folder}/teams", program]
    is_parallel = program.startswith(("process_", "mpi_", "opencl_"))
    script = HERE / "programs" / ("parallel.py" if is_parallel else "threaded.py")
    return [*["mpiexec", "-n", 2] * program.startswith("mpi_"), sys.executable, script, program]


def seconds_for(command: list[object]) -> float:
    start = time.perf_counter()
    output_of(*command)
    return time.perf_counter() - start


def trial(program: str, changes: list[str], folder: str) -> list[tuple[float, float, float]]:
    """For each change: the run time, and the predicted and real gains. Real runs are not recorded."""
    command, recording = command_for(program, folder), f"{folder}/run.rpdb"
    output_of(*under_longpole(recording), *command)
    trace, before, results = longpole.load(recording), seconds_for(command), []
    for change in changes:
        name, _, factor = change.partition("=")
        prediction = longpole.whatif(trace, {name: float(factor)})
        predicted = (prediction.measured_ns - prediction.predicted_ns) / 1e9
        results.append((before, predicted, before - seconds_for([*command, change])))
    return results


def main() -> None:
    rows, errors = [], []
    for program in sys.argv[1:] or CHANGES:
        with tempfile.TemporaryDirectory() as folder:
            trials = [trial(program, CHANGES[program], folder) for _ in range(ROUNDS)]
        for change, results in zip(CHANGES[program], zip(*trials, strict=True), strict=True):
            before, predicted, real = map(statistics.median, zip(*results, strict=True))
            errors.append(abs(predicted - real) / before)
            times = (f"{1000 * seconds:,.0f}" for seconds in (before, predicted, real))
            rows.append([program, change, *times, f"{errors[-1]:.1%}"])
    header = ["program", "change", "run, ms", "predicted gain", "real gain", "error"]
    print_table("What-if against the real change; error as a share of the run time", header, rows)
    print(f"\nMedian error {statistics.median(errors):.1%}, worst {max(errors):.1%}.")


if __name__ == "__main__":
    main()
