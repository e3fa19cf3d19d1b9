"""Writing a trace in other formats, under the file names that `rocpd convert` gives them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from longpole.answers.domain_tables import statistics_tables
from longpole.answers.health.checks import health
from longpole.answers.summary import calls_of
from longpole.errors import Error, optional_module
from longpole.export.databases import (
    Written,
    losses_in_rewriting,
    require_events,
    write_companion,
)
from longpole.export.overlays import overlays
from longpole.export.sheets import all_tables
from longpole.formats import folded, otf2_archive, sheets
from longpole.formats.chrome import writer as chrome
from longpole.formats.common.destination import Destination
from longpole.formats.perfetto import writer as perfetto
from longpole.formats.rocpd.merge import write_merged
from longpole.formats.rocpd.writer import side_content, write_recording
from longpole.formats.rocprofv3.agents import AgentIndex
from longpole.formats.rocprofv3.csv_tables import STATISTICS_NUMBERS, csv_tables
from longpole.formats.timeline.rows import Timeline
from longpole.ingest.kernel_names import Style, with_kernel_names
from longpole.model.trace import Trace
from longpole.notices import Notice


def convert(
    trace: Trace,
    formats: str | Iterable[str],
    *,
    output_path: str | os.PathLike[str] = "rocpd-output-data",
    output_file: str = "out",
    kernel_names: Style = "display",
    agent_index: AgentIndex = "relative",
    group_by_queue: bool = False,
    analysis_rows: bool = True,
) -> Written:
    """Write the files that `longpole convert` does."""
    names = [formats] if isinstance(formats, str) else list(formats)
    chosen = dict.fromkeys("pftrace" if name == "perfetto" else name for name in names)
    if unknown := chosen.keys() - FORMATS.keys():
        raise Error(f"{min(unknown)!r} is not a format. Choose from {', '.join(FORMATS)}.")
    if agent_index not in ("absolute", "relative", "type-relative"):
        raise Error(
            f"{agent_index!r} is not a numbering. Choose absolute, relative or type-relative."
        )
    for extra, module in {"otf2": "otf2", "parquet": "pyarrow"}.items():
        if extra in chosen:
            optional_module(module, extra)
    out = Destination(output_path, output_file, trace.files)
    conversion = _Conversion(
        with_kernel_names(trace, kernel_names),
        out,
        agent_index,
        group_by_queue,
        analysis_rows,
        health(trace),
    )
    for name in chosen:
        FORMATS[name](conversion)
    return Written.of(out.written, conversion.warnings)


@dataclass
class _Conversion:
    """What each format's function gets: the trace, the options, and the warnings to add to."""

    trace: Trace
    out: Destination
    agent_index: AgentIndex
    group_by_queue: bool
    analysis_rows: bool
    warnings: list[Notice]

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.trace, self.group_by_queue, self.agent_index)


def _csv(conversion: _Conversion) -> None:
    tables = csv_tables(conversion.trace, conversion.agent_index)
    statistics = statistics_tables(conversion.trace, calls_of(conversion.trace))
    with conversion.out.together():
        for name, sheet in (tables | statistics).items():
            if len(sheet):
                formats = STATISTICS_NUMBERS if name in statistics else None
                with conversion.out.file(f"_{name}.csv", is_one_of_several=True) as path:
                    sheets.write_csv(sheet, path, formats)
    conversion.warnings += [
        Notice(
            "stale_output", f"{path} is not from this trace, but would be read with it. Remove it."
        )
        for path in conversion.out.left_over(f"_{name}.csv" for name in tables)
    ]


def _parquet(conversion: _Conversion) -> None:
    with conversion.out.together():
        for name, sheet in all_tables(conversion.trace, conversion.agent_index).items():
            if len(sheet):
                with conversion.out.file(f"_{name}.parquet", is_text=False) as path:
                    sheets.write_parquet(sheet, path)


def _perfetto(conversion: _Conversion) -> None:
    rows = overlays(conversion.trace) if conversion.analysis_rows else []
    with conversion.out.file("_results.pftrace", is_text=False) as path:
        conversion.warnings += perfetto.write(conversion.timeline, rows, path)


def _chrome(conversion: _Conversion) -> None:
    with conversion.out.file("_results.json") as path:
        chrome.write(conversion.timeline, path)


def _folded(conversion: _Conversion) -> None:
    with conversion.out.file("_results.folded") as path:
        folded.write(conversion.trace, path)


def _otf2(conversion: _Conversion) -> None:
    if not len(conversion.trace.spans):
        raise Error(
            "the trace holds no spans, and OTF2 needs one. Choose another format or window."
        )
    otf2_archive.write(conversion.timeline, conversion.out.path("_results.otf2"))


def _rocpd(conversion: _Conversion) -> None:
    path = conversion.out.path("_results.db")
    require_events(conversion.trace)
    conversion.warnings += losses_in_rewriting(conversion.trace)
    if len(conversion.trace.processes) == 1:
        write_recording(conversion.trace, path)
    else:
        write_merged(conversion.trace, path)
    conversion.out.written += write_companion(path, side_content(conversion.trace))


FORMATS: dict[str, Callable[[_Conversion], None]] = {
    "csv": _csv,
    "pftrace": _perfetto,
    "otf2": _otf2,
    "rocpd": _rocpd,
    "chrome": _chrome,
    "folded": _folded,
    "parquet": _parquet,
}
