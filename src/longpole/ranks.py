"""What launchers tell a process about its place in a job. `longpole run` needs this before NumPy."""

from __future__ import annotations

import re
from collections.abc import Mapping

from longpole.log_format import RANK_VARIABLES, SIZE_VARIABLES

# From the innermost launcher out. A pod that is yet to run torchrun has RANK, but no LOCAL_RANK.
_LAUNCHED = [
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
_LAUNCHER = re.compile(
    r"(\S*python\S* (-[WX] [^-\s]\S* |-\S+ )*)?(\S*/)?"
    r"(mpiexec|mpirun|[op]rte(run|d)|hydra_pmi_proxy|torchrun|torch\.distributed\.(run|launch))\b"
)


def rank_from(environment: Mapping[str, str]) -> int | None:
    return _first_number(environment, RANK_VARIABLES)


def size_from(environment: Mapping[str, str]) -> int | None:
    return _first_number(environment, SIZE_VARIABLES)


def place_in_job(environment: Mapping[str, str]) -> tuple[int, int] | None:
    """The rank and the size, if a launcher started this very process as one of several."""
    for rank, size, *proof in _LAUNCHED:
        found = _first_number(environment, (rank,)), _first_number(environment, (size,))
        if found[0] is not None and found[1] and all(name in environment for name in proof):
            return (found[0], found[1]) if found[1] > 1 else None
    return None


def is_under_mpiexec(environment: Mapping[str, str]) -> bool:
    return "OMPI_COMM_WORLD_RANK" in environment or "PMI_RANK" in environment


def is_launcher(command: str | None) -> bool:
    return bool(_LAUNCHER.match(command or ""))


def _first_number(environment: Mapping[str, str], names: tuple[str, ...]) -> int | None:
    values = (environment.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 10), None)
