"""The cost that each tracer adds to a Python call and its return, measured side by side."""

import tempfile

from harness import LONGPOLE, output_of, print_table, python_with

ROUNDS = 7
PROGRAM = """
import sys, time

def empty():
    pass

def loop(calls):
    start = time.thread_time_ns()
    for _ in range(calls):
        empty()
    return (time.thread_time_ns() - start) / calls

if sys.argv[1] == "cProfile":
    import cProfile
    (profile := cProfile.Profile()).enable()
if sys.argv[1] == "VizTracer":
    import viztracer
    viztracer.VizTracer(verbose=0).start()
print(min(loop(100_000) for _ in range(3)), flush=True)
__import__("os")._exit(0)
"""


def measure(python: object, folder: str) -> dict[str, float]:
    """The best CPU time of each tool, system time included. They take turns, to share the noise."""
    under_longpole = [*LONGPOLE, "run", "--exact", "--force", "-o", folder, "--"]
    prefixes = {"untraced": [], "longpole": under_longpole, "cProfile": [], "VizTracer": []}
    times: dict[str, list[float]] = {tool: [] for tool in prefixes}
    for _ in range(ROUNDS):
        for tool, prefix in prefixes.items():
            times[tool].append(float(output_of(*prefix, python, "-c", PROGRAM, tool)))
    untraced = min(times.pop("untraced"))
    return {tool: min(each) - untraced for tool, each in times.items()}


def main() -> None:
    rows = []
    for version in "3.11", "3.12", "3.13":
        if python := python_with(version, "viztracer"):
            with tempfile.TemporaryDirectory() as folder:
                added = measure(python, folder)
            ratios = (
                f"{added['longpole'] / added[peer]:.2f}" for peer in ("cProfile", "VizTracer")
            )
            rows.append([version, *(f"{ns:.0f}" for ns in added.values()), *ratios])
    header = ["Python", "longpole --exact", "cProfile", "VizTracer", "to cProfile", "to VizTracer"]
    print_table("Added ns per Python call, and longpole's ratio to each peer", header, rows)


if __name__ == "__main__":
    main()
