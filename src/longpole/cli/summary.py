from __future__ import annotations

import argparse

import longpole
from longpole.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_arguments(parser, top=30)
    parser.add_argument(
        "--sort",
        choices=["total", "self", "calls"],
        default="total",
        help="the table's order (default: %(default)s)",
    )


def main(options: argparse.Namespace) -> int:
    from longpole.cli.screen import Screen, name_of
    from longpole.model.units import count, duration

    result = longpole.summary(common.load(options))
    if options.json:
        common.print_json(result)
        return 0
    screen = Screen(options.top)
    screen.warn(result.warnings)
    screen.say(
        f"{count(len(result.rows), 'name')} in a trace of {duration(result.end_ns - result.start_ns)}."
    )
    screen.say()
    key = {"total": "total_ns", "self": "self_ns", "calls": "calls"}[options.sort]
    rows = sorted(result.rows, key=lambda row: -getattr(row, key))
    screen.table(
        ["name", "kind", ">calls", ">total", ">self", ">mean", ">min", ">max", ">stddev"],
        (
            [
                name_of(r),
                r.kind,
                f"{r.calls:,}",
                *map(duration, [r.total_ns, r.self_ns, r.mean_ns, r.min_ns, r.max_ns, r.stddev_ns]),
            ]
            for r in screen.first(rows)
        ),
        of=len(rows),
    )
    return 0
