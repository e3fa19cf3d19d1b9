"""The calls with which a program asks whether something has come, and those that deliver it."""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np

from longpole.columns.dtypes import I64, U8, Bool
from longpole.model import events
from longpole.model.derived import once_per_trace
from longpole.model.events import Label
from longpole.model.trace import Trace


class News(enum.IntEnum):
    """What is asked for. A look is answered only by a delivery of the same sort."""

    NONE = 0
    FUTURE = enum.auto()
    EVENT = enum.auto()
    ITEM = enum.auto()
    THREAD_END = enum.auto()
    JOBLIB_BATCH = enum.auto()
    MPI_TASK = enum.auto()
    SHARED_EVENT = enum.auto()
    SHARED_ITEM = enum.auto()
    PROCESS_END = enum.auto()
    MESSAGE = enum.auto()


FROM_OTHER_PROCESSES = News.SHARED_EVENT, News.SHARED_ITEM, News.PROCESS_END
OF_LIBRARIES = News.JOBLIB_BATCH, News.MPI_TASK
"""Only a library's own loop asks for these, and that does nothing but wait for them."""

_Calls = dict[tuple[str, News], str]
"""By the end of a file's path, which is empty for a built-in: the names of its functions."""

_LOOKS: _Calls = {
    ("concurrent/futures/_base.py", News.FUTURE): "Future.done Future.running",
    ("threading.py", News.EVENT): "Event.is_set",
    ("threading.py", News.THREAD_END): "Thread.is_alive active_count",
    ("queue.py", News.ITEM): "Queue.empty Queue.qsize Queue.get",
    ("", News.ITEM): "SimpleQueue.empty SimpleQueue.qsize SimpleQueue.get_nowait",
    ("multiprocessing/synchronize.py", News.SHARED_EVENT): "Event.is_set",
    ("multiprocessing/connection.py", News.SHARED_ITEM): "_ConnectionBase.poll",
    ("multiprocessing/queues.py", News.SHARED_ITEM): "Queue.empty Queue.qsize Queue.get",
    ("multiprocessing/process.py", News.PROCESS_END): "BaseProcess.is_alive BaseProcess.exitcode",
    ("subprocess.py", News.PROCESS_END): "Popen.poll",
    ("joblib/parallel.py", News.JOBLIB_BATCH): "Parallel._wait_retrieval",
    ("mpi4py/futures/_core.py", News.MPI_TASK): "Backoff.sleep",
}
_DELIVERIES: _Calls = {
    ("concurrent/futures/_base.py", News.FUTURE): "Future.set_result Future.set_exception",
    ("threading.py", News.EVENT): "Event.set",
    ("queue.py", News.ITEM): "Queue.put",
    ("", News.ITEM): "SimpleQueue.put SimpleQueue.put_nowait",
    ("multiprocessing/synchronize.py", News.SHARED_EVENT): "Event.set",
    ("multiprocessing/connection.py", News.SHARED_ITEM): "Connection._send_bytes",
    ("joblib/parallel.py", News.JOBLIB_BATCH): "BatchCompletionCallBack.__call__",
    ("mpi4py/futures/_core.py", News.MPI_TASK): "Pool.push Pool.done",
}
_MPI_LOOKS = "MPI_Iprobe", "MPI_Improbe", "MPI_Test"


class _ByLabel(NamedTuple):
    sleeps: Bool
    looks: U8
    deliveries: U8


def is_sleep(label: Label) -> bool:
    return label.name == "time.sleep" and label.category in (events.PYTHON_C, events.SAMPLED)


def sleeps(trace: Trace) -> Bool:
    """By label."""
    return _of(trace).sleeps


def sleep_spans(trace: Trace) -> I64:
    is_chosen = sleeps(trace)
    return np.flatnonzero(is_chosen[trace.spans.label] if is_chosen.any() else ())


def only_passes_output_on(trace: Trace) -> Bool:
    """By track. A notebook's kernel sends what was printed after a delay, and nobody polls for that."""
    return np.array([track.name == "IOPub" for track in trace.tracks], bool)


def looks(trace: Trace) -> U8:
    """By label: the `News` that it asks for. Of MPI's calls, only those that found it are recorded."""
    return _of(trace).looks


def deliveries(trace: Trace) -> U8:
    """By label: the `News` that it delivers."""
    return _of(trace).deliveries


@once_per_trace
def _of(trace: Trace) -> _ByLabel:
    asks = _by_label(trace, _LOOKS)
    asks[trace.labels_where(_is_mpi_look)] = News.MESSAGE
    return _ByLabel(trace.labels_where(is_sleep), asks, _by_label(trace, _DELIVERIES))


def _is_mpi_look(label: Label) -> bool:
    return label.category == events.MPI and label.name.startswith(_MPI_LOOKS)


def _by_label(trace: Trace, calls: _Calls) -> U8:
    names = {name for own in calls.values() for name in own.split()}
    found = np.zeros(len(trace.labels), np.uint8)
    for index, label in enumerate(trace.labels):
        if label.name in names:
            for (file, news), own in calls.items():
                if label.name in own.split() and _is_in(label, file):
                    found[index] = news
    return found


def _is_in(label: Label, file: str) -> bool:
    return label.file.endswith(f"/{file}") if file else label.category == events.PYTHON_C


def command_numbers(trace: Trace) -> I64:
    """By process: a number that those with the same command line share."""
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(each.command, len(numbers)) for each in trace.processes])
