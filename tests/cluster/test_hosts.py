"""Real MPI ranks and Dask workers on test hosts, whose clocks differ and whose links are slow.

Every bound here follows from what must happen before what, and so holds under any load.
"""

import contextlib
import json
import subprocess
import sys

import pytest

import longpole
from support.commands import LONGPOLE, cli, cli_json, compiled, script, tool
from support.hosts import Host, network
from support.traces import MS, codes, tiled_path

pytestmark = pytest.mark.heavy

HOSTS = [
    Host("alpha", boot_ahead_s=1000, monotonic_ahead_s=2000, delay_ns=1 * MS),
    Host(
        "beta", boot_ahead_s=90_000, monotonic_ahead_s=30, wall_ahead_ns=2500 * MS, delay_ns=20 * MS
    ),
    Host("gamma", boot_ahead_s=7, monotonic_ahead_s=5, wall_ahead_ns=-4000 * MS, delay_ns=2 * MS),
]
STEPS, LATE = 8, 200 * MS
# Rank 1 is late by its sleep, which it begins only when the others have come.
PROGRAM = f"""
    #include <fcntl.h>
    #include <mpi.h>
    #include <roctx.h>
    #include <sys/mman.h>
    #include <unistd.h>

    int main(int argc, char **argv)
    {{
        int rank, one = 1, sum, file = open(argv[1], O_RDWR);
        volatile char *reached = mmap(0, 3, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        for (int step = 1; step <= {STEPS}; step++) {{
            reached[rank] = step;
            if (rank == 1) {{
                roctxRangePushA("slow");
                while (reached[0] < step || reached[2] < step)
                    usleep(1000);
                usleep({LATE // 1000});
                roctxRangePop();
            }}
            MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        }}
        return MPI_Finalize();
    }}
"""
DRIVER = """
    import socket, sys
    from distributed import Client, LocalCluster
    from longpole.cli import main

    address, job = sys.argv[1:]
    cluster = LocalCluster(n_workers=0, host=address, scheduler_port=8786, dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        print(*sorted(client.run(socket.gethostname).values()))
        for command in "breakdown", "path":
            assert main([command, job, "--json", "--scheduler", f"{address}:8786"]) == 0
"""


def mpiexec(hosts):
    """Open MPI's. Over TCP, a recorded job of MPICH 4.0 on UCX has hung in MPI_Finalize."""
    settings = {
        "plm_rsh_agent": hosts.shell,
        "plm_rsh_no_tree_spawn": 1,
        "orte_leave_session_attached": 1,
        "pml": "ob1",
        "btl": "tcp,self",
        "mpi_yield_when_idle": 1,
    }
    flags = [word for pair in settings.items() for word in ("--mca", *pair)]
    places = "--bind-to", "none", "--host", ",".join(hosts.addresses), "-n", len(HOSTS)
    return tool("mpiexec.openmpi"), "--allow-run-as-root", *places, *flags


def output_of(command, folder):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=folder, timeout=280
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with network(tmp_path_factory.mktemp("hosts"), HOSTS) as made:
        yield made


@pytest.fixture(scope="module")
def job(hosts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    flags = cli("config", "--cflags", "--libs").stdout.split()
    program = compiled(folder, PROGRAM, *flags, compiler="mpicc.openmpi")
    (folder / "reached").write_bytes(bytes(3))
    recording = *LONGPOLE, "run", "-o", folder / "job.rpdb", "--", program, folder / "reached"
    output_of(hosts.command(0, *mpiexec(hosts), *recording), folder)
    return folder / "job.rpdb"


def test_the_straggler_is_the_planted_one(job):
    trace = longpole.load(job)
    assert {p.rank: p.host.hostname for p in trace.processes} == dict(
        enumerate(host.name for host in HOSTS)
    )
    late = longpole.breakdown(trace).straggler
    assert (late.rank, late.doing) == (1, "slow")
    path = tiled_path(trace)
    assert not codes(path) & {"unaligned_clocks", "unmatched_communication", "disjoint_inputs"}
    assert {row.name: row.inclusive_ns for row in path.rows}["slow"] >= STEPS * LATE


def test_each_offset_is_within_its_stated_uncertainty(job):
    """The answer from beta takes 20 ms, and the way there 1 ms. No trace can tell that from an offset."""
    trace = longpole.load(job)
    calls = trace.spans.take(trace.spans_where(lambda label: label.name == "MPI_Allreduce"))
    rank_of = [trace.processes[process].rank for process in trace.track_process[calls.track]]
    lengths = [(calls.end - calls.start)[[own == rank for own in rank_of]] for rank in range(3)]
    assert [(clock.host, clock.reference) for clock in trace.clocks] == [
        ("beta", "alpha"),
        ("gamma", "alpha"),
    ]
    for clock, host, own in zip(trace.clocks, HOSTS[1:], lengths[1:], strict=True):
        assert abs(clock.offset_ns - host.wall_ahead_ns) <= clock.uncertainty_ns
        # A round trip takes the two delays at least, and fits into any two calls that meet.
        assert (HOSTS[0].delay_ns + host.delay_ns) // 2 <= clock.uncertainty_ns
        assert clock.uncertainty_ns <= (lengths[0] + own).min() + 1


def test_a_long_job_on_clocks_that_disagree_gets_no_false_verdict(hosts, tmp_path):
    """Its ranks open their windows by their wall clocks, and so hardly ever together."""
    meeting = "MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);"
    to_itself = (
        "&one, 1, MPI_INT, rank, 0, &sum, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE"
    )
    source = PROGRAM.replace(
        meeting, f"for (int i = 0; i < 3000; i++) MPI_Sendrecv({to_itself}); {meeting}"
    )
    flags = cli("config", "--cflags", "--libs").stdout.split()
    program = compiled(tmp_path, source, *flags, compiler="mpicc.openmpi")
    (reached := tmp_path / "reached").write_bytes(bytes(3))
    recording = *LONGPOLE, "run", "--max-size", "10MB", "--no-sample", "-o", tmp_path / "job.rpdb"
    output_of(hosts.command(0, *mpiexec(hosts), *recording, "--", program, reached), tmp_path)
    path = tiled_path(longpole.load(tmp_path / "job.rpdb"))
    assert codes(path) & {"coarser", "dropped_events"} == {"coarser"}
    slow = {row.name: row.inclusive_ns for row in path.rows}.get("slow", 0)
    assert "few_windows" in codes(path) or slow > STEPS * LATE / 2
    with pytest.raises(longpole.Error, match=r"recorded in windows.*Leave out --scheduler"):
        longpole.Job(tmp_path / "job.rpdb").critical_path()


def test_dask_workers_on_two_hosts_give_the_answers_of_one_process(job, hosts, tmp_path):
    address = hosts.addresses[0]
    worker = "-m", "distributed.cli.dask_worker", f"{address}:8786", "--no-nanny", "--no-dashboard"
    with contextlib.ExitStack() as running:
        for number in 1, 2:
            command = hosts.command(
                number, sys.executable, *worker, "--local-directory", tmp_path / str(number)
            )
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            running.enter_context(process)
            running.callback(process.kill)
        driver = hosts.command(0, sys.executable, script(tmp_path, DRIVER), address, job)
        names, *answers = output_of(driver, tmp_path).splitlines()
    assert names == "beta gamma"
    breakdown, path = map(json.loads, answers)
    expected = cli_json("breakdown", job)
    for key in "straggler", "ranks", "clocks":
        assert breakdown[key] == expected[key]
    expected = cli_json("path", job)
    for key in "start_ns", "end_ns", "rows", "tracks", "states":
        assert path[key] == expected[key]
