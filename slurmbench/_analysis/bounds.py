"""What limits each case, from its counters and the ceilings measured beside it."""

from __future__ import annotations

import numpy as np
import pandas as pd

SATURATED = 0.5  # of a measured ceiling, or of the tensor pipe's cycles
# An empty kernel takes 1 to 2 µs on the device, and the gap between two launches as long again.
LAUNCH_BOUND_MS = 0.005
IDLE_SMS = 0.5  # sm_efficiency below this: the grid leaves most of the GPU without work
LOW_OCCUPANCY = 0.25
MAIN_STALL = 0.3
# On an H200, ncu reads up to 1.5% for kernels that have no tensor instruction.
IDLE_TENSOR_PIPE = 0.03
BRIEF_MS = 0.01  # in a shorter call, even real tensor work can read that little

STALLS = {
    "stall_memory_dependency": "memory latency",
    "stall_memory_throttle": "load and store queues",
    "stall_pipe_busy": "busy pipes",
    "stall_sync": "barriers",
    "stall_exec_dependency": "instruction latency",
}


def with_bounds(cases: pd.DataFrame) -> pd.DataFrame:
    """Adds `bound` (empty where the data does not tell) and the shares that it rests on."""
    seconds = cases["time_ms"] / 1e3
    dram_bytes = cases["dram_read_bytes"] + cases["dram_write_bytes"]
    # Without counters the least possible traffic stands in, which can only understate the share.
    traffic = dram_bytes.fillna(cases["byte_count"])
    stalls = cases[list(STALLS)].fillna(0)
    # The float32 ceiling is that of the plain cores, and says nothing of a kernel that emulates it.
    emulated = (cases["peak_dtype"] == "float32") & (cases["tensor_utilization"] >= IDLE_TENSOR_PIPE)
    cases = cases.assign(
        dram_bytes=dram_bytes,
        dram_throughput=(cases["dram_read_throughput"] + cases["dram_write_throughput"]).fillna(
            dram_bytes / seconds
        ),
        compute_share=(cases["tflops"] * 1e12 / cases["peak_flops"]).where(cases["peak_holds"] & ~emulated),
        # tensor_utilization counts only the cycles in which an SM had work.
        tensor_share=cases["tensor_utilization"] * cases["sm_efficiency"].fillna(1),
        memory_share=traffic / seconds / cases["peak_bytes"],
        stall_share=stalls.max(axis=1),
    )
    compute = np.fmax(cases["compute_share"], cases["tensor_share"])
    # On a CPU, samples are taken with warm caches, so the traffic may never reach memory.
    memory = cases["memory_share"].where(cases["on_gpu"])
    rules = {
        "compute": (compute >= SATURATED) & ~(memory > compute),
        "memory bandwidth": memory >= SATURATED,
        "launch": cases["on_gpu"] & (cases["time_ms"] / cases["launch_count"] < LAUNCH_BOUND_MS),
        "idle SMs": cases["sm_efficiency"] < IDLE_SMS,
        "low occupancy": cases["achieved_occupancy"] < LOW_OCCUPANCY,
    }
    for column, name in STALLS.items():
        rules[name] = (stalls[column] >= MAIN_STALL) & (stalls[column] == cases["stall_share"])
    bound = np.select([rule.to_numpy(bool) for rule in rules.values()], list(rules), "")
    cases["bound"] = np.where(cases["timed"], bound, "")
    return cases


def idle_tensor_cores(cases: pd.DataFrame) -> pd.DataFrame:
    """The cases of variants declared to use tensor cores whose tensor pipe was measured as idle."""
    idle = (cases["tensor_utilization"] < IDLE_TENSOR_PIPE) & (cases["time_ms"] >= BRIEF_MS)
    return cases[cases["tensor_cores"] & idle]
