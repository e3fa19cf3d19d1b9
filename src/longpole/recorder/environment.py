"""The target's environment: what we add to it, and what of it may be stored."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from longpole.errors import Error
from longpole.native import built_file

_SECRET_NAME = re.compile(
    r"SECRET|TOKEN(?!IZER|S)|PASS(WORD|WD|PHRASE|_|$)|PWD.|.PWD|CREDENTIAL|PRIVATE|AUTH(?!OR(_|$))"
    r"|COOKIE|SESSION|SIGNATURE|WEBHOOK|CONNECTION_?STRING|KEYS?(_|$)|(^|_)(PAT|DSN|SAS|JWT|PW)(_|$)",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"://[^/\s]*@|-----BEGIN|(password|token|secret|key|sig)\w*[\"']?\s*[=:]|bearer\s"
    r"|\b(gh[pousr]_|github_pat_|glpat-|hf_|sk-|xox[a-z]-|AKIA|ASIA|eyJ)[\w-]{16}",
    re.IGNORECASE,
)
_SECRET_FLAG = re.compile(
    r"(--?[\w-]*(?:token|password|secret|api[-_]?key)[= ])[^\s$'-]\S*", re.IGNORECASE
)
_SHORTEST_SECRET = 6  # A shorter value, such as "1" or "true", would match all over a command.


RUNTIMES = "mpi", "opencl", "openmp"
_LOADED_THROUGH = {"opencl": "OPENCL_LAYERS", "openmp": "OMP_TOOL_LIBRARIES"}


@dataclass(frozen=True)
class Probes:
    """What only a launcher can put into a program."""

    runtimes: Sequence[str] = RUNTIMES
    swap_libgomp: bool = False
    rocprofv3: Sequence[str] | None = None
    """Its flags, if the program is to run under it."""
    counters: str = ""
    """The CPU's, as native/log/counters.c takes them."""
    sample_rate: float | None = None


def inherited() -> dict[str, str]:
    """The environment as we were given it. Python adds LC_CTYPE to its own in the C locale."""
    try:
        given = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environ)
    had_locale = any(entry.startswith(b"LC_CTYPE=") for entry in given)
    return {name: value for name, value in os.environ.items() if had_locale or name != "LC_CTYPE"}


def for_target(environment: dict[str, str], logs: Path, probes: Probes) -> dict[str, str]:
    library, boot = built_file("liblongpole-preload.so"), Path(__file__).with_name("boot")
    if ":" in f"{library}{boot}":
        raise Error(f"{library}: a path with a colon cannot be preloaded. Install it elsewhere.")
    runtimes = {name: built_file(f"liblongpole-{name}.so") for name in probes.runtimes}
    preloaded, searched = [library, *filter(None, [runtimes.get("mpi")])], [built_file("roctx")]
    if " " in str(library):  # The loader splits LD_PRELOAD at spaces, but not its search path.
        preloaded, searched = [Path(path.name) for path in preloaded], [*searched, library.parent]
    first: dict[str, Sequence[object]] = {
        "PYTHONPATH": [boot],
        "LD_PRELOAD": [*preloaded, *([_libomp()] if probes.swap_libgomp else [])],
        "LD_LIBRARY_PATH": searched,
        # AddressSanitizer otherwise refuses to start unless it is the first library.
        "ASAN_OPTIONS": ["verify_asan_link_order=0"],
    }
    # OpenMP takes only the first tool that it finds, and that should be the user's own.
    last = {
        variable: runtimes[name] for name, variable in _LOADED_THROUGH.items() if name in runtimes
    }
    return (
        {"NVTX_INJECTION64_PATH": str(library)}
        | environment
        | {name: _join(*paths, environment.get(name)) for name, paths in first.items()}
        | {name: _join(environment.get(name), path) for name, path in last.items()}
        | ({"LONGPOLE_PMC": probes.counters} if probes.counters else {})
        | {"LONGPOLE_LOGS": str(logs), "LONGPOLE_PROBE": str(built_file("_longpole_probe.abi3.so"))}
    )


def _libomp() -> str:
    import ctypes.util

    if not (name := ctypes.util.find_library("omp")):
        raise Error("--swap-libgomp needs LLVM's libomp. Install it: Debian's package is libomp5.")
    return name


def _join(*parts: object) -> str:
    return ":".join(str(part) for part in parts if part)


def _is_secret(name: str, value: str) -> bool:
    return name != "OLDPWD" and bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))


def without_secrets(environment: dict[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in environment.items() if not _is_secret(name, value)}
    return {name: value for name, value in kept.items() if redact(value, environment) == value}


def redact_command(command: str, environment: dict[str, str]) -> str:
    """A descendant may have secrets that we never saw, so flags that name one lose their values."""
    return _SECRET_FLAG.sub(r"\1…", redact(command, environment))


def redact(text: str, environment: dict[str, str]) -> str:
    """Take the values of secret variables out of a text, such as a command line."""
    for name, value in environment.items():
        if len(value) >= _SHORTEST_SECRET and value in text and _is_secret(name, value):
            text = text.replace(value, f"${name}")
    return text
