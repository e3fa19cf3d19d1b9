"""`longpole run`: prepare a folder, run the target while sampling it, and leave its logs there.

Nothing heavy is imported here. That keeps the start quick, and keeps this process free of
threads that take signals, which the handling of those relies on. The watcher's takes none.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from longpole.errors import Error
from longpole.formats.logs import control
from longpole.recorder import environment, supervisor
from longpole.recorder.environment import Probes
from longpole.recorder.output.folder import claim_folder
from longpole.recorder.output.logs_folder import Claim, abandon
from longpole.recorder.pytorch.inside.request import VARIABLE, Request
from longpole.recorder.rocprofv3.command import prepare
from longpole.recorder.sampler import Sampler
from longpole.recorder.trimming.process import Trimming
from longpole.recorder.watcher.gpu_use import GpuUse
from longpole.recorder.watcher.watching import Watcher, sample_period


@dataclass(frozen=True)
class Run:
    """A program that has ended, and whose logs are yet to become a package."""

    claim: Claim
    program: str
    environment: dict[str, str]
    outcome: supervisor.Outcome
    under_rocprofv3: bool = False
    torch: Request | None = None
    gpu_advice: str = ""
    """If it used a GPU that nothing recorded, which flag to add."""
    collector: str | None = None
    max_size: int | None = None

    @property
    def folder(self) -> Path:
        return self.claim.folder


def launch(
    command: list[str],
    folder: Path | None,
    settings: control.Settings,
    probes: Probes,
    replace: bool,
) -> Run:
    """Run the command to its end. If it cannot start, the folder is left as it was."""
    existed, inherited = folder is not None and folder.exists(), environment.inherited()
    tool = None if probes.rocprofv3 is None else prepare(probes.rocprofv3, settings, inherited)
    period = sample_period(probes.sample_rate, settings)
    with Watcher(settings, period) as watcher, Trimming(settings) as trimming:
        records_gpu = bool(tool or probes.collector)
        claim = claim_folder(folder, settings, replace, watcher.period_by_signal, records_gpu)
        logs = claim.logs.resolve()
        gpu_use = GpuUse(logs)

        def on_start(pid: int) -> Callable[[], float]:
            trimming.start(logs)
            watcher.start(logs, pid, command, is_wrapped=tool is not None)
            sample = Sampler(logs, pid, settings).sample_if_due

            def look_and_sample() -> float:
                gpu_use.look_if_due()
                return sample()

            return sample if records_gpu or probes.torch else look_and_sample

        try:
            variables = environment.for_target(inherited, logs, probes)
            variables.pop(VARIABLE, None)  # It would be that of a recording around this one.
            variables |= {VARIABLE: str(probes.torch)} if probes.torch else {}
            if tool:  # Its wrapper sets it again for the program alone.
                del variables["LONGPOLE_LOGS"]
            outcome = supervisor.run(
                tool.around(command, logs) if tool else command, variables, on_start
            )
        except Error:
            abandon(claim)
            if not existed:
                claim.folder.rmdir()
            raise
    return Run(
        claim,
        command[0],
        inherited,
        outcome,
        tool is not None,
        probes.torch,
        gpu_use.advice,
        probes.collector,
        settings.max_size,
    )
