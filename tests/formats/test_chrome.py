import bz2
import gzip
import json
import lzma

import pytest

import longpole
from support.readers import perfetto
from support.traces import Kineto, calls, codes, spans_of, tiled_path


def load(folder, text):
    path = folder / "trace.json"
    path.write_bytes(text if isinstance(text, bytes) else json.dumps(text).encode())
    return longpole.load(path)


def event(ph, name, ts, **more):
    return {"ph": ph, "name": name, "ts": ts, "pid": 1, "tid": 1, **more}


def test_times_are_exact_where_a_float_is_not(tmp_path):
    text = b'{"traceEvents": [{"ph": "X", "name": "a", "ts": 1712195495505583.001, "dur": 4.928}]}'
    (span,) = spans_of(load(tmp_path, text))
    assert (span.start, span.end) == (1712195495505583001, 1712195495505587929)


def test_the_base_time_is_added(tmp_path):
    trace = load(
        tmp_path, {"baseTimeNanoseconds": 10**18 + 1, "traceEvents": [event("X", "a", 2, dur=1)]}
    )
    assert trace.start_ns == 10**18 + 2001


def test_begin_and_end_events_pair_by_thread_in_time_order(tmp_path):
    events = [
        event("E", None, 9),
        event("B", "outer", 1),
        event("B", "inner", 2),
        event("B", "never ends", 3, tid="worker"),
        event("E", "inner", 4),
        event("E", "stray", 0),
    ]
    trace = load(tmp_path, events)
    assert [(s.name, s.end, s.parent, s.unfinished, s.track) for s in spans_of(trace)] == [
        ("outer", 9000, None, False, "main thread"),
        ("inner", 4000, "outer", False, "main thread"),
        ("never ends", 9000, None, True, "worker"),
    ]
    assert "1 end events that nothing began" in trace.warnings[0].message


def test_asynchronous_ranges_take_nothing_from_the_stack(tmp_path):
    events = [
        event("X", "work", 0, dur=10),
        event("b", "request", 2, id=7),
        event("e", "request", 8, id=7),
    ]
    rows = longpole.summary(load(tmp_path, events)).rows
    assert [(r.kind, r.name, r.self_ns) for r in rows] == [
        ("call", "work", 10000),
        ("marker", "request", 6000),
    ]


def test_a_bare_list_need_not_be_closed(tmp_path):
    assert calls(load(tmp_path, b'[{"ph": "X", "name": "a", "ts": 1, "dur": 2},\n')) == {"a": 1}


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_a_cpu_only_trace_with_nothing_optional(tmp_path, compress):
    made = Kineto()
    for index, name in enumerate(["aten::a", "aten::b", "aten::c"]):
        made.op(name, 10 * index, 10 * index + 5)
    made.span("Trace", "PyTorch Profiler (0)", 0, 99, "Spans", "PyTorch Profiler")
    trace = load(tmp_path, compress(made.write(tmp_path).read_bytes()))
    assert calls(trace) == {"aten::a": 1, "aten::b": 1, "aten::c": 1}
    assert tiled_path(trace).kinds == {"call": 15000, "gap": 10000}
    assert longpole.breakdown(trace).devices == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_saved(tmp_path, encoding):
    text = json.dumps({"traceEvents": [event("X", "größe", 1, dur=2)]}, ensure_ascii=False)
    assert calls(load(tmp_path, text.encode(encoding))) == {"größe": 1}


def test_bytes_that_are_not_utf8_are_replaced_with_one_warning(tmp_path):
    text = json.dumps([event("X", f"name{i}", i, dur=1) for i in range(100)]).encode()
    trace = load(tmp_path, text.replace(b"name50", b"na\xffme"))
    assert len(trace.spans) == 100
    assert calls(trace)["na\ufffdme"] == 1
    assert [warning.code for warning in trace.warnings] == ["invalid_text"]


def test_what_is_not_read_is_counted(tmp_path):
    trace = load(
        tmp_path, [event("X", "a", 1, dur=1), event("O", "snapshot", 1), event("X", "b", 1)]
    )
    assert codes(trace) == {"skipped_events"}
    assert len(trace.warnings) == 2


@pytest.mark.parametrize("time", [b"1e400", b"1e99999999", b'"NaN"', b"-9e18", b'"soon"', b"[]"])
def test_absurd_times_are_refused(tmp_path, time):
    with pytest.raises(longpole.Error, match=r"trace\.json"):
        load(tmp_path, b'[{"ph": "X", "name": "a", "ts": %s, "dur": 1}]' % time)


def test_asynchronous_ranges_pair_by_id2_and_by_name(tmp_path):
    events = [
        event(phase, name, time, id2={"local": id})
        for name, id, times in [("a", 1, (0, 20)), ("b", 2, (10, 100)), ("c", 2, (15, 200))]
        for phase, time in zip("be", times, strict=True)
    ]
    assert [(s.name, s.end // 1000) for s in spans_of(load(tmp_path, events))] == [
        ("a", 20),
        ("b", 100),
        ("c", 200),
    ]


def test_what_strict_json_forbids_but_producers_write(tmp_path):
    text = json.dumps(
        [event("X", "a#NaN", 1, dur=1, pid=1.0, tid=None, args={"loss": float("nan")})]
    )
    trace = load(tmp_path, text.encode().replace(b"#", b"\x01"))
    assert (calls(trace), codes(trace)) == ({"a\x01NaN": 1}, {"invalid_text"})


def test_counters_become_metrics(tmp_path):
    events = [event("C", "memory", time, args={"used": used}) for time, used in [(1, 5), (2, 3)]]
    (row,) = longpole.summary(load(tmp_path, events)).metrics
    assert (row.name, row.max, row.last) == ("memory used", 5, 3)


def test_a_trace_and_its_compressed_copy_count_once(tmp_path):
    load(tmp_path, [event("X", "a", 1, dur=1)])
    (tmp_path / "trace.json.gz").write_bytes(gzip.compress((tmp_path / "trace.json").read_bytes()))
    trace = longpole.load(tmp_path)
    assert (calls(trace), codes(trace)) == ({"a": 1}, {"duplicate_recording"})


@pytest.mark.parametrize("spelled", [float, str])
def test_numbers_that_another_tool_has_respelled(tmp_path, spelled):
    made = Kineto()
    made.launch("k", 0, 5, 9, stream=7, device=1)
    made.call("StreamSynchronize", 3, 10, stream=7)
    clean = made.load(tmp_path)
    respelled = load(tmp_path, json.loads(made.write(tmp_path).read_text(), parse_int=spelled))
    assert spans_of(respelled) == spans_of(clean)
    assert (respelled.spans.launch.tolist(), respelled.texts) == ([-1, -1, 0], clean.texts)


def test_many_events_with_few_long_names(tmp_path):
    """The first and the last event are in different batches, with the header behind them."""
    names = [f"{i:02}" * 150 for i in range(20)]
    events = [{"ph": "X", "name": names[i % 20], "ts": 2 * i, "dur": 1} for i in range(10_000)]
    text = json.dumps({"traceEvents": events, "baseTimeNanoseconds": 7})
    trace = load(tmp_path, gzip.compress(text.encode(), 1))
    assert calls(trace) == dict.fromkeys(names, 500)
    assert trace.spans.start.tolist() == list(range(7, 20_000_000, 2000))
    window = longpole.trim(trace, start="50%", end="51%")
    longpole.convert(window, "perfetto", output_path=tmp_path, analysis_rows=False)
    path = tmp_path / "out_results.pftrace"
    assert [path.read_bytes().count(name.encode()) for name in names] == [1] * 20
    assert perfetto(path, "SELECT count(*), sum(dur) FROM slice") == [[(100, 100_000)]]
