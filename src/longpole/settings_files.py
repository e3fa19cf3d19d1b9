"""Reading the small files that people write by hand, within bounds, since others may send them."""

from __future__ import annotations

import codecs
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from longpole.errors import Error
from longpole.limits import DEEPEST_NESTING, LARGEST_SETTINGS


def read_settings(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_SETTINGS + 1)
    except OSError as error:
        raise Error(f"{path}: {error.strerror}. Check the path.") from None
    if len(data) > LARGEST_SETTINGS:
        raise Error(
            f"{path}: it is over {LARGEST_SETTINGS:,} bytes. Check that it is the right file."
        )
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def parse_yaml(path: Path, text: str) -> Any:
    """Every scalar is text, and no tag makes an object."""
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        _check_size(path, yaml.parse(text, loader))
        return _merged(yaml.load(text, loader))
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "in").split())
        raise Error(f"{path}: not valid YAML ({cause}). Correct it.") from None


def _check_size(path: Path, events: Iterable[Any]) -> None:
    """As if each alias were written out, since a few of them can stand for gigabytes."""
    import yaml

    anchored: dict[str | None, tuple[int, int]] = {}  # The size of each, and how deep it is within.
    opened: list[
        tuple[str | None, int]
    ] = []  # Each open collection's anchor, and the size before it.
    deepest, size = [0], 0
    for event in events:
        own = depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            deepest.append(0)
            own = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = opened.pop(), deepest.pop() + 1
            anchored[anchor] = size - before, depth
        elif isinstance(event, yaml.ScalarEvent):
            own, depth = anchored[event.anchor] = len(event.value) + 1, 0
        elif isinstance(event, yaml.AliasEvent):
            own, depth = anchored.get(
                event.anchor, (0, 0)
            )  # The loader refuses one that is unknown.
        size, deepest[-1] = size + own, max(deepest[-1], depth)
        if len(opened) + depth > DEEPEST_NESTING:
            raise Error(f"{path}: it is nested over {DEEPEST_NESTING} deep. Write it out plainly.")
        if size > LARGEST_SETTINGS:
            raise Error(
                f"{path}: with its aliases written out, it is over {LARGEST_SETTINGS:,} characters. "
                "Use fewer of them."
            )


def _merged(value: Any) -> Any:
    """The key `<<` brings in the keys of other mappings. The loader for plain text leaves that undone."""
    if isinstance(value, list):
        return [_merged(item) for item in value]
    if not isinstance(value, dict):
        return value
    own = {key: _merged(item) for key, item in value.items()}
    others = own.pop("<<", [])
    for other in others if isinstance(others, list) else [others]:
        if not isinstance(other, dict):
            raise ValueError("`<<` takes only mappings")
        for key, item in other.items():
            own.setdefault(key, item)
    return own
