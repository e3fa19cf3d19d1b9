"""Ranges and instants that a program names itself. This runs in the target, so it imports little."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing typing would take longer than all the rest of `import longpole`.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

# `longpole run` loads the probe before any of the program's code.
probe: Any = sys.modules.get("_longpole_probe")


def load_probe() -> Any:
    """For what needs the probe when nothing has loaded it."""
    global probe
    if probe is None:
        import importlib

        probe = sys.modules["_longpole_probe"] = importlib.import_module(
            "longpole.native._longpole_probe"
        )
    return probe


def mark(name: str) -> None:
    """Record an instant."""
    if probe is not None:
        probe.mark(name)


class region:
    """Record a named range, as a `with` block or as a function's decorator."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        if probe is not None:
            probe.begin(self, self.name)

    def __exit__(self, *exception: object) -> None:
        if probe is not None:
            probe.end(self)

    def __call__(self, function: Function) -> Function:
        import functools
        import inspect

        name = self.name

        def call(*args: Any, **kwargs: Any) -> Any:
            with region(name):
                return function(*args, **kwargs)

        # Calling either of these only makes an object. The range has to cover the running of it.
        async def run_coroutine(*args: Any, **kwargs: Any) -> Any:
            with region(name):
                return await function(*args, **kwargs)

        def run_generator(*args: Any, **kwargs: Any) -> Any:
            with region(name):
                return (yield from function(*args, **kwargs))

        wrapper = call
        if inspect.iscoroutinefunction(function):
            wrapper = run_coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = run_generator
        return functools.wraps(function)(wrapper)  # type: ignore[return-value]
