"""Where the compiled parts of the package are."""

from pathlib import Path

from longpole.errors import Error


def built_file(name: str) -> Path:
    # An editable install keeps sources and build products apart, so there may be two folders.
    for folder in __path__:
        if (path := Path(folder, name)).exists():
            return path
    raise Error(f"{name} is missing from this installation. Reinstall longpole with pip.")
