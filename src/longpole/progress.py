"""Showing on a terminal what is being done, once it has taken a second.

Work only notes where it is. A thread draws that, so a long call into NumPy or C needs no help.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from longpole.errors import printable

_QUIET_SECONDS, _FRAME_SECONDS = 1.0, 0.1
_stages: list[Stage] = []
_shown_from: float | None = None


class Stage:
    """Add to `done` as the work goes on, if it has a `total`."""

    def __init__(self, title: str, total: int | None) -> None:
        self.title, self.total, self.done = title, total, 0


def enable() -> None:
    """For the command line alone. A library has no business with its caller's terminal."""
    global _shown_from
    _shown_from = time.monotonic() + _QUIET_SECONDS if sys.stderr and sys.stderr.isatty() else None


@contextlib.contextmanager
def stage(title: str, total: int | None = None) -> Iterator[Stage]:
    """Stages nest, and the innermost shows. Print nothing inside one. It is a decorator too."""
    own, over = Stage(title, total), threading.Event()
    if _shown_from is None or threading.current_thread() is not threading.main_thread():
        yield own
        return
    drawing = None if _stages else threading.Thread(target=_draw, args=(_shown_from, over))
    _stages.append(own)
    try:
        if drawing:
            drawing.start()
        yield own
    finally:
        over.set()
        if drawing and drawing.is_alive():
            drawing.join()
        _stages.pop()


def _draw(shown_from: float, over: threading.Event) -> None:
    if over.wait(max(_FRAME_SECONDS, shown_from - time.monotonic())):
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
    console = Console(stderr=True)
    with progress.Progress(
        *columns,
        progress.TaskProgressColumn(),
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        while not over.is_set():
            for now in _stages[-1:]:
                task = bar.add_task(printable(now.title), total=now.total, completed=now.done)
                over.wait(_FRAME_SECONDS)
                bar.remove_task(task)
