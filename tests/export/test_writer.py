"""What goes into `Writer` is compared with what plain SQLite finds in AMD's views."""

import json
import random
import uuid
from collections import Counter, defaultdict

import pytest

import longpole
from support.readers import sql

NAMES = ["plain", "", 'a "b", c', "=1+1", "línea\n2", "x'; DROP TABLE t; --", "日本語"]
DOMAINS = [
    "HIP_RUNTIME_API",
    "HSA_CORE_API",
    "RCCL_API",
    "OMPT",
    "ROCDECODE_API",
    "ROCSHMEM_API_EXT",
    "HIPFILE_API_EXT",
]
KFD = [
    "EVENT_PAGE_MIGRATE",
    "EVENT_PAGE_FAULT",
    "EVENT_QUEUE",
    "EVENT_UNMAP_FROM_GPU",
    "EVENT_DROPPED_EVENTS",
    "PAGE_MIGRATE",
    "PAGE_FAULT",
    "QUEUE",
]
MESSAGE = "json_extract(extdata, '$.message')"
QUERIES = {
    "calls": "SELECT category, name, tid, start, end FROM regions WHERE category NOT GLOB 'MARKER*' AND category NOT GLOB 'KFD*'",
    "arguments": "SELECT r.start, a.name, a.value FROM region_args a JOIN regions r USING (id)",
    "markers": f"SELECT name, {MESSAGE}, start, end FROM regions WHERE category GLOB 'MARKER*'",
    "marks": f"SELECT {MESSAGE}, timestamp FROM samples WHERE category GLOB 'MARKER*'",
    "kernels": "SELECT k.name, region, k.start, k.end, agent_type_index, stream_id, queue_id, grid_y, "
    "workgroup_z, lds_size, graph_exec_id, graph_node_id, k.tid, r.start FROM kernels k JOIN regions r USING (stack_id)",
    "copies": "SELECT name, start, end, size, dst_address, src_agent_type FROM memory_copies",
    "graphs": "SELECT start, end, graph_exec_id, kernel_dispatch_count FROM graph_launches",
    "allocations": "SELECT type, level, start, end, address, size FROM memory_allocations",
    "counters": "SELECT start, counter_name, value FROM counters_collection",
    "streamed": "SELECT timestamp, counter_name, value, xcc, shader_engine, instance FROM spm_counters",
    "kfd": "SELECT category, start, end, value, json_extract(r.extdata, '$.kfd.address'), stack_id "
    "FROM regions r JOIN rocpd_pmc_event USING (event_id)",
    "metrics": "SELECT name, units, timestamp, value FROM rocpd_pmc_event e JOIN rocpd_info_pmc p ON p.id = pmc_id "
    "JOIN rocpd_sample s ON s.id = sample_id WHERE name = 'power'",
}


def signed(number):
    return int.from_bytes(number.to_bytes(8, "little"), "little", signed=True)


def write_random(path, seed):
    rng, rows = random.Random(seed), defaultdict(list)

    def times():
        start = rng.randrange(10**15, 10**15 + 10**6)
        return start, start + rng.choice([0, 1, rng.randrange(10**5)])

    with longpole.Writer(path, pid=7, command="app --flag") as out:
        cpu, gpus = out.agent("CPU"), [out.agent("GPU", name="gfx942") for _ in range(2)]
        code = out.code_object(gpus[0], uri="file:///a.out", load_base=2**64 - 4096)
        symbols = {
            name: out.kernel_symbol(name, code_object=code, sgpr_count=8) for name in NAMES if name
        }
        counter = out.counter("SQ_WAVES", gpus[0], block="SQ")
        for _ in range(rng.randrange(1, 12)):
            name, category, tid, at = (
                rng.choice(NAMES),
                rng.choice(DOMAINS),
                rng.choice([7, 8, 9]),
                times(),
            )
            args = {f"arg{i}": rng.choice([*NAMES, 2**64 - 1]) for i in range(rng.randrange(3))}
            call = out.call(name, *at, category=category, tid=tid, args=args)
            rows["calls"].append((category, name, tid, *at))
            rows["arguments"] += [(at[0], key, str(value)) for key, value in args.items()]
            graph = rng.randrange(3)
            for node in range(rng.randrange(3)):
                name, region, ran = rng.choice(list(symbols)), rng.choice(NAMES), times()
                gpu, stream, queue, y, z, lds = (
                    rng.randrange(n) for n in (2, 3, 3, 2**31, 99, 999)
                )
                kernel = out.dispatch(
                    symbols[name],
                    *ran,
                    agent=gpus[gpu],
                    launch=call,
                    stream=stream,
                    queue=queue,
                    region=region,
                    grid=(1, y, 1),
                    workgroup=(1, 1, z),
                    group_segment_size=lds,
                    graph_node=(graph, node),
                )
                rows["kernels"].append(
                    (name, region, *ran, gpu, stream, queue, y, z, lds, graph, node, tid, at[0])
                )
                if values := [rng.randrange(10**6) / 4 for _ in range(rng.randrange(3))]:
                    rows["counters"].append((ran[0], "SQ_WAVES", sum(values)))
                for place, value in enumerate(values):
                    out.counter_value(kernel, counter, value)
                    out.counter_value(
                        kernel, counter, value, time=ran[1], xcc=place, shader_engine=1, instance=2
                    )
                    rows["streamed"].append((ran[1], "SQ_WAVES", value, place, 1, 2))
            if graph:
                out.graph_launch(call, *at, graph=graph, kernels=5)
                rows["graphs"].append((*at, graph, 5))
        for _ in range(rng.randrange(4)):
            text, at, nests = rng.choice(NAMES), times(), rng.random() < 0.5
            out.marker(text, *at, nests=nests)
            out.mark(text, at[0])
            rows["markers"].append((f"roctx{'Thread' if nests else 'Process'}RangeA", text, *at))
            rows["marks"].append((text, at[0]))
        for _ in range(rng.randrange(4)):
            at, size, address = times(), rng.randrange(2**40), rng.randrange(2**64)
            out.copy(*at, source=cpu, target=gpus[1], size=size, target_address=address)
            rows["copies"].append(("MEMORY_COPY_HOST_TO_DEVICE", *at, size, signed(address), "CPU"))
        for _ in range(rng.randrange(6)):
            type, level = (
                rng.choice(["ALLOC", "FREE", "REALLOC", "RECLAIM"]),
                rng.choice(["REAL", "VIRTUAL", "SCRATCH"]),
            )
            at, size, address = times(), rng.randrange(2**40), rng.randrange(2**64)
            out.allocation(*at, type=type, level=level, address=address, size=size, agent=gpus[0])
            rows["allocations"].append((type, level, *at, signed(address), size))
        for kind in rng.sample(KFD, rng.randrange(9)):
            at, address = times(), rng.randrange(2**48)
            out.kfd_event(kind, *at, 4096, address=address)
            rows["kfd"].append((f"KFD_{kind}", *at, 4096, address, 0))
        for _ in range(rng.randrange(3)):
            time, value = times()[0], rng.random()
            out.sample("power", time, value, units="W", agent=gpus[0])
            rows["metrics"].append(("power", "W", time, value))
    return rows


@pytest.mark.parametrize("seed", range(25))
def test_random_records_of_every_kind_survive_writing_reading_and_writing_again(tmp_path, seed):
    expected = write_random(tmp_path / "first.db", seed)
    trace = longpole.load(tmp_path / "first.db")
    assert trace.warnings == []
    longpole.convert(trace, "rocpd", output_path=tmp_path)
    for path in tmp_path / "first.db", tmp_path / "out_results.db":
        assert sql(path, "PRAGMA foreign_key_check") == []
        for kind, query in QUERIES.items():
            assert Counter(sql(path, query)) == Counter(expected[kind]), kind


@pytest.mark.parametrize("seed", range(10))
def test_random_records_keep_their_totals_through_every_format_that_we_read(tmp_path, seed):
    def totals(trace):
        found = Counter()
        for row in longpole.summary(trace).rows:
            found[row.name, "calls"] += row.calls
            found[row.name, "ns"] += row.total_ns
        return found

    write_random(tmp_path / "first.db", seed)
    trace = longpole.load(tmp_path / "first.db")
    for format in "csv", "chrome":
        longpole.convert(trace, format, output_path=tmp_path / format)
        assert totals(longpole.load(tmp_path / format)) == totals(trace), format
    longpole.convert(trace, ["pftrace", "otf2", "folded", "parquet"], output_path=tmp_path / "rest")
    before, after = (longpole.tables(t) for t in (trace, longpole.load(tmp_path / "csv")))
    for table in "counter_collection_trace", "spm_counter_collection_trace", "graph_launch_trace":
        assert list(after[table].rows()) == list(before[table].rows()), table


def test_ids_the_guid_repeated_dispatches_and_frees(tmp_path):
    path = tmp_path / "out.db"
    with longpole.Writer(path, rank=3) as out:
        gpus, symbol = [out.agent(), out.agent()], out.kernel_symbol("k", kernel_name="_Z1kv")
        out.stream(5, "copies")
        out.thread(12, "loader")
        out.call("f", 5_000_000, 6_000_000, tid=12)
        for start, id in (10, 4), (20, 4), (30, None):
            out.dispatch(
                symbol, 5_000_000 + start, 6_000_000, agent=gpus[0], dispatch_id=id, stream=5
            )
        for time, gpu in (6_000_000, gpus[0]), (8_000_000, gpus[1]):
            out.allocation(time, time, address=0x1000, size=64, agent=gpu)
            out.allocation(time + 1, time + 1, type="FREE", address=0x1000)
    assert sql(path, "SELECT start % 100, dispatch_id, stream FROM kernels") == [
        (10, 4, "copies"),
        (30, 5, "copies"),
    ]
    assert sql(
        path, "SELECT agent_type_index FROM memory_allocations WHERE type = 'FREE' ORDER BY start"
    ) == [(0,), (1,)]
    assert sql(path, "SELECT name FROM threads WHERE tid = 12") == [("loader",)]
    guid = uuid.UUID(dict(sql(path, "SELECT tag, value FROM rocpd_metadata"))["guid"])
    assert (guid.version, guid.int >> 80) == (7, 5)
    assert json.loads(sql(path, "SELECT environment FROM rocpd_info_process")[0][0]) == {}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda out: out.dispatch(9, 0, 1, agent=0), "9 is no kernel_symbol"),
        (lambda out: out.copy(0, 1, source=0, target=4, size=1), "4 is no agent"),
        (lambda out: out.copy(0, 1, source=0, target=0, size=1, launch=7), "7 is no call"),
        (lambda out: out.counter_value(0, 1, 1.0), "1 is no counter"),
        (lambda out: out.agent(extdata={"a": 1}), "is not text"),
        (lambda out: out.agent(id=7), "is not one of"),
        (lambda out: out.call("f", 1e3, 2e3), "not an integer"),
        (lambda out: out.call("f", 2**63 - 5, 2**63 + 5), "out of range"),
        (lambda out: out.call("f", 2, 1), "before it starts"),
        (lambda out: out.allocation(0, 1, address=2**64), "cannot be stored"),
        (lambda out: out.allocation(0, 1, level="HUGE"), "not one of REAL"),
    ],
)
def test_a_mistake_is_named_at_once_and_leaves_the_old_file(tmp_path, mistake, message):
    def write():
        with longpole.Writer(tmp_path / "out.db") as out:
            out.agent()
            out.call("f", 0, 1)
            mistake(out)

    (tmp_path / "out.db").write_text("earlier")
    with pytest.raises(longpole.Error, match=message):
        write()
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out.db", "earlier")]
