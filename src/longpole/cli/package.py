from __future__ import annotations

import argparse

from longpole.cli import common, outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_arguments(parser, top=None)
    parser.add_argument(
        "-d",
        "--output-path",
        metavar="DIR",
        help="the package, which gets the ending .rpdb (default: the current folder; "
        "with -c or --copy, rocpd-DATE-TIME.rpdb)",
    )
    parser.add_argument(
        "-c", "--consolidate", action="store_true", help="move the databases into it"
    )
    parser.add_argument("--copy", action="store_true", help="copy them instead")


def main(options: argparse.Namespace) -> int:
    from longpole.export.packaging import Mode, make_package

    mode: Mode = "copy" if options.copy else "move" if options.consolidate else "list"
    outputs.report(make_package(common.find(options), options.output_path, mode), options)
    return 0
