"""The command line. Each command is a module that parses, calls an analysis, and prints."""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import io
import os
import sys

import longpole
from longpole.cli import usage
from longpole.errors import Error, as_bug, printable

# A command's module is imported only when it is chosen, which keeps `longpole --help` quick.
COMMANDS = {
    "run": "record a program and name its long pole",
    "attach": "record a process that is running already",
    "summary": "time per name",
    "path": "name the long pole of a recording, or of another tool's trace",
    "whatif": "predict what a change would gain, or rank the best changes",
    "breakdown": "compute, communication and idle time, per device and step",
    "operators": "PyTorch's operators by shape, against the device's peaks",
    "chains": "the costliest call chains, as omnitrace's critical trace",
    "diff": "what changed between two runs",
    "report": "write one HTML file with findings, timeline and flame graph",
    "view": "serve the report at full detail, with a what-if control",
    "counters": "counter values and derived metrics, per kernel or range",
    "avail": "the agents of a machine, and what each can count",
    "query": "run SQL over traces, with the tables and views of AMD's rocpd",
    "convert": "write CSV, Perfetto, OTF2, rocpd, Chrome JSON and others",
    "merge": "join traces into one rocpd database",
    "package": "list or gather rocpd databases in a package",
    "config": "flags for building against ROCTx, and shell completion",
}


def main(arguments: list[str] | None = None) -> int:
    """The one place where exceptions become exit statuses."""
    # Collecting the imported modules at exit would take a tenth of a short command's time.
    atexit.register(gc.freeze)
    try:
        words = sys.argv[1:] if arguments is None else arguments
        options = make_parser(words[:1]).parse_args(words)
        if arguments is None:
            _tune_own_process(runs_a_program=words[0] == "run")
        return _run(options)
    except BrokenPipeError:
        _discard_output()
        return 141
    except KeyboardInterrupt:
        # It came while we were loading. Its sender is unknown, and this end suits either.
        from longpole.cli.interrupts import die_of_sigint

        die_of_sigint()
        return 130
    except Exception as error:
        return _report_failure(error)


def _tune_own_process(runs_a_program: bool) -> None:
    from longpole import memory

    # Importing makes many objects that last, and at Python's default they are all searched often.
    gc.set_threshold(10_000)
    if not runs_a_program:  # The program would inherit it.
        # We use no BLAS, and its threads would spin on the cores that we read files with.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        memory.reuse_what_is_freed()


def _run(options: argparse.Namespace) -> int:
    from longpole import progress
    from longpole.cli import interrupts

    _prepare_streams()
    progress.enable()
    interrupts.watch()
    try:
        status: int = options.main(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    finally:
        if interrupts.came_from_terminal():
            interrupts.die_of_sigint()
    return status


def _report_failure(error: Exception) -> int:
    from longpole import memory

    if memory.caused(error):
        error = Error("out of memory. Open fewer files at once, or spread them with --scheduler.")
    elif isinstance(error, OSError):
        _discard_output()
        place = error.filename or "the output"
        error = Error(f"{place}: {error.strerror or error}. Check the disk and the path.")
    if isinstance(error, Error):
        complain(error)
        return 2
    if os.environ.get("LONGPOLE_TRACEBACK"):
        raise error
    complain(as_bug(error))
    return os.EX_SOFTWARE


def _prepare_streams() -> None:
    """Make a closed stream discard its output, and any stream escape what it cannot encode."""
    for name in "stdout", "stderr":
        if getattr(sys, name) is None:
            setattr(sys, name, io.TextIOWrapper(io.BytesIO()))
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _discard_output() -> None:
    """Send stdout nowhere after it has failed, or Python would fail again when it flushes at exit."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def complain(error: Error) -> None:
    print(f"longpole: {printable(str(error))}", file=sys.stderr)


def make_parser(chosen: list[str]) -> argparse.ArgumentParser:
    """A parser that knows every command's name, and the flags of those in `chosen`."""
    parser = argparse.ArgumentParser(
        prog="longpole",
        usage="%(prog)s COMMAND [options]",
        description=usage.overview(COMMANDS),
        epilog="`longpole COMMAND --help` has the options of each.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "-v", "--version", action="version", version=f"longpole {longpole.__version__}"
    )
    commands = parser.add_subparsers(prog="longpole", metavar="COMMAND", required=True)
    parser._positionals._group_actions.clear()  # The description lists them already.
    for name, job in COMMANDS.items():
        command = commands.add_parser(name, help=job, description=job, allow_abbrev=False)
        if name in chosen:
            module = importlib.import_module(f"longpole.cli.{name}")
            module.add_arguments(command)
            usage.lead_with_the_usual(name, command)
            command.set_defaults(main=module.main)
    return parser
