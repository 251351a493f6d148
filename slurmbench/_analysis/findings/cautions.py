"""Sentences on correctness, and on what should make a reader doubt a number."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from slurmbench._analysis import axes, tensor_pipe, trends, words
from slurmbench._analysis.findings.statement import UNTIMED, Statement, outcome_of
from slurmbench._analysis.parts import BEATEN, Part, flagged
from slurmbench._model.status import UNFINISHED, Flag, Status

DOUBTS = {
    Flag.BUSY_CPU: "timed while the cores were busy with other work",
    Flag.NOISY: "noisy, with an interval wider than 5% of the time",
    Flag.THROTTLED: "timed while the GPU slowed its clock",
    Flag.SHARED_GPU: "timed while another process used the GPU",
    Flag.FEW_SAMPLES: "sampled too few times for an interval",
    Flag.CROSS_DEVICE: "measured on another device than the baseline",
    Flag.SCREENED: "timed only briefly, by a search that did not time its leaders again",
    Flag.IMPRECISE: "within the limit, but over twice as far off as the reference in the same dtype",
    Flag.NARROW_OUTPUT: "found to return a shorter type than the inputs have",
    Flag.SAME_INPUTS: "checked on one set of input values only, so a remembered answer would pass",
    Flag.UNSANITIZED: "not checked in full by compute-sanitizer",
}
# A case with one of these is right on its inputs and keeps its time, but may fail in a model.
HAZARDS = {
    Flag.WARP_RACE: "has a race: the threads of a warp share memory with no __syncwarp between them",
    Flag.FRAGILE: "fails on far harder inputs, which the reference survives in the same dtype",
    Flag.IGNORES_STREAM: "ignores the caller's stream, so it would break on a side stream or in a CUDA graph",
    Flag.OVERWRITES: "overwrites its incoming gradient or its saved inputs in the backward pass",
}
LONGEST_DETAIL = 500  # characters, in a sentence; the variant's table has the whole
# A shortcut is worth a sentence when it costs this many times the kernel's own error.
NOTABLE_APPROXIMATION = 10
MOST_STRAYS = 3
VOLTA = 70


def findings(part: Part) -> Iterator[Statement]:
    # A search is expected to try settings that fail, or that are too slow to be worth many samples.
    cases = part.cases[~part.cases["rejected"]]
    yield from _correctness(cases, int(part.cases["rejected"].sum()))
    yield from _empty_searches(part.cases)
    yield from _hazards(cases)
    yield from _approximations(cases)
    timed = cases[cases["timed"] & ~cases["outranked"]]
    for evidence, text in (*_tensor_cores(part, timed), *_warnings(part, timed), *_strays(part, timed)):
        yield Statement("warning", evidence, text)


def _correctness(cases: pd.DataFrame, rejected: int) -> Iterator[Statement]:
    unfinished = cases["searched"] & cases["status"].isin(UNFINISHED)
    searches, cases = cases[unfinished], cases[~unfinished]
    ok = cases[cases["ok"]]
    if not ok.empty:
        measured = ok.dropna(subset=["rel_error", "tolerance"])
        # A workload's own check gives no rel_error.
        verb, what = (
            ("match", "the float64 reference") if len(measured) == len(ok) else ("pass", "the checks")
        )
        if len(cases) == 1:
            text = f"The case {verb}es {what}"
        else:
            text = f"All {len(ok):,}" if len(ok) == len(cases) else f"{len(ok):,} of {len(cases):,}"
            text += f" cases {verb} {what}"
        if not measured.empty:
            worst = measured.loc[measured["rel_error"].idxmax()]
            text += f"; rel_error is at most {words.error(worst['rel_error'])}"
            text += f" (limit {words.error(worst['tolerance'])})"
        text += f". That leaves out {words.count(rejected, 'failed trial')} of searches" if rejected else ""
        yield Statement("right", "summary", f"{text}.")
    untimed = cases[~cases["timed"]]
    present = list(untimed["status"].unique())
    for status in (status for status in dict.fromkeys([*UNTIMED, *present]) if status in present):
        text = f"{words.cases_of(untimed.loc[untimed['status'] == status, 'variant'])} {outcome_of(status)}."
        yield Statement("right", "failures", text, alarming=status != Status.SKIPPED)
    for variant, rows in searches.groupby("variant", sort=False):
        points = words.count(rows["point"].nunique(), "point")
        text = f"The search of {words.name(variant)} is unfinished at {points}."
        yield Statement("right", "failures", text, alarming=True)
    for _, rows in cases[cases["timed"] & ~cases["ok"]].groupby("variant", sort=False):
        reason = _detail(rows) or "It had no output to check."
        text = f"{words.cases_of(rows['variant'])} could not be checked: timed, but not ranked. {reason}"
        yield Statement("right", f"cases-{rows['variant'].iloc[0]}", text, alarming=True)


def _hazards(cases: pd.DataFrame) -> Iterator[Statement]:
    cases = cases[cases["timed"] & flagged(cases, *HAZARDS)]
    for variant, own in cases.groupby("variant", sort=False):
        told = set()  # a case with several flags has one detail for all
        for flag, meaning in HAZARDS.items():
            if not (rows := own[flagged(own, flag)]).empty:
                text = f"{words.name(variant)} {meaning} ({flag}, in {words.count(len(rows), 'case')})."
                if (detail := _detail(rows)) and detail not in told:
                    text += f" {detail}"
                told.add(detail)
                yield Statement("right", f"cases-{variant}", text, alarming=True)


def _detail(rows: pd.DataFrame) -> str:
    """The first detail of these cases, on one line."""
    text = " ".join(next(filter(None, rows["detail"]), "").split()).rstrip(".")
    if len(text) > LONGEST_DETAIL:
        text = text[:LONGEST_DETAIL] + ".."
    return text and f"Detail: {text}."


def _empty_searches(cases: pd.DataFrame) -> Iterator[Statement]:
    for series, rows in cases[cases["searched"]].groupby("series", sort=False):
        failed = rows["rejected"].groupby(rows["point"]).all()
        if failed.any():
            where = f" at {failed.sum()} of {len(failed)} points" if len(failed) > 1 else ""
            text = f"No setting that the search of {words.name(series)} tried is ok{where}."
            yield Statement("right", "failures", text, alarming=True)


def _approximations(cases: pd.DataFrame) -> Iterator[Statement]:
    ok = cases[cases["ok"] & (cases["approx_error"] > NOTABLE_APPROXIMATION * cases["rel_error"])]
    costs = ok.groupby("problem", sort=False)["approx_error"].max()
    if not costs.empty:
        shown = words.listing((f"{words.number(cost, 2)} ({problem})" for problem, cost in costs.items()), 5)
        text = f"Overrides change the answer. Its error against the grid's own problem is up to {shown}."
        yield Statement("right", "error", text)


def _tensor_cores(part: Part, timed: pd.DataFrame) -> Iterator[tuple[str, str]]:
    for variant, rows in tensor_pipe.idle_tensor_cores(timed).groupby("variant", sort=False):
        text = f"its tensor pipe was idle in {words.count(len(rows), 'case')}"
        text += f" (at most {words.percent(rows['tensor_utilization'].max())} busy)"
        yield "counters", f"{words.name(variant)} is declared to use tensor cores, but {text}."
    voltas = [words.clean(job.gpu.name) for job in part.manifest.jobs if job.gpu and job.gpu.arch == VOLTA]
    for variant, rows in timed[timed["device"].isin(voltas)].groupby("variant", sort=False):
        # An older Triton does use them, which the counters would show.
        used = (rows["tensor_utilization"] >= tensor_pipe.IDLE_TENSOR_PIPE).any()
        if part.declared(variant).triton and not used:
            text = f"is written in Triton, and current Triton uses no tensor cores on sm_{VOLTA}"
            yield "provenance", f"{words.name(variant)} {text}: any matrix products ran on the plain cores."


def _warnings(part: Part, timed: pd.DataFrame) -> Iterator[tuple[str, str]]:
    for variant, declared in part.manifest.variants.items():
        if declared.tolerance:
            text = f"is checked against its own tolerance, {words.error(declared.tolerance)}"
            yield "cases", f"{words.name(words.clean(variant))} {text}."
    present = {flag for flags in timed["flags"] for flag in flags}
    for flag in (flag for flag in DOUBTS if flag in present):
        rows = timed[flagged(timed, flag)]
        text = f"{words.cases_of(rows['variant'])} {'was' if len(rows) == 1 else 'were'} {DOUBTS[flag]}."
        yield "cases", f"{text} {_detail(rows)}".rstrip() if flag is Flag.UNSANITIZED else text
    if Flag.PREPARED in present:
        rows = timed[flagged(timed, Flag.PREPARED)]
        longest = rows["prepare_ms"].max()
        cost = f", which took up to {words.duration(longest)}" if longest > 0 else ""
        yield (
            "cases",
            f"In {words.cases_of(rows['variant'])}, an untimed step saw some of the inputs first{cost}.",
        )
    excess = timed["tflops"] * 1e12 / timed["peak_flops"]
    if excess.max() > BEATEN:
        text = f"ran at up to {words.factor(excess.max())} the measured peak, so that is no true ceiling"
        yield "roofline", f"{words.cases_of(timed.loc[excess > BEATEN, 'variant'])} {text}."
    spilling = timed[timed["spill_bytes"] > 0]
    if not spilling.empty:
        most = f"up to {spilling['spill_bytes'].max():,.0f} bytes a thread"
        yield "cases", f"{words.cases_of(spilling['variant'])} spilled registers to memory, {most}."
    for text in dict.fromkeys(text for job in part.manifest.jobs for text in job.warnings):
        yield "provenance", words.clean(text)


def _strays(part: Part, timed: pd.DataFrame) -> Iterator[tuple[str, str]]:
    timed = timed[["case_id", "point", "label", "where", "timed", "time_ms", "flop_count"]]
    found = [
        trends.off_trend(timed, dimension).assign(axis=dimension.title)
        for dimension in axes.dimensions(part.points)
        if dimension.has_order
    ]
    strays = {row.case_id: row for table in reversed(found) for row in table.itertuples()}
    distinct = sorted(strays.values(), key=lambda row: -max(row.excess, 1 / row.excess))
    for row in distinct[:MOST_STRAYS]:
        text = f"{words.relative(1 / row.excess)} than its neighbours along {row.axis} suggest"
        yield f"latency-{row.axis}", f"{words.name(row.label)} is off its trend at {row.where}: {text}."
    if rest := distinct[MOST_STRAYS:]:
        others = words.fold(f"{len(rest):,} more", "; ".join(f"{row.label} at {row.where}" for row in rest))
        yield "latency", f"Also off their trend: {others}."
