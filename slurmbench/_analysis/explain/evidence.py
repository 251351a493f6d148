"""The figures that are shown for each cause, and the source line that is blamed for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from slurmbench._analysis.explain.case import CaseProfile
from slurmbench._analysis.explain.launch import LANES, SECTOR_BYTES, KernelProfile, share
from slurmbench._analysis.explain.split import split_time
from slurmbench._analysis.words import duration, number, percent

CONTRARY = "but "  # before the label of a figure that points the other way
MORE, LESS, NEITHER = 1, -1, 0


def size(count: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{number(count / factor)} {unit}"
    return f"{count:.0f} B"


def many(count: float) -> str:
    for word, factor in (("billion", 1e9), ("million", 1e6)):
        if count >= factor:
            return f"{number(count / factor)} {word}"
    return f"{count:,.0f}"


def lasting(seconds: float) -> str:
    return duration(1e3 * seconds)


class Indicator(NamedTuple):
    label: str
    read: Callable[[CaseProfile], float | None]
    text: Callable[[float], str]
    worse: int  # whether MORE or LESS of it speaks for the cause
    needs: str = ""  # it is known if any of these figures was measured

    def of(self, case: CaseProfile) -> float | None:
        return self.read(case) if not self.needs or any(map(case.has, self.needs.split())) else None


def sparsest(case: CaseProfile) -> KernelProfile:
    """The launch that is most short of warps."""
    return max(case.kernels, key=lambda k: k.seconds * (1 - k.occupancy))


def idlest(case: CaseProfile) -> KernelProfile:
    """The launch that leaves SMs without work for longest."""
    return max(case.kernels, key=lambda k: k.seconds * (1 - k.sms_active))


def emptiest(case: CaseProfile) -> KernelProfile:
    """The launch whose grid leaves most of the GPU's room unused."""
    return max(case.kernels, key=lambda k: (k.seconds * (1 - min(1.0, k["waves"])), k.seconds))


def _of(
    launch: Callable[[CaseProfile], KernelProfile],
    label: str,
    name: str,
    text: Callable[[float], str],
    worse: int,
) -> Indicator:
    return Indicator(label, lambda case: launch(case)[name], text, worse, name)


def _mean(label: str, name: str, worse: int) -> Indicator:
    return Indicator(label, lambda case: case.mean(name), percent, worse, name)


def _most(label: str, name: str, text: Callable[[float], str], worse: int) -> Indicator:
    return Indicator(label, lambda case: max(kernel[name] for kernel in case.kernels), text, worse, name)


def _part(label: str, part: str, needs: str = "stall_memory_dependency") -> Indicator:
    return Indicator(label, lambda case: split_time(case)[part], lasting, MORE, needs)


def _quotient(
    over: Callable[[KernelProfile], float], under: Callable[[KernelProfile], float]
) -> Callable[[CaseProfile], float | None]:
    return lambda case: case.total(over) / whole if (whole := case.total(under)) else None


def _executed(label: str, kind: str) -> Indicator:
    needs = f"{kind}_instructions sass_instructions"
    return Indicator(label, lambda case: case.executed(kind), many, MORE, needs)


WASTED_SECTORS = Indicator(
    "sectors fetched needlessly",
    _quotient(lambda k: k.wasted_sectors, lambda k: k.global_sectors),
    percent,
    MORE,
    "global_bytes sass_wasted_sectors load_efficiency",
)
ASKED_BYTES = Indicator(
    "global loads and stores",
    lambda case: SECTOR_BYTES * case.total(lambda k: k.global_sectors - k.wasted_sectors),
    size,
    MORE,
    "gld_throughput",
)
DRAM_BYTES = Indicator(
    "DRAM traffic", lambda case: case.total(lambda k: k.dram_bytes), size, MORE, "dram_read_bytes"
)
ACCESS_BYTES = Indicator(
    "bytes for a warp's global access",
    _quotient(lambda k: k.thread_bytes, lambda k: k.requests),
    many,
    LESS,
    "load_requests",
)
SHARED_CYCLES = Indicator(
    "cycles of shared memory, without conflicts",
    lambda case: case.total(lambda k: max(0.0, k.wavefronts - k.wasted_wavefronts)),
    many,
    MORE,
    "shared_load_throughput",
)
CONFLICT_SHARE = Indicator(
    "their share of shared memory's cycles",
    lambda case: share(case.total(lambda k: k.wasted_wavefronts), case.total(lambda k: k.wavefronts)),
    percent,
    MORE,
    "shared_load_bank_conflicts",
)
INSTRUCTIONS = Indicator("instructions", lambda case: case.total("instructions"), many, MORE, "instructions")
ARITHMETIC_SHARE = Indicator(
    "multiplies and adds among them",
    _quotient(lambda k: sum(map(k.executed, ("fma", "tensor"))), lambda k: k["instructions"]),
    percent,
    LESS,
    "fma_instructions sass_instructions",
)
ACTIVE_LANES = Indicator(
    f"active lanes of {LANES}",
    _quotient(lambda k: LANES * k["active_lanes"] * k["instructions"], lambda k: k["instructions"]),
    "{:.1f}".format,
    LESS,
    "active_lanes",
)
MEMORY_WAITS = _part("waiting for global memory", "global")
BARRIER_WAITS = _part("waiting at barriers", "barriers")
ARITHMETIC_WAITS = _part("waiting for arithmetic", "arithmetic")
_SHARED_WAITS = _part("waiting for shared memory", "shared")
_ACCESSES = _executed("loads and stores of all kinds", "load_store")._replace(needs="load_store_instructions")
BUSIEST = Indicator("busiest unit", lambda case: case.mean(lambda k: k.busiest), percent, LESS, "stall_sync")
_TENSOR_BUSY = _mean("tensor pipe busy", "tensor_utilization", LESS)
_SMS_AT_WORK = _of(idlest, "SMs at work", "sm_efficiency", percent, LESS)
_BETWEEN = _part("idle between launches", "between", "")
_OCCUPANCY = (
    _of(sparsest, "theoretical occupancy", "theoretical_occupancy", percent, LESS),
    _of(sparsest, "achieved occupancy", "achieved_occupancy", percent, LESS),
    BUSIEST,
)

INDICATORS: dict[str, tuple[Indicator, ...]] = {
    "uncoalesced_access": (WASTED_SECTORS, MEMORY_WAITS),
    "redundant_traffic": (
        ASKED_BYTES,
        DRAM_BYTES,
        Indicator("the problem's own size", lambda case: case.byte_count, size, NEITHER),
        MEMORY_WAITS,
    ),
    "narrow_accesses": (ACCESS_BYTES, _ACCESSES, INSTRUCTIONS),
    "exposed_latency": (MEMORY_WAITS, BUSIEST),
    "spills": (
        _most("local memory a thread", "local_memory_bytes", size, MORE),
        _most("spilled", "spill_bytes", size, MORE),
        Indicator(
            "local traffic",
            lambda case: SECTOR_BYTES * case.total(lambda k: k.local_sectors),
            size,
            MORE,
            "local_load_sectors",
        ),
        _most("registers a thread", "registers", many, NEITHER),
    ),
    "contended_atomics": (
        Indicator(
            "atomic instructions",
            lambda case: case.total(
                lambda k: k["atomic_requests"] + k["reduction_requests"] + k["shared_atomics"]
            ),
            many,
            MORE,
            "atomic_requests",
        ),
        _mean("busiest atomic unit", "atomic_unit_busy", MORE),
        MEMORY_WAITS,
    ),
    "shared_traffic": (SHARED_CYCLES, _ACCESSES, _SHARED_WAITS),
    "bank_conflicts": (
        Indicator(
            "bank conflicts",
            lambda case: case.total(lambda k: k.wasted_wavefronts),
            many,
            MORE,
            "shared_load_bank_conflicts",
        ),
        CONFLICT_SHARE,
        _SHARED_WAITS,
    ),
    "instruction_mix": (INSTRUCTIONS, ARITHMETIC_SHARE, _part("issuing", "issuing")),
    "dependent_instructions": (ARITHMETIC_WAITS, _SHARED_WAITS, BUSIEST),
    "divergence": (ACTIVE_LANES, INSTRUCTIONS),
    "barriers": (
        BARRIER_WAITS,
        _mean("warps that wait there", "stall_sync", MORE),
        _executed("barriers passed", "barrier"),
    ),
    "slow_arithmetic": (
        _executed("float64 instructions", "float64"),
        _executed("special functions and conversions", "special"),
        INSTRUCTIONS,
    ),
    "idle_tensor_cores": (_TENSOR_BUSY, INSTRUCTIONS),
    "older_tensor_instructions": (
        Indicator(
            "tensor instructions",
            lambda case: case.uses_wgmma is True,
            lambda is_new: "wgmma" if is_new else "mma",
            LESS,
        ),
        Indicator(
            "tensor pipe busy in those launches",
            _quotient(lambda k: k.tensor_seconds * k["tensor_utilization"], lambda k: k.tensor_seconds),
            percent,
            LESS,
        ),
        Indicator(
            "their instructions",
            lambda case: case.total(lambda k: k["instructions"] if k.tensor_seconds else 0),
            many,
            MORE,
            "instructions",
        ),
    ),
    "too_few_blocks": (
        _of(emptiest, "blocks", "blocks", many, LESS),
        _of(emptiest, "waves", "waves", number, LESS),
        _of(emptiest, "SMs at work", "sm_efficiency", percent, LESS),
        _of(emptiest, "achieved occupancy", "achieved_occupancy", percent, LESS),
    ),
    "last_wave": (
        _SMS_AT_WORK,
        _of(idlest, "blocks", "blocks", many, NEITHER),
        _of(idlest, "waves", "waves", number, NEITHER),
    ),
    "uneven_blocks": (_SMS_AT_WORK, _of(idlest, "waves", "waves", number, NEITHER)),
    "occupancy_registers": (_of(sparsest, "registers a thread", "registers", many, MORE), *_OCCUPANCY),
    "occupancy_shared_memory": (
        _of(sparsest, "shared memory a block", "shared_memory_bytes", size, MORE),
        *_OCCUPANCY,
    ),
    "occupancy_block_size": (
        _of(sparsest, "threads a block", "threads_per_block", many, NEITHER),
        *_OCCUPANCY,
    ),
    "launch_overhead": (
        Indicator("launches", lambda case: len(case.kernels), many, MORE),
        Indicator("the mean launch", _quotient(lambda k: k.seconds, lambda k: 1), lasting, NEITHER),
        _BETWEEN,
    ),
    "host_waits": (_BETWEEN,),
    "copies": (_part("copies and memsets", "copies", ""),),
    "at_roof": (
        Indicator(
            "share of a copy's bandwidth", lambda case: case.least_seconds[0] / case.seconds, percent, NEITHER
        ),
        Indicator(
            "share of a library product's rate",
            lambda case: case.least_seconds[1] / case.seconds,
            percent,
            NEITHER,
        ),
    ),
}


def evidence(cause: str, case: CaseProfile, other: CaseProfile | None) -> str:
    """'label: value against value; ...'. Figures on which the other case is worse come last, after "but"."""
    supporting, contrary = [], []
    for each in INDICATORS[cause]:
        own, theirs = each.of(case), each.of(other) if other and other.kernels else None
        if own is None or not (own or theirs or each.worse == LESS):
            continue
        shown = f"{each.label}: {each.text(own)}"
        if theirs is None or (each.worse == NEITHER and each.text(own) == each.text(theirs)):
            supporting.append(shown)
        elif each.worse * (own - theirs) >= 0 or each.text(own) == each.text(theirs):
            supporting.append(f"{shown} against {each.text(theirs)}")
        else:
            contrary.append(f"{CONTRARY}{shown} against {each.text(theirs)}")
    return "; ".join(supporting + contrary)


# By cause, the metrics of lines.parquet whose sum is largest on the line to blame.
_BLAME = {
    "uncoalesced_access": ("wasted_sectors",),
    "redundant_traffic": ("global_sectors",),
    "narrow_accesses": ("global_instructions",),
    "exposed_latency": ("stall_long_scoreboard",),
    "spills": ("local_instructions",),
    "contended_atomics": ("atomic_sectors", "atomic_wavefronts"),
    "shared_traffic": ("shared_wavefronts",),
    "bank_conflicts": ("wasted_wavefronts",),
    "instruction_mix": ("instructions",),
    "dependent_instructions": ("stall_wait", "stall_short_scoreboard"),
    "divergence": ("instructions",),
    "barriers": ("stall_barrier", "stall_membar"),
    "slow_arithmetic": ("float64_instructions", "special_instructions"),
    "idle_tensor_cores": ("fma_instructions",),
    "older_tensor_instructions": ("tensor_instructions",),
}
# What is taken off that sum, because it is sound or belongs to another cause, and its weight.
_EXCUSED = {
    "redundant_traffic": ("wasted_sectors", 1),
    "shared_traffic": ("wasted_wavefronts", 1),
    "instruction_mix": ("fma_instructions", 1),
    "divergence": ("thread_instructions", 1 / LANES),
}


def blamed_line(cause: str, case: CaseProfile) -> tuple[str, int] | None:
    blame: pd.Series = case.by_line(*_BLAME.get(cause, ()))
    if cause in _EXCUSED:
        metric, weight = _EXCUSED[cause]
        blame = blame - weight * case.by_line(metric)
    if not (blame > 0).any():
        return None
    file, line = blame.idxmax()
    return file, int(line)
