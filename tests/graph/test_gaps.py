"""Paths and what-ifs of a recording that kept only windows. Times are in us, and worked out by hand."""

import pytest

import longpole
from longpole.model.events import Kind
from longpole.model.synchronisation import Space
from support.recordings import WATCHED, Made
from support.traces import US, codes, in_us, on_path, tiled_path

FLAG = Space.ADDRESS, 8


def with_gaps(made, gaps):
    return made.process(1, gaps=[(start * US, end * US) for start, end in gaps])


def changing_run(windows=40):
    """1000 of `early` in full, and then 100 of every 1000: 75 of `late` and 25 of `other`."""
    made, opens = Made(), range(1900, 1000 + 1000 * windows, 1000)
    main = with_gaps(made, [(start - 900, start) for start in opens])
    made.work(main, "early", 0, 1000)
    for start in opens:
        for at in range(start, start + 100, 20):
            made.work(main, "late", at, at + 15)
            made.work(main, "other", at + 15, at + 20)
    return made, main


def test_each_window_stands_for_the_gap_before_it():
    path = tiled_path(changing_run()[0].build())
    assert +in_us_counter(path) == {"early": 1000, "late": 30_000, "other": 10_000}
    assert path.long_pole.name == "late"
    assert path.long_pole.gain_ns == pytest.approx(30_000 * US, rel=1e-3)
    assert (
        sum(s.end_ns - s.start_ns for s in path.segments() if s.name == "recording paused")
        == 36_000 * US
    )


def in_us_counter(path):
    times = on_path(path)
    for name in times:
        times[name] = round(times[name] / US)
    return times


def test_a_what_if_changes_the_gaps_as_it_does_the_windows():
    prediction = longpole.whatif(changing_run()[0].build(), {"late": 3})
    assert prediction.measured_ns == 41_000 * US
    assert prediction.predicted_ns == pytest.approx(21_000 * US, rel=1e-3)
    assert in_us(on_path(prediction))["other"] == pytest.approx(10_000, rel=1e-3)


def test_a_marker_is_estimated_from_the_windows_in_it():
    made, main = changing_run()
    for name, start, end in ("half", 21_000, 41_000), ("hidden", 2100, 2800):
        label = made.builder.label(Kind.MARKER, "MARKER_CORE_RANGE_API", name)
        made.builder.add_spans(track=main, label=label, start=start * US, end=end * US)
    trace = made.build()
    assert +in_us_counter(tiled_path(trace, marker="half")) == {"late": 15_000, "other": 5000}
    predicted = longpole.whatif(trace, {"late": 3}, marker="half").predicted_ns
    assert predicted == pytest.approx(10_000 * US, rel=1e-3)
    hidden = tiled_path(trace, marker="hidden")
    assert (hidden.verdict, "few_windows" in codes(hidden)) == (None, True)


def test_the_start_of_a_profiler_does_not_stand_for_the_gap_that_it_cut_short():
    """A last gap is followed by 100 of that, and by 2000 of profiled steps."""
    made, main = changing_run()
    made.builder.processes[0].gaps.append((41_000 * US, 41_500 * US))
    made.work(main, "starting or stopping a profiler", 41_490, 41_600, "paused")
    made.work(main, "profiled", 41_600, 43_600)
    assert +in_us_counter(tiled_path(made.build())) == {
        "early": 1000,
        "late": 30_000 + 375,
        "other": 10_000 + 125,
        "recording paused": 100,
        "profiled": 2000,
    }


def test_a_few_windows_give_no_verdict():
    path = tiled_path(changing_run(windows=3)[0].build())
    assert (path.verdict, "few_windows" in codes(path)) == (None, True)


def test_a_stall_in_a_window_does_not_fill_the_gap_before_it():
    made = Made()
    main = with_gaps(made, [(100, 1000), (1100, 2000)])
    for start in 0, 1000, 2000:
        made.work(main, "busy", start, start + 100)
    made.work(main, "stall", 2100, 7000)
    assert +in_us_counter(tiled_path(made.build())) == {"busy": 2100, "stall": 4900}


@pytest.mark.parametrize(("signals", "is_linked"), [(1, True), (2, True), (3, False)])
def test_no_edge_is_made_where_the_waker_may_have_been_left_out(signals, is_linked):
    """A gap keeps three signals on an object, so a fourth may be what ended the wait."""
    made = Made()
    main = with_gaps(made, [(1000, 2000)])
    worker = made.thread(main, 2)
    made.wait(main, FLAG, 0, 1900)
    made.work(main, "after", 2000, 3000)
    made.work(worker, "produce", 0, 1000)
    for place in range(signals):
        made.signal(worker, FLAG, 1500 + place)
    times = on_path(tiled_path(made.build()))
    assert (times["produce"] > 0, times["unexplained wait"] > 0) == (is_linked, not is_linked)


@pytest.mark.parametrize("is_written_later", [False, True])
def test_an_exit_in_a_gap_closed_no_pipe_that_is_written_to_later(is_written_later):
    made, pipe = Made(), (Space.PIPE, 5)
    main = with_gaps(made, [(1000, 2000)])
    made.wait(main, pipe, 0, 1900)
    made.work(main, "after", 2000, 3000)
    made.work(other := made.process(2, ppid=1), "elsewhere", 0, 1000)
    made.exit(other, 1800)
    if is_written_later:
        made.signal(made.thread(main, 3), pipe, 2500, size=1)
    assert (on_path(tiled_path(made.build()))["elsewhere"] > 0) != is_written_later


def test_brief_threads_share_their_samples_once_calls_are_given_up():
    """Each request has a thread that runs for 200, and one in five of those is sampled."""
    made = Made()
    main = made.process(1, coverage=WATCHED, calls_until=10 * US)
    made.work(main, "start", 0, 10)
    for request in range(100):
        start, handler = 10 + 200 * request, made.thread(main, 2 + request)
        made.wait(main, FLAG, start, start + 200)
        made.signal(main, (Space.THREAD_START, request), start)
        made.receive(handler, (Space.THREAD_START, request), start, back=1)
        made.runs(handler, start, start + 200)
        made.signal(handler, FLAG, start + 200)
        if request % 5 == 0:
            made.sampled(handler, start - 400, start + 200, "serve>handle")
    assert in_us(on_path(tiled_path(made.build())))["handle"] == 20_000


def test_the_windows_bear_only_their_part_of_what_recording_added():
    made, _ = changing_run()
    made.builder.processes[0].overhead_ns = 25_000 * US
    prediction = longpole.whatif(made.build(), {"late": 2})
    assert prediction.overhead_ns == pytest.approx(25_000 * US, rel=0.1)
