"""The classes of AMD's `roctx.context_decorators`. Each works as a decorator or in `with`."""

from __future__ import annotations

from contextlib import ContextDecorator

from longpole import roctx

__all__ = ["RoctxProfiler", "RoctxRange"]


class RoctxRange(ContextDecorator):
    def __init__(self, msg: str | None = None) -> None:
        self.msg = msg

    def __enter__(self) -> RoctxRange:
        if self.msg is not None:
            roctx.rangePush(self.msg)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.msg is not None:
            roctx.rangePop()


class RoctxProfiler(ContextDecorator):
    """Resumes recording on entry, and pauses it on exit."""

    def __init__(self, tid: int = 0) -> None:
        self.tid = tid

    def __enter__(self) -> RoctxProfiler:
        roctx.profilerResume(self.tid)
        return self

    def __exit__(self, *exception: object) -> None:
        roctx.profilerPause(self.tid)
