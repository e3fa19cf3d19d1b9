"""`longpole run`: prepare a folder, run the target while sampling it, and leave its logs there.

Nothing heavy is imported before the target has ended. That keeps the start quick, and keeps this
process to one thread, which the handling of signals relies on.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from longpole.errors import Error
from longpole.formats.logs import control
from longpole.recorder import environment, rocprofv3, supervisor
from longpole.recorder.environment import Probes
from longpole.recorder.folder import prepare, remove_logs, remove_package
from longpole.recorder.sampler import Sampler
from longpole.recorder.stacks import StackSampler


@dataclass(frozen=True)
class Run:
    folder: Path
    program: str
    environment: dict[str, str]
    outcome: supervisor.Outcome
    under_rocprofv3: bool = False


def launch(
    command: list[str],
    given: Path | None,
    settings: control.Settings,
    probes: Probes,
    replace: bool,
) -> Run:
    existed, inherited = given is not None and given.exists(), environment.inherited()
    tool = (
        None if probes.rocprofv3 is None else rocprofv3.command_prefix(probes.rocprofv3, inherited)
    )
    folder = prepare(given, settings, replace)
    logs = folder.resolve() / control.FOLDER

    def on_start(pid: int) -> Callable[[], float]:
        remove_package(folder)  # Only now, so that a mistyped command costs nothing.
        metrics = Sampler(logs, pid, settings)
        return lambda: min(metrics.sample_if_due(), stacks.drain() if stacks else 1)

    stacks = None
    try:
        if probes.sample_rate is not None:
            stacks = StackSampler(logs, probes.sample_rate, settings.max_size // 8)
        variables = environment.for_target(inherited, logs, probes)
        if tool:
            del variables["LONGPOLE_LOGS"]
        outcome = supervisor.run(
            rocprofv3.wrap(tool, command, logs) if tool else command, variables, on_start
        )
    except Error:
        remove_logs(folder)
        if not existed:
            folder.rmdir()
        raise
    finally:
        if stacks:
            stacks.close()
    return Run(folder, command[0], inherited, outcome, tool is not None)
