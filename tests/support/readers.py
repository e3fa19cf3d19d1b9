"""Other people's readers of the files that we write."""

import csv
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from support.commands import ROOT

REAL_SLICES = "FROM slice WHERE category NOT IN ('critical_path', 'call_chain')"


def sql(path, query):
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as db:
        return db.execute(query).fetchall()


def csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, strict=True))


def perfetto(path, *queries):
    """The rows of each query, from Perfetto's trace processor, which must import without a fault."""
    tool = ROOT.parent / "shared" / "tools" / "perfetto-sql"
    if not tool.exists() or not shutil.which("node"):
        pytest.skip("Perfetto's trace processor needs node and ../shared/tools")
    faults = "SELECT name, value FROM stats WHERE value > 0 AND severity != 'info'"
    done = subprocess.run(
        [sys.executable, tool, path, faults, *queries], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found, *results = (
        [tuple(row.values()) for row in json.loads(line)] for line in done.stdout.splitlines()
    )
    assert found == []
    return results


def otf2_print(anchor, *flags):
    tool = shutil.which("otf2-print") or pytest.skip("otf2-print is not installed")
    done = subprocess.run([tool, "-Werror", *flags, anchor], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()
