"""Asking the installed rocprofv3-avail for what only AMD's runtime knows."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence

from longpole.errors import Error


def find_tool(name: str, environment: Mapping[str, str] = os.environ) -> str | None:
    rocm = os.path.join(environment.get("ROCM_PATH", "/opt/rocm"), "bin")
    return shutil.which(name, path=f"{environment.get('PATH', os.defpath)}:{rocm}")


class AmdTool:
    def __init__(self, path: str, gpu: int) -> None:
        self._command = [path, "-d", str(gpu)]

    def fits_one_pass(self, names: Sequence[str]) -> bool:
        return self._run("pmc-check", *names, allowed=(0, 1)).returncode == 0

    def dimensions(self) -> dict[str, dict[str, int | None]]:
        return {
            record["Counter_Name"]: {
                name: int(last) + 1
                for name, last in re.findall(r"(\w+)\[0:(\d+)\]", record.get("Dimensions", ""))
            }
            for record in self._records("Counter_Name", "info", "--pmc")
        }

    def sampling(self) -> list[dict[str, str]]:
        return self._records("Method", "info", "--pc-sampling")

    def _records(self, first_key: str, *arguments: str) -> list[dict[str, str]]:
        records: list[dict[str, str]] = []
        for key, value in re.findall(
            r"^\s*(\w+)[ \t]*:[ \t]*(.*)", self._run(*arguments).stdout, re.MULTILINE
        ):
            records += [{}] * (key == first_key)
            if records:
                records[-1][key] = value.strip()
        return records

    def _run(
        self, *arguments: str, allowed: tuple[int, ...] = (0,)
    ) -> subprocess.CompletedProcess[str]:
        try:
            done = subprocess.run(
                [*self._command, *arguments],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=120,
            )
            # It is written in Python, whose crashes exit with 1 too.
            if done.returncode in allowed and "Traceback" not in done.stderr:
                return done
            cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = str(error)
        raise Error(f"{self._command[0]} failed: {cause}. Check that it runs by itself.")
