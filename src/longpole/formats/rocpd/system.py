"""The info tables: a recording's host, processes, threads, agents and kernel symbols."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, replace
from typing import Any, TypeVar

from longpole.formats.rocpd import extensions
from longpole.formats.rocpd.completion import as_recorded
from longpole.formats.rocpd.tables import TableReader
from longpole.formats.rocpd.writing.table_writer import TableWriter
from longpole.model.system import (
    Agent,
    CodeObject,
    Counter,
    Host,
    KernelSymbol,
    Process,
    Queue,
    Track,
)
from longpole.ranks import rank_from, size_from

R = TypeVar("R", Host, Agent, Queue, CodeObject, KernelSymbol, Counter)

# Table, the Process attribute that holds its rows, and their class. In the order of their keys.
_OWNED: list[tuple[str, str, Any]] = [
    ("info_agent", "agents", Agent),
    ("info_queue", "queues", Queue),
    ("info_stream", "streams", Queue),
    ("info_code_object", "code_objects", CodeObject),
    ("info_kernel_symbol", "symbols", KernelSymbol),
    ("info_pmc", "counters", Counter),
]


def _record(cls: type[R], row: dict[str, Any]) -> R:
    row = as_recorded(row) if cls is Agent else row
    given: dict[str, Any] = {
        name: row[name] for name in cls.__match_args__ if row[name] is not None
    }
    if cls is KernelSymbol:
        given.setdefault("code_object_id", 0)
    return cls(**given)


def read_processes(
    tables: TableReader, source: str, metadata: extensions.Metadata
) -> dict[int, Process]:
    """By row id, which is not always the pid."""
    hosts = {id: _record(Host, row) for id, row in tables.by_id("info_node").items()}
    # Ids are unique in a recording, so its processes can share these tables.
    owned: dict[str, Any] = {
        attribute: {id: _record(cls, row) for id, row in tables.by_id(table).items()}
        for table, attribute, cls in _OWNED
    }
    members = {member.id: member for member in metadata.members or []}
    places = {id: place for place, id in enumerate(members)}
    rows = tables.by_id("info_process")
    processes = {}
    for id in sorted(rows, key=lambda id: places.get(id, len(places))):
        row, member = as_recorded(rows[id]), members.get(id)
        facts = member.facts if member else metadata
        host = hosts.get(row["nid"], Host())
        environment = {k: str(v) for k, v in extensions.json_object(row["environment"]).items()}
        stored: dict[str, Any] = facts.process_fields() | {
            "rank": rank_from(environment) if facts.rank is None else facts.rank,
            "world_size": facts.world_size or size_from(environment),
        }
        processes[id] = Process(
            pid=row["pid"] or 0,
            source=source,
            host=replace(host, hostname=row.get("hostname", host.hostname)),
            ppid=row["ppid"],
            guid=member.guid if member else row["guid"],
            command=row["command"],
            environment=environment,
            extdata=extensions.json_object(row["extdata"]),
            start=row["start"],
            end=row["end"],
            **stored,
            **owned,
        )
    return processes


def write_host(tables: TableWriter, host: Host) -> int:
    """Return the `nid` that the other tables refer to."""
    row = asdict(host)
    if row["hash"] is None:
        identity = host.machine_id or host.hostname or ""
        row["hash"] = int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8], "big") >> 1
    if row["id"] is None:
        row["id"] = row["hash"] % (2**32 - 1)
    tables.rows("info_node", [row])
    return int(row["id"])


def write_processes(
    tables: TableWriter, node: int, processes: dict[int, Process], threads: dict[int, Track]
) -> None:
    """Both are by row id. A thread's `process` is a place among `processes`."""
    ids, listed = list(processes), list(processes.values())
    tables.rows(
        "info_process",
        [
            {
                "id": id,
                "nid": node,
                "pid": process.pid,
                "ppid": process.ppid,
                **dict.fromkeys(["init", "start"], process.start),
                **dict.fromkeys(["fini", "end"], process.end),
                "command": process.command,
                "environment": extensions.to_json(process.environment),
                "extdata": extensions.to_json(process.extdata),
            }
            for id, process in processes.items()
        ],
    )
    tables.rows(
        "info_thread",
        [
            {"id": id, "nid": node, "pid": ids[t.process], "ppid": listed[t.process].ppid}
            | {"tid": t.tid, "name": t.name}
            for id, t in threads.items()
        ],
    )


def write_owned(tables: TableWriter, process: Process, owner: dict[str, int]) -> None:
    """Its agents, queues and so on. `owner` has the `nid` and `pid` of those rows."""
    for table, attribute, _ in _OWNED:
        tables.rows(table, [owner | vars(row) for row in getattr(process, attribute).values()])
