from __future__ import annotations

import argparse

import longpole
from longpole.cli import common, outputs
from longpole.errors import Error

_FORMATS = ["csv", "pftrace", "perfetto", "otf2", "rocpd", "chrome", "folded", "parquet"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_arguments(parser, top=None)
    outputs.add_format_argument(parser, _FORMATS, "-f", "--output-format", "--format")
    outputs.add_output_arguments(parser)
    common.add_kernel_name_arguments(parser)
    parser.add_argument(
        "--agent-index-value",
        choices=["absolute", "relative", "type-relative"],
        default="relative",
        help="how agents are numbered (default: %(default)s)",
    )
    parser.add_argument(
        "--group-by-queue", action="store_true", help="a row for each queue, not for each stream"
    )
    parser.add_argument(
        "--no-analysis-rows",
        action="store_true",
        help="leave the critical path and the call chains out of Perfetto",
    )
    parser.add_argument("--perfetto-backend", default="inprocess", help=argparse.SUPPRESS)
    outputs.ignore(
        parser,
        "--export-backend",
        "--perfetto-buffer-fill-policy",
        "--perfetto-buffer-size",
        "--perfetto-shmem-size-hint",
    )
    outputs.ignore(
        parser, "--annotate-args", "--annotate-pmc", "--no-annotate-kfd", takes_value=False
    )


def main(options: argparse.Namespace) -> int:
    if options.perfetto_backend != "inprocess":
        raise Error(
            f"--perfetto-backend {options.perfetto_backend} is not supported: longpole writes the file "
            "itself. Leave it out."
        )
    if not options.formats:
        raise Error(f"no format was given. Add -f and any of {', '.join(_FORMATS)}.")
    outputs.check_json(options)
    written = longpole.convert(
        common.load(options),
        options.formats,
        output_path=options.output_path,
        output_file=options.output_file,
        kernel_names=common.kernel_names(options),
        agent_index=options.agent_index_value,
        group_by_queue=options.group_by_queue,
        analysis_rows=not options.no_analysis_rows,
    )
    outputs.report(written, options)
    return 0
