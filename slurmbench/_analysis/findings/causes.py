"""Sentences on what bounds each kernel, at the point where the variants are set side by side."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from slurmbench._analysis import bounds, words
from slurmbench._analysis.findings.statement import Statement
from slurmbench._analysis.parts import Part

# For each bound: the words for it, the column that shows it, and what that column is.
_EVIDENCE = {
    "compute": ("compute", "compute_share", "of the measured peak"),
    "memory bandwidth": ("memory bandwidth", "memory_share", "of the measured bandwidth"),
    "launch": ("the cost of launching", "", f"under {bounds.LAUNCH_BOUND_MS * 1e3:.0f} µs a launch"),
    "idle SMs": ("idle SMs", "sm_efficiency", "SM efficiency"),
    "low occupancy": ("low occupancy", "achieved_occupancy", "achieved"),
    **{name: (name, "stall_share", "of warp cycles stalled") for name in bounds.STALLS.values()},
}


def findings(part: Part) -> Iterator[Statement]:
    best = bounds.with_bounds(part.best)
    if best.empty:
        return
    largest = best[best["point"] == part.common_point].sort_values("value", kind="stable")
    opening = f"At {largest['where'].iloc[0]}, " if len(part.points) > 1 else ""
    for evidence, text in _causes(largest):
        yield Statement("why", evidence, opening + text if opening else text[0].upper() + text[1:])
    yield from _notes(part, best, largest)


def _causes(largest: pd.DataFrame) -> Iterator[tuple[str, str]]:
    for bound, (title, column, meaning) in _EVIDENCE.items():
        rows = largest[largest["bound"] == bound]
        if bound == "compute":
            busy = rows[~(rows["compute_share"] >= bounds.SATURATED)]
            rows = rows.drop(busy.index)
            if not busy.empty:
                yield "counters", f"bound by the tensor pipe: {_shares(busy, 'tensor_share', 'busy')}."
        if not rows.empty:
            evidence = "roofline" if column in ("compute_share", "memory_share") else "counters"
            shown = _shares(rows, column, meaning) if column else f"{words.names(rows['label'])}, {meaning}"
            yield evidence, f"bound by {title}: {shown}."
    unexplained = largest[(largest["bound"] == "") & largest["compute_share"].notna()]
    for has_counters, rows in unexplained.groupby(unexplained["profiler"] != ""):
        reason = "and the counters that were read do not" if has_counters else "with no counters to"
        shares = _shares(rows, "compute_share", "of the measured peak")
        yield "roofline", f"below the ceilings, {reason} say why: {shares}."


def _notes(part: Part, best: pd.DataFrame, largest: pd.DataFrame) -> Iterator[Statement]:
    launch_bound = best[(best["bound"] == "launch") & ~best.index.isin(largest.index)]
    if not launch_bound.empty:
        points = words.count(launch_bound["point"].nunique(), "other point")
        yield Statement(
            "why",
            "cases",
            f"At {points}, the cost of launching bounds {words.names(launch_bound['series'])}.",
        )
    on_gpu = best[best["on_gpu"]]
    for detail in list(dict.fromkeys(on_gpu.loc[on_gpu["profile_detail"] != "", "profile_detail"]))[:1]:
        yield Statement("why", "cases", f"Counters are missing: {detail}")
    if not on_gpu.empty and part.manifest.profile.tool == "none":
        yield Statement(
            "why", "provenance", "Counters were not read; add profile: {tool: auto} to the config."
        )


def _shares(rows: pd.DataFrame, column: str, meaning: str) -> str:
    """'a (81% of the peak), b (64%) and c (52%)'"""
    rows = rows.sort_values(column, ascending=False, kind="stable")
    shown = (
        f"{words.name(label)} ({words.percent(share)}{'' if index else ' ' + meaning})"
        for index, (label, share) in enumerate(zip(rows["label"], rows[column], strict=True))
    )
    return words.listing(shown, 6)
