"""Hand-written files of the formats that GPU profilers leave, with what real ones lack."""

import json
import sqlite3
from contextlib import closing

import pytest

import longpole
from support.commands import refusal
from support.gpu_files import Rocpd
from support.traces import calls, codes, on_path, spans_of, tiled_path

CALLS = """"Domain","Function","Process_Id","Thread_Id","Correlation_Id","Start_Timestamp","End_Timestamp"
"HIP_RUNTIME_API","hipLaunchKernel",5,5,1,1000,1100
"HIP_RUNTIME_API","hipDeviceSynchronize",5,5,2,1200,90000
"""
KERNELS = {
    "6.2": """"Kind","Agent_Id","Queue_Id","Kernel_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp","Private_Segment_Size","Group_Segment_Size","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z","Grid_Size_X","Grid_Size_Y","Grid_Size_Z"
"KERNEL_DISPATCH",2,1,9,"k(int, int)",1,1500,89000,0,512,64,1,1,4096,1,1
""",
    "7": """"Kind","Agent_Id","Queue_Id","Stream_Id","Thread_Id","Dispatch_Id","Kernel_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp","LDS_Block_Size","Scratch_Size","VGPR_Count","Accum_VGPR_Count","SGPR_Count","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z","Grid_Size_X","Grid_Size_Y","Grid_Size_Z"
"KERNEL_DISPATCH","Agent 2",1,0,5,1,9,"k(int, int)",1,1500,89000,512,0,8,0,16,64,1,1,4096,1,1
""",
}


@pytest.mark.parametrize("version", KERNELS)
def test_a_csv_set_of_any_version_is_one_run(tmp_path, version):
    (tmp_path / "5_hip_api_trace.csv").write_text(CALLS)
    (tmp_path / "5_kernel_trace.csv").write_text(KERNELS[version])
    (tmp_path / "5_kernel_stats.csv").write_text('"Name","Calls","TotalDurationNs"\n"k",1,87500\n')
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    for source in tmp_path, tmp_path / "5_*.csv":
        trace = longpole.load(source)
        assert on_path(tiled_path(trace))["k(int, int)"] == 87500
        assert list(
            longpole.query(trace, "SELECT pid, tid, lds_size, grid_x FROM kernels").rows()
        ) == [(5, 5, 512, 4096)]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace('",', '";').replace(",5,", ";5;").replace(",", ";").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: (
            "Run 3\n\n"
            + text.replace("Timestamp", "TIMESTAMP")
            + ",,,,,,\nTotal,,10,10,3,2200,91100\n"
        ).encode(),
        lambda text: text.replace('"', "").replace("90000", '"90,000"').encode(),
    ],
)
def test_a_csv_that_has_been_through_a_spreadsheet(tmp_path, change):
    (tmp_path / "clean.csv").write_text(CALLS)
    (tmp_path / "Copy of it.txt").write_bytes(change(CALLS))
    trace = longpole.load(tmp_path / "Copy of it.txt")
    assert (spans_of(trace), trace.warnings) == (
        spans_of(longpole.load(tmp_path / "clean.csv")),
        [],
    )


def test_rounded_timestamps_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text(CALLS.replace("1200", "4.03E+12"))
    assert "rounded its digits away" in refusal("summary", tmp_path / "a.csv")


def test_amd_s_unescaped_quotes_and_a_cut_off_row(tmp_path):
    rows = '"MARKER_CORE_API","say "hi", then\ngo",5,5,3,1,2\n"HIP_RUNTIME_API","hipFree",5,5,4,9'
    (tmp_path / "a.csv").write_text(CALLS + rows)
    trace = longpole.load(tmp_path / "a.csv")
    assert set(calls(trace)) == {"hipLaunchKernel", "hipDeviceSynchronize", 'say "hi", then\ngo'}
    assert "from line 6" in trace.warnings[0].message


def test_a_run_in_two_formats_counts_once(tmp_path):
    (tmp_path / "hip_api_trace.csv").write_text(CALLS)
    longpole.convert(
        longpole.load(tmp_path), ["csv", "rocpd", "chrome"], output_path=tmp_path / "out"
    )
    trace = longpole.load(tmp_path / "out")
    assert (calls(trace)["hipLaunchKernel"], codes(trace)) == (1, {"duplicate_recording"})


def test_rocprof_sys_s_dialect(tmp_path):
    with Rocpd(tmp_path / "rocpd.db", "3", guid="0123456789abcdef0123456789abcdef") as file:
        file.owned("info_thread", id=1, tid=4242, name="Thread 0")
        for name, category in (
            ("solve", "host"),
            ("phase", "rocm_marker_api"),
            ("frame", "timer_sampling"),
        ):
            file.owned(
                "region",
                tid=1,
                start=0,
                end=100,
                name_id=file.string(name),
                event_id=file.event(category, 0),
            )
        cpu = file.owned("info_agent", type="CPU")
        tick = file.event("cpu_frequency", 0)
        for name, units, values in (
            ("cpu_frequency [0]", "MHz", [2400]),
            ("process_page_fault", "MB", [80, 7]),
        ):
            pmc = file.owned(
                "info_pmc", agent_id=cpu, target_arch="CPU", name=name, symbol=name, units=units
            )
            file.add(
                "sample",
                track_id=file.owned("track", name_id=file.string(name)),
                timestamp=50,
                event_id=tick,
            )
            for value in values:
                file.add("pmc_event", event_id=tick, pmc_id=pmc, value=value)
    result = longpole.summary(trace := longpole.load(tmp_path))
    assert {(r.name, r.kind) for r in result.rows} == {
        ("solve", "call"),
        ("phase", "marker"),
        ("frame", "call"),
    }
    assert "frame" not in on_path(tiled_path(trace))
    assert {m.name: m.last for m in result.metrics} == {
        "cpu_frequency [0]": 2400,
        "process_physical_memory": 80,
        "process_page_fault": 7,
    }
    assert list(longpole.query(tmp_path, "SELECT DISTINCT tid FROM regions").rows()) == [(4242,)]


def test_streamed_counters_of_3_0_5_and_hip_events(tmp_path):
    with Rocpd(tmp_path / "a.db", "3.0.5") as file:
        file.call("hipLaunchKernel", 0, 5, id=1)
        file.kernel("k", 0, 0, id=1)
        (event,) = file.db.execute(
            f"SELECT event_id FROM rocpd_kernel_dispatch{file.suffix}"
        ).fetchone()
        counter = {"agent_id": 1, "name": "SQ", "symbol": "SQ"}
        file.owned("info_pmc", **counter)
        track = file.owned("track", tid=file.pid, name_id=file.string("SPM"))
        places = [
            file.owned("info_pmc", **counter, xcc=0, shader_engine=se, wgp=3) for se in (0, 1)
        ]
        for time in 10, 30:
            sample = file.add("sample", track_id=track, timestamp=time, event_id=event)
            for pmc in places:
                file.add("pmc_event", event_id=event, sample_id=sample, pmc_id=pmc, value=time)
        file.owned(
            "hip_event",
            tid=file.pid,
            start=31,
            end=33,
            name_id=file.string("RECORD"),
            hip_event_handle=77,
            event_id=file.event("HIP_EVENT", 0),
        )
    first = longpole.load(tmp_path / "a.db")
    longpole.convert(first, "rocpd", output_path=tmp_path)
    for trace in first, longpole.load(tmp_path / "out_results.db"):
        assert [(s.start, s.end) for s in spans_of(trace, "k")] == [(10, 30)]
        tables = longpole.tables(trace)
        assert [row[-3:] for row in tables["spm_counter_collection_trace"].rows()] == [
            (f"SQ[XCC: 0, SE: {se}, WGP: 3]", time, time) for time in (10, 30) for se in (0, 1)
        ]
        assert tables["hip_event_trace"].to_numpy()["Event_Handle"].tolist() == [77]


def test_nsight_s_synchronisation_records_and_ranges(tmp_path):
    pid = 9 << 24
    tables = {
        "StringIds(id, value)": list(
            enumerate(["cudaLaunchKernel_v7000", "cudaStreamSynchronize_v3020", "short", "long"])
        ),
        "CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId)": [
            (0, 10, pid + 9, 1, 0),
            (10, 20, pid + 9, 2, 0),
            (30, 50_000, pid + 9, 3, 1),
        ],
        "CUPTI_ACTIVITY_KIND_KERNEL(start, end, deviceId, streamId, correlationId, globalPid, demangledName)": [
            (20, 49_000, 0, 7, 1, pid, 2),
            (30, 49_900, 0, 8, 2, pid, 3),
        ],
        "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION(start, end, deviceId, streamId, correlationId, globalPid, eventId)": [
            (31, 49_990, 0, 7, 3, pid, 2**32 - 1),
        ],
        "NVTX_EVENTS(start, end, eventType, globalTid, text)": [
            (0, 50_000, 59, pid + 9, b"step \xff")
        ],
    }
    with closing(sqlite3.connect(tmp_path / "report.sqlite")) as db, db:
        for table, rows in tables.items():
            db.execute(f"CREATE TABLE {table}")
            db.executemany(
                f"INSERT INTO {table.partition('(')[0]} VALUES ({','.join('?' * len(rows[0]))})",
                rows,
            )
    trace = longpole.load(tmp_path)
    times = on_path(tiled_path(trace))
    assert (times["short"], times["long"]) == (48_980, 0)
    assert spans_of(trace, "cudaLaunchKernel")[0].parent == "step \ufffd"


def test_rocprofv3_s_json_with_calls_markers_and_copies(tmp_path):
    def record(kind, operation, id, start, end, **more):
        times = {"start_timestamp": start, "end_timestamp": end}
        return {
            "kind": kind,
            "operation": operation,
            "thread_id": 5,
            "correlation_id": {"internal": id, "external": 0},
            **times,
            **more,
        }

    kinds = [
        ("NONE", []),
        ("HIP_RUNTIME_API", ["hipMemcpy"]),
        ("MARKER_CORE_RANGE_API", ["roctxThreadRangeA"]),
        ("MEMORY_COPY", ["MEMORY_COPY_HOST_TO_DEVICE"]),
    ]
    tool = {
        "metadata": {"pid": 5},
        "agents": [{"id": {"handle": 100 + n}, "node_id": n, "type": n + 1} for n in (0, 1)],
        "strings": {
            "buffer_records": [{"kind": kind, "operations": names} for kind, names in kinds],
            "marker_api": [{"key": 1, "value": "load"}],
        },
        "buffer_records": {
            "marker_api": [record(2, 0, 1, 0, 90_000)],
            "hip_api": [record(1, 0, 2, 10, 80_000)],
            "memory_copy": [
                record(
                    3,
                    0,
                    2,
                    100,
                    79_000,
                    bytes=4096,
                    src_agent_id={"handle": 100},
                    dst_agent_id={"handle": 101},
                )
            ],
        },
    }
    (tmp_path / "5_results.json").write_text(json.dumps({"rocprofiler-sdk-tool": [tool]}))
    trace = longpole.load(tmp_path)
    assert spans_of(trace, "hipMemcpy")[0].parent == "load"
    assert on_path(tiled_path(trace))["MEMORY_COPY_HOST_TO_DEVICE"] == 78_900
    assert longpole.summary(trace).copies[0].bytes == 4096


def test_exponents_that_keep_every_digit_are_read(tmp_path):
    (tmp_path / "a.csv").write_text(CALLS.replace("1200,90000", "1.200E+03,9.00000e4"))
    (span,) = spans_of(longpole.load(tmp_path), "hipDeviceSynchronize")
    assert (span.start, span.end) == (1200, 90000)


@pytest.mark.parametrize(
    ("header", "value", "cause"),
    [
        ("Counter_Name;Counter_Value", "3.564", "in line 2, counter_value is '3.564', whose point"),
        ("Counter_Name;Other", "1", "both Counter_Name and Counter_Value"),
        ("Counter_Name;Counter_Value;Counter_Value", "1;2", "two columns"),
    ],
)
def test_counters_that_could_be_misread_are_refused(tmp_path, header, value, cause):
    text = f"Kernel_Name;Start_Timestamp;End_Timestamp;{header}\nk;1;2;SQ_WAVES;{value}\n"
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(longpole.Error, match=cause):
        longpole.load(tmp_path)


def test_allocations_that_do_not_say_what_was_done_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("Allocation_Size,Start_Timestamp,End_Timestamp\n1,1,9\n")
    with pytest.raises(longpole.Error, match="not a trace in a known format"):
        longpole.load(tmp_path / "a.csv")
