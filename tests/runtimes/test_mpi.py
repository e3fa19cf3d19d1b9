"""Real ranks under both families of MPI. A rank that is to be late waits for the others, and sleeps."""

import sys

import pytest

import longpole
from longpole.model.synchronisation import State
from support import cutting
from support.commands import LONGPOLE, ROOT, compiled, record_command, script
from support.ranks import ARRIVING, LATE, MOST_OF_LATE
from support.readers import sql
from support.traces import MS, calls, codes, on_path, spans_of, tiled_path

pytestmark = pytest.mark.heavy


# Each rank in turn is late for the other, so the path has to cross at every one of these.
RELAY = {
    "blocking": "if (rank) MPI_Send(&x, 1, MPI_INT, 0, 1, W); else MPI_Recv(&x, 1, MPI_INT, 1, 1, W, MPI_STATUS_IGNORE);",
    "wildcard": """if (!rank) MPI_Send(&x, 1, MPI_INT, 1, 2, W);
        else { MPI_Irecv(&x, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, W, r); MPI_Waitall(1, r, MPI_STATUSES_IGNORE); }""",
    "late_receiver": "if (!rank) MPI_Ssend(&x, 1, MPI_INT, 1, 3, W); else MPI_Recv(&x, 1, MPI_INT, 0, 3, W, s);",
    "large": "if (rank) MPI_Send(big, sizeof big, MPI_CHAR, 0, 4, W); else MPI_Recv(big, sizeof big, MPI_CHAR, 1, 4, W, s);",
    "any": """if (rank) MPI_Send(&x, 1, MPI_INT, 0, 6, W);
        else { r[0] = MPI_REQUEST_NULL; MPI_Irecv(&x, 1, MPI_INT, 1, 6, W, r + 1); MPI_Waitany(2, r, &y, s); }""",
    "allreduce": "MPI_Allreduce(&x, &y, 1, MPI_INT, MPI_SUM, W);",
    "bcast": "MPI_Bcast(&x, 1, MPI_INT, 1, W);",
    "reversed_reduce": "MPI_Reduce(&x, &y, 1, MPI_INT, MPI_SUM, 0, reversed);",
    "nonblocking": "MPI_Ibarrier(copy, r); MPI_Wait(r, s);",
    "probe": """if (!rank) MPI_Send(&x, 1, MPI_INT, 0, 7, reversed);
        else { MPI_Probe(1, 7, reversed, s); MPI_Recv(&x, 1, MPI_INT, 1, 7, reversed, s); }""",
    "persistent": """if (rank) MPI_Send_init(&x, 1, MPI_INT, 0, 8, W, r); else MPI_Recv_init(&x, 1, MPI_INT, 1, 8, W, r);
        MPI_Start(r); MPI_Waitsome(1, r, &y, &flag, s); MPI_Request_free(r);""",
    "between_groups": "if (!rank) MPI_Send(&x, 1, MPI_INT, 0, 9, inter); else MPI_Recv(&x, 1, MPI_INT, 0, 9, inter, s);",
    "sendrecv": "MPI_Sendrecv(&x, 1, MPI_INT, !rank, 9, &y, 1, MPI_INT, !rank, 9, W, s);",
}


def test_the_path_crosses_at_every_kind_of_operation(mpi):
    steps = "".join(
        f'late("{name}", {(i + 1) % 2}); {code}' for i, (name, code) in enumerate(RELAY.items())
    )
    trace = mpi.record(
        2,
        mpi.build(f"""
        MPI_Request r[2]; MPI_Status s[2]; MPI_Comm reversed, copy, alone, inter;
        MPI_Comm_split(W, 0, -rank, &reversed); MPI_Comm_dup(W, &copy);
        MPI_Comm_split(W, rank, 0, &alone); MPI_Intercomm_create(alone, 0, W, !rank, 0, &inter);
        MPI_Irecv(&x, 1, MPI_INT, 1, 1, W, r); MPI_Cancel(r); MPI_Wait(r, s);
        MPI_Send(&x, 1, MPI_INT, MPI_PROC_NULL, 1, W); MPI_Barrier(W);
        {steps}"""),
    ).trace
    path = tiled_path(trace)
    assert {name for name, time in on_path(path).items() if time > MOST_OF_LATE} >= set(RELAY)
    assert not codes(path) & {"unlinked_processes", "missing_ranks", "partly_recorded"}
    assert "unmatched_communication" not in codes(path)
    gain = longpole.whatif(trace, {f"marker:{name}": 2 for name in RELAY})
    # Waits for a core are replayed too, and may come out otherwise.
    queued = on_path(path)["waiting for a core"]
    assert gain.measured_ns - gain.predicted_ns > 0.9 * LATE / 2 * len(RELAY) - queued
    ranks = longpole.breakdown(trace).ranks
    assert all(
        min(r.late_sender_ns, r.late_receiver_ns, r.collective_wait_ns) > LATE / 3 for r in ranks
    )


def test_a_loop_of_tests_is_one_wait_and_work_after_polling_in_vain_is_none(mpi):
    program = mpi.build("""
        MPI_Request r; late("sender", 1);
        if (rank) MPI_Send(&x, 1, MPI_INT, 0, 0, W);
        else { MPI_Irecv(&x, 1, MPI_INT, 1, 0, W, &r); while (!flag) MPI_Test(&r, &flag, MPI_STATUS_IGNORE); }
        late("receiver", 0); MPI_Barrier(W);

        flag = 0;
        if (!rank) MPI_Irecv(&x, 1, MPI_INT, 1, 0, W, &r);
        for (int i = 0; !rank && i < 300; i++) MPI_Test(&r, &flag, MPI_STATUS_IGNORE);
        late("sender", 1);
        if (rank) { MPI_Send(&x, 1, MPI_INT, 0, 0, W); return; }
        for (int i = 0; i < 3; i++) late("own", 0);
        while (!flag) MPI_Test(&r, &flag, MPI_STATUS_IGNORE);""")
    trace = mpi.record(2, program).trace
    (receiver,) = spans_of(trace, "receiver")
    assert sum(test.start < receiver.start for test in spans_of(trace, "MPI_Test")) == 1
    assert not codes(longpole.summary(trace)) & {"unmatched_communication"}
    assert on_path(tiled_path(trace))["own"] > 0.9 * 3 * LATE


def test_the_straggler_of_a_live_job(mpi):
    program = mpi.build("""
        for (int i = 0; i < 8; i++) { late("load", 1); MPI_Allreduce(&x, &y, 1, MPI_INT, MPI_SUM, W); }
        outgrow_stalls("load", 1);""")
    result = longpole.breakdown(mpi.record(2, program).trace)
    late, rows = result.straggler, {row.kind: row for row in result.collectives}
    assert {kind: (row.calls, row.bytes) for kind, row in rows.items()} == {
        "all_reduce": (16, 16 * 4),
        "barrier": (2, None),
    }
    assert rows["all_reduce"].wait_ns > 8 * MOST_OF_LATE
    assert (late.rank, late.doing, late.collectives) == (1, "load", 9)
    assert late.times_last >= 8
    assert late.caused_wait_ns > 8 * MOST_OF_LATE


def test_what_is_sent_during_a_pause_is_still_counted(mpi):
    program = mpi.build("""
        for (int i = 0; i < 3; i++) {
            if (!rank) i == 2 ? roctxProfilerResume(0) : roctxProfilerPause(0);
            late(i == 2 ? "last" : "early", 1);
            if (rank) MPI_Send(&x, 1, MPI_INT, 0, 0, W); else MPI_Recv(&x, 1, MPI_INT, 1, 0, W, MPI_STATUS_IGNORE);
        }""")
    trace = mpi.record(2, program).trace
    assert calls(trace)["MPI_Recv"] == 1
    assert longpole.breakdown(trace).ranks[0].late_sender_ns > MOST_OF_LATE


def test_a_launcher_for_each_rank_gives_one_package_and_never_mixes_runs(mpi):
    program = mpi.build(
        'for (int i = 0; i <= rank; i++) { roctxRangePushA("range"); roctxRangePop(); }'
    )
    out = mpi.folder / "job.rpdb"

    def counts():
        query = "SELECT count(*) FROM regions WHERE category GLOB 'MARKER*'"
        listed = [process.source for process in longpole.load(out / "index.yaml").processes]
        return [sql(out / path, query)[0][0] for path in listed]

    done = mpi.run(3, *LONGPOLE, "run", "--no-sample", "-o", out, "--", program)
    assert (
        done.returncode,
        done.stderr.count("The long pole") + done.stderr.count("No one name"),
    ) == (0, 1)
    assert counts() == [1, 2, 3]
    assert (
        "add --force"
        in mpi.run(2, *LONGPOLE, "run", "--no-sample", "-o", out, "--", program).stderr
    )
    assert counts() == [1, 2, 3]
    assert (
        mpi.run(2, *LONGPOLE, "run", "--no-sample", "--force", "-o", out, "--", program).returncode
        == 0
    )
    assert counts() == [1, 2]
    assert "missing_ranks" in codes(longpole.summary(longpole.load(out / "rank-0")))


def test_ranks_that_make_no_mpi_call(mpi):
    trace = mpi.record(
        2,
        sys.executable,
        script(mpi.folder, "import time\ndef rest(): time.sleep(0.01)\nrest()"),
        flags=["--no-sample"],
    ).trace
    assert sorted(process.rank for process in trace.processes if process.rank is not None) == [0, 1]
    assert calls(trace)["rest"] == 2
    assert "no_mpi_calls" in codes(longpole.summary(trace))


def test_mpi4py_s_executor_and_collectives_give_the_same_results(mpi):
    program = script(
        mpi.folder,
        """
        import time
        import numpy as np
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor

        def square(n):
            time.sleep(0.4 * (n == 7))
            return n * n

        world = MPI.COMM_WORLD
        with MPICommExecutor(world) as executor:
            total = executor and sum(executor.map(square, range(8)))
        mine, both = np.full(world.rank + 1, world.rank), np.zeros(3, int)
        world.Allgatherv(mine, [both, [1, 2]])
        found = world.gather([world.scatter(["a", "bb"]), world.alltoall([world.rank] * 2), both.tolist()])
        if world.rank == 0:
            print(total, found)
        """,
    )
    run = mpi.record(2, *mpi.python(), program)
    assert run.stdout == "140 [['a', [0, 1], [0, 1, 1]], ['bb', [0, 1], [0, 1, 1]]]\n"
    # The executor sleeps between its probes, and so does its worker.
    assert on_path(tiled_path(run.trace), "inclusive_ns")["square"] >= 400 * MS
    made = calls(run.trace)
    assert (made["square"], made["MPI_Gatherv"], made["MPI_Allgatherv"]) == (8, 2, 2)
    (messages,) = longpole.query(
        run.trace, "SELECT sum(name = 'receive'), sum(name GLOB '*send') FROM region_args"
    ).rows()
    assert messages[0] == messages[1] >= 16
    assert "unmatched_communication" not in codes(longpole.summary(run.trace))


def test_the_example_names_its_straggler(mpi):
    """Unless a rank was starved of a core: rank 1 hardly ran, or rank 0 caused a quarter of the waiting."""
    shorter = (ROOT / "examples/halo.py").read_text().replace("range(40)", "range(20)")
    trace = mpi.record(2, *mpi.python(), script(mpi.folder, shorter)).trace
    ranks = {process.pid: process.rank for process in trace.processes}
    took = sum(span.end - span.start for span in spans_of(trace, "relax") if ranks[span.pid])
    made = spans_of(trace, "MPI_Allreduce", "MPI_Sendrecv", "MPI_Finalize")
    starts = ([span.start for span in made if ranks[span.pid] == rank] for rank in (0, 1))
    lags = [second - first for first, second in zip(*starts, strict=True)]
    # To come late to the first call is partly excused, by a late start.
    by_0, by_1 = -sum(min(lag, 0) for lag in lags), sum(max(lag, 0) for lag in lags[1:])
    late = longpole.breakdown(trace).straggler
    (heavier,) = (row for row, track in enumerate(trace.tracks) if ranks.get(track.tid) == 1)
    states = trace.thread_states.take(trace.thread_states.track == heavier)
    running = (states.end - states.start)[states.state == State.RUNNING].sum()
    hardly_ran = [(1, "waiting for a core")] * bool(running < took / 3)
    named = late and (late.rank, late.doing)
    assert named in [(1, "relax"), *hardly_ran] or by_1 < 3 * by_0
    assert longpole.critical_path(trace, marker="step").long_pole.name == "relax"


def test_an_mpi_that_is_loaded_late_is_found_only_then_and_is_watched(mpi):
    """It is private to a plug-in, which binds at once, keeps a pointer, and is loaded twice."""
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <mpi.h>
        int (*barrier)(MPI_Comm) = MPI_Barrier;
        int run(void *self) {
            int (*looked_up)(MPI_Comm) = dlsym(self, "MPI_Barrier");
            return MPI_Init(0, 0) || barrier(MPI_COMM_WORLD) || looked_up(MPI_COMM_WORLD) || MPI_Finalize();
        }
    """
    flags = "-shared", "-fPIC", "-Wl,-z,now"
    plugin = compiled(mpi.folder, source, *flags, name="plugin.c", compiler=f"mpicc.{mpi.family}")
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        int main(int count, char **given) {
            dlclose(dlopen(given[1], RTLD_NOW));
            void *plugin = dlopen(given[1], RTLD_NOW);
            return dlsym(RTLD_DEFAULT, "MPI_Init") ? 9 : ((int (*)(void *))dlsym(plugin, "run"))(plugin);
        }
    """
    trace = mpi.record(2, compiled(mpi.folder, source), plugin, flags=["--no-sample"]).trace
    assert (calls(trace)["MPI_Init"], calls(trace)["MPI_Barrier"]) == (2, 4)
    assert "partly_recorded" not in codes(trace)


def test_the_programs_own_pmpi_tool_still_hears_its_calls(mpi):
    source = """
        #include <mpi.h>
        #include <stdio.h>
        int MPI_Barrier(MPI_Comm comm) { return puts("heard"), fflush(stdout), PMPI_Barrier(comm); }
    """
    tool = compiled(
        mpi.folder, source, "-shared", "-fPIC", name="tool.c", compiler=f"mpicc.{mpi.family}"
    )
    recorded = mpi.record(
        2,
        "sh",
        "-c",
        f'LD_PRELOAD="$LD_PRELOAD {tool}" exec {mpi.build("")}',
        flags=["--no-sample"],
    )
    assert (recorded.stdout.count("heard"), calls(recorded.trace)["MPI_Barrier"]) == (2, 2)


@pytest.mark.parametrize("mpi", ["mpich"], indirect=True)
def test_a_slow_wait_for_a_cancelled_receive_needs_no_partner(mpi):
    source = """#include <mpi.h>
        #include <unistd.h>
        int MPI_Wait(MPI_Request *r, MPI_Status *s) { return usleep(5000), PMPI_Wait(r, s); }"""
    slow = compiled(mpi.folder, source, "-shared", "-fPIC", name="slow.c", compiler="mpicc.mpich")
    program = mpi.build("""MPI_Request r;
        MPI_Irecv(&x, 1, MPI_INT, !rank, 1, W, &r); MPI_Cancel(&r); MPI_Wait(&r, MPI_STATUS_IGNORE);""")
    trace = mpi.record(2, "sh", "-c", f'LD_PRELOAD="$LD_PRELOAD {slow}" exec {program}').trace
    assert [wait.end - wait.start >= 5 * MS for wait in spans_of(trace, "MPI_Wait")] == [True] * 2
    assert "unmatched_communication" not in codes(longpole.critical_path(trace))


def test_an_mpi_that_we_do_not_know_is_left_alone(tmp_path):
    library = compiled(
        tmp_path,
        "int MPI_Init(void) { return 0; } int MPI_Barrier(int c) { return c + 1; }",
        "-shared",
        "-fPIC",
        name="libserial.c",
    )
    program = compiled(
        tmp_path,
        "int MPI_Init(void), MPI_Barrier(int); int main() { MPI_Init(); return MPI_Barrier(6); }",
        library,
    )
    run = record_command(tmp_path, program, status=7)
    assert "left alone" in run.stderr
    assert not calls(run.trace)


def test_blame_is_passed_on_to_the_rank_that_was_really_late(mpi):
    program = mpi.build("""for (int i = 0; i < 3; i++) {
        late("load", 2); MPI_Reduce(&x, &y, 1, MPI_INT, MPI_SUM, 0, W); MPI_Bcast(&y, 1, MPI_INT, 0, W); }
        outgrow_stalls("load", 2);""")
    late = longpole.breakdown(mpi.record(3, program).trace).straggler
    assert (late.rank, late.doing) == (2, "load")
    assert late.caused_wait_ns > 2 * 3 * MOST_OF_LATE


FORTRAN = """
    subroutine {name}(late)
      {use}
      use iso_c_binding
      implicit none
      {include}
      interface
        subroutine sleep_if(rank, late) bind(c)
          import
          integer(c_int), value :: rank, late
        end subroutine
      end interface
      integer :: late, rank, x, total, error
      {request} :: request
      call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
      x = 0
      call sleep_if(rank, late)
      if (rank == late) then
        call MPI_Send(21, 1, MPI_INTEGER, 1 - late, 7, MPI_COMM_WORLD, error)
      else
        call MPI_Irecv(x, 1, MPI_INTEGER, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, request, error)
        call MPI_Wait(request, MPI_STATUS_IGNORE, error)
      end if
      call MPI_Allreduce(x, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
      if (total /= 21) stop 1
    end subroutine
"""


def test_each_binding_of_fortran_is_recorded_once(mpi):
    source = "".join(
        FORTRAN.format(name=name, use=use, include=include, request=request)
        for name, use, include, request in [
            ("by_header", "", "include 'mpif.h'", "integer"),
            ("by_module", "use mpi", "", "integer"),
            ("by_f08", "use mpi_f08", "", "type(MPI_Request)"),
        ]
    )
    source += """
    program main
      use mpi_f08
      call MPI_Init()
      call by_header(0); call by_module(1); call by_f08(0)
      call MPI_Finalize()
    end program
    """
    in_c = ARRIVING + "void sleep_if(int rank, int late) { arrive_late(rank, 2, late); }"
    flags = (
        script(mpi.folder, in_c, "late.c"),
        "-finstrument-functions",
        "-fallow-argument-mismatch",
        "-w",
    )
    program = compiled(mpi.folder, source, *flags, name="main.f90", compiler=f"mpif90.{mpi.family}")
    trace = mpi.record(2, program).trace
    made = {name[4:]: count for name, count in calls(trace).items() if name.startswith("MPI_")}
    assert made == {"Init": 2, "Send": 3, "Irecv": 3, "Wait": 3, "Allreduce": 6, "Finalize": 2}
    times = on_path(tiled_path(trace), "inclusive_ns")
    assert (
        times["MPI_Wait"]
        < sum(times[f"by_{way}_"] for way in ("header", "module", "f08")) - 3 * LATE + MS
    )


@pytest.mark.parametrize("mpi", ["mpich"], indirect=True)
def test_operations_keep_their_numbers_when_older_ones_are_cut_out(mpi):
    """Rank 0 has sent more than rank 1 has received, so counting from the cut would mismatch them."""
    program = mpi.build("""
        MPI_Comm own; MPI_Request pending;
        MPI_Comm_dup(W, &own), MPI_Comm_free(&own), MPI_Comm_dup(W, &own);
        if (rank) MPI_Irecv(&y, 1, MPI_INT, 0, 7, own, &pending);
        for (int i = 0; i < 3 && !rank; i++) MPI_Send(&x, 1, MPI_INT, 1, 0, own);
        for (int i = 0; i < 50; i++) MPI_Barrier(own);
        usleep(400000), MPI_Barrier(own), usleep(400000), MPI_Barrier(own);
        if (!rank) roctxMarkA("change"), MPI_Send(&x, 1, MPI_INT, 1, 7, own);
        if (rank) MPI_Wait(&pending, MPI_STATUS_IGNORE);
        late("slow", 0);
        if (!rank) MPI_Send(&x, 1, MPI_INT, 1, 0, own);
        for (int i = 0; i < 4 && rank; i++) MPI_Recv(&x, 1, MPI_INT, 0, 0, own, MPI_STATUS_IGNORE);
        MPI_Barrier(own);
    """)
    logs = cutting.whole_logs(mpi.folder, *mpi.exec(2), program, env=mpi.env)
    expected, found, _ = cutting.expected_and_found(logs, "change")

    def numbered(trace):
        rows = trace.messages.read()
        return sorted(
            zip(rows.rank, rows.pattern, rows.tag, rows.number, rows.communicator, strict=True)
        )

    assert numbered(found) == numbered(expected)
    assert {3, 52} <= set(found.messages.read().number.tolist())
    assert cutting.spans(found) == cutting.spans(expected)
