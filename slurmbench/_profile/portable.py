"""Portable metrics: what each is made of in nvprof and in ncu, and how a case's launches combine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from slurmbench._model.columns import METRICS
from slurmbench._profile.readings import KernelLaunch, Reading, scaled

UNITS = METRICS | {"duration": "s"}
# nvprof counts a shared-memory transaction as 32 banks of 4 bytes, and ncu's wavefront is the same access.
WAVEFRONT_BYTES = 128
NVPROF_TOP_LEVEL = 10


class Formula(NamedTuple):
    """A portable metric is `factor` times the sum of `natives`."""

    natives: tuple[str, ...]
    factor: float = 1


def _any_of(*natives: str, factor: float = 1) -> list[Formula]:
    return [Formula((native,), factor) for native in natives]


def _stalls(*reasons: str) -> list[Formula]:
    return [Formula(tuple(f"smsp__warp_issue_stalled_{reason}_per_warp_active.pct" for reason in reasons))]


# For each tool and metric, the formulas in order of preference. Names with spaces are the labels of
# ncu's details page.
_NCU = {
    "duration": _any_of("gpu__time_duration.sum", "Duration"),
    "achieved_occupancy": _any_of("sm__warps_active.avg.pct_of_peak_sustained_active", "Achieved Occupancy"),
    "sm_efficiency": _any_of("smsp__cycles_active.avg.pct_of_peak_sustained_elapsed"),
    "gld_throughput": _any_of("l1tex__t_bytes_pipe_lsu_mem_global_op_ld.sum.per_second"),
    "gst_throughput": _any_of("l1tex__t_bytes_pipe_lsu_mem_global_op_st.sum.per_second"),
    "shared_load_throughput": _any_of(
        "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum.per_second", factor=WAVEFRONT_BYTES
    ),
    "shared_store_throughput": _any_of(
        "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum.per_second", factor=WAVEFRONT_BYTES
    ),
    "dram_read_bytes": _any_of("dram__bytes_read.sum", "dram__bytes_op_read.sum"),
    "dram_write_bytes": _any_of("dram__bytes_write.sum", "dram__bytes_op_write.sum"),
    "dram_read_throughput": _any_of("dram__bytes_read.sum.per_second", "dram__bytes_op_read.sum.per_second"),
    "dram_write_throughput": _any_of(
        "dram__bytes_write.sum.per_second", "dram__bytes_op_write.sum.per_second"
    ),
    "l2_hit_rate": _any_of("lts__t_sector_hit_rate.pct", "L2 Hit Rate"),
    "tensor_utilization": _any_of(
        "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active",
        "sm__pipe_tensor_op_hmma_cycles_active.avg.pct_of_peak_sustained_active",
    ),
    "shared_load_bank_conflicts": _any_of("l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum"),
    "shared_store_bank_conflicts": _any_of("l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum"),
    "stall_memory_dependency": _stalls("long_scoreboard"),
    "stall_exec_dependency": _stalls("short_scoreboard", "wait"),
    "stall_sync": _stalls("barrier", "membar"),
    "stall_pipe_busy": _stalls("math_pipe_throttle", "mio_throttle"),
    "stall_memory_throttle": _stalls("drain", "lg_throttle"),
    "stall_not_selected": _stalls("not_selected"),
    "registers": _any_of("launch__registers_per_thread", "Registers Per Thread"),
    "theoretical_occupancy": _any_of("sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy"),
    "shared_memory_bytes": [
        Formula(("launch__shared_mem_per_block_static", "launch__shared_mem_per_block_dynamic")),
        Formula(("Static Shared Memory Per Block", "Dynamic Shared Memory Per Block")),
    ],
}
# Most portable names are nvprof's own.
_NVPROF = {name: _any_of(name) for name in METRICS} | {
    "sm_efficiency": _any_of("sm_efficiency", "sm_activity"),
    "l2_hit_rate": _any_of("l2_tex_hit_rate"),
    "tensor_utilization": _any_of("tensor_precision_fu_utilization", factor=1 / NVPROF_TOP_LEVEL),
    "shared_load_bank_conflicts": _any_of("shared_ld_bank_conflict"),
    "shared_store_bank_conflicts": _any_of("shared_st_bank_conflict"),
}
FORMULAS = {"ncu": _NCU, "nvprof": _NVPROF}
# What weights a launch. nvprof gives no time beside counters, so it is asked for cycles.
WEIGHT = {"ncu": "duration", "cupti": "duration", "nvprof": "elapsed_cycles_sm"}


def translate(launch: KernelLaunch, tool: str) -> KernelLaunch:
    """The launch with its portable metrics first, then the native ones that are not among them."""
    natives = {reading.native: reading.value for reading in launch.readings}
    portable = []
    for metric, formulas in FORMULAS[tool].items():
        formula = next((formula for formula in formulas if natives.keys() >= set(formula.natives)), None)
        if formula:
            terms = [value for name in formula.natives if (value := natives[name]) is not None]
            total = scaled(sum(terms), formula.factor) if len(terms) == len(formula.natives) else None
            portable.append(Reading(metric, " + ".join(formula.natives), total, UNITS[metric]))
    taken = {reading.native for reading in portable}
    return replace(launch, readings=portable + [one for one in launch.readings if one.native not in taken])


def combine(launches: Sequence[KernelLaunch], metric: str, tool: str) -> float | None:
    """One value for a case: counts add up, and shares and rates are weighted by each launch's time.

    None unless every launch has a value, since the rest would pass for the whole.
    """
    values = [value for launch in launches if (value := launch.value(metric)) is not None]
    if not values or len(values) < len(launches):
        return None
    if len(values) == 1 or UNITS[metric] in ("byte", "count"):
        return sum(values)
    weights = [weight for launch in launches if (weight := launch.value(WEIGHT[tool]))]
    if len(weights) < len(launches):
        return None
    return sum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)
