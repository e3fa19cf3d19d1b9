from __future__ import annotations

import argparse

from longpole.cli import common, outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_arguments(parser, top=None)
    outputs.add_output_arguments(parser, "merged")


def main(options: argparse.Namespace) -> int:
    from longpole.export.databases import merge

    outputs.report(merge(common.find(options), options.output_path, options.output_file), options)
    return 0
