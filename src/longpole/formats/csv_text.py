"""CSV as tools and spreadsheets leave it, to columns. Also the guard that keeps text from running."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from longpole.errors import Error
from longpole.formats.sqlite import BATCH, interned
from longpole.model.builder import Builder
from longpole.model.columns import I64, NULL, signed

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|$)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([,. '\u00a0\u202f])\d{3}(\1\d{3})*")
_WHOLE = re.compile(r"([-+]?\d{1,20})([.,]0*)?")
_MOST_LINES_IN_A_CELL = 100
_SUMS = "total", "totals", "grand total", "sum"


def guarded(text: str) -> str:
    """A spreadsheet would run some text as a formula, but not after an apostrophe."""
    return "'" + text if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


@dataclass(frozen=True)
class Header:
    names: list[str]
    """In lower case, with underscores between words."""
    separator: str
    end: int
    """Where the rows begin in the text."""


def find_header(text: str, is_known: Callable[[set[str]], object]) -> Header | None:
    """The first line that some separator splits into known names. A title may stand above it."""
    for line in itertools.islice(_LINE.finditer(text), _LINES_ABOVE_HEADER):
        for separator in _SEPARATORS:
            cells = line[1][:10_000].lower().split(separator)
            names = ["_".join(re.findall(r"[^\W_]+", cell)) for cell in cells]
            if is_known(set(names)):
                return Header(names, separator, line.end())
    return None


class CsvFile:
    def __init__(self, path: Path, text: str, header: Header, builder: Builder) -> None:
        self._path, self._text, self._header, self._builder = path, text, header, builder
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    def columns(
        self, integers: Sequence[str], texts: Sequence[str], reals: Sequence[str] = ()
    ) -> dict[str, I64]:
        """As `Database.columns` gives them. A column that the file lacks is all empty."""
        converters: dict[str, Callable[[str, Sequence[str]], I64]] = {
            **dict.fromkeys(integers, self._integers),
            **dict.fromkeys(texts, self._texts),
            **dict.fromkeys(reals, self._reals),
        }
        try:
            parts = self._convert(self._regular_rows(), converters)
        except csv.Error:
            parts = self._convert(self._salvaged_rows(), converters)
        count = max(map(len, parts.values()), default=0)
        return {n: parts.get(n, np.full(count, -1 if n in texts else NULL)) for n in converters}

    def _convert(
        self, rows: Iterator[list[str]], converters: dict[str, Callable[[str, Sequence[str]], I64]]
    ) -> dict[str, I64]:
        names = self._header.names
        parts = {name: [np.empty(0, np.int64)] for name in converters if name in names}
        # Files that were joined with `cat` have the header again, and people add a row of sums.
        not_data = {names[0], *_SUMS} - {""}
        rows = (row for row in rows if row[0].lower().strip(" :") not in not_data)
        while batch := list(itertools.islice(rows, BATCH)):
            cells = dict(zip(names, zip(*batch, strict=True), strict=True))
            for name, part in parts.items():
                part.append(converters[name](name, cells[name]))
        return {name: np.concatenate(part) for name, part in parts.items()}

    def _regular_rows(self) -> Iterator[list[str]]:
        lines = io.StringIO(self._text[self._header.end :], newline="")
        width = len(self._header.names)
        for row in csv.reader(lines, delimiter=self._header.separator, strict=True):
            if len(row) == width and row[0].strip()[:1].isalnum():
                yield row
            elif "".join(row).strip():
                if len(row) < width or "".join(row[width:]).strip() or _is_padded(row):
                    raise csv.Error
                yield row[:width]

    def _salvaged_rows(self) -> Iterator[list[str]]:
        """rocprofv3 does not escape the quotes in a name. The other cells show where it ends."""
        text, place = self._text, self._header.end
        damaged = []
        patterns = self._row_patterns()
        while place < len(text):
            line = _LINE.match(text, place)
            assert line
            if line[1].strip(f' \t"{self._header.separator}'):
                if match := next(filter(None, (p.match(text, place) for p in patterns)), None):
                    yield [_cell(match, group) for group in range(1, len(self._header.names) + 1)]
                    line = match
                else:
                    damaged.append(place)
            place = line.end()
        if damaged:
            self._builder.warn(
                "skipped_events",
                f"{self._path}: skipped {len(damaged):,} lines that are cut off or do not fit the "
                f"header, from line {text.count(chr(10), 0, damaged[0]) + 1} on.",
            )

    def _row_patterns(self) -> list[re.Pattern[str]]:
        apart = re.escape(self._header.separator)
        plain = rf'( *"[^"\r\n]*" *|[^"\r\n{apart}]*)'
        proper = rf'( *"[^"]*(?:""[^"]*)*" *|[^"\r\n{apart}]*)'
        raw = rf'"(?P<raw>[^\r\n]*?(?:[\r\n]+(?!"[^"\r\n]*"{apart})[^\r\n]*?){{0,{_MOST_LINES_IN_A_CELL}}}?)"'
        free = [name in ("function", "kernel_name", "instruction") for name in self._header.names]
        rows = [[proper] * len(free)] + [[raw if is_free else plain for is_free in free]] * any(
            free
        )
        return [re.compile(rf"{apart.join(cells)}{apart}*(?:\r\n|\r|\n|$)") for cells in rows]

    def _texts(self, _: str, cells: Sequence[str]) -> I64:
        return interned(cells, lambda cell: self._builder.text(unguarded(cell)))

    def _integers(self, name: str, cells: Sequence[str]) -> I64:
        try:
            return np.fromiter(map(int, cells), np.int64, len(cells))
        except (ValueError, OverflowError):
            return interned(cells, lambda cell: self._integer(name, cell.strip()))

    def _integer(self, name: str, cell: str) -> int:
        if not cell:
            return NULL
        if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", cell):
            return signed(int(cell, 16))
        # The column holds whole numbers, so a mark before three digits can only group them.
        digits = re.sub(r"[^-\d]", "", cell) if _GROUPED.fullmatch(cell) else cell
        if (whole := _WHOLE.fullmatch(digits)) and int(whole[1]) < 2**64:
            return signed(int(whole[1]))
        if re.fullmatch(r"\d([.,]\d+)?[eE]\+?\d+", cell):
            raise Error(
                f"{self._path}: {name} holds {cell}. A spreadsheet may have rounded its digits away. "
                "Use the file as the profiler wrote it."
            )
        raise self._not_a(name, cell, "whole number")

    def _reals(self, name: str, cells: Sequence[str]) -> I64:
        try:
            return np.fromiter(map(float, cells), float, len(cells)).view(np.int64)
        except ValueError:
            return np.array([self._real(name, cell.strip()) for cell in cells]).view(np.int64)

    def _real(self, name: str, cell: str) -> float:
        text = re.sub(r"[ '\u00a0\u202f]", "", cell) or "nan"
        comma, point = text.rfind(","), text.rfind(".")
        may_group = _GROUPED.fullmatch(text) and text.count(",") == 1
        if may_group and self._header.separator != ";":
            raise self._not_a(name, cell, "number that can be read in only one way")
        has_decimal_comma = comma > point and text.count(",") == 1
        try:
            return float(
                text.replace(".", "").replace(",", ".")
                if has_decimal_comma
                else text.replace(",", "")
            )
        except ValueError:
            raise self._not_a(name, cell, "number") from None

    def _not_a(self, name: str, cell: str, what: str) -> Error:
        line = self._text.count("\n", 0, self._text.find(cell, self._header.end)) + 1
        return Error(
            f"{self._path}: near line {line}, {name} is {cell[:60]!r}, which is not a {what}. "
            "Correct it, or use the file as the profiler wrote it."
        )


def _is_padded(row: list[str]) -> bool:
    return row[0].startswith(" ")


def _cell(match: re.Match[str], group: int) -> str:
    cell = match[group]
    if group == match.re.groupindex.get("raw"):
        return cell
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell
