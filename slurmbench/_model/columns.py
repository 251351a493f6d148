"""The columns of results.parquet and metrics.parquet."""

from __future__ import annotations

FORMAT_VERSION = 2

# Name and Arrow type. The axes' columns come between IDENTITY and MEASURED.
IDENTITY = {"case_id": "string", "variant": "string", "params": "string", "override": "string"}
MEASURED = {
    "status": "string",
    "detail": "string",
    "flags": "list<string>",
    "time_ms": "float64",
    "time_low_ms": "float64",
    "time_high_ms": "float64",
    "samples_ms": "list<float64>",  # in the order taken
    "timer": "string",  # cupti, events, host, process or printed
    "wall_ms": "float64",
    "speedup": "float64",
    "rel_error": "float64",
    "approx_error": "float64",
    "tolerance": "float64",
    "tflops": "float64",
    "flop_count": "float64",
    "byte_count": "float64",  # the least traffic: by default, inputs plus outputs
    "peak_memory_bytes": "float64",
    "alloc_ms": "float64",  # this and the next four need `measure.phases`
    "to_device_ms": "float64",
    "kernel_ms": "float64",
    "to_host_ms": "float64",
    "total_ms": "float64",
    "launch_count": "float64",
    "sm_clock_mhz": "float64",
    "cpu_threads": "float64",
    "device": "string",  # the model of the GPU or CPU that ran the case
    "device_id": "string",  # the GPU's UUID, or the host for a CPU
    "host": "string",
    "job_id": "string",
    "profiler": "string",
    "profile_detail": "string",  # why counters are missing
}
# These came after the first release, so a workload may have an axis of the same name. The axis then
# keeps the name, and the run goes without that column.
LATER = {
    "fingerprint": "string",
    "revision": "string",
    "trial": "float64",  # its place, from 1, among the settings that a search tried at its point
    "prepare_ms": "float64",
    "autotuned": "string",  # JSON: the config that each @triton.autotune kernel chose
    "sustained_ms": "float64",
    "energy_j": "float64",
    "power_w": "float64",
    "sustained_detail": "string",  # why one of those three is missing
}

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

RESULT_COLUMNS = IDENTITY | MEASURED | LATER | dict.fromkeys(METRICS, "float64")

# metrics.parquet. `source` is trace (the timing pass), compiler, ncu or nvprof; `launch` counts within it.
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
