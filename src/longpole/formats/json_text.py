"""Getting from a file that should hold JSON to decoded values, or to a message that says why not."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from longpole.errors import Error
from longpole.formats.files import read_text
from longpole.model.builder import Builder

T = TypeVar("T")
_STRING_OR_NON_NUMBER = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|NaN|-?Infinity', re.DOTALL)


def _repair(match: re.Match[bytes]) -> bytes:
    if not match[0].startswith(b'"'):
        return b"null"
    return re.sub(rb"[\x00-\x1f]", lambda control: b"\\u%04x" % control[0][0], match[0])


def decode_file(path: Path, builder: Builder, format: str, decode: Callable[[bytes], T]) -> T:
    data, repairs = read_text(path)
    try:
        try:
            decoded = decode(data)
        except msgspec.DecodeError:
            if (repaired := _STRING_OR_NON_NUMBER.sub(_repair, data)) == data:
                raise
            repairs.append(
                "Control characters, which JSON forbids, are kept; NaN and Infinity are null."
            )
            decoded = decode(repaired)
    except msgspec.ValidationError as error:
        raise Error(f"{path}: not a valid {format} ({error}). Export it again.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise Error(f"{path}: the JSON is damaged ({error}). Copy or export it again.") from None
    if repairs:
        builder.warn("invalid_text", f"{path}: {' '.join(repairs)}")
    return decoded
