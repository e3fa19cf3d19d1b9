import pytest

import longpole
from support.commands import cli_json, refusal
from support.readers import sql
from support.traces import MS, codes

T0 = 10**18 + 1  # A double cannot hold it.


@pytest.fixture
def path(tmp_path):
    def at(*times):
        return [T0 + time * MS for time in times]

    with longpole.Writer(tmp_path / "run.db") as out:
        gpu, symbol = out.agent(), out.kernel_symbol("k")
        out.marker("outer", *at(0, 100))
        out.dispatch(
            symbol, *at(41, 45), agent=gpu, launch=out.call("hipLaunchKernel", *at(38, 39))
        )
        out.call("hipDeviceSynchronize", *at(40, 46))
        out.call("crosses", *at(55, 70))
        out.mark("here", *at(50))
        out.mark("twice", *at(80))
        out.mark("twice", *at(90))
    return tmp_path / "run.db"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--start 40% --end 60%", {"k": 4, "hipDeviceSynchronize": 6, "here": 0}),
        (f"--start {T0 + 41 * MS} --end {T0 + 45 * MS}", {"k": 4}),
        ("--start 47ms --end 0.06s --inclusive false", {"outer": 100, "crosses": 15, "here": 0}),
        (
            "--start 43ms --end-marker here --clip",
            {"outer": 7, "k": 2, "hipDeviceSynchronize": 3, "here": 0},
        ),
        ("--start-marker here --end 75ms", {"crosses": 15, "here": 0}),
    ],
)
def test_what_a_window_keeps(path, flags, expected):
    rows = cli_json("summary", path, *flags.split())["rows"]
    assert {row["name"]: row["total_ns"] / MS for row in rows} == expected


def test_a_clipped_file_stands_alone(path, tmp_path):
    cli_json(
        "convert", path, "-f", "rocpd", "-d", tmp_path, "--start", "40ms", "--end", "60ms", "--clip"
    )
    out = tmp_path / "out_results.db"
    assert sql(out, "PRAGMA foreign_key_check") == []
    known = "(SELECT stack_id FROM regions UNION SELECT 0)"
    assert sql(out, f"SELECT * FROM rocpd_event WHERE parent_stack_id NOT IN {known}") == []
    result = longpole.summary(longpole.load(out))
    assert {r.name: r.total_ns / MS for r in result.rows}.items() >= {"outer": 20, "k": 4}.items()
    assert codes(result) == set()


def test_every_command_takes_a_window(path, tmp_path):
    window = "--start", "43ms", "--end", "60ms", "--clip"
    route = cli_json("path", path, *window)
    assert (route["start_ns"], route["end_ns"]) == (T0 + 43 * MS, T0 + 60 * MS)
    gain = cli_json("whatif", path, *window[:4], "--speedup", "k=inf")
    assert (gain["measured_ns"], gain["predicted_ns"]) == (17 * MS, 15 * MS)
    assert cli_json("breakdown", path, *window)["devices"][0]["compute_ns"] == 2 * MS
    assert cli_json("chains", path, *window)["chains"][0]["cost_ns"] == 17 * MS
    kernel = "SELECT duration FROM kernels"
    assert cli_json("query", path, *window, "--query", kernel)["rows"] == [{"duration": 2 * MS}]
    cli_json("merge", path, *window, "-d", tmp_path)
    assert sql(tmp_path / "merged.db", kernel) == [(2 * MS,)]
    cli_json("package", path, *window, "-c", "-d", tmp_path / "part")
    assert list(longpole.query(tmp_path / "part.rpdb", kernel).rows()) == [(2 * MS,)]
    assert path.exists()


def test_what_a_window_leaves_out_is_said(path):
    assert codes(longpole.trim(longpole.load(path), start="50ms", end="1s")) == {
        "window_clamped",
        "cut_by_window",
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--start 60% --end 40%", "no later than it starts"),
        ("--end 5", "outside the trace"),
        ("--start soon", "not a time"),
        ("--start-marker twice", "2 ranges or marks"),
        ("--end-marker absent", "0 ranges or marks"),
        ("--start 1% --start-marker here", "Leave one out"),
    ],
)
def test_bad_windows(path, flags, message):
    assert message in refusal("summary", path, *flags.split())
