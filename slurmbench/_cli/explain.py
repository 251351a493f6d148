"""The command `explain`."""

from __future__ import annotations

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

from slurmbench._cli.app import JsonOption, app

if TYPE_CHECKING:
    from slurmbench._analysis.explain import Explanation


@app.command()
def explain(
    variant: Annotated[str, typer.Argument(metavar="VARIANT", help="A variant, or VARIANT@REVISION.")],
    against: Annotated[str | None, typer.Option(metavar="OTHER", help="Explain the gap to this one.")] = None,
    at: Annotated[
        list[str] | None,
        typer.Option(metavar="AXIS=VALUE", help="An axis or a param; by default the slowest point."),
    ] = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="A run or results folder; by default the last.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Say what limits a kernel, or why it is slower than another."""
    from slurmbench._analysis.explain import choose_cases, explain_case, load_lines
    from slurmbench._analysis.load import load_results
    from slurmbench._collect.freshness import current_results

    results = load_results(current_results(run))
    cases = choose_cases(results, variant, against, at or [])
    answer = explain_case(results, load_lines(results.folder), *cases)
    print(json.dumps(dataclasses.asdict(answer), indent=2) if as_json else _text(answer))


def _text(answer: Explanation) -> str:
    from slurmbench._analysis.words import clean, duration, percent

    heading = f"{answer.variant} takes {duration(answer.time_ms)}"
    if answer.against_ms:
        heading += f" and {answer.against} {duration(answer.against_ms)}"
    paragraphs = [heading + (f", at {answer.point}." if answer.point else ".")]
    whole = "gap" if answer.against_ms else "time"
    for place, cause in enumerate(answer.causes, 1):
        cost = (
            f"about {duration(cause.cost_ms)}, {percent(cause.cost_ms / answer.at_stake_ms)} of the {whole}"
        )
        lines = [f"{place}. {cause.title}: {cost}", *filter(None, cause.evidence.split("; "))]
        if cause.file:
            lines.append(f"{cause.file}:{cause.line}  {cause.code or ''}".rstrip())
        paragraphs.append("\n   ".join([*lines, f"Try: {cause.advice}"]))
    return clean(
        "\n\n".join(filter(None, [*paragraphs, answer.remainder_text, _split(answer), *answer.notes]))
    )


def _split(answer: Explanation) -> str:
    """A table of the parts of each side's time."""
    from slurmbench._analysis.words import duration

    def row(name: str, *times: float | None) -> str:
        return f"   {name:<48}" + "".join(
            f"{duration(ms) if ms else '-':>10}" for ms in times if ms is not None
        )

    if not answer.split:
        return ""
    sides = f", for {answer.variant} and for {answer.against}" if answer.against else ""
    rows = [row(each.part, each.time_ms, each.against_ms) for each in answer.split]
    return "\n".join([f"Where the time goes{sides}:", *rows])
