"""Filling in what AMD's exporters need of a recording, beyond what rocpd's schema demands.

They throw on an agent that lacks any property, on a process without a command or times, and in
ROCm 7.0 on an event whose extdata has no `message`. Each stand-in is noted in its row's extdata, so
that `as_recorded` can take it out again and no analysis mistakes it for a fact.
"""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Mapping
from typing import Any

from longpole.formats.common.sqlite_connections import quoted
from longpole.formats.rocpd import schema
from longpole.formats.rocpd.extensions import json_object, to_json

_UNKNOWN = "longpole_unknown"
"""The key of the columns that hold stand-ins."""
_KNOWN = "longpole_known"
"""The key of an agent's properties as they were before stand-ins were added."""
_OF_AGENT = (
    "id",
    *(c.name for c in schema.ANY_VERSION["info_agent"] if c.name not in ("nid", "pid")),
)
_FIRST_HANDLE = 1 << 16
"""Their OTF2 numbers processes from 0, and agents by their handles, in one series."""


def _numbers(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), 0)


_AGENT = _numbers("""
    size type cpu_cores_count simd_count mem_banks_count caches_count io_links_count cpu_core_id_base
    simd_id_base max_waves_per_simd lds_size_in_kb gds_size_in_kb num_gws wave_front_size num_xcc
    cu_count array_count num_shader_banks simd_arrays_per_engine cu_per_simd_array simd_per_cu
    max_slots_scratch_cu gfx_target_version vendor_id device_id location_id domain drm_render_minor
    num_sdma_engines num_sdma_xgmi_engines num_sdma_queues_per_engine num_cp_queues
    max_engine_clk_ccompute max_engine_clk_fcompute cu_per_engine max_waves_per_cu family_id
    workgroup_max_size grid_max_size local_mem_size hive_id gpu_id
""") | {
    "sdma_fw_version": _numbers("uCodeSDMA uCodeRes"),
    "fw_version": _numbers("uCode Major Minor Stepping"),
    "capability": _numbers("""
        HotPluggable HSAMMUPresent SharedWithGraphics QueueSizePowerOfTwo QueueSize32bit
        QueueIdleEvent VALimit WatchPointsSupported WatchPointsTotalBits DoorbellType
        AQLQueueDoubleMap DebugTrapSupported WaveLaunchTrapOverrideSupported WaveLaunchModeSupported
        PreciseMemoryOperationsSupported DEPRECATED_SRAM_EDCSupport Mem_EDCSupport RASEventNotify
        ASICRevision SRAM_EDCSupport SVMAPISupported CoherentHostAccess DebugSupportedFirmware
    """),
    "workgroup_max_dim": _numbers("x y z"),
    "grid_max_dim": _numbers("x y z"),
    "mem_banks": [
        _numbers("heap_type width mem_clk_max size_in_bytes")
        | {"flags": _numbers("HotPluggable NonVolatile")}
    ],
    "caches": [
        _numbers("processor_id_low size level cache_line_size cache_lines_per_tag association")
        | {"latency": 0, "type": _numbers("Data Instruction CPU HSACU")}
    ],
    "io_links": [
        _numbers("type version_major version_minor node_from node_to weight min_latency")
        | _numbers("max_latency min_bandwidth max_bandwidth recommended_transfer_size")
        | {"flags": _numbers("Override NonCoherent NoAtomics32bit NoAtomics64bit NoPeerToPeerDMA")}
    ],
}
"""Each property with its stand-in. A list shows the shape of its items, and may be empty."""
_WIDE = {"size", "handle", "local_mem_size", "hive_id", "gpu_id", "size_in_bytes"}
_WIDE |= {"processor_id_low", "recommended_transfer_size"}


def complete_rows(tables: Mapping[str, list[dict[str, Any]]], first: int, last: int) -> None:
    """Change the rows of a recording's hosts, processes and agents, where they lack anything.

    `first` and `last` are the times of its first and last events.
    """
    nameless = [node for node in tables.get("info_node", []) if node["hostname"] is None]
    for node in nameless:
        node["hostname"] = ""
    for process in tables.get("info_process", []):
        times = {"init": first, "start": first, "fini": last, "end": last}
        stand_ins: dict[str, Any] = {c: time for c, time in times.items() if process[c] is None}
        if not str(process["command"] or "").strip():
            stand_ins["command"] = f"process-{process['pid']}"
        if unknown := [*stand_ins, *["hostname"] * bool(nameless)]:
            extdata = json_object(str(process["extdata"])) | {_UNKNOWN: unknown}
            process |= stand_ins | {"extdata": to_json(extdata)}
    for number, agent in enumerate(sorted(tables.get("info_agent", []), key=lambda row: row["id"])):
        columns = tuple((name, agent.get(name)) for name in _OF_AGENT)
        agent |= _completed_agent(columns, _FIRST_HANDLE + number)


def complete(connection: sqlite3.Connection, guid: str) -> None:
    """The same, for a recording that was copied as it was."""
    tables = _Tables(connection, guid)
    before = {table: tables.rows(table) for table in ("info_node", "info_process", "info_agent")}
    after = {table: [dict(row) for row in rows] for table, rows in before.items()}
    times = (row[c] for row in before["info_process"] for c in ("init", "start", "fini", "end"))
    complete_rows(after, *_extent(tables) if None in times else (0, 0))
    for table, rows in after.items():
        for old, new in zip(before[table], rows, strict=True):
            if changes := {column: value for column, value in new.items() if value != old[column]}:
                tables.update(table, old["id"], changes)


def with_message(extdata: str) -> str:
    """An event's extdata. With an empty message, AMD's tools show the event's name."""
    extras = json_object(extdata)
    return to_json(extras | {"message": ""}) if extras and "message" not in extras else extdata


def add_messages(connection: sqlite3.Connection, guid: str) -> None:
    """The same, for events that were copied as they were."""
    connection.create_function("with_message", 1, with_message)
    _Tables(connection, guid).run(
        "UPDATE {event} SET extdata = with_message(extdata) WHERE typeof(extdata) = 'text' "
        "AND length(extdata) > 2 AND NOT instr(extdata, '\"message\":')"
    )


def as_recorded(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row of a process or an agent without its stand-ins. A process's may gain `hostname: None`."""
    if _UNKNOWN not in (row["extdata"] or ""):
        return dict(row)
    extdata = json_object(row["extdata"])
    listed = extdata.pop(_UNKNOWN, None)
    unknown = {str(column) for column in listed} if isinstance(listed, list) else set()
    known = extdata.get(_KNOWN, extdata)
    return dict(row) | dict.fromkeys(unknown - {"id"}) | {"extdata": to_json(known)}


def _extent(tables: _Tables) -> tuple[int, int]:
    """The times of the recording's first and last events."""
    extents = (
        f"SELECT min({quoted(first)}) AS a, max({quoted(last)}) AS b FROM {{{table}}}"
        for table, (first, last) in schema.TIMED.items()
    )
    first, last = tables.run(f"SELECT min(a), max(b) FROM ({' UNION '.join(extents)})").fetchone()
    return first or 0, last or 0


@functools.lru_cache(64)
def _completed_agent(columns: tuple[tuple[str, Any], ...], handle: int) -> dict[str, Any]:
    """The columns to change. All the databases of a host have the same agents."""
    agent = dict(columns)
    id = agent["id"]
    stand_ins = {
        c: id for c in ("absolute_index", "logical_index", "type_index") if agent[c] is None
    }
    if not agent["name"]:
        stand_ins["name"] = f"{agent['type'] or 'Agent'} {agent['type_index'] or 0}"
    row = {**agent, **stand_ins}
    indices = {
        key: _fitted(row[column], 0, 31)
        for key, column in (
            ("node_id", "absolute_index"),
            ("logical_node_id", "logical_index"),
            ("logical_node_type_id", "type_index"),
        )
    }
    own = {
        "id": {"handle": handle},
        "type": {"CPU": 1, "GPU": 2}.get(agent["type"], 0),
        **{c: str(row[c] or "") for c in ("name", "vendor_name", "product_name", "model_name")},
        **indices,
    }
    known = json_object(str(agent["extdata"]))
    properties = _fitted(known, _AGENT | own)
    if type(properties.get("gpu_index")) is not int:
        properties["gpu_index"] = indices["logical_node_type_id"] if agent["type"] == "GPU" else -1
    if properties == known and not stand_ins:
        return {}
    return stand_ins | {"extdata": to_json(properties | {_UNKNOWN: [*stand_ins], _KNOWN: known})}


def _fitted(value: Any, stand_in: Any, bits: int = 32) -> Any:
    """The value, with the stand-in for each part that is missing or that their types cannot hold."""
    if isinstance(stand_in, dict):
        given = value if isinstance(value, dict) else {}
        return given | {
            key: _fitted(given.get(key), part, 64 if key in _WIDE else 32)
            for key, part in stand_in.items()
        }
    if isinstance(stand_in, list):
        return [_fitted(item, stand_in[0]) for item in value] if isinstance(value, list) else []
    fits = type(value) is type(stand_in) and (isinstance(value, str) or 0 <= value < 1 << bits)
    return value if fits else stand_in


class _Tables:
    """Those of one recording. In SQL, `{region}` is its table of that name."""

    def __init__(self, connection: sqlite3.Connection, guid: str) -> None:
        self._connection = connection
        self._names = {t: quoted(schema.table_name(t, guid)) for t in schema.ANY_VERSION}

    def run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql.format_map(self._names), values)

    def rows(self, table: str) -> list[dict[str, Any]]:
        found = self.run(f"SELECT * FROM {{{table}}}")
        names = [name for name, *_ in found.description]
        return [dict(zip(names, row, strict=True)) for row in found]

    def update(self, table: str, id: int, changes: Mapping[str, object]) -> None:
        listed = ", ".join(f"{quoted(column)} = ?" for column in changes)
        self.run(f"UPDATE {{{table}}} SET {listed} WHERE id = ?", *changes.values(), id)
