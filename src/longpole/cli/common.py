"""The arguments that every command on a trace takes, and its JSON output."""

from __future__ import annotations

import argparse
import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import longpole
from longpole.errors import Error

if TYPE_CHECKING:
    from longpole.model.trace import Trace


def add_trace_arguments(parser: argparse.ArgumentParser, top: int = 20) -> None:
    parser.add_argument(
        "traces",
        nargs="*",
        metavar="TRACE",
        help="files, globs, folders or recordings, read as one trace",
    )
    parser.add_argument(
        "-i",
        "--input",
        nargs="+",
        action="extend",
        default=[],
        metavar="TRACE",
        help="the same, as in AMD's rocpd",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, uncut")
    parser.add_argument(
        "--top",
        type=_count,
        default=top,
        metavar="N",
        help="rows to show; 0 for all (default: %(default)s)",
    )


def add_range_arguments(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--marker",
        metavar="NAME",
        help="only the ranges with this name, and the work that they launch",
    )
    parser.add_argument(
        "--step",
        type=number_range,
        metavar="N[-M]",
        help="only these steps, or with --marker these of its ranges",
    )


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a count. Use 0 or more.")
    return int(text)


def number_range(text: str) -> tuple[int, int]:
    first, _, last = text.partition("-")
    if not first.isdecimal() or not (last or first).isdecimal() or int(last or first) < int(first):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number or a range. Write it like 3 or 3-5."
        )
    return int(first), int(last or first)


def load(options: argparse.Namespace) -> Trace:
    return longpole.load(options.traces + options.input)


def refuse_to_overwrite_input(output: Path, trace: Trace) -> None:
    if output.exists() and any(output.samefile(process.source) for process in trace.processes):
        raise Error(f"{output} is an input, and inputs are never changed. Choose another output.")


def print_json(result: Any, **more: object) -> None:
    """A result's public fields are its JSON keys."""
    import msgspec

    names = [field.name for field in dataclasses.fields(result) if not field.name.startswith("_")]
    fields = {name: getattr(result, name) for name in names} | more
    # As ASCII, because names may hold controls that only a terminal would act on.
    print(json.dumps(msgspec.to_builtins(fields)))
