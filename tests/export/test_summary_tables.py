import statistics

import pytest

import longpole
from support.commands import cli, cli_json, refusal
from support.readers import csv_rows
from support.traces import US, Kineto, gpu_run


def test_summary_gives_amd_s_tables_with_correct_domain_figures(tmp_path):
    files = [
        gpu_run(tmp_path / f"{host}.db", hostname=host, rank=rank) for rank, host in enumerate("ab")
    ]
    tables = cli_json(
        "summary", files[0], "--domain-summary", "--truncate-kernels", "-f", "csv", "-d", tmp_path
    )["tables"]
    hip = next(row for row in tables["domain_summary"] if row["Name"] == "hip")
    lengths = [65, 10, 10, 210]
    assert (hip["AVERAGE (nsec)"], hip["STD_DEV"]) == pytest.approx(
        (statistics.mean(lengths), statistics.stdev(lengths))
    )
    assert [(r["Name"], r["STD_DEV"]) for r in tables["markers_summary"]] == [
        ("step", None),
        ("go", None),
    ]
    assert csv_rows(tmp_path / "out_kernels_summary.csv") == [
        {
            "Name": "gemm",
            "Calls": "2",
            "Duration (Nsec)": "400",
            "Average (Nsec)": "200.0",
            "Percent (Inc)": "100.0",
            "Min (Nsec)": "200",
            "Max (Nsec)": "200",
            "Std_Dev": "0.0",
        }
    ]
    tables = cli_json(
        "summary", *files, "--summary-by-rank", "--mangled-kernels", "--region-categories", "KERNEL"
    )["tables"]
    assert list(tables) == ["kernels_summary_by_rank", "files"]
    assert [list(row.values())[:5] for row in tables["kernels_summary_by_rank"]] == [
        [0, 10, "a", "_Z4gemm", 2],
        [1, 10, "b", "_Z4gemm", 2],
    ]
    shown = cli("summary", files[0], "--region-categories", "NONE").stdout
    assert ("KERNELS_SUMMARY:" in shown, "HIP_SUMMARY:" in shown) == (True, False)
    assert "Choose from HIP KERNELS" in refusal("summary", files[0], "--region-categories", "RCCL")


def test_percentiles_bandwidth_and_peak_memory(tmp_path):
    run = Kineto()
    for length in range(1, 201):
        run.op("op", 1000 * length, 1001 * length)
    (row,) = longpole.summary(run.load(tmp_path)).rows
    assert [row.median_ns, row.p90_ns, row.p95_ns, row.p99_ns] == [
        n * US for n in (100, 180, 190, 198)
    ]
    result = longpole.summary(longpole.load(gpu_run(tmp_path / "a.db")))
    assert [(r.bytes, r.bytes_per_second) for r in result.copies] == [(500, 1e10)]
    assert [(r.device, r.peak_bytes, r.peak_at_ns) for r in result.memory] == [("GPU 0", 1024, 710)]


def test_a_clipped_copy_keeps_its_bandwidth(tmp_path):
    part = longpole.trim(longpole.load(gpu_run(tmp_path / "a.db")), start=70, clip=True)
    assert [(r.bytes, r.bytes_per_second) for r in longpole.summary(part).copies] == [(100, 1e10)]
