"""Names for the addresses of native functions, from the symbol tables of their ELF files."""

from __future__ import annotations

import bisect
import ctypes
import os.path
from functools import cache
from typing import Any


class Symbols:
    def __init__(self) -> None:
        self._tables: dict[str, list[tuple[int, int, str]]] = {}

    def name(self, file: str, address: int) -> str:
        """Of the function that holds the address. Failing that, the file's name and the address."""
        if file not in self._tables:
            self._tables[file] = _functions_in(file)
        functions = self._tables[file]
        place = bisect.bisect_right(functions, address, key=lambda function: function[0])
        start, size, symbol = functions[place - 1] if place else (0, 0, "")
        if symbol and address < start + max(size, 1):
            return demangle(symbol)
        return f"{os.path.basename(file)}+{address:#x}"


def _functions_in(file: str) -> list[tuple[int, int, str]]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    if not os.path.isfile(file):
        return []
    try:
        with open(file, "rb") as stream:
            return sorted(
                (symbol["st_value"], symbol["st_size"], symbol.name)
                for table in ELFFile(stream).iter_sections()
                if isinstance(table, SymbolTableSection)
                for symbol in table.iter_symbols()
                if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_shndx"] != "SHN_UNDEF"
            )
    except (OSError, ELFError):
        return []


@cache
def _cxa_demangle() -> Any:
    """The C++ runtime's own demangler, which NumPy already depends on."""
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_void_p
    return function


def demangle(symbol: str) -> str:
    if not symbol.startswith("_Z") or not (function := _cxa_demangle()):
        return symbol
    if not (text := function(symbol.encode(), None, None, ctypes.byref(ctypes.c_int()))):
        return symbol
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        ctypes.CDLL(None).free(ctypes.c_void_p(text))
