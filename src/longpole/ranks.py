"""What launchers tell a process about its place in a job. `longpole run` needs this before NumPy."""

from __future__ import annotations

from collections.abc import Mapping

# From the most telling to the least: a scheduler's number may count only the nodes.
_RANKS = (
    "RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "MPI_RANK",
    "MPI_RANKID", "SLURM_PROCID", "MPI_LOCALRANKID", "PBS_NODENUM",
)  # fmt: skip
_SIZES = (
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)


def rank_from(environment: Mapping[str, str]) -> int | None:
    return _first_number(environment, _RANKS)


def size_from(environment: Mapping[str, str]) -> int | None:
    return _first_number(environment, _SIZES)


def is_under_mpiexec(environment: Mapping[str, str]) -> bool:
    return "OMPI_COMM_WORLD_RANK" in environment or "PMI_RANK" in environment


def _first_number(environment: Mapping[str, str], names: tuple[str, ...]) -> int | None:
    values = (environment.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 10), None)
