"""Sentences on correctness, and on what should make a reader doubt a number."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from slurmbench._analysis import axes, bounds, trends, words
from slurmbench._analysis.findings.speed import Finding
from slurmbench._analysis.parts import BEATEN, Part, flagged

UNTIMED = {
    "incorrect": "gave a wrong answer",
    "implausible": "ran faster than the hardware allows",
    "build_failed": "did not build",
    "crashed": "crashed",
    "timeout": "timed out",
    "out_of_memory": "ran out of memory",
    "lost": "ended with no result",
    "pending": "had not run when this was collected",
    "skipped": "could not run here",
}
DOUBTS = {
    "busy_cpu": "timed while the cores were busy with other work",
    "noisy": "noisy, with an interval wider than 5% of the time",
    "throttled": "timed while the GPU slowed its clock",
    "shared_gpu": "timed while another process used the GPU",
    "few_samples": "sampled too few times for an interval",
    "cross_device": "measured on another device than the baseline",
}
# A shortcut is worth a sentence when it costs this many times the kernel's own error.
NOTABLE_APPROXIMATION = 10
MOST_STRAYS = 3


def findings(part: Part) -> Iterator[Finding]:
    yield from _correctness(part.cases)
    yield from _approximations(part.cases)
    yield from _warnings(part)


def _of(rows: pd.DataFrame) -> str:
    return f"{words.count(len(rows), 'case')} of {words.names(rows['variant'], 4)}"


def _correctness(cases: pd.DataFrame) -> Iterator[Finding]:
    ok = cases[cases["ok"]]
    if not ok.empty:
        if len(cases) == 1:
            text = "The case matches"
        else:
            text = f"All {len(ok):,}" if len(ok) == len(cases) else f"{len(ok):,} of {len(cases):,}"
            text += " cases match"
        worst = ok.dropna(subset=["rel_error", "tolerance"]).groupby("tolerance")["rel_error"].max()
        errors = [f"{words.error(error)} (limit {words.error(limit)})" for limit, error in worst.items()]
        text += " the float64 reference"
        text += f"; rel_error is at most {words.listing(errors, 4)}" if errors else ""
        yield "right", "summary", f"{text}."
    untimed = cases[~cases["timed"]]
    for status in dict.fromkeys([*UNTIMED, *untimed["status"]]):
        rows = untimed[untimed["status"] == status]
        if not rows.empty:
            yield (
                "right",
                "failures",
                f"{_of(rows)} {UNTIMED.get(status, f'ended as {status}, with no time')}.",
            )
    unchecked = cases[cases["timed"] & ~cases["ok"]]
    if not unchecked.empty:
        yield "right", "time", f"{_of(unchecked)} had no output to check: timed, but not ranked."


def _approximations(cases: pd.DataFrame) -> Iterator[Finding]:
    ok = cases[cases["ok"] & (cases["approx_error"] > NOTABLE_APPROXIMATION * cases["rel_error"])]
    costs = ok.groupby("problem", sort=False)["approx_error"].max()
    if not costs.empty:
        shown = words.listing((f"{words.number(cost, 2)} ({problem})" for problem, cost in costs.items()), 5)
        text = f"Overrides change the answer: against the grid's own problem, approx_error reaches {shown}."
        yield "right", "error", text


def _warnings(part: Part) -> Iterator[Finding]:
    cases, manifest = part.cases, part.results.manifest
    for variant, rows in bounds.idle_tensor_cores(cases).groupby("variant", sort=False):
        text = f"its tensor pipe was idle in {words.count(len(rows), 'case')}"
        text += f" (at most {words.percent(rows['tensor_utilization'].max())} busy)"
        yield "warning", "counters", f"{words.name(variant)} is declared to use tensor cores, but {text}."
    for variant, declared in manifest.get("variants", {}).items():
        if declared.get("tolerance"):
            text = f"is checked against its own tolerance, {words.error(declared['tolerance'])}"
            yield "warning", "cases", f"{words.name(words.clean(variant))} {text}."
    timed = cases[cases["timed"]]
    for flag, meaning in DOUBTS.items():
        rows = timed[flagged(timed, flag)]
        if not rows.empty:
            yield "warning", "cases", f"{_of(rows)} {'was' if len(rows) == 1 else 'were'} {meaning}."
    yield from _strays(part)
    excess = timed["tflops"] * 1e12 / timed["peak_flops"]
    if excess.max() > BEATEN:
        text = f"ran at up to {words.factor(excess.max())} the measured peak, so that is no true ceiling"
        yield "warning", "roofline", f"{_of(timed[excess > BEATEN])} {text}."
    spilling = timed[timed["spill_bytes"] > 0]
    if not spilling.empty:
        most = f"up to {spilling['spill_bytes'].max():,.0f} bytes a thread"
        yield "warning", "cases", f"{_of(spilling)} spilled registers to memory, {most}."
    job_warnings = (text for job in manifest.get("jobs", []) for text in job.get("warnings") or [])
    for text in dict.fromkeys(job_warnings):
        yield "warning", "provenance", words.clean(text)


def _strays(part: Part) -> Iterator[Finding]:
    found = [
        trends.off_trend(part.cases, dimension).assign(axis=dimension.title)
        for dimension in axes.dimensions(part.points)
        if dimension.has_order
    ]
    strays = {row.case_id: row for table in reversed(found) for row in table.itertuples()}
    distinct = sorted(strays.values(), key=lambda row: -max(row.excess, 1 / row.excess))
    for row in distinct[:MOST_STRAYS]:
        text = f"{words.relative(1 / row.excess)} than its neighbours along {row.axis} suggest"
        yield (
            "warning",
            f"latency-{row.axis}",
            f"{words.name(row.label)} is off its trend at {row.where}: {text}.",
        )
    if len(distinct) > MOST_STRAYS:
        yield "warning", "latency", f"{len(distinct):,} cases in all are off their trend."
