"""How much slower call-heavy programs run under each tracer, with its default settings."""

import statistics
import tempfile

from harness import HERE, best_of, print_table, python_with, under_longpole

PROGRAMS = [
    "parse_yaml",
    "render_templates",
    "highlight_source",
    "render_markdown",
    "compare_texts",
]


def main() -> None:
    python = python_with("3.12", "viztracer", "jinja2", "markdown-it-py", "pygments", "pyyaml")
    if not python:
        return
    rows, ratios = [], []
    for program in PROGRAMS:
        command = [python, HERE / "programs/call_heavy.py", program]
        with tempfile.TemporaryDirectory() as folder:
            commands = {
                tool: [*command, tool] for tool in ("untraced", "longpole", "cProfile", "VizTracer")
            }
            commands["longpole"][:0] = under_longpole(folder)
            untraced, *traced = best_of(commands, rounds=3).values()
        ratios.append([seconds / untraced for seconds in traced])
        rows.append([program, f"{untraced:.2f}", *(f"{ratio:.2f}" for ratio in ratios[-1])])
    rows.append(
        ["median", "", *(f"{statistics.median(tool):.2f}" for tool in zip(*ratios, strict=True))]
    )
    print_table(
        "Run time on Python 3.12 as a ratio to untraced",
        ["program", "untraced, s", "longpole", "cProfile", "VizTracer"],
        rows,
    )


if __name__ == "__main__":
    main()
