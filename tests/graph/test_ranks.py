"""Synthetic jobs, as PyTorch would trace them. Times are in microseconds."""

import random

import pytest

import longpole
from support.commands import cli
from support.traces import MS, US, Kineto, codes, on_path, tiled_path

WALL = 1_700_000_000 * 10**9


def job(
    folder, work, steps=20, clock=lambda rank, time: time, kind="nccl", world=None, transfer=1000
):
    """Each step, every rank works for `work(rank, step)`, and all leave the collective together."""
    ranks, now = [Kineto("cuda") for _ in work], 0
    for step in range(steps):
        lengths = [length(step) if callable(length) else length for length in work]
        end = now + max(lengths) + transfer
        for rank, (run, length) in enumerate(zip(ranks, lengths, strict=True)):
            start, came, left = (clock(rank, time) for time in (now, now + length, end))
            if kind == "nccl":
                run.launch(f"compute{rank}", clock(rank, step * 10 - 1000), start, came)
                run.launch(
                    "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
                    clock(rank, step * 10 - 995),
                    came,
                    left,
                )
            else:
                run.op(f"compute{rank}", start, came)
                if kind:
                    run.op(kind, came, left)
        now = end
    for rank, run in enumerate(ranks):
        info = {"rank": rank, "world_size": world or len(work)}
        run.write(
            folder,
            f"{rank}.json",
            distributedInfo=info,
            baseTimeNanoseconds=WALL,
            host_name=f"node{rank}",
        )
    return longpole.load(folder)


@pytest.mark.parametrize("kind", ["nccl", "MPI_Allreduce", "gloo:all_reduce"])
def test_the_straggler_and_what_it_costs(tmp_path, kind):
    trace = job(tmp_path, [5000, 5000, 15000, 5000], kind=kind)
    result = longpole.breakdown(trace)
    late = result.straggler
    assert (late.rank, late.times_last, late.collectives, late.caused_wait_ns, late.doing) == (
        2,
        20,
        20,
        600 * MS,
        "compute2",
    )
    assert [(r.collective_wait_ns, r.transfer_ns) for r in result.ranks] == [
        (wait * MS, 20 * MS) for wait in (200, 200, 0, 200)
    ]
    path = tiled_path(trace)
    assert on_path(path)["compute2"] == 300 * MS
    assert not codes(path) & {"unlinked_processes", "unaligned_clocks"}
    for speedups, gain in ({"compute2": 2}, 150), ({"compute2": 10}, 200), ({"compute0": 10}, 0):
        prediction = longpole.whatif(trace, speedups)
        assert prediction.measured_ns - prediction.predicted_ns == gain * MS
    assert "The straggler is rank 2. It came last to 20 of 20" in cli("breakdown", tmp_path).stdout


@pytest.mark.parametrize("seed", range(5))
def test_a_what_if_equals_the_changed_job(tmp_path, seed):
    rng = random.Random(seed)
    lengths = [[rng.randrange(1000, 9000, 4) for _ in range(20)] for _ in range(5)]
    trace = job(tmp_path, [own.__getitem__ for own in lengths])
    prediction = longpole.whatif(trace, {"compute1": 4, "compute3": 0.5})
    changed = [
        [n * scale for n in own] for own, scale in zip(lengths, [1, 0.25, 1, 2, 1], strict=True)
    ]
    expected = sum(map(max, *changed)) - sum(map(max, *lengths))
    assert prediction.predicted_ns - prediction.measured_ns == expected * US
    assert longpole.breakdown(trace).straggler is None


def test_a_clock_offset_is_found_and_makes_no_straggler(tmp_path):
    trace = job(
        tmp_path, [5000, 5000], clock=lambda rank, time: time + 500 * rank, kind="MPI_Barrier"
    )
    result = longpole.breakdown(trace)
    (clock,) = result.clocks
    assert (clock.host, clock.reference, clock.drift_ppm) == ("node1", "node0", 0)
    assert abs(clock.offset_ns - 500 * US) <= US
    assert (result.straggler, [rank.collective_wait_ns for rank in result.ranks]) == (None, [0, 0])
    assert any("node1 was 500 us ±" in warning.message for warning in result.warnings)


def test_without_communication_alignment_is_unverified(tmp_path):
    trace = job(tmp_path, [5000, 5000], clock=lambda rank, time: time + 500 * rank, kind=None)
    assert any("alignment is unverified" in warning.message for warning in trace.warnings)


def test_drift_and_noise(tmp_path):
    rng, noise = random.Random(1), {}

    def clock(rank, time):
        return (
            time + rank * (-3000 + time * 40e-6) + noise.setdefault((rank, time), rng.uniform(0, 4))
        )

    result = longpole.breakdown(
        job(tmp_path, [100_000, 100_000], steps=200, clock=clock, kind="MPI_Barrier")
    )
    (found,) = result.clocks
    assert found.drift_ppm == pytest.approx(40, abs=0.5)
    assert found.offset_ns == pytest.approx(-2996 * US, abs=3 * US)
    assert result.straggler is None
    assert max(rank.collective_wait_ns for rank in result.ranks) < 200 * 4 * US


def test_collectives_that_do_not_pair_up_are_not_linked(tmp_path):
    job(tmp_path, [5000, 9000], kind="MPI_Allreduce", world=4)
    short = Kineto()
    short.op("MPI_Allreduce", 9000, 10000)
    short.write(
        tmp_path, "1.json", distributedInfo={"rank": 1, "world_size": 4}, baseTimeNanoseconds=WALL
    )
    result = longpole.breakdown(longpole.load(tmp_path))
    assert result.ranks == []
    assert codes(result) >= {"unmatched_communication", "missing_ranks", "unaligned_clocks"}


def test_gloo_s_threads_join_the_path(tmp_path):
    for rank, length in enumerate([5000, 15000]):
        run = Kineto()
        for step in range(5):
            now = step * 17_000
            run.op(f"load{rank}", now, now + length)
            run.op("c10d::allreduce_", now + length, now + length + 50)
            run.marker("gloo:all_reduce", now + length + 100, now + 16_900, tid=101 + step % 2)
        run.op("save", 85_000, 86_000 - rank)
        run.write(
            tmp_path,
            f"{rank}.json",
            distributedInfo={"rank": rank},
            baseTimeNanoseconds=WALL,
            host_name="node",
        )
    trace = longpole.load(tmp_path)
    assert on_path(tiled_path(trace))["load1"] == 75 * MS
    prediction = longpole.whatif(trace, {"load1": 100})
    assert prediction.measured_ns - prediction.predicted_ns == pytest.approx(50 * MS, abs=MS // 2)
    assert longpole.breakdown(trace).straggler.doing == "load1"


def test_a_straggler_is_weighed_against_the_profiled_steps_of_a_long_run(tmp_path):
    """It is 50 ms late in all, in a run of 100 s."""
    for rank, length in enumerate((5000, 15_000)):
        run = Kineto()
        run.marker("torch.profiler", 0, 85_000, tid=99)
        for now in range(0, 85_000, 17_000):
            run.op(f"load{rank}", now, now + length)
            run.marker("gloo:all_reduce", now + length + 100, now + 16_900)
        run.op("rest", 85_000, 100_000_000)
        facts = {
            "distributedInfo": {"rank": rank},
            "baseTimeNanoseconds": WALL,
            "host_name": "node",
        }
        run.write(tmp_path, f"{rank}.json", **facts)
    assert longpole.breakdown(longpole.load(tmp_path)).straggler.rank == 1


def test_real_ranks_whose_kernels_were_thinned_out_are_paired_where_they_end_together(traces):
    """Each file keeps ten all-to-alls. Five end within 0.4 ms of one in the other, the rest 11 ms off."""
    result = longpole.breakdown(longpole.load(traces / "kineto/two_ranks"))
    assert [rank.collectives for rank in result.ranks] == [5, 5]
    assert result.straggler is None
    assert codes(result) >= {"unmatched_communication", "missing_ranks"}


def test_real_profilers_that_started_7_ms_apart_make_no_straggler(traces):
    result = longpole.breakdown(longpole.load(traces / "kineto/dlrm_8ranks"))
    assert [rank.collectives for rank in result.ranks] == [8] * 8
    assert result.straggler is None
