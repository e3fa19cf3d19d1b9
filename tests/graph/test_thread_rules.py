"""The rules for threads and processes, each on the smallest recording that shows it.

The expected times are worked out by hand.
"""

import math

import pytest

import longpole
from longpole.model.synchronisation import Space
from longpole.model.system import Coverage
from support.recordings import WATCHED, Made
from support.traces import US, in_us, on_path, tiled_path

FLAG, LOCK, PIPE = (Space.ADDRESS, 8), (Space.ADDRESS, 16), (Space.PIPE, 7)


@pytest.fixture
def made():
    return Made()


def path_us(made):
    return in_us(on_path(tiled_path(made.build())))


def predicted_us(trace, **speedups):
    return longpole.whatif(trace, speedups).predicted_ns / US


def two_threads(made):
    main = made.process(1)
    return main, made.thread(main, 2)


def three_processes(made):
    return made.process(1), made.process(2, ppid=1), made.process(3, ppid=1)


def test_a_wait_goes_to_the_thread_that_signalled(made):
    main, worker = two_threads(made)
    made.wait(main, FLAG, 0, 1000)
    made.work(main, "after", 1000, 1100)
    made.work(worker, "produce", 0, 990)
    made.signal(worker, FLAG, 990)
    trace = made.build()
    assert in_us(on_path(tiled_path(trace))) == {"produce": 990, "thread wake-up": 10, "after": 100}
    assert predicted_us(trace, produce=2) == 605


def test_a_signal_from_before_a_wait_did_not_end_it(made):
    main, worker = two_threads(made)
    made.work(worker, "earlier", 0, 50)
    made.signal(worker, FLAG, 50)
    made.work(main, "before", 0, 100)
    made.wait(main, FLAG, 100, 1000)
    made.work(main, "after", 1000, 2000)
    trace = made.build()
    assert in_us(on_path(tiled_path(trace)))["unexplained wait"] == 900
    assert predicted_us(trace, earlier=1 / 30) == 2000


def test_a_join_needs_its_thread_even_if_that_had_ended_already(made):
    main, worker = two_threads(made)
    made.work(worker, "helper", 0, 400)
    made.signal(worker, (Space.THREAD_END, 2), 400)
    made.work(main, "own", 0, 500)
    made.wait(main, (Space.THREAD_END, 2), 500, 501, "thread join")
    made.work(main, "after", 501, 1000)
    assert predicted_us(made.build(), own=math.inf) == pytest.approx(900, abs=1)


def test_an_address_means_nothing_in_another_process(made):
    parent, child, _ = three_processes(made)
    made.wait(parent, FLAG, 0, 1000)
    made.work(child, "unrelated", 0, 990)
    made.signal(child, FLAG, 990)
    assert path_us(made) == {"unexplained wait": 1000}


def test_timeouts_that_are_retried_are_one_wait(made):
    main, worker = two_threads(made)
    for start in 0, 300, 600:
        made.wait(main, None, start, start + 300)
    made.wait(main, FLAG, 900, 1000)
    made.work(worker, "produce", 0, 1000)
    made.signal(worker, FLAG, 1000)
    assert predicted_us(made.build(), produce=10) == 100


def test_an_event_loop_that_sleeps_in_polls_keeps_its_timeouts(made):
    main, worker = two_threads(made)
    made.wait(main, None, 0, 890, "poll wait")
    made.work(main, "timer", 890, 900)
    made.wait(main, FLAG, 900, 1000, "poll wait")
    made.work(worker, "produce", 0, 1000)
    made.signal(worker, FLAG, 1000)
    assert predicted_us(made.build(), produce=10) == 900


def test_a_thread_that_polled_for_our_flag_is_not_why_we_waited(made):
    main, poller = two_threads(made)
    made.work(main, "own", 0, 2900)
    made.wait(main, (Space.THREAD_END, 2), 2900, 3002, "thread join")
    for start in 0, 1000, 2000:
        made.wait(poller, None, start, start + 1000)
    made.signal(poller, (Space.THREAD_END, 2), 3001)
    assert path_us(made) == {"own": 2900, "thread join": 102}


def test_a_read_that_got_data_and_then_a_close_waited_for_the_writer_and_no_bystander(made):
    reader, writer, bystander = three_processes(made)
    made.wait(reader, PIPE, 0, 100, "read wait")
    made.work(writer, "produce", 0, 90)
    made.signal(writer, PIPE, 90, size=4)
    made.signal(writer, PIPE, 92, size=0)
    made.work(bystander, "unrelated", 0, 95)
    made.exit(bystander, 95)
    assert path_us(made) == {"produce": 90, "thread wake-up": 10}


def test_a_pipe_that_an_exit_closed_waited_for_that_process(made):
    reader, writer, _ = three_processes(made)
    made.wait(reader, PIPE, 0, 1000, "read wait")
    made.work(writer, "produce", 0, 990)
    made.exit(writer, 990)
    segments = [(s.name, s.evidence) for s in tiled_path(made.build()).segments()]
    assert segments == [("produce", "inferred"), ("thread wake-up", "inferred")]


def test_a_wait_for_room_is_not_put_down_to_an_exit(made):
    writer, bystander, _ = three_processes(made)
    made.wait(writer, PIPE, 0, 1000, "write wait", is_room=True)
    made.work(bystander, "unrelated", 0, 990)
    made.exit(bystander, 990)
    assert path_us(made) == {"unexplained wait": 1000}


def test_a_close_long_before_the_reader_woke_was_not_the_last(made):
    reader, other, _ = three_processes(made)
    made.wait(reader, PIPE, 0, 900_000, "read wait")
    made.work(other, "unrelated", 0, 1000)
    made.signal(other, PIPE, 1000, size=0)
    assert path_us(made) == {"unexplained wait": 900_000}


def collision(made, name, end):
    """The holder has the lock until 100 us. The waiter wants it from 50 us on, and then works."""
    waiter, holder = two_threads(made)
    made.work(holder, "hold", 0, 100)
    made.signal(holder, LOCK, 100)
    made.work(waiter, "before", 0, 50)
    made.wait(waiter, LOCK, 50, 100, name)
    made.work(waiter, "after", 100, end)
    return made.build()


@pytest.mark.parametrize(("name", "end"), [("mutex wait", 10_000), ("GIL wait", 200)])
def test_a_passing_collision_is_the_holders_time_but_binds_nothing(made, name, end):
    trace = collision(made, name, end)
    assert in_us(on_path(tiled_path(trace))) == {"before": 50, "hold": 50, "after": end - 100}
    assert predicted_us(trace, before=math.inf) == end - 50


def test_a_saturated_lock_keeps_the_order_of_its_holders(made):
    trace = collision(made, "mutex wait", 200)
    assert in_us(on_path(tiled_path(trace))) == {"hold": 100, "after": 100}
    assert predicted_us(trace, before=math.inf) == 200


def test_a_lock_that_is_held_for_long_keeps_its_order_too(made):
    waiter, holder = two_threads(made)
    made.work(holder, "hold", 0, 30_000)
    made.signal(holder, LOCK, 30_000)
    made.work(waiter, "before", 0, 10_000)
    made.wait(waiter, LOCK, 10_000, 30_000, "mutex wait")
    made.work(waiter, "after", 30_000, 1_000_000)
    assert predicted_us(made.build(), before=math.inf) == 1_000_000


@pytest.mark.parametrize(
    ("receive", "needed_at"),
    [({"back": 1}, 300), ({"back": 2}, 100), ({"size": 4}, 100), ({"size": 5}, 300)],
)
def test_a_get_that_did_not_block_still_needs_its_put(made, receive, needed_at):
    consumer, producer = two_threads(made)
    made.work(producer, "produce", 0, 300)
    for time in 100, 300:
        made.signal(producer, PIPE, time, size=4)
    made.work(consumer, "prepare", 0, 500)
    made.receive(consumer, PIPE, 500, **receive)
    made.work(consumer, "consume", 500, 1000)
    assert predicted_us(made.build(), prepare=math.inf) == needed_at + 500


def test_a_barrier_needs_every_thread(made):
    main, slow = two_threads(made)
    quick = made.thread(main, 3)
    for thread, name, end in (slow, "slow", 300), (quick, "quick", 310):
        made.work(thread, name, 0, end)
        made.signal(thread, FLAG, end)
    made.work(main, "own", 0, 500)
    made.receive(main, FLAG, 500, back=0)
    made.work(main, "after", 500, 1000)
    assert predicted_us(made.build(), own=math.inf, quick=math.inf) == 800


def test_a_thread_starts_where_its_creator_started_it(made):
    main, creator = two_threads(made)
    child = made.thread(main, 3)
    made.work(main, "idle", 0, 600)
    made.work(creator, "set_up", 0, 400)
    made.signal(creator, (Space.THREAD_START, 3), 400)
    made.receive(child, (Space.THREAD_START, 3), 450, back=1)
    made.work(child, "run", 450, 1000)
    assert path_us(made) == {"set_up": 400, "thread or process start": 50, "run": 550}


def test_a_thread_with_no_recorded_start_comes_from_the_main_thread(made):
    main, child = two_threads(made)
    made.work(main, "set_up", 0, 500)
    made.work(child, "run", 400, 1000)
    assert path_us(made) == {"set_up": 400, "run": 600}


def test_the_run_ends_only_when_every_thread_has(made):
    main, other = two_threads(made)
    made.work(main, "long", 0, 1000)
    made.work(other, "shorter", 0, 700)
    assert predicted_us(made.build(), long=10) == 700


def test_a_thread_that_the_exit_cut_off_holds_nothing_up(made):
    main, daemon = two_threads(made)
    made.work(main, "long", 0, 1000)
    made.work(daemon, "forever", 0, 1000, flags=1)
    assert predicted_us(made.build(), long=10) == 100


def test_a_helper_that_outlives_the_program_does_not_lengthen_the_run(made):
    made.work(made.process(1, end=1000 * US), "program", 0, 1000)
    made.work(made.process(2, ppid=1), "daemon", 100, 5000)
    assert path_us(made) == {"program": 1000}


def test_a_child_that_nobody_waits_for_holds_nothing_up(made):
    made.work(made.process(1), "program", 0, 1000)
    made.work(made.process(2, ppid=1), "child", 0, 700)
    assert predicted_us(made.build(), program=10) == 100


def test_a_launcher_only_waits_for_its_ranks(made):
    launcher, rank = made.process(1, command="mpiexec -n 1 app"), made.process(2, ppid=1)
    made.work(launcher, "relay", 0, 1010)
    made.work(rank, "compute", 10, 1000)
    trace = made.build()
    assert in_us(on_path(tiled_path(trace))) == {"compute": 990, "relay": 20}
    assert predicted_us(trace, compute=2) == 515


@pytest.mark.parametrize("stated", [(), (0,), (0, 1)], ids=["probes", "both", "kernel"])
def test_a_thread_with_the_id_of_an_earlier_one_follows_from_its_creator(stated):
    """`stated` are the threads that have states."""
    made = Made()
    main = made.process(1, coverage=WATCHED if stated else Coverage.THREAD_WAITS)
    handler = made.thread(main, 2)
    for number, start in enumerate((0, 110)):
        made.work(main, "accept", start, start + 100)
        made.signal(main, (Space.THREAD_START, number), start + 100)
        made.receive(handler, (Space.THREAD_START, number), start + 101, back=1)
        made.work(handler, "handle", start + 101, start + 110)
        made.signal(handler, (Space.THREAD_END, 7), start + 110)
        made.wait(main, (Space.THREAD_END, 7), start + 100, start + 110, "thread join")
        if number in stated:
            made.runs(main, start, start + 100)
            made.queues(handler, start + 100, start + 101, waker=main)
            made.runs(handler, start + 101, start + 110)
    trace = made.build()
    times = on_path(tiled_path(trace))
    assert (times["accept"], times["handle"]) == (200 * US, 18 * US)
    assert longpole.whatif(trace, {"accept": 10}).predicted_ns == pytest.approx(40 * US, abs=3 * US)
