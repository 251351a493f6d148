"""A case's launches as the profile record that the journal stores."""

from __future__ import annotations

from dataclasses import replace

from slurmbench._model.columns import COUNTERS
from slurmbench._model.records import Counters, MetricRow
from slurmbench._profile.portable import combine
from slurmbench._profile.readings import KernelLaunch, Reading
from slurmbench._profile.tools import Profiler

# ncu counts a ratio's two parts in different replays. On a launch of little work they can disagree
# widely (an L2 hit rate of 258%); up to this much above 1 is taken as 1.
SHARE_NOISE = 0.05


def without_counters(case_id: str, why: str) -> Counters:
    return Counters(case_id=case_id, profile_detail=why)


def with_counters(
    case_id: str, launches: list[KernelLaunch], profiler: Profiler, complaints: list[str]
) -> Counters:
    if not launches:
        return without_counters(case_id, "; ".join([f"{profiler.tool} saw no kernel launch", *complaints]))
    launches = [_tidy(launch) for launch in launches]
    counters = {name: combine(launches, name, profiler.tool) for name in profiler.counters}
    empty = [name for name, value in counters.items() if value is None]
    empty += [one.metric for launch in launches for one in launch.readings if one.value is None]
    notes = list(profiler.notes)
    if empty:
        notes.append(
            f"{profiler.tool} gave no valid {', '.join(dict.fromkeys(empty))}: "
            "the counter overflowed, the launch is too short for it, or this GPU lacks it"
        )
    rows = [
        MetricRow(
            source=profiler.tool,
            launch=index,
            kernel=launch.kernel,
            metric=one.metric,
            native=one.native,
            value=one.value,
            unit=one.unit,
        )
        for index, launch in enumerate(launches)
        for one in launch.readings
    ]
    detail = "; ".join(notes) or None
    return Counters(case_id=case_id, profiler=profiler.tool, profile_detail=detail, metrics=rows).model_copy(
        update=counters
    )


def _tidy(launch: KernelLaunch) -> KernelLaunch:
    return replace(launch, readings=[_bounded(reading) for reading in launch.readings])


def _bounded(reading: Reading) -> Reading:
    if COUNTERS.get(reading.metric) != "share" or reading.value is None or reading.value <= 1:
        return reading
    return replace(reading, value=1.0 if reading.value <= 1 + SHARE_NOISE else None)
