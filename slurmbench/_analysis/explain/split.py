"""Splits a case's time by what the GPU's warp schedulers did in it. The parts add up to the time."""

from __future__ import annotations

from collections import Counter

from slurmbench._analysis.explain.case import CaseProfile
from slurmbench._analysis.explain.launch import KernelProfile, share

EMPTY_KERNEL_SECONDS = 1.5e-6

# The parts, in the order and the words in which they are shown.
PARTS = {
    "issuing": "issuing instructions",
    "global": "waiting for global memory",
    "shared": "waiting for shared memory or special functions",
    "arithmetic": "waiting for arithmetic",
    "barriers": "waiting at barriers",
    "other": "other stalls",
    "unmeasured": "running, with stalls not measured",
    "idle": "SMs without work",
    "starting": "starting kernels",
    "between": "between launches",
    "copies": "copies and memsets",
}


def split_time(case: CaseProfile) -> Counter[str]:
    """Seconds by part. A part that is missing took no time, or is within `unmeasured`."""
    parts = Counter({"between": case.gaps, "copies": case.copies})
    for kernel in case.kernels:
        starting = min(EMPTY_KERNEL_SECONDS, kernel.seconds)
        active = min(kernel.seconds - starting, kernel.seconds * kernel.sms_active)
        parts.update({"starting": starting, "idle": kernel.seconds - starting - active})
        parts.update({part: active * each for part, each in _slots(kernel).items()})
    return parts


def _slots(kernel: KernelProfile) -> dict[str, float]:
    """Shares of the issue slots of active SMs. The empty slots are divided by what warps wait for."""
    if not kernel.has("stall_memory_dependency"):
        return {"unmeasured": 1.0}
    in_sm = kernel["stall_exec_dependency"] + kernel["stall_pipe_busy"]
    if kernel.has("stall_short_scoreboard"):
        shared = min(in_sm, kernel["stall_short_scoreboard"] + kernel["stall_mio_throttle"])
    else:  # nvprof counts the waits for shared memory together with those for arithmetic
        shared = in_sm * share(kernel.shared_busy, kernel.shared_busy + kernel.issue_busy)
    stalls = {
        "global": kernel["stall_memory_dependency"] + kernel["stall_memory_throttle"],
        "shared": shared,
        "arithmetic": in_sm - shared + kernel["stall_wgmma"] + kernel["stall_dispatch"],
        "barriers": kernel["stall_sync"],
    }
    # The remaining warps are ready, or stalled for a reason that is rarely large and so is not counted.
    remaining = max(0.0, 1 - sum(stalls.values()))
    if not kernel.issue_busy:
        stalls["issuing"] = remaining
        return {part: each / sum(stalls.values()) for part, each in stalls.items()}
    stalls["other"] = max(0.0, remaining - kernel["stall_not_selected"] - _issuing_warps(kernel))
    waiting = sum(stalls.values())
    if not waiting:
        return {"issuing": kernel.issue_busy, "other": 1 - kernel.issue_busy}
    empty = {part: (1 - kernel.issue_busy) * each / waiting for part, each in stalls.items()}
    return {"issuing": kernel.issue_busy, **empty}


def _issuing_warps(kernel: KernelProfile) -> float:
    """The share of resident warps that issue in a cycle."""
    return share(kernel.issue_busy, kernel.occupancy * kernel.card.warps_per_scheduler)
