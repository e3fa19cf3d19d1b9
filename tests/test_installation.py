import os
import shutil
import subprocess
import sys

import pytest

from support.commands import ROOT


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_an_install_from_a_git_url_runs_the_main_job_outside_the_checkout(tmp_path):
    def run(*command, **options):
        done = subprocess.run(
            command, capture_output=True, text=True, **{"cwd": tmp_path} | options
        )
        assert done.returncode == 0, done.stderr
        return done

    source, target = tmp_path / "source", tmp_path / "installed here"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.rpdb", "build")
    )
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for step in ["init"], ["add", "."], [*identity, "commit", "-m", "test"]:
        run("git", *step, cwd=source)
    run(sys.executable, "-m", "venv", "--without-pip", target)
    python = target / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", f"git+{source.as_uri()}")
    shutil.copy(source / "examples/pipeline.py", tmp_path)
    shutil.rmtree(source)

    command = target / "bin/longpole", "run", "--", os.path.realpath(sys.executable), "pipeline.py"
    assert "The long pole is zlib.compress" in run(*command).stderr
