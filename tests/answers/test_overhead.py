"""What recording added to a run. Made traces have times in ms, and were worked out by hand."""

import pytest

import longpole
from longpole.answers.overhead import overhead_sentence
from longpole.model.synchronisation import Awaited, Space
from support.commands import compiled, probed
from support.recordings import WATCHED, Made
from support.wake_ups import PRELUDE

MS = 1000


def two_children(first_cost, second_cost, second_end):
    """A shell waits for two processes that work side by side. The first takes 100 ms."""
    made = Made()
    shell = made.process(1, coverage=WATCHED)
    since = 0
    for pid, cost, end in (3, second_cost, second_end), (2, first_cost, 100):
        child = made.process(pid, coverage=WATCHED, ppid=1, overhead_ns=cost * 10**6)
        made.work(child, f"work of {pid}", 0, end * MS)
        made.runs(child, 0, end * MS)
        made.exit(child, end * MS)
        made.wait(shell, (Space.PROCESS_END, pid), since * MS, end * MS, "process wait")
        since = end
    made.blocked(shell, 0, 100 * MS, "wait4", Awaited.CHILD)
    made.exit(shell, 100 * MS)
    return made.build()


def test_costs_side_by_side_do_not_add_up():
    trace = two_children(20, 20, second_end=99)
    assert overhead_sentence(trace) == "Recording added about 20.0 ms, 20.0% of the run."
    assert round(longpole.summary(trace).overhead_ns / 1e6) == 20


def test_a_cost_off_the_path_adds_nothing():
    trace = two_children(1, 40, second_end=50)
    assert overhead_sentence(trace) == "Recording added about 1.00 ms, 1.0% of the run."


@pytest.mark.parametrize(("python", "is_unknown"), [("3.10", True), ("3.12", False)])
def test_a_cost_that_cannot_be_measured_is_said_to_be_unknown(python, is_unknown):
    made = Made()
    main = made.process(1, coverage=WATCHED, overhead_ns=10**6, extdata={"python": python})
    made.work(main, "loop", 0, 100 * MS, "python")
    made.runs(main, 0, 100 * MS)
    sentence = overhead_sentence(made.build())
    assert sentence.startswith("Recording added about 1.00 ms")
    assert ("an unknown amount more" in sentence) == is_unknown


@pytest.mark.parametrize(("each", "is_unknown"), [(40, True), (400, False)])
def test_threads_that_keep_waking_each_other_leave_it_in_doubt(each, is_unknown):
    made = Made()
    main = made.process(1, coverage=WATCHED, overhead_ns=10**6)
    pair = main, made.thread(main, 2)
    for turn in range(2500):
        running, other = pair[turn % 2], pair[1 - turn % 2]
        made.runs(running, turn * each, (turn + 1) * each)
        made.blocked(other, turn * each, (turn + 1) * each, "futex", waker=running)
    assert ("an unknown amount more or less" in overhead_sentence(made.build())) == is_unknown


def test_what_a_busy_lock_loses_is_said_to_be_unknown():
    made = Made()
    main = made.process(1, coverage=WATCHED, overhead_ns=10**6)
    made.runs(main, 0, 100 * MS)
    for start in range(0, 100 * MS, 100):
        made.wait(main, (Space.ADDRESS, 1), start, start + 1, "mutex wait")
    assert overhead_sentence(made.build()).endswith("through longer holds of a busy lock.")


def in_turn(overhead_ns):
    """A shell runs 50 programs in turn. Each takes 2 ms."""
    made = Made()
    shell = made.process(1, coverage=WATCHED)
    for turn in range(50):
        start = turn * (2 * MS + 4) + 2
        end = start + 2 * MS
        child = made.process(turn + 2, coverage=WATCHED, ppid=1, overhead_ns=overhead_ns)
        made.signal(shell, (Space.PROCESS_START, turn + 2), start - 2)
        made.receive(child, (Space.PROCESS_START, turn + 2), start)
        made.work(child, "work", start, end)
        made.runs(child, start, end)
        made.exit(child, end)
        made.wait(shell, (Space.PROCESS_END, turn + 2), start - 1, end + 1, "process wait")
    return made.build()


def test_many_small_costs_are_no_gain_either():
    prediction = longpole.whatif(in_turn(1_500_000), {"work": 2})
    assert round(prediction.overhead_ns / 1e6) == 75
    assert prediction.predicted_ns == pytest.approx(87.5e6, rel=0.02)


@pytest.mark.parametrize(("overhead_ns", "is_said"), [(1_500_000, True), (500_000, False)])
def test_a_small_gain_is_put_down_to_recording_where_that_is_its_cause(overhead_ns, is_said):
    path = longpole.critical_path(in_turn(overhead_ns))
    assert path.verdict.startswith("The long pole is")
    assert path.long_pole.gain_ns == pytest.approx(50 * (2_000_000 - overhead_ns), rel=0.02)
    assert ("as most of its time is what recording added" in path.verdict) == is_said


@pytest.mark.parametrize(
    ("step", "times", "least_ns"),
    [
        ("read(zeros, buffer, 1)", 500_000, 10),
        ("pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex)", 2_000_000, 2),
        ("pthread_create(&thread, 0, nothing, 0), pthread_join(thread, 0)", 100, 10_000),
        ("if (!fork()) _exit(0); else wait(0)", 40, 50_000),
    ],
    ids=["files", "locks", "threads", "forks"],
)
def test_what_leaves_few_records_still_counts(tmp_path, step, times, least_ns):
    """`least_ns` is less than the step's probes can take on any machine."""
    source = f"""
        static void *nothing(void *unused) {{ return unused; }}
        int main(void) {{
            int zeros = open("/dev/zero", O_RDONLY);
            pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
            pthread_t thread;
            for (int i = 0; i < {times}; i++) {{ {step}; }}
        }}
    """
    trace = probed(tmp_path, compiled(tmp_path, PRELUDE + source, "-fPIC")).trace
    assert sum(process.overhead_ns for process in trace.processes) > times * least_ns
