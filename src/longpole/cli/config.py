from __future__ import annotations

import argparse
import shlex

from longpole.errors import Error
from longpole.native import built_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="the compiler's flags, for roctx.h")
    parser.add_argument("--libs", action="store_true", help="the linker's flags")


def main(options: argparse.Namespace) -> int:
    if not options.cflags and not options.libs:
        raise Error(
            "config needs --cflags, --libs or both: cc app.c $(longpole config --cflags --libs)"
        )
    folder = built_file("roctx")
    flags = [f"-I{folder / 'include'}"] * options.cflags
    flags += [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lrocprofiler-sdk-roctx"] * options.libs
    print(shlex.join(flags))
    return 0
