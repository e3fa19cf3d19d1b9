"""Doing the work that follows a run in a child process.

Reading, writing and analysing a recording can take more memory than there is, and that may kill
the process that does it. The launcher itself stays small, so it lives to say what happened and to
exit as the program did. It also stays at one thread for the next pass, as supervisor.py needs.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from longpole import memory
from longpole.errors import Error, as_bug

_PR_SET_PDEATHSIG = 1
_DONE, _FAILED, _OUT_OF_MEMORY = 0, 100, 101
"""The child's exit statuses. Any other is that of a library which gave up."""
_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000
"""Finishing makes many objects that last and hardly any cycles, so looking for those is mostly in vain."""


def run_in_child(work: Callable[[], None]) -> None:
    """Any failure is raised as an Error. Threads that the work leaves running end with the child."""
    kills_before = memory.kills_so_far()
    code, message = _fork_and_wait(work)
    if code == _DONE:
        return
    if code == _FAILED:
        raise Error(message)
    limit = memory.limit()
    was_killed_for_memory = code == -signal.SIGKILL and memory.kills_so_far() > kills_before
    if code == _OUT_OF_MEMORY or was_killed_for_memory:
        raise Error(f"out of memory while finishing{f' ({limit})' if limit else ''}.")
    ending = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
    if limit and code != -signal.SIGKILL:
        raise Error(f"finishing ended with {ending}, most likely out of memory ({limit}).")
    raise Error(f"finishing ended with {ending}.")


def _fork_and_wait(work: Callable[[], None]) -> tuple[int, str]:
    """The child's exit status, or minus its signal, and the message that it left."""
    with contextlib.ExitStack() as stack:
        # Were SIGCHLD ignored, the kernel would discard the child's exit status.
        stack.callback(signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, signal.SIG_DFL))
        # Ctrl-C must wait until each side is ready for it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        read_end, write_end = os.pipe()
        pipe = stack.enter_context(open(read_end, errors="surrogateescape"))
        try:
            launcher, child = os.getpid(), os.fork()
            if child == 0:
                _be_child(work, launcher, write_end)
        except OSError as error:
            raise Error(f"cannot start a process to finish: {error.strerror}.") from None
        finally:
            os.close(write_end)
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            message = pipe.read()
        except KeyboardInterrupt:
            os.kill(child, signal.SIGTERM)
            raise
        finally:
            status = os.waitpid(child, 0)[1]
    return os.waitstatus_to_exitcode(status), message


def _be_child(work: Callable[[], None], launcher: int, pipe: int) -> NoReturn:
    status = _OUT_OF_MEMORY  # Nothing else can make the handling of an exception fail.
    try:
        status, message = _attempt(work, launcher)
        with open(pipe, "w", errors="surrogateescape") as file:
            file.write(message)
    finally:
        os._exit(status)


def _attempt(work: Callable[[], None], launcher: int) -> tuple[int, str]:
    try:
        obey(launcher)
        # We use no BLAS, and its threads would reserve hundreds of megabytes.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        memory.reuse_what_is_freed()
        work()
        sys.stderr.flush()
    except BrokenPipeError:
        pass
    except KeyboardInterrupt:
        return _FAILED, "interrupted."
    except Exception as error:
        if memory.caused(error):
            return _OUT_OF_MEMORY, ""
        if isinstance(error, Error):
            return _FAILED, str(error)
        if isinstance(error, OSError):
            return _FAILED, f"{error.filename or 'the output'}: {error.strerror or error}."
        if os.environ.get("LONGPOLE_TRACEBACK"):
            sys.excepthook(*sys.exc_info())
        return _FAILED, str(as_bug(error))
    return _DONE, ""


def obey(parent: int) -> None:
    """Die with the parent, and leave Ctrl-C to it: it passes that on as SIGTERM, just once."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        raise KeyboardInterrupt
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
