"""MPI jobs that outlast their --max-size, and so are recorded in windows."""

import time

import numpy as np
import pytest

import longpole
from longpole.graph.gaps import gaps_of
from longpole.model.synchronisation import Pattern
from support.commands import LONGPOLE
from support.traces import calls, codes, on_path, tiled_path

pytestmark = pytest.mark.heavy

ROUNDS, ROUNDS_OF_A_COPY = 6000, 997
EVERY_KIND = f"""
    MPI_Request r[3], kept[2], never;
    MPI_Status s[3];
    MPI_Comm copy = MPI_COMM_NULL;
    int other = !rank;
    MPI_Send_init(&x, 1, MPI_INT, other, 4, W, kept), MPI_Recv_init(&y, 1, MPI_INT, other, 4, W, kept + 1);
    for (int i = 0; i < {ROUNDS}; i++) {{
        roctxMarkA("round"), r[2] = MPI_REQUEST_NULL;
        MPI_Irecv(&y, 1, MPI_INT, other, 1, W, r), MPI_Isend(&x, 1, MPI_INT, other, 1, W, r + 1);
        if (i % 20 == 0) PAUSE; /* So that windows also begin with requests pending. */
        MPI_Waitall(3, r, s);

        MPI_Irecv(&y, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, W, r);
        MPI_Isend(&x, 1, MPI_INT, other, 2, W, r + 1), MPI_Request_free(r + 1);
        for (flag = 0; !flag; sched_yield()) MPI_Test(r, &flag, s);

        MPI_Irecv(&y, 1, MPI_INT, other, 3, W, &never), MPI_Cancel(&never), MPI_Wait(&never, s);
        MPI_Startall(2, kept), MPI_Waitall(2, kept, s);
        if (rank) MPI_Probe(0, 3, W, s), MPI_Recv(&y, 1, MPI_INT, MPI_ANY_SOURCE, 3, W, s);
        MPI_Send(&x, 1, MPI_INT, other, 3, W);
        if (!rank) MPI_Recv(&y, 1, MPI_INT, 1, 3, W, s);

        if (i % {ROUNDS_OF_A_COPY} == 0) {{ /* The new one tends to get the handle of the old. */
            if (i) MPI_Comm_free(&copy);
            MPI_Comm_dup(W, &copy);
        }}
        MPI_Ibcast(&x, 1, MPI_INT, 0, copy, r), MPI_Wait(r, s);
    }}
"""
"""Each exchange has one operation in a round. So its number is that of the marks before it."""


def with_pauses(body):
    """Gaps grow with the time since the launch. So do these pauses, or a stall would leave few windows."""
    pause = f"(now_us() - {time.monotonic_ns() // 1000}) / 600"
    return f"\n#define PAUSE usleep({pause} < 10000 ? {pause} : 10000)\n{body}"


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def operations_by_rank(trace):
    """Those with a tag and the broadcasts, with when and in which round each came."""
    marks = trace.instants.take(trace.marks)
    marks = marks.take(trace.labels_where(lambda label: label.name == "round")[marks.label])
    rows = trace.messages.read()
    rows = rows.take((rows.tag > 0) | (rows.pattern == Pattern.FROM_ROOT))
    spans = trace.spans.take(rows.event)
    tracks = np.unique(spans.track)
    assert len(tracks) == 2
    for track in tracks:
        own, starts = rows.take(spans.track == track), spans.start[spans.track == track]
        yield own, starts, np.searchsorted(marks.time[marks.track == track], starts) - 1


def test_operations_keep_their_numbers_across_gaps(mpi):
    recorded = mpi.record(
        2, mpi.build(with_pauses(EVERY_KIND)), flags=["--max-size", "20MB", "--no-sample"]
    )
    trace, gaps = recorded.trace, gaps_of(recorded.trace)
    assert size_of(recorded.folder) <= 20e6
    assert not codes(trace) & {"dropped_events", "dropped_markers", "partly_recorded"}
    assert calls(trace)["MPI_Ibcast"] < ROUNDS  # Both ranks together made twice as many.

    for own, starts, rounds in operations_by_rank(trace):
        expected = np.where(own.tag > 0, rounds, rounds % ROUNDS_OF_A_COPY)
        assert own.number.tolist() == expected.tolist()
        assert set(own.tag[gaps.era(starts) > 4].tolist()) == {0, 1, 2, 3, 4}


CHANGING_TAGS = """
    MPI_Request r[2];
    MPI_Status s[2];
    MPI_Comm copy;
    MPI_Comm_dup(W, &copy);
    #define SWAP(tag, from, wanted, comm) MPI_Irecv(&y, 1, MPI_INT, from, wanted, comm, r), \\
        MPI_Isend(&x, 1, MPI_INT, !rank, tag, comm, r + 1), MPI_Waitall(2, r, s)
    for (int i = 0; i < 8000; i++) {
        roctxMarkA("round");
        if (i % 20 == 0) PAUSE;
        SWAP(10000 + i, !rank, 10000 + i, W);
        SWAP(1000 + i % 300, !rank, 1000 + i % 300, W);
        SWAP(2000 + i % 300, MPI_ANY_SOURCE, 2000 + i % 300, W);
        SWAP(100 + i % 50, MPI_ANY_SOURCE, MPI_ANY_TAG, copy);
    }
"""


def test_a_new_tag_in_each_step_leaves_gaps_and_numbers_as_they_would_be(mpi):
    """Some tags are used once, and others come round again after 300 steps, or after 50."""
    flags = ["--max-size", "40MB", "--no-sample"]
    trace = mpi.record(2, mpi.build(with_pauses(CHANGING_TAGS)), flags=flags).trace
    assert not codes(trace) & {"dropped_events", "dropped_markers", "partly_recorded"}
    for own, _, rounds in operations_by_rank(trace):
        cycle = np.select([own.tag >= 10000, own.tag >= 1000], [8000, 300], 50)
        assert own.number.tolist() == (rounds // cycle).tolist()
        assert set(cycle[rounds > 4000].tolist()) == {8000, 300, 50}


def test_exact_has_no_windows(mpi):
    flags = ["--max-size", "20MB", "--no-sample", "--exact"]
    trace = mpi.record(2, mpi.build(with_pauses(EVERY_KIND)), flags=flags).trace
    assert (len(gaps_of(trace)), "dropped_events" in codes(trace)) == (0, True)


TWO_PHASES = """
    void burn(const char *name, long us) {
        roctxRangePushA(name);
        for (long until = now_us() + us; now_us() < until;) continue;
        roctxRangePop();
    }
    MPI_Request r[2];
    MPI_Status s[2];
    for (int i = 0; i < 12000; i++) {
        MPI_Irecv(&y, 1, MPI_INT, !rank, 1, W, r);
        if (rank == 0 && i < 1500) burn("early", 250);
        if (rank == 1 && i >= 1500) burn("late", 250);
        MPI_Isend(&x, 1, MPI_INT, !rank, 1, W, r + 1), MPI_Waitall(2, r, s);
        MPI_Allreduce(&x, &y, 1, MPI_INT, MPI_SUM, W);
    }
"""
"""`late` takes 2.6 s, of which windows see under a fifth. Only `early` comes before the first gap."""


@pytest.mark.parametrize("launchers", ["one", "one for each rank"])
def test_a_late_straggler_is_found_from_the_windows(mpi, launchers):
    program, out = mpi.build(TWO_PHASES), mpi.folder / "out.rpdb"
    if launchers == "one":
        mpi.record(2, program, flags=["--max-size", "50MB", "--no-sample"])
    else:
        flags = "--max-size", "25MB", "--no-sample", "-o", out
        assert mpi.run(2, *LONGPOLE, "run", *flags, "--", program).returncode == 0
    trace = longpole.load(out)
    path = tiled_path(trace)
    times = on_path(path)
    assert size_of(out) <= 50e6
    assert codes(path) & {"coarser", "dropped_events", "unmatched_communication"} == {"coarser"}
    # A busy machine adds waits for cores, and so also makes the other rank late now and then.
    assert times["late"] > max(1e9, times["MPI_Waitall"] + times["MPI_Allreduce"])
    assert longpole.breakdown(trace).ranks[1].caused_wait_ns > 1e9
    assert next(r for r in longpole.summary(trace).rows if r.name == "MPI_Allreduce").throttled
