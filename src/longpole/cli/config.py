from __future__ import annotations

import argparse
import shlex

from longpole.cli import COMMANDS, make_parser
from longpole.errors import Error
from longpole.native import built_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="the compiler's flags, for roctx.h")
    parser.add_argument("--libs", action="store_true", help="the linker's flags")
    parser.add_argument(
        "--completion", choices=["bash", "zsh"], help="print a completion script for this shell"
    )


def main(options: argparse.Namespace) -> int:
    if options.completion:
        import shtab

        print(shtab.complete(_completing(make_parser(list(COMMANDS))), options.completion))
        return 0
    if not options.cflags and not options.libs:
        raise Error(
            "config needs --cflags, --libs or --completion: cc app.c $(longpole config --cflags --libs)"
        )
    folder = built_file("roctx")
    flags = [f"-I{folder / 'include'}"] * options.cflags
    flags += [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lrocprofiler-sdk-roctx"] * options.libs
    print(shlex.join(flags))
    return 0


def _completing(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Tell shtab which arguments are paths."""
    import shtab

    for action in parser._actions:
        if action.metavar in ("TRACE", "A", "B", "FILE", "DIR", "CMD"):
            vars(action)["complete"] = shtab.FILE
        elif isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _completing(command)
    return parser
