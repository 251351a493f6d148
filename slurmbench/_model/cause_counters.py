"""The counters that `explain` reads beyond the portable ones. They are stored under their native names."""

from __future__ import annotations

from typing import NamedTuple


class CauseCounter(NamedTuple):
    ncu: str | None
    nvprof: str | None = None
    by_default: bool = False  # else only with profile.source, since further counters cost replays


def _busy(unit: str, over: str = "avg") -> str:
    """The share of the launch's time that a unit works, on average or where it works most."""
    return f"{unit}.{over}.pct_of_peak_sustained_elapsed"


def _l1(counted: str, space: str, operation: str) -> str:
    return f"l1tex__t_{counted}_pipe_lsu_mem_{space}_op_{operation}.sum"


# A request is one warp's load or store, a sector is 32 bytes, and a wavefront is one cycle of the L1's
# and shared memory's data path. nvprof gives a unit's use as a level from 0 to 10.
CAUSE_COUNTERS = {
    "instructions": CauseCounter("smsp__inst_executed.sum", "inst_executed", by_default=True),
    "active_lanes": CauseCounter(
        "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio",
        "warp_nonpred_execution_efficiency",
        by_default=True,
    ),
    "load_requests": CauseCounter(_l1("requests", "global", "ld"), by_default=True),
    "store_requests": CauseCounter(_l1("requests", "global", "st"), by_default=True),
    "load_sectors": CauseCounter(_l1("sectors", "global", "ld"), "gld_transactions"),
    "store_sectors": CauseCounter(_l1("sectors", "global", "st"), "gst_transactions"),
    "load_efficiency": CauseCounter(None, "gld_efficiency", by_default=True),
    "store_efficiency": CauseCounter(None, "gst_efficiency", by_default=True),
    "local_load_sectors": CauseCounter(_l1("sectors", "local", "ld"), "local_load_transactions"),
    "local_store_sectors": CauseCounter(_l1("sectors", "local", "st"), "local_store_transactions"),
    "atomic_requests": CauseCounter(_l1("requests", "global", "atom"), "global_atomic_requests"),
    "reduction_requests": CauseCounter(_l1("requests", "global", "red"), "global_reduction_requests"),
    "atomic_sectors": CauseCounter(_l1("sectors", "global", "atom"), "atomic_transactions"),
    "reduction_sectors": CauseCounter(_l1("sectors", "global", "red")),
    "atomic_unit_busy": CauseCounter(_busy("lts__d_atomic_input_cycles_active", "max")),
    "shared_atomics": CauseCounter("smsp__inst_executed_op_shared_atom.sum", "inst_executed_shared_atomics"),
    "shared_atomic_wavefronts": CauseCounter("l1tex__data_pipe_lsu_wavefronts_mem_shared_op_atom.sum"),
    "shared_wavefronts": CauseCounter("l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"),
    "l1_wavefronts": CauseCounter("l1tex__data_pipe_lsu_wavefronts.sum"),
    "l1_busy": CauseCounter(_busy("l1tex__throughput"), "tex_utilization"),
    "l2_busy": CauseCounter(_busy("lts__throughput"), "l2_utilization"),
    "l2_slice_busy": CauseCounter(_busy("lts__t_sectors", "max")),
    "l2_sectors": CauseCounter("lts__t_sectors_srcunit_tex.sum"),
    "issue_busy": CauseCounter(_busy("smsp__issue_active")),
    "fma_busy": CauseCounter(_busy("sm__pipe_fma_cycles_active"), "single_precision_fu_utilization"),
    "integer_busy": CauseCounter(_busy("sm__pipe_alu_cycles_active")),
    "float64_busy": CauseCounter(_busy("sm__pipe_fp64_cycles_active"), "double_precision_fu_utilization"),
    "special_busy": CauseCounter(_busy("sm__inst_executed_pipe_xu"), "special_fu_utilization"),
    "load_store_busy": CauseCounter(_busy("sm__inst_executed_pipe_lsu"), "ldst_fu_utilization"),
    "cycles": CauseCounter("sm__cycles_elapsed.max"),
}


def natives_for_causes(tool: str, *, everything: bool) -> list[str]:
    wanted = [counter for counter in CAUSE_COUNTERS.values() if everything or counter.by_default]
    return [name for counter in wanted if (name := counter.ncu if tool == "ncu" else counter.nvprof)]
