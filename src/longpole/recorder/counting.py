"""`run --pmc` and rocprofv3's input files: which counters each pass collects, and on which agent."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from longpole.errors import Error
from longpole.formats.text_file import open_text
from longpole.hardware import perf
from longpole.hardware.definitions import Definitions, key_of, load_yaml
from longpole.hardware.expressions import inputs_of

_MOST_EVENTS = 16


@dataclass(frozen=True)
class Pass:
    folder: str
    counters: list[str]
    flags: list[str] = field(default_factory=list)
    """The rest of a job, for rocprofv3."""


def read_passes(path: Path) -> list[Pass]:
    with open_text(path) as file:
        text = "".join(file)
    if path.suffix.lower() in (".json", ".yaml", ".yml") or re.match(r"\s*(\{|jobs\s*:)", text):
        passes = _jobs(path, text)
    else:
        lines = (re.match(r"\s*pmc\s*:([^#]*)", line, re.IGNORECASE) for line in text.splitlines())
        lists = [names for line in lines if line and (names := _names(line[1]))]
        passes = [Pass(f"pmc_{number}", names) for number, names in enumerate(lists, 1)]
    if not passes:
        raise Error(
            f"{path}: it asks for no pass. Write lines like `pmc: A B`, or a list of `jobs`."
        )
    return passes


def _jobs(path: Path, text: str) -> list[Pass]:
    try:
        document = json.loads(text) if text.lstrip().startswith("{") else load_yaml(path)
        jobs = [dict(job) for job in document["jobs"]]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise Error(
            f"{path}: it holds no list of `jobs` ({error}). Lay it out as for rocprofv3."
        ) from None
    if any("pmc_groups" in job for job in jobs):
        raise Error(f"{path}: pmc_groups is not supported. Give each group a job of its own.")
    return [
        Pass(f"pass_{n}", _names(job.pop("pmc", [])), _flags(job)) for n, job in enumerate(jobs, 1)
    ]


def _names(given: Any) -> list[str]:
    words = given if isinstance(given, list) else [given]
    return [name for word in words for name in re.split(r"[\s,;]+", str(word)) if name]


def _flags(job: dict[str, Any]) -> list[str]:
    """Where the output goes is ours to say."""
    flags = []
    for key, value in job.items():
        words = [str(word) for word in (value if isinstance(value, list) else [value])]
        if not str(key).startswith("output") and [word.lower() for word in words] != ["false"]:
            flags += [f"--{str(key).replace('_', '-')}", *(w for w in words if w.lower() != "true")]
    return flags


def split(names: Sequence[str], extra: Sequence[str], has_gpu: bool) -> tuple[str, list[str]]:
    """What the probe is to count, as LONGPOLE_PMC has it, and the names that are left for the GPU."""
    definitions = Definitions(None, extra).of("cpu")
    ours = [definitions[key_of(name)] for name in names if key_of(name) in definitions]
    theirs = [name for name in names if key_of(name) not in definitions]
    if theirs and not has_gpu:
        raise Error(
            f"{theirs[0]} is no counter of the CPU. `longpole avail list` has those; a GPU's need --gpu."
        )
    events = list(
        dict.fromkeys(
            e for d in ours for e in inputs_of(key_of(d.name), definitions, ["duration_ns"])
        )
    )
    for group in [*([event] for event in events), events]:
        if (
            why := "no such perf event exists."
            if set(group) - set(perf.EVENTS)
            else perf.why_not(group)
        ):
            raise Error(f"cannot count {' '.join(group)}: {why}")
    if len(events) > _MOST_EVENTS:
        raise Error(
            f"a pass can count {_MOST_EVENTS} events of the CPU. Repeat --pmc for another pass."
        )
    counted = [f"{perf.EVENTS[name].type}:{perf.EVENTS[name].config}:{name}" for name in events]
    derived = [f"{d.name}={d.expression}" for d in ours if d.expression]
    return ";".join([f"{perf.scope()},{','.join(counted)}", *derived]) if events else "", theirs
