"""Why a case is slow, or slower than another. Pure functions over stored results."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from slurmbench._analysis.explain.case import CaseProfile, problem_of, profile_of
from slurmbench._analysis.explain.choose import choose_cases, label, point_label
from slurmbench._analysis.explain.evidence import lasting, many, size
from slurmbench._analysis.explain.rank import HOPPER, RankedCause, Remainder, counted_alike, is_slower, rank
from slurmbench._analysis.explain.split import PARTS, split_time
from slurmbench._analysis.explain.stored import SourceLines, load_lines
from slurmbench._analysis.load import Results
from slurmbench._analysis.words import clean, duration, listing, number, percent

__all__ = ["Explanation", "RankedCause", "SourceLines", "choose_cases", "explain_case", "load_lines"]

EXPLAINED = 0.5  # of the gap; with less, the causes are said not to explain it
HOST_SECONDS = 50e-6  # launching one kernel and waiting for it takes a host less than this


@dataclass(frozen=True)
class TimePart:
    """A part of the time, by what the GPU did in it."""

    part: str
    time_ms: float
    against_ms: float | None


@dataclass(frozen=True)
class Explanation:
    variant: str  # with its setting
    against: str | None
    point: str
    time_ms: float
    against_ms: float | None
    causes: list[RankedCause]  # costliest first
    remainder: list[Remainder]  # with the causes, it adds up to the gap, or to the time
    split: list[TimePart]  # adds up to each of the two times
    explained: bool  # whether the causes account for most of the gap, or of the time above the roof
    notes: list[str]  # what they do not explain, and what could not be seen

    @property
    def at_stake_ms(self) -> float:
        return self.time_ms - (self.against_ms or 0)

    @property
    def remainder_text(self) -> str:
        """A sentence on the remainder, or nothing if it is under 1%."""
        cost = sum(each.cost_ms for each in self.remainder)
        if not self.remainder or cost < 0.01 * self.at_stake_ms:
            return ""
        shown = [
            each for each in self.remainder if each.cost_ms >= 0.01 * self.at_stake_ms
        ] or self.remainder[:1]
        pieces = (
            [f"{each.name} ({duration(each.cost_ms)})" for each in shown] if shown[1:] else [shown[0].name]
        )
        return f"The remaining {duration(cost)}, {percent(cost / self.at_stake_ms)}, is {listing(pieces)}."


def explain_case(
    results: Results,
    lines: SourceLines,
    case: pd.Series,
    against: pd.Series | None = None,
    *,
    profiles: Mapping[str, CaseProfile] | None = None,
) -> Explanation:
    """`case` and `against` are timed rows of `results.cases`. `profiles` may have them by case_id."""

    def profile(row: pd.Series) -> CaseProfile:
        return profiles[row["case_id"]] if profiles else profile_of(results, lines, row)

    mine, other = profile(case), None if against is None else profile(against)
    causes, remainder = rank(mine, other, lines)
    at_stake = mine.seconds - (other.seconds if other else max(mine.least_seconds))
    explained = sum(cause.cost_ms for cause in causes) / 1e3 >= EXPLAINED * at_stake
    notes = [*_host_bound(case), *_unseen(mine, case)]
    if other and against is not None:
        if any(other.has(name) != mine.has(name) for name in ("dram_read_bytes", "gld_throughput")):
            notes += [f"{label(results, against)}: {note}" for note in _unseen(other, against)]
        if str(problem_of(results, case)) != str(problem_of(results, against)):
            notes.append("The two solve different problems, which may be the whole difference.")
        if case["device"] != against["device"]:
            notes.append("The two ran on different devices.")
    if other and not is_slower(mine, other):
        explained = True
        notes.insert(0, "It is not slower, so there is no gap to explain.")
    elif not explained and mine.kernels:
        notes.insert(0, _unexplained(mine, other))
    return Explanation(
        label(results, case),
        None if against is None else label(results, against),
        point_label(results, case, without=json.loads(case["override"] or "{}")),  # the label has those
        mine.seconds * 1e3,
        other.seconds * 1e3 if other else None,
        causes,
        remainder,
        _split(mine, other),
        explained,
        notes,
    )


def _split(case: CaseProfile, other: CaseProfile | None) -> list[TimePart]:
    if not case.kernels or (other and not other.kernels):
        return []
    own, theirs = map(split_time, counted_alike(case, other or case))
    return [
        TimePart(words, own[part] * 1e3, theirs[part] * 1e3 if other else None)
        for part, words in PARTS.items()
        if own[part] or theirs[part]
    ]


def _unexplained(case: CaseProfile, other: CaseProfile | None) -> str:
    seen = "The counters do" if case.has("dram_read_bytes") else "The trace and the compiler do"
    return f"{seen} not explain most of the {'gap' if other else 'time'}."


def _host_bound(row: pd.Series) -> list[str]:
    if pd.isna(row["wall_ms"]) or row["wall_ms"] - row["time_ms"] < max(row["time_ms"], HOST_SECONDS * 1e3):
        return []
    return [
        f"A caller waits {lasting(row['wall_ms'] / 1e3)} for one call, so most of that wait is for the host. "
        "A CUDA graph, or more work in each call, would gain more than a faster kernel."
    ]


def _unseen(case: CaseProfile, row: pd.Series) -> list[str]:
    detail = clean(row["profile_detail"]).rstrip(".")
    if not case.kernels:
        return ["No GPU launch of it was traced or profiled, so there is nothing to go on."]
    if pd.isna(row["profiler"]):
        main = max(case.kernels, key=lambda kernel: kernel.seconds)
        shown = (
            ("launches", many(len(case.kernels)), main.name),
            ("waves", number(main["waves"], 2), main.has("waves")),
            ("occupancy", percent(main["theoretical_occupancy"]), main.has("theoretical_occupancy")),
            ("registers", many(main["registers"]), main.has("registers")),
            ("spilled", size(main["spill_bytes"]), main.has("spill_bytes")),
        )
        figures = ", ".join(f"{name}: {value}" for name, value, known in shown if known)
        spills = "" if case.has("spill_bytes") else "spills, "
        return [
            f"No counters ({detail or 'it was not profiled'}), so these could not be seen: {spills}"
            "coalescing, traffic, bank conflicts, divergence, barriers, atomics, slow arithmetic "
            "and tensor cores.",
            f"The trace and the compiler show {figures}.",
        ]
    needs = {
        "coalescing": any(map(case.has, ("global_bytes", "sass_wasted_sectors", "load_efficiency"))),
        "traffic": case.has("gld_throughput"),
        "spills": case.has("spill_bytes") or case.has("local_load_sectors"),
        "divergence": case.has("active_lanes"),
        "atomics": case.has("atomic_requests"),
        "slow arithmetic": any(map(case.has, ("float64_busy", "float64_instructions", "sass_instructions"))),
        "the kind of tensor instruction": not case.uses_tensor_cores
        or case.uses_wgmma is not None
        or case.card.arch < HOPPER,
        "source lines": len(case.lines) > 0,
    }
    missing = ", ".join(name for name, seen in needs.items() if not seen)
    if case.has("sass_instructions") and case.lines.empty:
        return ["Its kernels have no line information, as is usual for a library's."]
    if missing == "source lines" and not detail:
        return ["To see the source line of each cause, run with profile.source: true."]
    cure = f"{detail}." if detail else "Run with profile.source: true."
    return [f"Not seen, or only in part: {missing}. {cure}"] if missing else []
