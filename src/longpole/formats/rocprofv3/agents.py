"""An agent's properties: as rocprofv3's JSON has them, which is how the model keeps them, and as CSV."""

from __future__ import annotations

import json
from typing import Any, Literal

from longpole.formats.rocprofv3 import json_records
from longpole.model.system import Agent, Process

AgentIndex = Literal["absolute", "relative", "type-relative"]
"""How agents are numbered: by KFD node, among those in use, or among those of their type."""

TYPES = {1: "CPU", 2: "GPU"}

# fmt: off
BEFORE_CAPABILITY = [
    "cpu_cores_count", "simd_count", "cpu_core_id_base", "simd_id_base", "max_waves_per_simd",
    "lds_size_in_kb", "gds_size_in_kb", "num_gws", "wave_front_size", "num_xcc", "cu_count",
    "array_count", "num_shader_banks", "simd_arrays_per_engine", "cu_per_simd_array", "simd_per_cu",
    "max_slots_scratch_cu", "gfx_target_version", "vendor_id", "device_id", "location_id", "domain",
    "drm_render_minor", "num_sdma_engines", "num_sdma_xgmi_engines", "num_sdma_queues_per_engine",
    "num_cp_queues", "max_engine_clk_ccompute", "max_engine_clk_fcompute",
]
AFTER_CAPABILITY = [
    "cu_per_engine", "max_waves_per_cu", "workgroup_max_size", "family_id", "grid_max_size",
    "local_mem_size", "hive_id", "gpu_id",
]
# From the lowest bit up, with each field's width.
CAPABILITY = {
    "HotPluggable": 1, "HSAMMUPresent": 1, "SharedWithGraphics": 1, "QueueSizePowerOfTwo": 1,
    "QueueSize32bit": 1, "QueueIdleEvent": 1, "VALimit": 1, "WatchPointsSupported": 1,
    "WatchPointsTotalBits": 4, "DoorbellType": 2, "AQLQueueDoubleMap": 1, "DebugTrapSupported": 1,
    "WaveLaunchTrapOverrideSupported": 1, "WaveLaunchModeSupported": 1,
    "PreciseMemoryOperationsSupported": 1, "DEPRECATED_SRAM_EDCSupport": 1, "Mem_EDCSupport": 1,
    "RASEventNotify": 1, "ASICRevision": 4, "SRAM_EDCSupport": 1, "SVMAPISupported": 1,
    "CoherentHostAccess": 1, "DebugSupportedFirmware": 1, "PreciseALUOperationsSupported": 1,
    "PerQueueResetSupported": 1,
}
# fmt: on
NAMES = ["name", "vendor_name", "product_name", "model_name"]

PLACES: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in BEFORE_CAPABILITY},
    "sdma_fw_version": ("sdma_fw_version", "uCodeSDMA"),
    "fw_version": ("fw_version", "uCode"),
    **{f"cap_{field.lower()}": ("capability", field) for field in CAPABILITY},
    **{name: (name,) for name in AFTER_CAPABILITY},
    **{f"{d}_max_dim_{a}": (f"{d}_max_dim", a) for d in ("workgroup", "grid") for a in "xyz"},
}
"""The numeric columns of rocpd's agent_info.csv in order, and where each is in the properties."""


def capability_fields(bits: int) -> dict[str, int]:
    fields = {}
    for name, width in CAPABILITY.items():
        bits, fields[name] = divmod(bits, 1 << width)
    return fields


def from_properties(properties: dict[str, Any]) -> Agent:
    def number(key: str) -> int | None:
        return json_records.number(properties.get(key))

    names = {name: str(properties[name]) for name in NAMES if name in properties}
    return Agent(
        id=number("node_id") or 0,
        type=TYPES.get(number("type") or 0),
        absolute_index=number("node_id"),
        logical_index=number("logical_node_id"),
        type_index=number("logical_node_type_id"),
        uuid=number("device_id"),
        user_name=names.get("product_name"),
        extdata=json.dumps(properties, separators=(",", ":")),
        **names,
    )


def from_row(numbers: dict[str, int], texts: dict[str, str], type_index: int) -> Agent:
    """A row of agent_info.csv, without its empty cells."""
    codes = {name: code for code, name in TYPES.items()}
    properties: dict[str, Any] = {
        "type": codes.get(texts.get("agent_type", "").strip().upper(), 0),
        "logical_node_type_id": type_index,
        **{name: numbers[name] for name in ("node_id", "logical_node_id") if name in numbers},
        **{name: texts[name] for name in NAMES if name in texts},
    }
    if "capability" in numbers:
        properties["capability"] = capability_fields(numbers["capability"] % 2**32)
    for column, (*groups, key) in PLACES.items():
        if column in numbers:
            holder = properties.setdefault(groups[0], {}) if groups else properties
            holder[key] = numbers[column] % 2**64
    return from_properties(properties)


def property_of(properties: dict[str, Any], column: str) -> object:
    value: Any = properties
    for key in PLACES[column]:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, int) else None


def index_of(process: Process, agent_id: int, index: AgentIndex) -> int:
    if index == "type-relative":
        return process.device_number(agent_id)
    agent = process.agents.get(agent_id, Agent(agent_id))
    number = agent.absolute_index if index == "absolute" else agent.logical_index
    return agent_id if number is None else number


def csv_name(process: Process, agent_id: int, index: AgentIndex) -> str:
    if index == "type-relative":
        return process.device_name(agent_id)
    return f"Agent {index_of(process, agent_id, index)}"
