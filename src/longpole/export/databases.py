"""The commands that work on rocpd's rows themselves, whatever the format of their input."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from longpole.columns.sheet import Sheet
from longpole.errors import Error
from longpole.formats import inputs
from longpole.formats.common.destination import Destination
from longpole.formats.common.scratch import errors_as_given, warnings_as_given
from longpole.formats.inputs import ROCPD, Inputs, Source
from longpole.formats.rocpd import side_file, side_file_names
from longpole.formats.rocpd.merge import merge as merge_files
from longpole.formats.rocpd.merge import write_merged
from longpole.formats.rocpd.reading.beside import side_files_of
from longpole.formats.rocpd.sql import run_on_files, run_on_trace
from longpole.formats.rocpd.writer import side_content
from longpole.model.trace import Trace
from longpole.notices import Notice


@dataclass(frozen=True)
class Written:
    """The result of a command that writes files."""

    files: list[str]
    warnings: list[Notice]

    @classmethod
    def of(cls, files: Iterable[Path], warnings: Iterable[Notice]) -> Written:
        return cls([str(file) for file in files], warnings_as_given(dict.fromkeys(warnings)))


class Sources(NamedTuple):
    files: list[Path]
    """The inputs that are rocpd already. They stay as they are, with all that the model leaves out."""
    trace: Trace | None
    """What was read from the other inputs."""
    warnings: list[Notice]


def losses_in_rewriting(trace: Trace) -> list[Notice]:
    """Warn of the tables that were in the inputs and that the trace has no place for."""
    unread = ", ".join(
        dict.fromkeys(name for process in trace.processes for name in process.unread)
    )
    message = (
        f"Left out, as longpole does not know them: {unread}. Only whole rocpd inputs keep them."
    )
    return [Notice("skipped_events", message)] if unread else []


def require_events(trace: Trace | None) -> None:
    if not (trace and trace.processes):
        raise Error(
            "the trace holds no events, so there is nothing to put in a database. Record again."
        )


def write_companion(database: Path, contents: list[side_file.SideFile]) -> list[Path]:
    """Put one side file with these contents beside a new database. Return it, if there is one."""
    path = side_file_names.companion_of(database)
    if not contents:
        path.unlink(missing_ok=True)  # It would be of the database that was just replaced.
        return []
    side_file.write(side_file.combined(contents), path)
    return [path]


def _readable(side_files: list[Path], warnings: list[Notice]) -> Iterator[side_file.SideFile]:
    for path in side_files:
        try:
            yield side_file.read(path)
        except Error as error:
            warnings.append(Notice("unread_side_file", f"{error} What it holds is left out."))


def sort_out(source: Trace | Inputs, keep_files: bool = False) -> Sources:
    """If formats are mixed, the rocpd files are read with the rest, so that clocks are aligned and
    repeated recordings count once. `keep_files` is for a package, which leaves them as they are.
    """
    files, warnings, trace = [], [], source if isinstance(source, Trace) else None
    if isinstance(source, Inputs):
        files = [path for path, format in source.files.items() if format is ROCPD]
        files = files if keep_files or len(files) == len(source.files) else []
        others = {path: format for path, format in source.files.items() if path not in files}
        warnings, trace = list(source.warnings), Inputs(others, []).read() if others else None
    warnings += losses_in_rewriting(trace) if trace else []
    if not files:
        require_events(trace)
    return Sources(files, trace, warnings)


def query(
    source: Trace | Inputs | Source | Iterable[Source],
    sql: str,
    /,
    *,
    script: str | None = None,
) -> Sheet:
    """Run SQL over a trace, or over anything that `load` takes, as one rocpd database."""
    source = source if isinstance(source, Trace | Inputs) else inputs.find(source)
    files, trace, warnings = sort_out(source)
    with errors_as_given():
        if trace:
            sheet, warnings = run_on_trace(trace, sql, script), warnings + trace.warnings
        else:
            sheet = run_on_files(files, sql, script, warnings)
    sheet.warnings = warnings_as_given(dict.fromkeys(warnings))
    return sheet


def merge(source: Trace | Inputs, folder: str | os.PathLike[str], name: str) -> Written:
    output = Destination(folder, name.removesuffix(".db"), source.files).path(".db")
    files, trace, warnings = sort_out(source)
    with errors_as_given():
        if trace:
            write_merged(trace, output)
            warnings, beside = warnings + trace.warnings, side_content(trace)
        else:
            warnings += merge_files(files, output)
            beside = list(_readable(side_files_of(files), warnings))
        return Written.of([output, *write_companion(output, beside)], warnings)
