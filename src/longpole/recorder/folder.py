"""The folder that a recording goes into. An earlier recording there is never replaced unasked."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from pathlib import Path

from longpole.errors import Error
from longpole.formats.logs import control
from longpole.recorder import rocprofv3
from longpole.recorder.sampler import chosen_cpus

INDEX = "index.yaml"
_DISCARDED = ".discarded-logs"


def prepare(folder: Path | None, settings: control.Settings, replace: bool) -> Path:
    """Make the folder, and in it the logs' folder with its control file."""
    page = settings.page()
    chosen_cpus(settings)
    try:
        if folder is None:
            folder = new_folder()
        elif folder.is_dir() and replace:
            remove_logs(folder)
        elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FileExistsError
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        logs = folder / control.FOLDER
        logs.mkdir(mode=0o700)  # Of two launchers with one folder, only one gets past this.
        (logs / control.FILE).touch(mode=0o600)
        (logs / control.FILE).write_bytes(page)
    except FileExistsError:
        raise Error(
            f"{folder} exists and is not an empty folder. "
            "Choose another, or add --force to replace a recording that is there."
        ) from None
    except OSError as error:
        raise Error(
            f"cannot record into {folder or 'a folder here'}: {error.strerror}. Choose another."
        ) from None
    return folder


def new_folder() -> Path:
    stem = time.strftime("longpole-%Y%m%d-%H%M%S")
    try:
        Path(f"{stem}.rpdb").mkdir(mode=0o700)
    except FileExistsError:
        return Path(f"{stem}-{os.getpid()}.rpdb")
    return Path(f"{stem}.rpdb")


def remove_package(folder: Path) -> None:
    """The index goes first. What a killed launcher left half done goes too."""
    _remove(folder, INDEX, "*_results.db", f"{rocprofv3.FOLDER}/*_results.db")
    _remove(folder, f".{INDEX}.*.part", ".*_results.db.*.part")
    shutil.rmtree(folder / _DISCARDED, ignore_errors=True)


def discard_logs(folder: Path) -> None:
    """The rename is one step, so a reader sees all of the logs or none."""
    shutil.rmtree((folder / control.FOLDER).rename(folder / _DISCARDED))


def remove_logs(folder: Path) -> None:
    _remove(folder / control.FOLDER, "*.lplog", "gpu-*_results.db")
    with contextlib.suppress(FileNotFoundError):
        (folder / control.FOLDER).rmdir()


def _remove(folder: Path, *patterns: str) -> None:
    """Only the kinds of file that we write. Whatever else is there stays."""
    for path in (path for pattern in patterns for path in folder.glob(pattern)):
        with contextlib.suppress(OSError):
            path.unlink()
