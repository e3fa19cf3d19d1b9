"""Loops of naps in a recording that kept only windows. Times are in ms, and worked out by hand.

All is seen until 22. Then there is a window of 1 in every 20, and a last one from 401 to 411.
"""

import pytest

import longpole
from longpole.model.events import Kind
from longpole.model.synchronisation import Awaited, Space
from support.recordings import WATCHED, Made
from support.thread_states import MS, doubt, path_ms, predicted_ms
from support.traces import US

GAPS = [((time + 2) * MS * US, (time + 21) * MS * US) for time in range(20, 400, 20)]
LATER = range(40 * MS, 400 * MS, 20 * MS)
"""Each window begins 1 after one of these."""
FLAG = Space.ADDRESS, 8


class Windowed(Made):
    def __init__(self, gaps=GAPS):
        super().__init__()
        self.facts = {"coverage": WATCHED, "gaps": gaps, "calls_until": 22 * MS * US}
        self.main = self.process(1, **self.facts)

    def child(self, pid=2, **more):
        return self.process(pid, ppid=1, **self.facts | more)

    def nap(self, start, length=4 * MS):
        self.blocked(
            self.main, start, start + length, "clock_nanosleep", Awaited.TIME, "main>pause"
        )

    def polls(self, look=None):
        """The main thread naps for 4 at a time. It has gone on to its report by the last window."""
        self.naps(self.main, 0, 24 * MS, 4 * MS)
        for time in range(0, 24 * MS, 4 * MS) if look else ():
            label = self.builder.label(Kind.CALL, "python", *look)
            self.builder.add_spans(
                track=self.main, label=label, start=time * US, end=(time + 1) * US
            )
            self.work(self.main, "time.sleep", time + 2, min(time + 3990, 22 * MS), "python_c")
        for time in LATER:
            self.nap(time)
        self.reports()

    def reports(self):
        self.runs(self.main, 400 * MS, 411 * MS, "main>report")
        self.exit(self.main, 411 * MS)

    def solves(self, track):
        """In every window but the last. It is last seen at 391."""
        self.runs(track, 0, 23 * MS, "solve")
        for time in LATER:
            self.runs(track, time + 500, time + 2500, "solve", period=500)
        self.runs(track, 390 * MS, 391 * MS)


@pytest.fixture
def made():
    return Windowed()


def assert_waits_for_solve(trace):
    """The last gap is filled with the report that follows it."""
    assert path_ms(trace) == {"solve": 382, "report": 29}
    assert predicted_ms(trace, solve=2) == 191 + 29


def test_it_waits_for_a_child_that_ends_in_the_gap_in_which_the_loop_does(made):
    made.polls()
    made.solves(child := made.child())
    made.exit(child, 391 * MS)
    assert_waits_for_solve(made.build())


def test_but_not_if_it_may_have_told_the_child_to_end(made):
    made.polls()
    made.signal(made.main, (Space.PIPE, 5), 389 * MS)
    made.solves(child := made.child())
    made.exit(child, 391 * MS)
    assert "fell between the windows" in doubt(made.build())


def test_a_thread_that_stops_there_may_have_been_told_by_a_flag(made):
    made.polls()
    made.solves(made.thread(made.main, 2))
    assert "thread 2 (in solve)" in doubt(made.build())


def test_unless_the_loop_was_seen_to_ask_for_it(made):
    made.polls(look=("Thread.is_alive", "/lib/threading.py"))
    made.solves(made.thread(made.main, 2))
    assert_waits_for_solve(made.build())


@pytest.mark.parametrize("early", ["loops", "works"])
def test_a_lone_nap_before_a_gap_is_taken_for_what_the_same_code_did_earlier(made, early):
    """The thread gives a signal in each gap, so no loop lasts from one window to the next."""
    for time in range(0, 20 * MS, 2 * MS):
        made.nap(time, 1000 if early == "works" else 1990)
        made.runs(
            made.main, time + (1000 if early == "works" else 1990), time + 2 * MS, "main>tick"
        )
    for time in 20 * MS, *LATER:
        made.nap(time)
        made.signal(made.main, FLAG, time + 15 * MS)
    made.reports()
    made.solves(made.thread(made.main, 2))
    if early == "loops":
        assert "slept in a loop" in doubt(made.build())
    else:
        assert longpole.critical_path(made.build()).long_pole.name == "clock_nanosleep"


def test_timeouts_on_both_sides_of_a_gap_are_one_wait(made):
    made.solves(worker := made.thread(made.main, 2))
    for time in [*range(0, 24 * MS, 4 * MS), *LATER]:
        made.wait(made.main, None, time, time + 4 * MS - 10)
    made.wait(made.main, FLAG, 388 * MS, 391 * MS)
    made.signal(worker, FLAG, 391 * MS)
    made.reports()
    assert_waits_for_solve(made.build())


def test_a_shells_children_in_gaps_sleep_as_that_command_did_before(made):
    for pid, time in enumerate(range(0, 400 * MS, 10 * MS), 10):
        child = made.child(pid, command="sleep 0.01")
        made.queues(child, time + 50, time + 100, waker=made.main)
        if time < 22 * MS or time % (20 * MS) == 0:
            made.naps(child, time + 100, time + 9900, 9800)
            made.blocked(made.main, time + 100, time + 9900, "wait4", Awaited.CHILD, waker=child)
        else:
            made.runs(child, time + 9890, time + 9900)
    made.reports()
    made.solves(child := made.child(command="solver"))
    made.exit(child, 391 * MS)
    assert_waits_for_solve(made.build())


def test_a_loop_is_one_wait_though_calls_stopped_being_traced_in_it():
    """This recording has no gaps."""
    made = Windowed(gaps=[])
    made.naps(made.main, 0, 40 * MS, 2 * MS)
    for time in range(0, 22 * MS, 2 * MS):
        made.work(made.main, "time.sleep", time, time + 1990, "python_c")
    made.runs(made.main, 40 * MS, 50 * MS, "main>report")
    made.exit(made.main, 50 * MS)
    made.runs(made.thread(made.main, 2), 0, 39 * MS, "solve")
    assert predicted_ms(made.build(), solve=13) == 3 + 1 + 10


def test_a_worker_may_have_stopped_in_the_part_of_a_last_nap_that_is_in_a_gap(made):
    made.naps(made.main, 0, 24 * MS, 4 * MS)
    for time in LATER:
        made.nap(time)
    made.nap(389 * MS, 12 * MS + 100)
    made.runs(made.main, 401 * MS + 100, 411 * MS, "main>report")
    made.exit(made.main, 411 * MS)
    made.solves(made.child())
    assert "slept in a loop" in doubt(made.build())


@pytest.mark.parametrize("ends", ["by itself", "with the process"])
def test_a_helper_that_naps_until_a_gap_holds_no_change_up(made, ends):
    main, made.main = made.main, made.thread(made.main, 2)
    made.naps(made.main, 0, 24 * MS, 4 * MS)
    for time in LATER:
        made.nap(time)
    if ends == "by itself":
        made.runs(made.main, 390 * MS, 390 * MS + 10)
        made.signal(made.main, (Space.THREAD_END, 2), 390 * MS + 10)
    made.solves(main)
    made.exit(main, 391 * MS)
    assert predicted_ms(made.build(), solve=2) == pytest.approx(391 / 2, abs=1)


def test_a_gain_that_naps_in_doubt_stand_in_the_way_of_is_in_doubt_too(made):
    """The main thread's last wait is seen, but not that its naps were for the same thread."""
    made.polls()
    made.solves(worker := made.thread(made.main, 2))
    made.wait(made.main, FLAG, 390 * MS, 391 * MS)
    made.signal(worker, FLAG, 391 * MS)
    verdict = longpole.critical_path(made.build()).verdict
    assert "largest on the path is solve" in verdict
    assert "The trace does not say which" in verdict
