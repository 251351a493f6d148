"""Sentences on what limits each kernel, and why it trails its rival: the top causes of its diagnosis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from slurmbench._analysis import words
from slurmbench._analysis.diagnoses import Diagnosis, figures, in_a_sentence
from slurmbench._analysis.explain import Explanation
from slurmbench._analysis.explain.evidence import CONTRARY
from slurmbench._analysis.findings.statement import Statement
from slurmbench._analysis.parts import Part

MOST_GAPS = 6  # each variant's view has its own
MOST_FIGURES = 2  # of a cause's evidence


def findings(part: Part, diagnoses: Sequence[Diagnosis]) -> Iterator[Statement]:
    yield from _gaps(part, diagnoses)
    yield from _limits(part, diagnoses)
    yield from _on_the_cpu(part)
    yield from _notes(part, diagnoses)


def view_of(variant: str) -> str:
    """The evidence of a statement that a variant's own view shows."""
    return f"why-{variant}"


def _at(part: Part, where: str, text: str) -> str:
    if len(part.points) > 1:
        return f"At {where}, {text}"
    return text[0].upper() + text[1:]


def _gaps(part: Part, diagnoses: Sequence[Diagnosis]) -> Iterator[Statement]:
    behind = [(each.case, each.rival, each.gap) for each in diagnoses if each.gap and each.rival is not None]
    # The first goes on the first screen, so it is of a kernel that the user is working on.
    behind.sort(key=lambda each: (bool(each[0]["library"]), each[0]["variant"] == part.baseline))
    for case, rival, gap in behind[:MOST_GAPS]:
        slower = words.relative(rival["time_ms"] / case["time_ms"])
        text = f"{words.name(case['label'])} is {slower} than {words.name(rival['label'])}"
        brief = ""
        if gap.causes and gap.explained:
            brief = _at(
                part, case["where"], f"{text}, most likely because of {in_a_sentence(gap.causes[0])}."
            )
        whole = _at(part, case["where"], f"{text}. {_reason(gap)}")
        yield Statement("why", view_of(case["variant"]), whole, brief=brief)
    if rest := [case for case, _, _ in behind[MOST_GAPS:]]:
        text = f"Further gaps are explained under Variants: {words.names(case['label'] for case in rest)}."
        yield Statement("why", view_of(rest[0]["variant"]), text)


def _reason(gap: Explanation) -> str:
    if not gap.causes:
        return "Nothing that was measured explains that."
    top = gap.causes[0]
    cause = in_a_sentence(top) + (f", at {words.clean(top.file)}:{top.line}" if top.file else "")
    if not gap.explained:
        return f"What was measured does not explain most of that; a part is {cause}."
    differing = [
        f"{label}: {own} against {rivals}"
        for label, own, rivals in figures(top)
        if rivals not in ("", own) and not label.startswith(CONTRARY)
    ]
    shown = "; ".join(differing[:MOST_FIGURES])
    return f"The likeliest cause is {cause}" + (f" ({shown})." if shown else ".")


def _limits(part: Part, diagnoses: Sequence[Diagnosis]) -> Iterator[Statement]:
    """A sentence for each point and main limit. Those that are not explained come last."""
    groups: dict[tuple[str, str], list[Diagnosis]] = defaultdict(list)
    for each in diagnoses:
        if each.main_limit or not each.limits.explained:
            groups[each.case["where"], in_a_sentence(each.main_limit) if each.main_limit else ""].append(each)
    for (where, cause), group in sorted(groups.items(), key=lambda item: (not item[0][1], -len(item[1]))):
        if limit := group[0].main_limit:
            meaning = "of the measured ceiling" if limit.cause == "at_roof" else "of its time, by estimate"
            shares = [
                (each.case["label"], each.main_limit.cost_ms / each.limits.time_ms)
                for each in group
                if each.main_limit
            ]
            text = f"bound by {cause}: {_listed(shares, meaning)}."
        else:
            labels = words.names(each.case["label"] for each in group)
            text = f"what was measured does not explain most of the time of {labels}."
        yield Statement("why", view_of(group[0].case["variant"]), _at(part, where, text))


def _listed(shares: list[tuple[str, float]], meaning: str) -> str:
    """'a (81% of the peak), b (64%) and c (52%)'"""
    shown = (
        f"{words.name(label)} ({words.percent(share)}{'' if index else ' ' + meaning})"
        for index, (label, share) in enumerate(sorted(shares, key=lambda each: -each[1]))
    )
    return words.listing(shown, 6)


def _on_the_cpu(part: Part) -> Iterator[Statement]:
    """A CPU has no counters here, so all that can be said is how near its ceiling a kernel comes."""
    best = part.best
    rows = best[~best["on_gpu"] & best["peak_holds"] & (best["point"] == part.common_point)]
    shares = (rows["tflops"] * 1e12 / rows["peak_flops"]).dropna()
    if not shares.empty:
        listed = _listed(list(zip(rows.loc[shares.index, "label"], shares, strict=True)), "of it")
        text = f"against the CPU's measured peak: {listed}."
        yield Statement("why", "roofline", _at(part, rows["where"].iloc[0], text))


def _notes(part: Part, diagnoses: Sequence[Diagnosis]) -> Iterator[Statement]:
    on_gpu = part.best[part.best["on_gpu"]]
    left_out = on_gpu.loc[~on_gpu["series"].isin([each.case["series"] for each in diagnoses]), "series"]
    if not left_out.empty:
        text = f"The report has no room to explain {words.names(left_out, 4)}; slurmbench explain does."
        yield Statement("why", "cases", text)
    for detail in list(dict.fromkeys(on_gpu.loc[on_gpu["profile_detail"] != "", "profile_detail"]))[:1]:
        yield Statement("why", "cases", f"Counters are missing: {detail}")
    if not on_gpu.empty and part.manifest.profile.tool == "none":
        yield Statement(
            "why", "provenance", "Counters were not read; add profile: {tool: auto} to the config."
        )
