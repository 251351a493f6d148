"""From ncu's counters for each machine instruction to the metrics of lines.parquet."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

SAMPLES = "smsp__pcsamp_sample_count"
STALLED = "smsp__pcsamp_warps_issue_stalled_"
_COPIED = {
    "instructions": "inst_executed",
    "thread_instructions": "thread_inst_executed_true",
    "divergent_branches": "smsp__branch_targets_threads_divergent",
    "local_sectors": "memory_l2_theoretical_sectors_local",
    "tag_requests": "memory_l1_tag_requests_global",
}
# What an access took, and the name for what it took beyond the least that its bytes need.
_TRAFFIC = {
    "memory_l2_theoretical_sectors_global": ("global_sectors", "wasted_sectors", "atomic_sectors"),
    "memory_l1_wavefronts_shared": ("shared_wavefronts", "wasted_wavefronts", "atomic_wavefronts"),
}
_OPCODES = {
    "float64": "DADD DMUL DFMA DSETP DMNMX",
    "special": "MUFU F2F F2I I2F FRND",  # conversions share the special function unit
    "fma": "FFMA HFMA2",
    "tensor": "HMMA IMMA DMMA BMMA QMMA OMMA HGMMA IGMMA QGMMA BGMMA UTCHMMA UTCIMMA UTCQMMA UTCOMMA",
    "atomic": "ATOM ATOMG ATOMS RED REDG",
    "barrier": "BAR",
    "local": "LDL STL",
    "global": "LDG STG LDGSTS LD ST",
}
_CLASSES = {opcode: name for name, opcodes in _OPCODES.items() for opcode in opcodes.split()}
_OPCODE = re.compile(r"\s*(?:@!?\w+\s+)?(\w+)")


def is_wanted(native: str) -> bool:
    if native.startswith(STALLED):
        return not native.endswith("_not_issued")
    return native == SAMPLES or native in _COPIED.values() or native.removesuffix("_ideal") in _TRAFFIC


@dataclass
class Instruction:
    sass: str
    path: str | None = None  # as the compiler saw it
    line: int = 0
    natives: dict[str, float] = field(default_factory=dict)

    @property
    def kind(self) -> str | None:
        found = _OPCODE.match(self.sass)
        return _CLASSES.get(found[1]) if found else None


def instruction_metrics(code: list[Instruction], seconds: float) -> list[dict[str, float]]:
    """The metrics of each instruction of a launch that took `seconds`. `code` is in address order.

    ncu samples what warps are doing at an interval of its choice. Samples become seconds here, as their
    share of the launch's time, so that launches can be added up.
    """
    samples = sum(one.natives.get(SAMPLES, 0) for one in code)
    per_sample = seconds / samples if samples else 0
    found: list[dict[str, float]] = []
    barrier = None
    for one in code:
        metrics = defaultdict(float, _counts(one))
        found.append(metrics)
        for native, count in one.natives.items():
            if native.startswith(STALLED):
                reason = native.removeprefix(STALLED)
                # A warp that waits at a barrier is seen at the instruction after it.
                owner = barrier if reason == "barrier" and barrier is not None else metrics
                owner[f"stall_{reason}"] += count * per_sample
                owner["time"] += count * per_sample
        if one.kind == "barrier":
            barrier = metrics
    return found


def _counts(one: Instruction) -> dict[str, float]:
    counts = {name: one.natives.get(native, 0) for name, native in _COPIED.items()}
    if kind := one.kind:
        counts[f"{kind}_instructions"] = counts["instructions"]
    for native, (name, wasted, atomic) in _TRAFFIC.items():
        taken = one.natives.get(native, 0)
        if kind == "atomic":  # its replays are contention, which no better layout would cure
            counts[atomic] = taken
        else:
            counts |= {name: taken, wasted: max(0, taken - one.natives.get(f"{native}_ideal", taken))}
    return counts
