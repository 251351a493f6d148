"""A case's launches, with all that the trace, the compiler and the profiler said of each."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from slurmbench._analysis.explain.launch import LANES, Card, KernelProfile, ratio, share
from slurmbench._analysis.explain.stored import SourceLines
from slurmbench._analysis.load import Results
from slurmbench._analysis.tensor_pipe import IDLE_TENSOR_PIPE
from slurmbench._model.cause_counters import CAUSE_COUNTERS, stall_counter
from slurmbench._model.columns import METRICS
from slurmbench._model.status import Flag

Figure = Callable[[KernelProfile], float]
OVERLAP = 1.05  # launches whose durations add up to this many times the case's time ran side by side
BRIEF = 0.1  # of the mean launch
NARROW_TYPES = ("float16", "bfloat16")
_NAMES = {
    native: name for name, each in CAUSE_COUNTERS.items() for native in (each.ncu, each.nvprof) if native
}
# ncu's stall reasons that the portable metrics hold only as a part of a sum.
_NAMES |= {stall_counter(reason): f"stall_{reason}" for reason in ("short_scoreboard", "mio_throttle")}
# The counters of threads' global accesses. They are no measure of a kernel that loads with bulk copies (TMA).
_THREAD_TRAFFIC = {"gld_throughput", "gst_throughput", "load_requests", "store_requests", "global_bytes"}
_INSTRUCTION_KINDS = [
    f"sass_{kind}_instructions" for kind in ("float64", "special", "fma", "tensor", "barrier")
]
_TOP_LEVEL = 10


@dataclass(frozen=True)
class CaseProfile:
    seconds: float
    kernels: list[KernelProfile]
    gaps: float  # seconds between launches
    lines: pd.DataFrame  # SourceLines.of_case
    card: Card
    dtype: str | None
    flop_count: float  # this and the next are the workload's; 0 if unknown
    byte_count: float
    copies: float = 0.0  # seconds of copies and memsets
    synchronises: bool = (
        False  # whether it waits for the GPU inside its call, so that the GPU waits for the host
    )

    @cached_property
    def measured(self) -> frozenset[str]:
        """The figures that are known for all of its launches, but for any that are very brief."""
        brief = BRIEF * self.seconds / max(1, len(self.kernels))
        known = [kernel.figures.keys() for kernel in self.kernels if kernel.seconds >= brief]
        return frozenset(known[0]).intersection(*known) if known else frozenset()

    def has(self, name: str) -> bool:
        return name in self.measured

    def limited_to(self, names: Collection[str]) -> CaseProfile:
        """The same case, as if only these figures had been measured."""
        kernels = [
            replace(kernel, figures={name: kernel[name] for name in kernel.figures if name in names})
            for kernel in self.kernels
        ]
        return replace(self, kernels=kernels)

    @cached_property
    def uses_tensor_cores(self) -> bool:
        if self.has("sass_instructions"):
            return self.total("sass_tensor_instructions") > 0 or self.mean("tensor_utilization") > 0.1
        return self.mean("tensor_utilization") >= IDLE_TENSOR_PIPE

    @cached_property
    def least_seconds(self) -> tuple[float, float]:
        """What the problem's bytes need, and what its operations need, at the rates measured on this GPU."""
        narrow = self.dtype if self.dtype in NARROW_TYPES else "float16"
        peak = self.card.flops_per_s.get(narrow if self.uses_tensor_cores else self.dtype or "float32", 0)
        return ratio(self.byte_count, self.card.bytes_per_s), ratio(self.flop_count, peak)

    @property
    def uses_wgmma(self) -> bool | None:
        """None if it has no launch on tensor cores whose kind of instruction is known."""
        main = max(self.kernels, key=lambda k: k.tensor_seconds)
        return main.uses_wgmma if main.tensor_seconds else None

    def total(self, figure: Figure | str) -> float:
        return sum(kernel[figure] if isinstance(figure, str) else figure(kernel) for kernel in self.kernels)

    def executed(self, *kinds: str) -> float:
        return sum(kernel.executed(kind) for kernel in self.kernels for kind in kinds)

    def mean(self, figure: Figure | str) -> float:
        """Weighted by time."""
        weighted = self.total(lambda k: k.seconds * (k[figure] if isinstance(figure, str) else figure(k)))
        return ratio(weighted, self.total(lambda k: k.seconds))

    @cached_property
    def _line_columns(self) -> dict[str, np.ndarray]:
        return dict(zip(self.lines.columns, self.lines.to_numpy(float, na_value=0).T, strict=True))

    def by_line(self, *metrics: str) -> pd.Series:
        columns = (self._line_columns.get(metric, 0) for metric in metrics)
        return pd.Series(sum(columns, np.zeros(len(self.lines))), self.lines.index)

    def where(self, metric: str) -> pd.Series:
        return self.by_line(metric) > 0


def profile_of(results: Results, lines: SourceLines, case: pd.Series) -> CaseProfile:
    def known(column: str) -> float:
        return 0.0 if pd.isna(case.get(column)) else float(case[column])

    card, seconds = _card(results, case["device"], known("sm_clock_mhz")), known("time_ms") / 1e3
    rows = results.metrics[results.metrics["case_id"] == case["case_id"]]
    traced, counted = _launches(rows, "trace"), _launches(rows, "cupti", "ncu", "nvprof")
    kernels = [launch for launch in traced if "registers" in launch[1]]  # the others are copies
    for _, figures in counted:
        figures["profiled_seconds"] = figures.get("duration", 0)
        if "sass_instructions" in figures:  # only the kinds that it executed are stored
            figures |= {name: figures.get(name, 0) for name in _INSTRUCTION_KINDS}
    unmatched = bool(counted) and len(counted) != len(kernels)
    if unmatched:
        kernels = counted
    elif counted:
        kernels = [(name, own | figures) for (name, figures), (_, own) in zip(kernels, counted, strict=True)]
    elif not kernels and (compiled := {name: known(name) for name in METRICS if pd.notna(case[name])}):
        kernels = [("", compiled | {"duration": seconds})]
    busy = sum(figures.get("duration", 0) for _, figures in traced)
    copies = sum(figures.get("duration", 0) for _, figures in traced if "registers" not in figures)
    copies *= share(seconds, busy)
    gaps = max(0.0, seconds - busy) if len(traced) > 1 else 0.0
    # The trace cannot split the time among launches that it does not match, or that overlap in it, as one
    # does that starts early and waits. The profiler runs each alone.
    sources = ("profiled_seconds", "elapsed_cycles_sm") if unmatched or busy > OVERLAP * seconds else ()
    weights = [next(filter(None, map(own.get, (*sources, "duration"))), 1) for _, own in kernels]
    per_weight = ratio(seconds - gaps - copies, sum(weights))
    profile = CaseProfile(
        seconds,
        [
            KernelProfile(name, weight * per_weight, figures, card)
            for (name, figures), weight in zip(kernels, weights, strict=True)
        ],
        gaps,
        lines.of_case(case["case_id"]),
        card,
        dtype if isinstance(dtype := problem_of(results, case).get("dtype"), str) else None,
        known("flop_count"),
        known("byte_count"),
        copies,
        Flag.SYNCHRONISES in case["flags"],
    )
    if any(kernel.has_uncounted_loads for kernel in profile.kernels):
        return profile.limited_to(profile.measured - _THREAD_TRAFFIC)
    return profile


def problem_of(results: Results, case: pd.Series) -> dict[str, object]:
    point = {axis: case[axis] for axis in results.manifest.workload.axes}
    return {**point, **json.loads(case["override"] or "{}")}


def _launches(rows: pd.DataFrame, *sources: str) -> list[tuple[str, dict[str, float]]]:
    names: dict[int, str] = {}
    figures: dict[int, dict[str, float]] = defaultdict(dict)
    columns = (rows[name].tolist() for name in ("source", "launch", "kernel", "metric", "value", "unit"))
    for source, launch, kernel, metric, value, unit in zip(*columns, strict=True):
        if str(source) in sources and not pd.isna(value):
            scale = LANES if metric == CAUSE_COUNTERS["active_lanes"].ncu else 1
            names[launch] = kernel
            figures[launch][_NAMES.get(metric, metric)] = value / (
                _TOP_LEVEL if str(unit) == "level" else scale
            )
    return [(names[index], figures[index]) for index in sorted(names)]


def _card(results: Results, device: str, megahertz: float) -> Card:
    jobs = results.manifest.jobs
    gpu = next((job.gpu for job in jobs if job.gpu and job.gpu.name == device), None)
    roof = next((each for job in jobs for each in job.ceilings if gpu and each.device == device), None)
    rates = (roof.bytes_per_s or 0.0, roof.flops_per_s) if roof else (0.0, {})
    return Card(
        gpu.sm_count if gpu else 0,
        megahertz * 1e6,
        *rates,
        (gpu and gpu.arch) or 0,
    )
