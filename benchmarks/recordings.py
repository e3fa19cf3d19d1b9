"""Large traces: rocpd files in the order in which rocprofv3 writes them, and a job in JSON."""

import json
import random
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from longpole.columns.tables import Text
from longpole.formats.rocpd import schema
from longpole.formats.rocpd.output import create_recording
from longpole.formats.rocpd.writing.table_writer import TableWriter

PID, ORIGIN, PIECE = 4000, 10**14, 500_000
DEPTH, NAMES = 4, 500
LAUNCHES_PER_SYNC = 100
STEP_US, TRANSFER_US = 100_000, 500
OWNER = {"nid": 1, "pid": PID}
STRINGS = ["", "HIP_RUNTIME_API", "KERNEL_DISPATCH", "python"]
STRINGS += ["hipGetLastError", "hipLaunchKernel", "hipStreamSynchronize"]
STRINGS += [f"function_{number}" for number in range(NAMES)]
ARGUMENTS = {
    "function_address": "0x7f00",
    "args": "0x7ffc",
    "sharedMemBytes": "0",
    "stream": "0x5a",
}


def string_id(text: str) -> int:
    return STRINGS.index(text) + 1


@contextmanager
def recording(path: Path, rank: int = 0) -> Iterator[TableWriter]:
    """With every small table filled."""
    guid = str(uuid.UUID(int=rank + 1))
    environment = json.dumps({"RANK": str(rank)})
    with create_recording(path, guid, schema.VERSION) as tables:
        tags = schema.metadata(schema.VERSION, guid)
        tables.rows("metadata", [{"tag": tag, "value": value} for tag, value in tags.items()])
        tables.rows("string", [{"string": text} for text in STRINGS])
        tables.rows("info_node", [{"id": 1, "hash": 1, "machine_id": "m", "hostname": "node"}])
        tables.rows(
            "info_process", [OWNER | {"id": PID, "command": "app", "environment": environment}]
        )
        tables.rows("info_thread", [OWNER | {"id": PID, "tid": PID}])
        tables.rows("info_agent", [OWNER | {"id": 1, "type": "GPU", "type_index": 0}])
        for table in "info_queue", "info_stream", "info_code_object":
            tables.rows(table, [OWNER | {"id": 1}])
        symbols = [{"id": n + 1, "display_name": f"kernel_{n}"} for n in range(NAMES)]
        tables.rows("info_kernel_symbol", [OWNER | s | {"code_object_id": 1} for s in symbols])
        yield tables


def nested_calls(count: int, origin: int, draw: np.random.Generator) -> dict[str, np.ndarray]:
    """One thread's, each written when it ends."""
    edges = origin + draw.integers(100, 2000, 2 * count).cumsum().reshape(-1, 2 * DEPTH)
    return {
        "start": edges[:, DEPTH - 1 :: -1].ravel(),
        "end": edges[:, DEPTH:].ravel(),
        "name_id": string_id("function_0") + draw.integers(0, NAMES, count),
    }


def write_calls(path: Path, count: int, rank: int = 0) -> int:
    """Return the count of events, which is about what was asked for."""
    draw, now, count = np.random.default_rng(rank), ORIGIN, count // DEPTH * DEPTH
    with recording(path, rank) as tables:
        for done in range(0, count, PIECE):
            calls = nested_calls(min(PIECE, count - done), now, draw)
            ids, now = done + 1 + np.arange(len(calls["end"])), calls["end"][-1]
            tables.columns("event", id=ids, category_id=string_id("python"), stack_id=ids)
            tables.columns("region", id=ids, **OWNER, tid=PID, event_id=ids, **calls)
    return count


def write_launches(path: Path, count: int) -> int:
    """Two runtime calls for each kernel, four arguments for each launch, and a wait now and then."""
    draw, now, each = np.random.default_rng(0), ORIGIN, 3 * LAUNCHES_PER_SYNC + 1
    rounds, step = count // each, PIECE // each
    with recording(path) as tables:
        for done in range(0, rounds, step):
            now = _write_rounds(tables, min(step, rounds - done), done * each, now, draw)
    return rounds * each


def _write_rounds(
    tables: TableWriter, rounds: int, last_id: int, now: int, draw: np.random.Generator
) -> int:
    # The host queues a round's kernels faster than they run, and then waits for the last.
    host = draw.integers(500, 1500, (rounds, 4 * LAUNCHES_PER_SYNC + 1)).cumsum(axis=1)
    lengths = draw.integers(8_000, 80_000, (rounds, LAUNCHES_PER_SYNC))
    kernel_end = 10_000 + (lengths + 1_000).cumsum(axis=1)
    woken = kernel_end[:, -1:] + 3_000
    begins = now + woken.cumsum()[:, None] - woken
    edges, kernel_end = begins + np.hstack([host, woken]), (begins + kernel_end).ravel()

    names = ["hipGetLastError", "hipLaunchKernel"] * LAUNCHES_PER_SYNC + ["hipStreamSynchronize"]
    name = np.tile([*map(string_id, names)], rounds)
    calls = last_id + 1 + np.arange(len(name))
    launches, kernels = (
        calls[name == string_id("hipLaunchKernel")],
        calls[-1] + 1 + np.arange(lengths.size),
    )
    times = {"start": edges[:, ::2].ravel(), "end": edges[:, 1::2].ravel()}
    tables.columns("event", id=calls, category_id=string_id("HIP_RUNTIME_API"), stack_id=calls)
    tables.columns("event", id=kernels, category_id=string_id("KERNEL_DISPATCH"), stack_id=launches)
    tables.columns("region", **OWNER, tid=PID, name_id=name, event_id=calls, **times)
    symbol = draw.integers(1, NAMES + 1, len(kernels))
    tables.columns(
        "kernel_dispatch",
        **OWNER,
        **dict.fromkeys(["agent_id", "queue_id", "stream_id"], 1),
        **dict.fromkeys(schema.xyz("workgroup_size") + schema.xyz("grid_size"), symbol),
        tid=PID,
        kernel_id=symbol,
        dispatch_id=kernels,
        start=kernel_end - lengths.ravel(),
        end=kernel_end,
        event_id=kernels,
    )
    position = np.tile(np.arange(len(ARGUMENTS)), len(launches))
    waits = calls[name == string_id("hipStreamSynchronize")]
    tables.columns(
        "arg",
        event_id=launches.repeat(len(ARGUMENTS)),
        position=position,
        type="void*",
        name=Text(position, [*ARGUMENTS]),
        value=Text(position, [*ARGUMENTS.values()]),
    )
    tables.columns("arg", event_id=waits, position=0, type="void*", name="stream", value="0x5a")
    return int(edges[-1, -1])


def write_job(folder: Path, ranks: int, collectives: int, events: int) -> int:
    """In each step one rank, drawn at random, is late. Return the time that this puts on the path."""
    late, calls = random.Random(0).choices(range(ranks), k=collectives), events // collectives
    for rank in range(ranks):
        spans = []
        for step in range(collectives):
            start, came = step * STEP_US, step * STEP_US + STEP_US // 2
            spans += [(f"op{n % 50}", start + n * STEP_US // 2 // calls, 90) for n in range(calls)]
            if rank == late[step]:
                spans.append(("stall", came, STEP_US // 2 - TRANSFER_US))
                came = start + STEP_US - TRANSFER_US
            spans.append(("MPI_Allreduce", came, start + STEP_US - came))
        line = '{"ph":"X","cat":"cpu_op","pid":1,"tid":1,"name":"%s","ts":%d,"dur":%d}'
        header = {
            "distributedInfo": {"rank": rank, "world_size": ranks},
            "host_name": f"n{rank // 8}",
        }
        header |= {"schemaVersion": 1, "baseTimeNanoseconds": 1_700_000_000 * 10**9}
        listed = ",\n".join(line % span for span in spans)
        (folder / f"{rank:04}.json").write_text(
            f'{json.dumps(header)[:-1]},"traceEvents":[{listed}]}}'
        )
    return collectives * (STEP_US // 2 - TRANSFER_US) * 1000
