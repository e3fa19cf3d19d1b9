"""Greenlets have stacks of their own, and gevent's are followed as tasks."""

import math

import pytest

import longpole
from longpole.runtimes import cpython
from support.premises import ON_TIME, program, ranges_on_time
from support.traces import spans_of
from support.unsampled import record

MS = 1_000_000
pytest.importorskip("gevent")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    source = """
        import gevent, gevent.queue, time, longpole

        def crunch(): time.sleep(0.1)
        def slow_db(): gevent.sleep(0.3)
        def cache():
            gevent.sleep(0.1)
            delays.append(time.monotonic() - began - 0.1)

        def busy():
            for _ in range(3):
                gevent.sleep(0.001)
                crunch()

        def idle():
            for _ in range(3):
                gevent.sleep(0.001)

        def request(wait):
            with longpole.region("request"):
                wait()

        def heartbeat():
            while True:
                gevent.sleep(0.01)

        with longpole.region("computing"):
            gevent.joinall([gevent.spawn(busy), gevent.spawn(idle)])
        gevent.spawn(heartbeat)
        for name in on_time("waiting", 0.3):
            with longpole.region(name):
                began = time.monotonic()
                gevent.joinall([gevent.spawn(request, slow_db), gevent.spawn(request, cache)])
    """
    folder = tmp_path_factory.mktemp("scenes")
    return record(folder, program(ON_TIME, source))


@pytest.fixture
def scenes(recording):
    return recording.trace


def test_a_greenlets_calls_are_not_inside_anothers(scenes):
    assert [span.parent for span in spans_of(scenes, "crunch")] == ["busy"] * 3


def test_a_greenlet_that_only_sleeps_is_not_the_long_pole(scenes):
    rows = longpole.critical_path(scenes, marker="computing").rows
    assert next(row for row in rows if row.name == "busy").inclusive_ns > 300 * MS
    assert longpole.whatif(scenes, {"idle": math.inf}, marker="computing").predicted_ns > 300 * MS


def test_a_greenlets_sleep_is_its_own_and_a_join_needs_them_all(scenes, recording):
    waiting = ranges_on_time(recording.stdout)["waiting"]
    assert longpole.critical_path(scenes, marker=waiting).long_pole.name == "slow_db"
    prediction = longpole.whatif(scenes, {"slow_db": math.inf}, marker=waiting)
    assert 95 * MS < prediction.predicted_ns < prediction.measured_ns - 100 * MS


def test_the_slowest_request_among_greenlets(scenes):
    assert longpole.critical_path(scenes, marker="request", slowest=1).long_pole.name == "slow_db"


def test_a_programs_own_trace_function_is_still_called(tmp_path):
    source = """
        import greenlet, threading

        def run():
            events = []
            previous = greenlet.settrace(lambda event, pair: (events.append(event), previous and previous(event, pair)))
            print(greenlet.greenlet(lambda: 7).switch(), events)
        thread = threading.Thread(target=run)
        thread.start()
    """
    assert record(tmp_path, source).stdout == "7 ['switch', 'switch']\n"


def test_a_switch_out_of_hot_code_hides_no_call_of_another_greenlet(tmp_path):
    """Before Python 3.12, `hot` runs without the hook that hears of built-ins, and `cold` needs it."""
    source = """
        import greenlet, os

        def tiny(n):
            if n % 20_000 == 19_999:
                other.switch()

        def hot():
            for n in range(200_000):
                tiny(n)

        def cold():
            while True:
                os.getppid()
                first.switch()

        first, other = greenlet.greenlet(hot), greenlet.greenlet(cold)
        first.switch()
    """
    trace = record(tmp_path, source).trace
    assert [span.parent for span in spans_of(trace, "posix.getppid")] == ["cold"] * 10
    assert {span.parent for span in spans_of(trace, "tiny")} == {"hot"}
    assert not any(map(cpython.is_slowed_by_tracing, trace.processes))
