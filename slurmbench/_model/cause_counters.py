"""The counters that `explain` reads beyond the portable ones. They are stored under their native names."""

from __future__ import annotations

from typing import NamedTuple


class CauseCounter(NamedTuple):
    ncu: str | None  # CUPTI has the same names
    nvprof: str | None = None


def _busy(unit: str, over: str = "avg") -> str:
    """The share of the launch's time that a unit works, on average or where it works most."""
    return f"{unit}.{over}.pct_of_peak_sustained_elapsed"


def _l1(counted: str, space: str, operation: str) -> str:
    return f"l1tex__t_{counted}_pipe_lsu_mem_{space}_op_{operation}.sum"


def stall_counter(reason: str) -> str:
    """ncu's name for the share of warps that are stalled for this reason."""
    return f"smsp__warp_issue_stalled_{reason}_per_warp_active.pct"


def _executed(pipe: str) -> str:
    return f"smsp__inst_executed_pipe_{pipe}.sum"


# A request is one warp's load or store, a sector is 32 bytes, and a wavefront is one cycle of the L1's
# and shared memory's data path. nvprof gives a unit's use as a level from 0 to 10.
CAUSE_COUNTERS = {
    "instructions": CauseCounter("smsp__inst_executed.sum", "inst_executed"),
    "active_lanes": CauseCounter(
        "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio", "warp_nonpred_execution_efficiency"
    ),
    "fma_instructions": CauseCounter(_executed("fma")),
    "float64_instructions": CauseCounter(_executed("fp64")),
    "special_instructions": CauseCounter(_executed("xu")),
    "tensor_instructions": CauseCounter(_executed("tensor_op_hmma")),
    "wgmma_instructions": CauseCounter(_executed("tensor_op_gmma")),
    "load_store_instructions": CauseCounter(_executed("lsu")),
    "stall_wgmma": CauseCounter(stall_counter("gmma")),
    "stall_dispatch": CauseCounter(stall_counter("dispatch_stall")),
    "global_bytes": CauseCounter("smsp__sass_data_bytes_mem_global.sum"),  # that the threads asked for
    "load_requests": CauseCounter(_l1("requests", "global", "ld"), "inst_executed_global_loads"),
    "store_requests": CauseCounter(_l1("requests", "global", "st"), "inst_executed_global_stores"),
    "load_sectors": CauseCounter(_l1("sectors", "global", "ld"), "gld_transactions"),
    "store_sectors": CauseCounter(_l1("sectors", "global", "st"), "gst_transactions"),
    "load_efficiency": CauseCounter(None, "gld_efficiency"),
    "store_efficiency": CauseCounter(None, "gst_efficiency"),
    "local_load_sectors": CauseCounter(_l1("sectors", "local", "ld"), "local_load_transactions"),
    "local_store_sectors": CauseCounter(_l1("sectors", "local", "st"), "local_store_transactions"),
    "atomic_requests": CauseCounter(_l1("requests", "global", "atom"), "global_atomic_requests"),
    "reduction_requests": CauseCounter(_l1("requests", "global", "red"), "global_reduction_requests"),
    "atomic_sectors": CauseCounter(_l1("sectors", "global", "atom"), "atomic_transactions"),
    "reduction_sectors": CauseCounter(_l1("sectors", "global", "red")),
    "atomic_unit_busy": CauseCounter(_busy("lts__d_atomic_input_cycles_active", "max")),
    "shared_atomics": CauseCounter("smsp__inst_executed_op_shared_atom.sum", "inst_executed_shared_atomics"),
    "l1_wavefronts": CauseCounter("l1tex__data_pipe_lsu_wavefronts.sum"),
    "l2_sectors": CauseCounter("lts__t_sectors_srcunit_tex.sum"),
    "l2_busy": CauseCounter(_busy("lts__throughput"), "l2_utilization"),
    "float64_busy": CauseCounter(None, "double_precision_fu_utilization"),
    "special_busy": CauseCounter(_busy("sm__inst_executed_pipe_xu"), "special_fu_utilization"),
    "cycles": CauseCounter("sm__cycles_elapsed.max"),
}
# nvprof takes a replay for nearly every counter, so it collects only these unless profile.source is set.
_NVPROF_DEFAULTS = ("instructions", "active_lanes", "load_efficiency", "store_efficiency")


def natives_for_causes(tool: str, *, everything: bool = False) -> list[str]:
    if tool == "ncu":
        return [counter.ncu for counter in CAUSE_COUNTERS.values() if counter.ncu]
    wanted = CAUSE_COUNTERS if everything else _NVPROF_DEFAULTS
    return [native for name in wanted if (native := CAUSE_COUNTERS[name].nvprof)]
