"""The flags of `longpole run` that say what to record."""

from __future__ import annotations

import argparse
import os
import re

from longpole.cli.common import number_range
from longpole.formats.logs.control import TABLES, Settings

_SECONDS = {"hour": 3600, "min": 60, "sec": 1, "msec": 1e-3, "usec": 1e-6, "nsec": 1e-9}
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?)\s*(?:([KMGT])(i)?)?B?", re.IGNORECASE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_argument_group("what to record")
    what.add_argument(
        "--exact", action="store_true", help="keep every call, however frequent and short"
    )
    what.add_argument("--markers-only", action="store_true", help="no calls and no waits")
    for verb in "include", "exclude":
        for noun in "module", "function":
            what.add_argument(
                f"--{verb}-{noun}",
                action="append",
                default=[],
                metavar="GLOB",
                help="may be repeated",
            )
    what.add_argument(
        "--marker-tables",
        type=lambda text: list(filter(None, text.split(","))),
        default=TABLES,
        metavar="LIST",
        help="which of ROCTx's tables to record (default: core,control,name)",
    )
    what.add_argument(
        "--max-size",
        type=_size,
        default=Settings.max_size,
        metavar="SIZE",
        help="stop recording when the package would be about this large (default: 2GB)",
    )

    when = parser.add_argument_group("when to record")
    when.add_argument(
        "--selected-regions", action="store_true", help="start paused, until roctxProfilerResume"
    )
    when.add_argument(
        "-P",
        "--collection-period",
        nargs="+",
        action="extend",
        type=_period,
        default=[],
        metavar="DELAY:DURATION:REPEAT",
        help="periods, one after another; a REPEAT of 0 has no end",
    )
    when.add_argument(
        "--collection-period-unit",
        choices=list(_SECONDS),
        default="sec",
        metavar="UNIT",
        help=", ".join(_SECONDS) + " (default: sec)",
    )
    when.add_argument("--only-in", metavar="NAME", help="only while a range with this name is open")
    when.add_argument(
        "--occurrences",
        type=number_range,
        metavar="N[-M]",
        help="only in those of its ranges, from 1",
    )

    metrics = parser.add_argument_group("process metrics")
    metrics.add_argument(
        "--metrics-rate",
        type=float,
        metavar="HZ",
        help="0 for none (default: 20, and less in a long run)",
    )
    metrics.add_argument(
        "--cpus",
        type=_cpus,
        metavar="LIST",
        help="whose frequency to sample: all, none, or like 0,5-8 (default: the first 8 allowed)",
    )


def settings(options: argparse.Namespace) -> Settings:
    unit = _SECONDS[options.collection_period_unit]
    return Settings(
        exact=options.exact,
        markers_only=options.markers_only,
        selected_regions=options.selected_regions,
        collection_periods=[(d * unit, t * unit, n) for d, t, n in options.collection_period],
        only_in=options.only_in,
        occurrences=options.occurrences,
        include_modules=options.include_module,
        exclude_modules=options.exclude_module,
        include_functions=options.include_function,
        exclude_functions=options.exclude_function,
        marker_tables=options.marker_tables,
        max_size=options.max_size,
        metrics_rate=options.metrics_rate,
        cpus=options.cpus,
    )


def _size(text: str) -> int:
    if not (match := _SIZE.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size. Write it like 500MB or 2GiB.")
    power = " KMGT".index((match[2] or " ").upper())
    return round(float(match[1]) * float(1024 if match[3] else 1000) ** power)


def _period(text: str) -> tuple[float, float, int]:
    try:
        delay, duration, repeat = text.split(":")
        return float(delay), float(duration), int(repeat)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not like 10:5:1. Put -- between the periods and the program."
        ) from None


def _cpus(text: str) -> list[int]:
    if text in ("all", "none"):
        return sorted(os.sched_getaffinity(0)) if text == "all" else []
    ranges = map(number_range, text.split(","))
    return sorted(
        {cpu for first, last in ranges for cpu in range(first, min(last, first + 2**14) + 1)}
    )
