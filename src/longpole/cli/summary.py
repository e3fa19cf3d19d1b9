from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

import longpole
from longpole.cli import common

if TYPE_CHECKING:
    from longpole.analysis.metrics import MetricRow
    from longpole.cli.screen import Screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_arguments(parser, top=30)
    parser.add_argument(
        "--sort",
        choices=["total", "self", "calls"],
        default="total",
        help="the table's order (default: %(default)s)",
    )
    common.add_range_arguments(parser)


def main(options: argparse.Namespace) -> int:
    from longpole.cli.screen import Screen, name_of
    from longpole.model.units import count, duration

    result = longpole.summary(common.load(options), marker=options.marker, step=options.step)
    if options.json:
        common.print_json(result)
        return 0
    screen = Screen(options.top)
    screen.warn(result.warnings)
    screen.say(
        f"{count(len(result.rows), 'name')} in a trace of {duration(result.end_ns - result.start_ns)}."
    )
    if result.overhead_ns:
        screen.say(f"Recording added about {duration(result.overhead_ns)}.")
    screen.say()
    key = {"total": "total_ns", "self": "self_ns", "calls": "calls"}[options.sort]
    rows = sorted(result.rows, key=lambda row: -getattr(row, key))
    screen.table(
        ["name", "kind", ">calls", ">total", ">self", ">mean", ">min", ">max", ">stddev"],
        (
            [
                name_of(r),
                r.kind,
                f"{'≥' * r.throttled}{r.calls:,}",
                *map(duration, [r.total_ns, r.self_ns, r.mean_ns, r.min_ns, r.max_ns, r.stddev_ns]),
            ]
            for r in screen.first(rows)
        ),
        of=len(rows),
    )
    if result.metrics:
        _show_metrics(screen, result.metrics)
    return 0


def _show_metrics(screen: Screen, rows: list[MetricRow]) -> None:
    from longpole.cli.screen import Name

    def number(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1000 or value.is_integer() else f"{value:.4g}"

    screen.say()
    screen.table(
        ["process", "metric", "units", ">samples", ">min", ">mean", ">max", ">last"],
        (
            [
                Name(r.process),
                Name(r.name),
                r.units,
                f"{r.samples:,}",
                *map(number, [r.min, r.mean, r.max, r.last]),
            ]
            for r in screen.first(rows)
        ),
        of=len(rows),
    )
