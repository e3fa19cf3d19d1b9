"""The target's environment: what we add to it, and what of it may be stored."""

from __future__ import annotations

import os
import re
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


def inherited() -> dict[str, str]:
    """The environment as we were given it. Python adds LC_CTYPE to its own in the C locale."""
    try:
        given = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environ)
    had_locale = any(entry.startswith(b"LC_CTYPE=") for entry in given)
    return {name: value for name, value in os.environ.items() if had_locale or name != "LC_CTYPE"}


def for_target(environment: dict[str, str], logs: Path) -> dict[str, str]:
    library, boot = built_file("liblongpole-preload.so"), Path(__file__).with_name("boot")
    roctx = built_file("roctx")
    if ":" in f"{library}{boot}":
        raise Error(f"{library}: a path with a colon cannot be preloaded. Install it elsewhere.")
    added = {"PYTHONPATH": str(boot), "LD_PRELOAD": str(library), "LD_LIBRARY_PATH": str(roctx)}
    if " " in str(library):  # The loader splits LD_PRELOAD at spaces, but not its search path.
        added |= {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": f"{roctx}:{library.parent}"}
    return (
        {"NVTX_INJECTION64_PATH": str(library)}
        | environment
        | {name: _join(path, environment.get(name), ":") for name, path in added.items()}
        | {
            "LONGPOLE_LOGS": str(logs.resolve()),
            "LONGPOLE_PROBE": str(built_file("_longpole_probe.abi3.so")),
            # AddressSanitizer otherwise refuses to start unless it is the first library.
            "ASAN_OPTIONS": _join("verify_asan_link_order=0", environment.get("ASAN_OPTIONS"), ":"),
        }
    )


def _join(ours: str, theirs: str | None, separator: str) -> str:
    return f"{ours}{separator}{theirs}" if theirs else ours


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
