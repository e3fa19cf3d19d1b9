"""The tables of rocpd 3.0.3 to 3.0.5, as data, and the SQL that creates them.

AMD's newest reader compares a file with its own schema down to the order of the foreign keys and
the spelling of the defaults, and refuses anything extra.
"""

from __future__ import annotations

import re
import time
from dataclasses import dataclass

from longpole.formats.common.sqlite_connections import quoted
from longpole.model.devices import COORDINATES

Version = tuple[int, ...]
VERSION, WITH_HIP_EVENTS, WITH_LOCATED_COUNTERS = (3, 0, 3), (3, 0, 4), (3, 0, 5)


@dataclass(frozen=True)
class SchemaColumn:
    name: str
    type: str = "INTEGER"
    required: bool = False
    default: str | float | None = None
    unique: bool = False
    allowed: tuple[str, ...] = ()
    references: str | None = None

    @property
    def is_text(self) -> bool:
        return self.type in ("TEXT", "JSONB")


def _ints(*names: str, required: bool = False) -> list[SchemaColumn]:
    return [SchemaColumn(name, required=required) for name in names]


def _bigints(*names: str, required: bool = False) -> list[SchemaColumn]:
    return [SchemaColumn(name, "BIGINT", required) for name in names]


def _texts(*names: str, required: bool = False) -> list[SchemaColumn]:
    return [SchemaColumn(name, "TEXT", required) for name in names]


def _json(name: str) -> SchemaColumn:
    return SchemaColumn(name, "JSONB", required=True, default="{}")


def _choice(name: str, *allowed: str) -> SchemaColumn:
    return SchemaColumn(name, "TEXT", allowed=allowed)


def _key(name: str, table: str, required: bool = False) -> SchemaColumn:
    return SchemaColumn(name, required=required, references=table)


def _count(name: str) -> SchemaColumn:
    return SchemaColumn(name, required=True, default=0)


def xyz(name: str) -> list[str]:
    return [f"{name}_{axis}" for axis in "xyz"]


_NODE = _key("nid", "info_node", required=True)
_PROCESS = _key("pid", "info_process", required=True)
_THREAD = _key("tid", "info_thread")
_AGENT = _key("agent_id", "info_agent")
_QUEUE = _key("queue_id", "info_queue")
_STREAM = _key("stream_id", "info_stream")
_EVENT = _key("event_id", "event")
_NAME = _key("name_id", "string", required=True)
_REGION_NAME = _key("region_name_id", "string")
_TIMES = _bigints("start", "end", required=True)
_GRAPH = [_count("graph_exec_id"), _count("graph_node_id")]
_EXTDATA = _json("extdata")
_ARCHITECTURES = "CPU", "GPU", "NIC"

# Every table also starts with `id` and, except for metadata, `guid`.
# fmt: off
TABLES: dict[str, list[SchemaColumn]] = {
    "metadata": _texts("tag", "value", required=True),
    "string": [SchemaColumn("string", "TEXT", required=True, unique=True)],
    "info_node": [
        SchemaColumn("hash", "BIGINT", required=True, unique=True),
        SchemaColumn("machine_id", "TEXT", required=True, unique=True),
        *_texts("system_name", "hostname", "release", "version", "hardware_name", "domain_name"),
    ],
    "info_process": [
        _NODE, SchemaColumn("ppid"), SchemaColumn("pid", required=True),
        *_bigints("init", "fini", "start", "end"), *_texts("command"), _json("environment"),
        _EXTDATA,
    ],
    "info_thread": [
        _NODE, SchemaColumn("ppid"), _PROCESS, SchemaColumn("tid", required=True), *_texts("name"),
        *_bigints("start", "end"), _EXTDATA,
    ],
    "info_agent": [
        _NODE, _PROCESS, _choice("type", *_ARCHITECTURES),
        *_ints("absolute_index", "logical_index", "type_index", "uuid"),
        *_texts("name", "model_name", "vendor_name", "product_name", "user_name"), _EXTDATA,
    ],
    "info_queue": [_NODE, _PROCESS, *_texts("name"), _EXTDATA],
    "info_stream": [_NODE, _PROCESS, *_texts("name"), _EXTDATA],
    "info_pmc": [
        _NODE, _PROCESS, _AGENT, _choice("target_arch", *_ARCHITECTURES),
        SchemaColumn("event_code", "INT"), SchemaColumn("instance_id"),
        *_texts("name", "symbol", required=True), *_texts("description"),
        SchemaColumn("long_description", "TEXT", default=""), *_texts("component"),
        SchemaColumn("units", "TEXT", default=""), _choice("value_type", "ABS", "ACCUM", "RELATIVE"),
        *_texts("block", "expression"), *_ints("is_constant", "is_derived", "spm_support"),
        _EXTDATA,
    ],
    "info_code_object": [
        _NODE, _PROCESS, _AGENT, *_texts("uri"), *_bigints("load_base", "load_size", "load_delta"),
        _choice("storage_type", "FILE", "MEMORY"), _EXTDATA,
    ],
    "info_kernel_symbol": [
        _NODE, _PROCESS, _key("code_object_id", "info_code_object", required=True),
        *_texts("kernel_name", "display_name"),
        *_ints("kernel_object", "kernarg_segment_size", "kernarg_segment_alignment"),
        *_ints("group_segment_size", "private_segment_size"),
        *_ints("sgpr_count", "arch_vgpr_count", "accum_vgpr_count"), _EXTDATA,
    ],
    "track": [_NODE, _key("pid", "info_process"), _THREAD, _key("name_id", "string"), _EXTDATA],
    "event": [
        _key("category_id", "string"), *_ints("stack_id", "parent_stack_id", "correlation_id"),
        _json("call_stack"), _json("line_info"), _EXTDATA,
    ],
    "arg": [
        _key("event_id", "event", required=True), SchemaColumn("position", required=True),
        *_texts("type", "name", required=True), *_texts("value"), _EXTDATA,
    ],
    "pmc_event": [
        _EVENT, _key("sample_id", "sample"), _key("pmc_id", "info_pmc", required=True),
        SchemaColumn("value", "REAL", default=0.0), *_ints("xcc", "shader_engine", "instance"),
        SchemaColumn("extdata", "JSONB", default="{}"),
    ],
    "region": [
        _NODE, _PROCESS, _key("tid", "info_thread", required=True), *_TIMES, _NAME, _EVENT,
        _EXTDATA,
    ],
    "sample": [
        _key("track_id", "track", required=True), *_bigints("timestamp", required=True), _EVENT,
        _EXTDATA,
    ],
    "kernel_dispatch": [
        _NODE, _PROCESS, _THREAD, _key("agent_id", "info_agent", required=True),
        _key("kernel_id", "info_kernel_symbol", required=True),
        SchemaColumn("dispatch_id", required=True), _key("queue_id", "info_queue", required=True),
        _key("stream_id", "info_stream", required=True), *_TIMES,
        *_ints("private_segment_size", "group_segment_size"),
        *_ints(*xyz("workgroup_size"), *xyz("grid_size"), required=True),
        *_GRAPH, _REGION_NAME, _EVENT, _EXTDATA,
    ],
    "memory_copy": [
        _NODE, _PROCESS, _THREAD, *_TIMES, _NAME,
        _key("dst_agent_id", "info_agent"), SchemaColumn("dst_address"),
        _key("src_agent_id", "info_agent"), SchemaColumn("src_address"),
        SchemaColumn("size", required=True), _QUEUE, _STREAM, *_GRAPH, _REGION_NAME, _EVENT, _EXTDATA,
    ],
    "memory_allocate": [
        _NODE, _PROCESS, _THREAD, _AGENT, _choice("type", "ALLOC", "FREE", "REALLOC", "RECLAIM"),
        _choice("level", "REAL", "VIRTUAL", "SCRATCH"), *_TIMES, SchemaColumn("address"),
        SchemaColumn("size", required=True), _QUEUE, _STREAM, _EVENT, _EXTDATA,
    ],
    "graph_launch": [
        _NODE, _PROCESS, _THREAD, _AGENT, _QUEUE, *_TIMES, SchemaColumn("graph_exec_id", required=True),
        _count("kernel_dispatch_count"), _EVENT, _EXTDATA,
    ],
}
_HIP_EVENT = [
    _NODE, _PROCESS, _THREAD, *_TIMES, _NAME, _AGENT, _QUEUE, _STREAM,
    *_bigints("hip_event_handle", required=True), SchemaColumn("source_queue_id"), _EVENT, _EXTDATA,
]
# fmt: on

ANY_VERSION = TABLES | {
    "hip_event": _HIP_EVENT,
    "info_pmc": [*TABLES["info_pmc"][:-1], *_ints(*COORDINATES), _EXTDATA],
}
"""Every column that some version has."""


def tables_of(version: Version) -> dict[str, list[SchemaColumn]]:
    """Older versions have no more than 3.0.3, so they are written as that."""
    if version < WITH_LOCATED_COUNTERS:
        return TABLES | ({"hip_event": _HIP_EVENT} if version == WITH_HIP_EVENTS else {})
    return ANY_VERSION | {
        "pmc_event": [c for c in TABLES["pmc_event"] if c.name not in COORDINATES]
    }


def parse_version(text: str) -> Version | None:
    match = re.fullmatch(r"(\d{1,9})(?:\.(\d{1,9}))?(?:\.(\d{1,9}))?", text.strip())
    return tuple(int(part or 0) for part in match.groups()) if match else None


def metadata(version: Version, guid: str) -> dict[str, str]:
    parts = dict(zip(("major", "minor", "patch"), map(str, version), strict=True))
    return {
        "schema_version": ".".join(parts.values()),
        **{f"schema_version_{name}": part for name, part in parts.items()},
        "schema_creation_time": time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime()),
        "uuid": suffix_of(guid),
        "guid": guid,
    }


# Foreign keys are declared in column order, except that these come first of the two.
_DECLARED_BEFORE = {
    "pmc_event": ("pmc_id", "event_id"),
    "memory_copy": ("stream_id", "queue_id"),
    "memory_allocate": ("stream_id", "queue_id"),
    "hip_event": ("stream_id", "queue_id"),
}
TIMED = dict.fromkeys(
    ("region", "kernel_dispatch", "memory_copy", "memory_allocate", "graph_launch"),
    ("start", "end"),
) | {"sample": ("timestamp", "timestamp")}
"""The tables of events, with the columns of their first and last times."""


def suffix_of(guid: str) -> str:
    return "_" + guid.replace("-", "_")


def with_guid(sql: str, old: str, new: str) -> str:
    """A name or a statement of one recording, as that of another."""
    return sql.replace(suffix_of(old), suffix_of(new)).replace(old, new)


def table_name(table: str, guid: str) -> str:
    return f"rocpd_{table}{suffix_of(guid)}"


def create_table(table: str, guid: str, columns: list[SchemaColumn] | None = None) -> str:
    columns = TABLES[table] if columns is None else columns
    own_guid = (
        [] if table == "metadata" else [SchemaColumn("guid", "TEXT", required=True, default=guid)]
    )
    lines = ['"id" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT']
    lines += [_definition(column) for column in own_guid + columns]
    lines += [
        f"FOREIGN KEY ({key.name}) REFERENCES {quoted(table_name(str(key.references), guid))} (id)"
        " ON UPDATE CASCADE"
        for key in _foreign_keys(table, columns)
    ]
    return f"CREATE TABLE {quoted(table_name(table, guid))} (\n  " + ",\n  ".join(lines) + "\n)"


def _definition(column: SchemaColumn) -> str:
    words = [quoted(column.name), column.type]
    if column.default is not None:
        default = column.default
        words.append(f"DEFAULT {quoted(default) if isinstance(default, str) else default}")
    if column.required:
        words.append("NOT NULL")
    if column.unique:
        words.append("UNIQUE ON CONFLICT ABORT" if column.name == "string" else "UNIQUE")
    if column.allowed:
        choices = ", ".join(f"'{choice}'" for choice in column.allowed)
        words.append(f"CHECK ({quoted(column.name)} IN ({choices}))")
    return " ".join(words)


def _foreign_keys(table: str, columns: list[SchemaColumn]) -> list[SchemaColumn]:
    keys = [column for column in columns if column.references]
    names = [key.name for key in keys]
    if table in _DECLARED_BEFORE and set(_DECLARED_BEFORE[table]) <= set(names):
        early, late = (names.index(name) for name in _DECLARED_BEFORE[table])
        keys.insert(late, keys.pop(early))
    return keys
