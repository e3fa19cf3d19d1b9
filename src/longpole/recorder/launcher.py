"""`longpole run`: prepare a folder, run the target, and leave its logs there.

Nothing heavy is imported before the target has ended. That keeps the start quick, and keeps this
process to one thread, which the handling of signals relies on.
"""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from longpole.errors import Error
from longpole.recorder import environment, supervisor

LOGS = "logs"


@dataclass(frozen=True)
class Run:
    folder: Path
    command: list[str]
    environment: dict[str, str]
    outcome: supervisor.Outcome


def launch(command: list[str], folder: Path | None, replace: bool = False) -> Run:
    existed = folder is not None and folder.exists()
    folder = _prepare(folder, replace)
    inherited = environment.inherited()
    try:
        # An earlier package goes only once the program has started, so a typing error costs nothing.
        given = environment.for_target(inherited, folder / LOGS)
        outcome = supervisor.run(
            command, given, lambda: _remove(folder, "index.yaml", "*_results.db")
        )
    except Error:
        (folder / LOGS).rmdir()
        if not existed:
            folder.rmdir()
        raise
    return Run(folder, command, inherited, outcome)


def _prepare(folder: Path | None, replace: bool) -> Path:
    try:
        if folder is None:
            folder = _new_folder()
        elif folder.is_dir() and replace:
            _remove(folder, f"{LOGS}/*.lplog")
            with contextlib.suppress(FileNotFoundError):
                (folder / LOGS).rmdir()
        elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FileExistsError
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / LOGS).mkdir(mode=0o700)  # Of two launchers with one folder, only one gets past.
    except FileExistsError:
        raise Error(
            f"{folder} exists and is not an empty folder. "
            "Choose another with -o, or add --force to replace a recording that is there."
        ) from None
    except OSError as error:
        raise Error(
            f"cannot create {folder or 'a folder here'}: {error.strerror}. Choose another with -o."
        ) from None
    return folder


def _new_folder() -> Path:
    stem = time.strftime("longpole-%Y%m%d-%H%M%S")
    try:
        Path(f"{stem}.rpdb").mkdir(mode=0o700)
    except FileExistsError:
        return Path(f"{stem}-{os.getpid()}.rpdb")
    return Path(f"{stem}.rpdb")


def _remove(folder: Path, *patterns: str) -> None:
    """Only the kinds of file that we write. Whatever else is there stays."""
    for path in (path for pattern in patterns for path in folder.glob(pattern)):
        with contextlib.suppress(OSError):
            path.unlink()
