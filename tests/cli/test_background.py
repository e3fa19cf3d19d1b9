"""Work on another core ends with the block that started it."""

import threading

import numpy as np
import pytest

from longpole.cli.background import meanwhile


def test_the_result_and_the_error_reach_the_caller():
    with meanwhile(threading.get_ident) as result:
        assert result() != threading.get_ident()
    with meanwhile(lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()


# A thread's SystemExit is silent, except under pytest.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_endless_work_is_stopped_when_the_block_fails(failure):
    threads, began = [], threading.Event()

    def endless():
        threads.append(threading.current_thread())
        began.set()
        while True:
            np.unique(np.arange(100_000))

    def fail():
        began.wait()
        raise failure

    with pytest.raises(failure), meanwhile(endless):
        fail()
    assert not threads[0].is_alive()
