"""The rules that find who woke a thread from its states, each on the smallest recording that shows it.

The expected times are worked out by hand. They are in ms here.
"""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import longpole
from longpole.graph.threads.candidates import ran_during
from longpole.graph.threads.stretches import Stretches
from longpole.model.events import UNFINISHED
from longpole.model.synchronisation import Awaited, Space, Waking
from longpole.model.system import Coverage
from support.recordings import WATCHED, Made
from support.thread_states import MS, doubt, path_ms, predicted_ms, threads


@pytest.fixture
def made():
    return Made()


def waits_for_worker(made, main, worker, **block):
    """The main thread prepares for 20 ms, is blocked until the worker's 80 ms are up, and reports."""
    made.runs(main, 0, 20 * MS, "main>prepare")
    made.blocked(main, 20 * MS, 80 * MS, "futex", **{"awaited": Awaited.THREAD} | block)
    made.runs(main, 80 * MS, 100 * MS, "main>report")
    made.exit(main, 100 * MS)
    made.runs(worker, 0, 80 * MS, "solve")


def test_the_kernels_waker_is_followed_past_a_busy_bystander(made):
    main, worker, bystander = threads(made, 3, WATCHED | Coverage.WAKERS)
    waits_for_worker(made, main, worker, waker=worker)
    made.runs(bystander, 0, 100 * MS, "other")
    trace = made.build()
    assert path_ms(trace) == {"solve": 80, "report": 20}
    assert longpole.critical_path(trace).evidence["inferred"] == 0
    assert predicted_ms(trace, solve=2) == 60
    assert predicted_ms(trace, solve=math.inf) == 40
    assert predicted_ms(trace, prepare=math.inf, other=math.inf) == 100


def test_the_only_thread_that_ran_is_the_inferred_waker(made):
    main, worker, idle = threads(made, 3)
    waits_for_worker(made, main, worker)
    made.runs(idle, 0, 30 * MS, "other")
    made.blocked(idle, 30 * MS, 100 * MS, "futex", Awaited.THREAD)
    trace = made.build()
    assert path_ms(trace) == {"solve": 80, "report": 20}
    assert longpole.critical_path(trace).evidence["inferred"] == 80e6


def test_several_candidates_withhold_the_verdict_and_are_named(made):
    main, worker, bystander = threads(made, 3)
    waits_for_worker(made, main, worker)
    made.runs(bystander, 0, 100 * MS, "other")
    trace = made.build()
    assert path_ms(trace) == {"prepare": 20, "unexplained wait": 60, "report": 20}
    message = doubt(trace)
    assert "thread 2 (in solve)" in message
    assert "thread 3 (in other)" in message
    assert "as root" in message


def test_a_brief_wait_in_doubt_withholds_it_if_the_path_before_would_be_another(made):
    main, worker, bystander = threads(made, 3)
    made.runs(main, 0, 90 * MS, "main>prepare")
    made.blocked(main, 90 * MS, 92 * MS, "futex", Awaited.THREAD)
    made.runs(main, 92 * MS, 100 * MS, "main>report")
    made.exit(main, 100 * MS)
    made.runs(worker, 0, 92 * MS, "solve")
    made.runs(bystander, 0, 100 * MS, "other")
    assert "blocked for 2.00 ms" in doubt(made.build())


@pytest.mark.parametrize(("first", "others"), [(5, "other"), (90, "main>solve")])
def test_a_doubt_that_cannot_change_the_long_pole_does_not(made, first, others):
    """It is early in the run, or else all the candidates do the same."""
    main, *workers = threads(made, 3)
    made.runs(main, 0, first * MS, "main>solve")
    made.blocked(main, first * MS, (first + 2) * MS, "futex", Awaited.THREAD)
    made.runs(main, (first + 2) * MS, 100 * MS, "main>solve")
    made.exit(main, 100 * MS)
    for worker in workers:
        made.runs(worker, 0, (first + 2) * MS, others)
    assert longpole.critical_path(made.build()).long_pole.name == "solve"


def test_a_pool_of_like_threads_is_one_candidate(made):
    main, *workers = threads(made, 3)
    waits_for_worker(made, main, workers[0])
    made.runs(workers[1], 0, 78 * MS, "solve")
    trace = made.build()
    assert path_ms(trace) == {"solve": 80, "report": 20}
    assert longpole.critical_path(trace).long_pole.name == "solve"


def test_a_private_futex_rules_out_other_processes(made):
    main, worker = threads(made, 2)
    waits_for_worker(made, main, worker)
    made.runs(made.process(9, ppid=1, coverage=WATCHED), 0, 90 * MS, "other")
    assert path_ms(made.build()) == {"solve": 80, "report": 20}


def test_a_pipe_rules_out_all_but_its_other_end(made):
    main, bystander = threads(made, 2)
    writer = made.process(9, ppid=1, coverage=WATCHED)
    waits_for_worker(made, main, writer, awaited=Awaited.PEER, peer=writer)
    made.runs(bystander, 0, 100 * MS, "other")
    assert path_ms(made.build()) == {"solve": 80, "report": 20}


def test_a_wait_for_a_child_goes_to_the_one_that_ended(made):
    (main,) = threads(made, 1)
    ended, going_on = (made.process(pid, ppid=1, coverage=WATCHED) for pid in (8, 9))
    waits_for_worker(made, main, ended, awaited=Awaited.CHILD)
    made.runs(going_on, 0, 95 * MS, "other")
    assert path_ms(made.build()) == {"solve": 80, "report": 20}


@pytest.mark.parametrize(
    "block",
    [
        {"awaited": Awaited.DEVICE},
        {"awaited": Awaited.TIME},
        {"awaited": Awaited.OUTSIDE},
        {"awaited": Awaited.THREAD, "waking": Waking.TIMED_OUT},
        {"awaited": Awaited.ANYTHING, "waking": Waking.FROM_OUTSIDE},
    ],
)
def test_a_busy_bystander_does_not_get_what_no_thread_ended(made, block):
    main, bystander = threads(made, 2)
    waits_for_worker(made, main, bystander, **block)
    trace = made.build()
    assert path_ms(trace) == {"prepare": 20, "futex": 60, "report": 20}
    assert longpole.critical_path(trace).long_pole.name == "futex"


def test_a_poll_may_have_been_ended_from_outside_so_one_candidate_is_not_enough(made):
    main, worker = threads(made, 2)
    waits_for_worker(made, main, worker, awaited=Awaited.ANYTHING)
    made.runs(worker, 80 * MS, 90 * MS, "solve")
    assert "thread 2 (in solve)" in doubt(made.build())


def test_it_is_enough_if_that_one_stopped_at_the_very_moment(made):
    main, worker = threads(made, 2)
    waits_for_worker(made, main, worker, awaited=Awaited.ANYTHING)
    assert path_ms(made.build()) == {"solve": 80, "report": 20}


def test_a_lock_between_processes_goes_to_the_one_other_process_that_ran(made):
    (main,) = threads(made, 1)
    holder = made.process(9, ppid=1, coverage=WATCHED)
    waits_for_worker(made, main, holder, awaited=Awaited.PROCESS)
    made.runs(holder, 80 * MS, 90 * MS, "solve")
    assert path_ms(made.build()) == {"solve": 80, "report": 20}


def test_a_probed_wait_without_a_signal_gets_the_kernels_waker(made):
    main, worker = threads(made, 2, WATCHED | Coverage.WAKERS)
    waits_for_worker(made, main, worker, waker=worker)
    made.wait(main, (Space.ADDRESS, 8), 20 * MS, 80 * MS)
    assert path_ms(made.build()) == {"solve": 80, "report": 20}


def test_brief_blocks_whose_call_was_missed_take_that_of_a_brief_neighbour(made):
    main, bystander = threads(made, 2)
    for time in range(0, 40 * MS, 2 * MS):
        made.runs(main, time, time + MS // 2)
        looks = {
            2 * MS: ("fdatasync", Awaited.DEVICE, "main>commit"),
            30 * MS: ("fdatasync", Awaited.DEVICE),
        }
        seen = looks.get(time, ())
        made.blocked(main, time + MS // 2, time + 2 * MS, *seen)
    made.blocked(main, 40 * MS, 60 * MS, "clock_nanosleep", Awaited.TIME)
    made.exit(main, 60 * MS)
    made.runs(bystander, 0, 60 * MS, "other")
    path = path_ms(trace := made.build())
    assert (path["fdatasync"], path["clock_nanosleep"]) == (30, 20)
    assert predicted_ms(trace, commit=math.inf) == 30


def test_a_thread_that_the_exit_kills_holds_nothing_up(made):
    main, helper = threads(made, 2)
    made.runs(main, 0, 100 * MS, "main>solve")
    made.exit(main, 100 * MS)
    made.blocked(helper, 0, 100 * MS, "clock_nanosleep", Awaited.TIME)
    trace = made.build()
    assert path_ms(trace) == {"solve": 100}
    assert predicted_ms(trace, solve=4) == 25


def test_nor_does_one_that_is_ended_in_the_middle_of_a_call(made):
    """As Python ends its daemon threads, a moment before the process."""
    main, daemon = threads(made, 2)
    made.runs(main, 0, 100 * MS, "main>solve")
    made.exit(main, 100 * MS)
    made.runs(daemon, 0, 90 * MS)
    made.work(daemon, "monitor", 0, 89 * MS, flags=UNFINISHED)
    made.signal(daemon, (Space.THREAD_END, 2), 89 * MS)
    assert predicted_ms(made.build(), solve=4) == 25


def test_a_thread_starts_from_its_creator(made):
    main, starter, late = threads(made, 3, WATCHED | Coverage.WAKERS)
    made.runs(main, 0, 50 * MS, "main>other")
    made.blocked(main, 50 * MS, 100 * MS, "futex", Awaited.THREAD, waker=late)
    made.exit(main, 100 * MS)
    made.runs(starter, 0, 45 * MS, "prepare")
    made.queues(late, 40 * MS, 50 * MS, waker=starter)
    made.runs(late, 50 * MS, 100 * MS, "solve")
    assert path_ms(made.build()) == {"prepare": 40, "waiting for a core": 10, "solve": 50}


def test_an_idle_thread_that_is_the_last_of_its_process_to_go_is_not_the_cause(made):
    """It closes the process's files, and so the kernel names it as the waker."""
    coverage = WATCHED | Coverage.WAKERS
    parent, child = made.process(1, coverage=coverage), made.process(2, 1, coverage=coverage)
    idle = made.thread(child, 3)
    made.runs(child, 0, 80 * MS, "solve")
    made.blocked(idle, 0, 80 * MS, "futex", Awaited.THREAD)
    made.blocked(parent, 0, 81 * MS, "poll", waker=idle)
    made.runs(parent, 81 * MS, 100 * MS, "main>report")
    made.exit(parent, 100 * MS)
    assert path_ms(made.build()) == {"solve": 80, "thread wake-up": 1, "report": 19}


def test_a_thread_that_polls_last_saw_queued_still_wakes_its_joiner(made):
    main, worker = threads(made, 2, WATCHED & ~Coverage.SWITCHES)
    made.runs(main, 0, 20 * MS, "main>prepare")
    made.blocked(main, 20 * MS, 120 * MS, "futex", Awaited.THREAD)
    made.runs(main, 120 * MS, 140 * MS, "main>report")
    made.exit(main, 140 * MS)
    made.runs(worker, 0, 80 * MS, "solve")
    made.queues(worker, 80 * MS, 120 * MS)
    assert path_ms(made.build()) == {"solve": 80, "waiting for a core": 40, "report": 20}


def test_what_a_monitor_found_is_the_cause_of_its_wake_up(made):
    main, worker, monitor = threads(made, 3, WATCHED | Coverage.WAKERS)
    waits_for_worker(made, main, worker, waker=monitor)
    made.naps(monitor, 5, 100 * MS - 2000, 2 * MS)
    assert path_ms(made.build()) == {"solve": 80, "report": 20}


def test_a_main_thread_that_mostly_naps_is_no_monitor_to_its_own_threads(made):
    """As an MPI rank that sleeps, and then stops the library's two threads in turn."""
    main, first, second = threads(made, 3, WATCHED | Coverage.WAKERS)
    made.naps(main, 0, 80 * MS, 4 * MS)
    made.blocked(main, 80 * MS, 82 * MS, "futex", Awaited.THREAD, waker=first)
    made.runs(main, 82 * MS, 83 * MS, "main>stop")
    made.blocked(main, 83 * MS, 99 * MS, "futex", Awaited.THREAD, waker=second)
    made.runs(main, 99 * MS, 100 * MS, "main>stop")
    made.exit(main, 100 * MS)
    made.blocked(first, 0, 80 * MS, "epoll_wait", waker=main)
    made.runs(first, 80 * MS, 82 * MS, "close")
    made.blocked(second, 0, 83 * MS, "epoll_wait", waker=main)
    made.runs(second, 83 * MS, 99 * MS, "flush")
    assert path_ms(made.build()) == {"clock_nanosleep": 80, "close": 2, "stop": 2, "flush": 16}


def test_a_child_that_is_killed_and_reaped_waits_for_the_kill(made):
    (main,) = threads(made, 1, WATCHED | Coverage.WAKERS)
    child = made.process(9, ppid=1, coverage=WATCHED | Coverage.WAKERS)
    made.runs(main, 0, 79 * MS, "main>solve")
    made.signal(main, (Space.KILL, 9), 78 * MS)
    made.blocked(main, 79 * MS, 80 * MS, "wait4", Awaited.CHILD, waker=child)
    made.runs(main, 80 * MS, 100 * MS, "main>report")
    made.exit(main, 100 * MS)
    made.runs(child, 0, 80 * MS, "load")
    trace = made.build()
    assert path_ms(trace) == {"solve": 78, "load": 2, "report": 20}
    assert predicted_ms(trace, solve=2) == 61


@pytest.mark.parametrize(("joins_at", "is_withheld"), [(79_800, True), (70_000, False)])
def test_a_busy_thread_that_ends_as_it_is_joined_is_in_doubt(made, joins_at, is_withheld):
    main, helper = threads(made, 2)
    made.runs(main, 0, joins_at, "main>solve")
    made.wait(main, (Space.THREAD_END, 2), joins_at, 80 * MS, "thread join")
    made.blocked(main, joins_at, 80 * MS)
    made.runs(main, 80 * MS, 100 * MS, "main>report")
    made.exit(main, 100 * MS)
    made.runs(helper, 0, 80 * MS, "refresh")
    made.signal(helper, (Space.THREAD_END, 2), 80 * MS)
    assert (longpole.critical_path(made.build()).verdict is None) == is_withheld


TIMES = st.lists(st.integers(0, 60), max_size=8, unique=True).map(sorted)


@given(st.lists(TIMES, min_size=1, max_size=4), st.data())
def test_the_threads_that_ran_in_a_window_are_those_that_a_plain_search_finds(edges, data):
    runs = [
        (t, a, b) for t, own in enumerate(edges) for a, b in zip(own[::2], own[1::2], strict=False)
    ]
    window = st.tuples(st.integers(0, len(edges) - 1), st.integers(0, 60), st.integers(1, 30))
    windows = [(t, a, a + n) for t, a, n in data.draw(st.lists(window, max_size=5))]

    def table(rows):
        track, start, end = np.array(rows, np.int64).reshape(-1, 3).T
        return Stretches.of(track=track, start=start, end=end)

    group = np.arange(len(edges)) % 2
    found = ran_during(table(runs), group, table(windows), group[table(windows).track])
    expected = {
        (index, track): min(end, last)
        for index, (own, first, last) in enumerate(windows)
        for track, start, end in runs
        if track != own and group[track] == group[own] and start < last and end > first
    }
    keys = zip(found.window.tolist(), found.track.tolist(), strict=True)
    assert dict(zip(keys, found.time.tolist(), strict=True)) == expected


def test_a_parent_waits_for_the_thread_that_ended_its_child_and_not_for_the_last_to_die(made):
    known = WATCHED | Coverage.WAKERS
    parent, child = made.process(1, coverage=known), made.process(5, ppid=1, coverage=known)
    idle = made.thread(child, 6)
    made.blocked(parent, 0, 90 * MS, "wait4", Awaited.CHILD, waker=idle)
    made.runs(parent, 90 * MS, 100 * MS, "main>report")
    made.exit(parent, 100 * MS)
    made.work(child, "serve", 0, 80 * MS)
    made.work(child, "stop", 80 * MS, 89 * MS)
    made.runs(child, 0, 89 * MS)
    made.work(idle, "semaphore wait", 0, 89 * MS, "wait", flags=UNFINISHED)
    made.blocked(idle, 0, 89 * MS, "futex", Awaited.THREAD)
    assert path_ms(made.build())["serve"] == 80


@pytest.mark.parametrize("overlap", [0, 700])
def test_a_polled_block_that_seems_to_begin_in_a_wait_leaves_the_wait_its_signal(made, overlap):
    """The main thread gets a result, and at once starts a child, which holds it up until its exec."""
    polled = WATCHED & ~Coverage.SWITCHES
    main, worker = threads(made, 2, polled)
    child = made.process(3, ppid=1, coverage=polled)
    made.work(worker, "solve", 0, 60 * MS)
    made.signal(worker, (Space.ADDRESS, 8), 60 * MS)
    made.work(main, "prepare", 0, MS)
    made.wait(main, (Space.ADDRESS, 8), MS, 60 * MS + 10)
    made.blocked(main, MS, 59 * MS, "futex", Awaited.THREAD)
    made.blocked(main, 60 * MS + 10 - overlap, 66 * MS, "vfork", Awaited.PEER, peer=child)
    made.runs(main, 66 * MS, 67 * MS)
    made.wait(main, (Space.PROCESS_END, 3), 67 * MS, 100 * MS + 10, "process wait")
    made.queues(child, 61 * MS, 62 * MS, waker=main)
    made.runs(child, 62 * MS, 100 * MS)
    made.work(child, "report", 70 * MS, 100 * MS)
    made.exit(child, 100 * MS)
    made.exit(main, 101 * MS)
    trace = made.build()
    assert (path_ms(trace)["solve"], path_ms(trace)["report"]) == (60, 30)
    assert predicted_ms(trace, solve=2) == 71
