from __future__ import annotations

import argparse
import shlex
import sys
from pathlib import Path

from longpole.cli import complain, run_flags
from longpole.errors import Error
from longpole.formats import placeholders
from longpole.recorder.launcher import Run, launch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- CMD..."
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        help="the folder to record into (default: longpole-DATE-TIME.rpdb)",
    )
    parser.add_argument("--force", action="store_true", help="replace a recording that is in DIR")
    run_flags.add_arguments(parser)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="CMD", help="the program and its arguments"
    )


def main(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise Error("no program to run. Name one: longpole run -- python your_script.py")
    output = options.output and Path(placeholders.expand(options.output, command))
    run = launch(command, output, run_flags.settings(options), options.force)
    # The status is the program's even if its recording fails: scripts act on it.
    try:
        _finish(run)
    except Error as error:
        complain(error)
    except KeyboardInterrupt:
        complain(
            Error(f"interrupted. What was recorded is kept, and every command opens {run.folder}.")
        )
    except BrokenPipeError:
        pass
    return run.outcome.shell_status


def _finish(run: Run) -> None:
    from longpole.analysis.path import critical_path
    from longpole.cli.path_text import show_path
    from longpole.cli.screen import Screen
    from longpole.model.units import count, duration
    from longpole.recorder.finish import finish

    trace = finish(run)
    screen = Screen(top=8, file=sys.stderr)
    processes = count(len(trace.processes), "process", "processes")
    screen.say()
    screen.say(
        f"longpole: recorded {count(len(trace.spans), 'span')} of {processes} in {run.folder}"
    )
    overhead = sum(process.overhead_ns for process in trace.processes)
    screen.say(f"Recording added about {duration(overhead)} to their run time.")
    screen.say()
    show_path(screen, critical_path(trace))
    screen.say()
    screen.command(f"Next: longpole whatif {shlex.quote(str(run.folder))}")
