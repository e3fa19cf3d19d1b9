"""Running longpole as a user does."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

import longpole

LONGPOLE = [sys.executable, "-m", "longpole"]
ROOT = Path(__file__).resolve().parents[2]


def cli(*arguments, env=None, **options):
    command = [*LONGPOLE, *map(str, arguments)]
    environment = os.environ | {"COLUMNS": "160"} | (env or {})
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=120, **options
    )


def cli_json(*arguments):
    done = cli(*arguments, "--json")
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return json.loads(done.stdout)


def refusal(*arguments, **options):
    """The one line with which a command turns down its input."""
    done = cli(*arguments, **options)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("longpole: ")
    return line


def script(folder, source, name="program.py"):
    path = folder / name
    path.write_text(textwrap.dedent(source))
    return path


@dataclass
class Recording:
    folder: Path
    status: int
    stdout: str
    stderr: str

    def __post_init__(self):
        assert "Traceback" not in self.stderr.partition("longpole:")[2], self.stderr
        self.trace = longpole.load(self.folder)


def record_command(folder, *command, flags=(), status=0, **options):
    output = folder / "out.rpdb"
    done = cli("run", "--force", "-o", output, *flags, "--", *command, cwd=folder, **options)
    assert done.returncode == status, done.stderr
    return Recording(output, done.returncode, done.stdout, done.stderr)


def compiled(folder, source, *flags, name="program.c", compiler=None):
    compiler = tool(compiler or ("c++" if name.endswith(".cpp") else "cc"))
    program = (folder / name).with_suffix("")
    subprocess.run(
        [compiler, script(folder, source, name), "-pthread", *flags, "-o", program], check=True
    )
    return program


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def record(folder, source, python=sys.executable, **options):
    return record_command(folder, python, script(folder, source), **options)
