"""Packages: a folder whose index.yaml lists the databases of one run."""

from __future__ import annotations

import glob
from pathlib import Path

import yaml

from longpole.errors import Error
from longpole.formats.files import atomic_output, open_input
from longpole.formats.sniff import Sniff

INDEX = "index.yaml"


def recognises(file: Sniff) -> bool:
    return not file.tables and b"rocprofiler-sdk" in file.text and b"rocpd" in file.text


def listed_files(index: Path) -> list[Path]:
    files = []
    for name in _listed_names(index):
        literal = index.parent / name
        pattern = name if name.startswith("/") else f"{glob.escape(str(index.parent))}/{name}"
        found = [literal] if literal.exists() else sorted(map(Path, glob.glob(pattern)))
        if not found:
            raise Error(f"{index}: lists {name}, which is missing. Copy the whole package.")
        files += found
    return files


def _listed_names(index: Path) -> list[str]:
    try:
        with open_input(index) as file:
            names = yaml.safe_load(file.read())["rocprofiler-sdk"]["rocpd"]["files"]
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise Error(f"{index}: not valid YAML ({cause}). Name the databases instead.") from None
    except (KeyError, TypeError):
        names = None
    names = [names] if isinstance(names, str) else names
    if not names or not isinstance(names, list) or not all(isinstance(n, str) for n in names):
        raise Error(
            f"{index}: no files are listed under rocprofiler-sdk, rocpd, files. "
            "Name the databases instead."
        )
    return names


def write_index(folder: Path, names: list[str]) -> None:
    listing = {"rocpd_package_version": "1.0", "path": ".", "files": names}
    with atomic_output(folder / INDEX) as scratch:
        scratch.write_text(yaml.safe_dump({"rocprofiler-sdk": {"rocpd": listing}}, sort_keys=False))
