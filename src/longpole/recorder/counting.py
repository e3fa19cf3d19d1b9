"""`run --pmc` and rocprofv3's input files: which counters each pass collects, and on which agent."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from longpole.errors import Error
from longpole.hardware import perf
from longpole.hardware.definitions import Definitions, checked_name, key_of
from longpole.hardware.expressions import inputs_of
from longpole.settings_files import parse_yaml, read_settings

_MOST_EVENTS = 16
_OF_OUTPUT = re.compile(r"output\w*|summary\w*|stats")
"""Keys of a job that are left out: where the output goes, and in what form, is ours to say."""
_SWITCH = re.compile(
    r"[a-z_]+_trace|(mangled|truncate)_kernels|kernel_rename|pc_sampling_beta_enabled|group_by_queue"
    r"|selected_regions"
)
_ONE_VALUE = re.compile(
    r"kernel_(in|ex)clude_regex|pc_sampling_(method|unit|interval)|collection_period_unit"
    r"|agent_index|log_level"
)
_SEVERAL_VALUES = "kernel_iteration_range", "collection_period"
_STATES = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "0"], False
)


@dataclass(frozen=True)
class Pass:
    folder: str
    counters: list[str]
    flags: list[str] = field(default_factory=list)
    """The rest of a job, for rocprofv3."""


def read_passes(path: Path) -> list[Pass]:
    text = read_settings(path)
    is_structured = path.suffix.lower() in (".json", ".yaml", ".yml")
    if is_structured or re.search(r"\A\s*\{|^jobs\s*:", text, re.MULTILINE):
        passes = [_pass(path, number, job) for number, job in enumerate(_jobs(path, text), 1)]
    else:
        lines = (re.match(r"\s*pmc\s*:([^#]*)", line, re.IGNORECASE) for line in text.splitlines())
        lists = [names for line in lines if line and (names := _names(path, [line[1]]))]
        passes = [Pass(f"pmc_{number}", names) for number, names in enumerate(lists, 1)]
    if not passes:
        raise Error(
            f"{path}: it asks for no pass. Write lines like `pmc: A B`, or a list of `jobs`."
        )
    return passes


def _jobs(path: Path, text: str) -> list[dict[str, Any]]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = parse_yaml(path, text)  # It also takes JSON as people type it.
    jobs = document.get("jobs") if isinstance(document, dict) else None
    if not isinstance(jobs, list) or not all(isinstance(job, dict) for job in jobs):
        raise Error(f"{path}: it holds no list of `jobs`. Lay it out as for rocprofv3.")
    return jobs


def _pass(path: Path, number: int, job: dict[str, Any]) -> Pass:
    counters, flags = [], []
    for given, value in job.items():
        key, words = given.strip().lower().replace("-", "_"), _words(value)
        if key == "pmc_groups":
            raise Error(f"{path}: pmc_groups is not supported. Give each group a job of its own.")
        if words is None:
            raise Error(f"{path}: {given[:60]} holds more than words. Lay it out as for rocprofv3.")
        if key == "pmc":
            counters = _names(path, words)
        elif words and not _OF_OUTPUT.fullmatch(key):
            flags += _flag(path, key, words)
    return Pass(f"pass_{number}", counters, flags)


def _words(value: object) -> list[str] | None:
    values = value if isinstance(value, list) else [value]
    if any(isinstance(one, list | dict) for one in values):
        return None
    words = [str(one).strip() for one in values if one is not None]
    return [word for word in words if word not in ("", "null", "~")]


def _names(path: Path, words: list[str]) -> list[str]:
    return [checked_name(path, name) for word in words for name in re.findall(r"[^\s,;]+", word)]


def _flag(path: Path, key: str, words: list[str]) -> list[str]:
    """rocprofv3 has flags that load libraries and run programs, so a file gets only those known not to."""
    flag = f"--{key.replace('_', '-')}"
    if _SWITCH.fullmatch(key):
        if (state := _STATES.get(" ".join(words).lower())) is None:
            raise Error(f"{path}: {key} is {' '.join(words)[:60]!r}. Write true or false.")
        return [flag] * state
    if not _ONE_VALUE.fullmatch(key) and key not in _SEVERAL_VALUES:
        raise Error(
            f"{path}: a job's keys may say only what to record, and {key[:60]!r} does not. Remove it."
        )
    is_plain = all(word.isprintable() and not word.startswith(("-", "@")) for word in words)
    if not is_plain or (len(words) > 1 and key not in _SEVERAL_VALUES):
        raise Error(f"{path}: {' '.join(words)[:60]!r} is no value for {key}. Correct it.")
    return [flag, *words]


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
