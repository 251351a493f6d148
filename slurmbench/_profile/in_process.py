"""The default counters, from CUPTI in the replay process. What that cannot count is left to a profiler."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from slurmbench._model.cause_counters import natives_for_causes
from slurmbench._model.columns import COUNTERS
from slurmbench._model.protocol import BuiltCase, Start
from slurmbench._model.records import Counters
from slurmbench._model.settings import Profile
from slurmbench._profile.attempt import attempt_in_process
from slurmbench._profile.portable import FORMULAS, translate
from slurmbench._profile.readings import KernelLaunch, scaled
from slurmbench._profile.records import with_counters
from slurmbench._profile.repeats import CallTrace
from slurmbench._profile.tools import Profiler

OLDEST_ARCH = 70
MOST_LAUNCHES = 256  # each takes about 0.5 MB and, in every pass, a millisecond


def applies(profile: Profile, arch: int) -> bool:
    """Source lines, locked clocks and some native names need ncu itself."""
    is_default = not (profile.metrics or profile.source) and profile.clock_control == "none"
    return profile.tool == "auto" and is_default and arch >= OLDEST_ARCH


def wanted_metrics() -> list[list[str]]:
    """CUPTI has ncu's names. Each list holds the names that one quantity has on different GPUs."""
    formulas = [FORMULAS["ncu"][name] for name in ("duration", *COUNTERS)]
    portable = [
        [name for name in names if "__" in name]
        for own in formulas
        for names in zip(*(formula.natives for formula in own), strict=True)
    ]
    return portable + [[name] for name in natives_for_causes("ncu")]


def count_in_process(
    start: Start, cases: list[BuiltCase], traces: Mapping[str, CallTrace]
) -> Iterator[Counters]:
    """A record for each case that could be counted. Why the others could not goes to the job's log."""
    launches = {case_id: len(trace.launches) for case_id, trace in traces.items()}
    cases = [built for built in cases if 0 < launches.get(built.case.case_id, 0) <= MOST_LAUNCHES]
    profiler = Profiler("cupti", Path(sys.executable), counters=list(COUNTERS))
    works = False
    while cases:
        result = attempt_in_process(start, cases, wanted_metrics(), launches)
        for case_id, values in result.values.items():
            named = zip(traces[case_id].launches, values, strict=True)
            yield with_counters(case_id, [_launch(shape.kernel, own) for shape, own in named], profiler, [])
        for why in dict.fromkeys(filter(None, [*result.errors.values(), result.ending])):
            print(f"slurmbench: CUPTI left a case to the profiler: {why}", flush=True)
        works = works or bool(result.values)
        if not (works and result.begun):
            return
        # A variant that failed would fail at its other points too, and cost a process each time.
        unfinished = set(result.begun) - result.values.keys()
        failed = {built.case.variant for built in cases if built.case.case_id in unfinished}
        cases = [
            each
            for each in cases
            if each.case.case_id not in result.values and each.case.variant not in failed
        ]


def _launch(kernel: str, values: Mapping[str, float]) -> KernelLaunch:
    launch = KernelLaunch(kernel)
    for native, value in values.items():
        factor, unit = _unit(native)
        launch.add(native, scaled(value, factor) if math.isfinite(value) else None, unit)
    return translate(launch, "ncu")


def _unit(native: str) -> tuple[float, str]:
    """CUPTI gives bare numbers. Returns the factor to the base unit, and that unit."""
    if ".pct" in native:
        return 0.01, "share"
    if native.startswith("gpu__time_duration"):
        return 1e-9, "s"
    unit = "byte" if "bytes" in native else "" if native.endswith(".ratio") else "count"
    return 1, f"{unit}/s" if native.endswith(".per_second") else unit
