"""`mpiexec longpole run`: each rank records into a folder of its own, and the last to finish lists them.

Nothing identifies a job under every launcher. But a rank that finds its folder taken knows that it
is an earlier job's, and an index exists only once all ranks have finished.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from longpole.errors import Error
from longpole.ranks import place_in_job
from longpole.recorder.folder import INDEX, remove_logs, remove_package

_CLAIM = ".listed"


@dataclass(frozen=True)
class Job:
    folder: Path
    rank: int
    size: int

    @classmethod
    def of(cls, folder: Path | None, environment: Mapping[str, str]) -> Job | None:
        """None unless this process is one of several ranks."""
        if not (place := place_in_job(environment)):
            return None
        slurm = ".".join(filter(None, map(environment.get, ("SLURM_JOB_ID", "SLURM_STEP_ID"))))
        name = environment.get("PMIX_NAMESPACE") or slurm or str(os.getppid())
        return cls(folder or Path(f"longpole-{re.sub(r'[^A-Za-z0-9.]', '-', name)}.rpdb"), *place)

    def own_folder(self, replace: bool) -> Path:
        if (self.folder / INDEX).exists() and not replace:
            raise Error(
                f"{self.folder} holds a recording. Choose another folder, or add --force to replace it."
            )
        with contextlib.suppress(OSError):  # Making the rank's own folder says why.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if replace:
            self._remove_earlier()
        return self._folder_of(self.rank)

    def list_if_last(self, replaced_at: float) -> bool:
        """What is older than `replaced_at` is an earlier job's, whose successor has yet to start."""
        from longpole.formats.rocpd.package import write_index

        folders = [self._folder_of(rank) for rank in range(self.size)]
        if not all(
            (f / INDEX).exists() and (f / INDEX).stat().st_mtime >= replaced_at for f in folders
        ):
            return False
        try:
            (self.folder / _CLAIM).touch(mode=0o600, exist_ok=False)
        except FileExistsError:
            return False
        databases = (path for folder in folders for path in sorted(folder.glob("*_results.db")))
        write_index(self.folder, [str(path.relative_to(self.folder)) for path in databases])
        return True

    def _folder_of(self, rank: int) -> Path:
        return self.folder / f"rank-{rank}"

    def _remove_earlier(self) -> None:
        remove_package(self.folder)
        for folder in self.folder.glob("rank-*") if self.rank == 0 else ():
            if (number := folder.name.removeprefix("rank-")).isdecimal() and int(
                number
            ) >= self.size:
                remove_package(folder)
                remove_logs(folder)
        with contextlib.suppress(OSError):
            (self.folder / _CLAIM).unlink()
