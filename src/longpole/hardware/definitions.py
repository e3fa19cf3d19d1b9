"""What each counter is: from AMD's YAML files for a GPU, and from our own table for the CPU."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longpole.errors import Error
from longpole.hardware import perf

_FILE = "counter_defs.yaml"
_MOST_BYTES = 20_000_000


@dataclass(frozen=True)
class Definition:
    name: str
    description: str
    block: str | None = None
    expression: str | None = None


def key_of(name: str) -> str:
    """How an expression spells a name, since a hyphen would be a minus there."""
    return name.replace("-", "_")


def of_cpu() -> dict[str, Definition]:
    listed = [
        Definition(name, event.description, event.block) for name, event in perf.EVENTS.items()
    ]
    listed += [
        Definition(name, text, None, formula) for name, (formula, text) in perf.DERIVED.items()
    ]
    return {key_of(definition.name): definition for definition in listed}


def installed_file() -> Path | None:
    shared = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "share/rocprofiler-sdk")
    path = Path(os.environ.get("ROCPROFILER_METRICS_PATH", shared), _FILE)
    return path if path.is_file() else None


class Definitions:
    """Of a later file's definitions, each replaces an earlier one's."""

    def __init__(
        self, main: str | os.PathLike[str] | None, extra: Iterable[str | os.PathLike[str]]
    ) -> None:
        self.files = [Path(path) for path in (main or installed_file(), *extra) if path]
        self.has_amd_s = bool(main or installed_file())
        self.by_architecture: dict[str, dict[str, Definition]] = {}
        for path in self.files:
            self._add(path)

    def of(self, architecture: str) -> dict[str, Definition]:
        """The CPU's architecture is `cpu`."""
        own = self.by_architecture.get(architecture, {})
        return (of_cpu() if architecture == "cpu" else {}) | own

    def _add(self, path: Path) -> None:
        counters = load_yaml(path)
        try:
            for counter in counters["rocprofiler-sdk"]["counters"]:
                name, text = (
                    _text(counter["name"]),
                    " ".join(_text(counter.get("description", "")).split()),
                )
                for given in counter["definitions"]:
                    formula = _text(given["expression"]) if "expression" in given else None
                    definition = Definition(
                        name, text, None if formula else _text(given["block"]), formula
                    )
                    listed = given["architectures"]
                    for architecture in [listed] if isinstance(listed, str) else listed:
                        self.by_architecture.setdefault(_text(architecture), {})[key_of(name)] = (
                            definition
                        )
        except (KeyError, TypeError, AttributeError) as error:
            what = (
                f"it lacks the key {error}"
                if isinstance(error, KeyError)
                else "a value has the wrong shape"
            )
            raise Error(
                f"{path}: not a file of counter definitions: {what}. Lay it out as AMD's {_FILE}."
            ) from None


def load_yaml(path: Path) -> Any:
    """Every scalar is text. An alias is refused, since a few of them can stand for gigabytes."""
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        depth = 0
        for event in yaml.parse(data, loader) if len(data) <= _MOST_BYTES else ():
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(
                event, yaml.CollectionEndEvent
            )
            if depth > 50 or isinstance(event, yaml.AliasEvent):
                raise Error(
                    f"{path}: it has aliases, or is nested over 50 deep. Write it out plainly."
                )
        if len(data) > _MOST_BYTES:
            raise Error(
                f"{path}: it is over {_MOST_BYTES // 10**6} MB. Check that it is the right file."
            )
        return yaml.load(data, loader)
    except OSError as error:
        raise Error(f"{path}: {error.strerror}. Check the path.") from None
    except yaml.YAMLError as error:
        raise Error(
            f"{path}: not valid YAML ({' '.join(str(error).split())}). Correct it."
        ) from None


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value
