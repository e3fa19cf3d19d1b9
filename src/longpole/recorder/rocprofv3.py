"""Running the target under AMD's rocprofv3, which leaves its databases beside our logs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from longpole.errors import Error
from longpole.hardware.amd_tool import find_tool

FOLDER = "rocprofv3"
"""Where a package keeps the databases as rocprofv3 wrote them."""


def command_prefix(flags: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    if not (tool := find_tool("rocprofv3", environment)):
        raise Error(
            "--gpu needs rocprofv3, which is neither on PATH nor in $ROCM_PATH/bin. Install the "
            "package rocprofiler-sdk of ROCm 7.0 or later."
        )
    traces_something = any(flag.endswith("-trace") for flag in flags)
    return [tool, *["--runtime-trace"] * (not traces_something), *flags]


def wrap(prefix: list[str], command: list[str], logs: Path) -> list[str]:
    """rocprofv3 is a Python program itself, so recording is switched on only after it."""
    outputs = [
        "--output-format",
        "rocpd",
        "--output-directory",
        str(logs),
        "--output-file",
        "gpu-%pid%",
    ]
    switch_on = ["/bin/sh", "-c", 'export LONGPOLE_LOGS="$0"; exec "$@"', str(logs)]
    return [*prefix, *outputs, "--", *switch_on, *command]


def databases(logs: Path) -> list[Path]:
    return sorted(logs.rglob("*.db"))


def keep_originals(logs: Path, folder: Path) -> None:
    """A newer rocprofv3 may store what we do not read."""
    for path in databases(logs):
        (folder / FOLDER).mkdir(mode=0o700, exist_ok=True)
        path.rename(folder / FOLDER / "-".join(path.relative_to(logs).parts))
