"""Work on another core that is dropped at once when its answer is no longer wanted."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


@contextlib.contextmanager
def meanwhile(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start it, and yield how to wait for its result. It does not outlive the block.

    An executor would hold up Ctrl-C until the work was done. A daemon thread would abort the
    process if Python shut down while the thread was in NumPy's C++.
    """
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    thread = threading.Thread(target=run)
    try:
        thread.start()
        yield future.result
    finally:
        if thread.ident and not future.done():
            # It arrives when the current native call returns, as Ctrl-C does on the main thread.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit)
            )
            thread.join()
