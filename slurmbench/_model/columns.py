"""The columns of results.parquet and metrics.parquet. A new field of `Result` is a new column."""

from __future__ import annotations

from slurmbench._model.records import Record, Result
from slurmbench._model.status import Flag, Status

# Portable metrics and their units; each is a float64 column. A share runs from 0 to 1.
RESOURCES = {  # known without counters
    "registers": "register",
    "shared_memory_bytes": "byte",
    "local_memory_bytes": "byte",
    "spill_bytes": "byte",
    "theoretical_occupancy": "share",
}
GEOMETRY = {  # of each launch in the trace; only in metrics.parquet
    "blocks": "count",
    "threads_per_block": "count",
    "waves": "count",  # the blocks, over those that the GPU holds at once
    "blocks_by_registers": "count",  # this and the next two: the blocks that an SM has room for
    "blocks_by_shared_memory": "count",
    "blocks_by_slots": "count",
}
COUNTERS = {
    "achieved_occupancy": "share",
    "sm_efficiency": "share",
    "gld_throughput": "byte/s",
    "gst_throughput": "byte/s",
    "shared_load_throughput": "byte/s",
    "shared_store_throughput": "byte/s",
    "dram_read_bytes": "byte",
    "dram_write_bytes": "byte",
    "dram_read_throughput": "byte/s",
    "dram_write_throughput": "byte/s",
    "l2_hit_rate": "share",
    "tensor_utilization": "share",
    "shared_load_bank_conflicts": "count",
    "shared_store_bank_conflicts": "count",
    "stall_memory_dependency": "share",
    "stall_exec_dependency": "share",
    "stall_sync": "share",
    "stall_pipe_busy": "share",
    "stall_memory_throttle": "share",
    "stall_not_selected": "share",
}
METRICS = RESOURCES | COUNTERS
# nvprof and ncu only roughly agree on these.
APPROXIMATE = ("tensor_utilization", "shared_load_throughput", "shared_store_throughput")

# results.parquet, as names and Arrow types. The axes' columns follow IDENTITY.
IDENTITY = dict.fromkeys(("case_id", "variant", "params", "override"), "string")
_ARROW_TYPES: dict[object, str] = {
    str: "string",
    str | None: "string",
    Status: "string",
    list[Flag]: "list<string>",
    list[str] | None: "list<string>",
    float | None: "float64",
    list[float] | None: "list<float64>",
}
_FROM_RESULT = {
    name: _ARROW_TYPES[field.annotation]
    for name, field in Result.model_fields.items()
    if name not in (*Record.model_fields, "type", "metrics", "own_kernels")
}
_FROM_COLLECT = {"speedup": "float64"} | dict.fromkeys(
    ("revision", "host", "job_id", "profiler", "profile_detail"), "string"
)
RESULT_COLUMNS = IDENTITY | _FROM_RESULT | _FROM_COLLECT | dict.fromkeys(COUNTERS, "float64")
MESSAGES = (
    "detail",
    "profile_detail",
    "sustained_detail",
    "graph_detail",
)  # free text, which may quote a program's output

# metrics.parquet. `source` is trace (the timing), compiler, cupti, ncu or nvprof; `launch` counts within it.
METRIC_COLUMNS = {
    "case_id": "string",
    "source": "string",
    "launch": "int64",
    "kernel": "string",
    "metric": "string",
    "native": "string",
    "value": "float64",
    "unit": "string",
}
