"""The cases without a time, grouped by cause, and the commands that run them again."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection

import pandas as pd

from slurmbench._analysis.parts import Part
from slurmbench._model.status import FAILURES, UNFINISHED, Status

_FIGURE = re.compile(r"0x[0-9a-f]+|(?<![A-Za-z_\d])\d[\d.,]*(?:e[-+]?\d+)?")
# A compiler's message names the template's arguments and the setting's own build folder.
_HASH_OR_NUMBER = re.compile(r"0x[0-9a-f]+|\b[0-9a-f]{8,}\b|\d[\d.,]*(?:e[-+]?\d+)?")
_ORDER = {status: rank for rank, status in enumerate((*FAILURES, *UNFINISHED, Status.SKIPPED))}
MOST_CAUSES_OF_STATUS = 5  # among the settings that one search rejected; rarer ones are taken together


def run_command(part: Part, without: Collection[str] = ()) -> str:
    """What repeats the run, from the folder where it was submitted, `without` some options."""
    arguments, given = [], iter(part.manifest.arguments or ["CONFIG"])
    for argument in given:
        if argument in without:
            next(given, None)  # its value
        else:
            arguments.append(argument)
    job_ids = [*(job.job_id for job in part.manifest.jobs), *part.every["job_id"].unique()]
    # Older manifests leave --local out of their arguments.
    local = "--local" not in arguments and any(job_id.startswith("local-") for job_id in job_ids)
    return shlex.join(["slurmbench", "run", *arguments, *["--local"] * local])


def by_cause(part: Part) -> pd.DataFrame:
    """A row per case without a time, but only one for all the settings that a search rejected alike.

    `cause` numbers, from 1, the messages that differ only in their figures. `count` is the number
    of cases that a row stands for, `name` says what they are, and `command` runs them again.
    """
    untimed = part.every[~part.every["timed"]]
    order = untimed["status"].map(_ORDER).astype(float).fillna(-1) + 100 * untimed["rejected"]
    untimed = untimed.iloc[order.argsort(kind="stable")]
    keys = _causes(untimed)
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys), 1)}
    untimed = untimed.assign(cause=[numbers[key] for key in keys])
    untimed["count"] = untimed.groupby("cause")["cause"].transform("size").where(untimed["rejected"], 1)
    untimed = untimed[~(untimed["rejected"] & untimed["cause"].duplicated())]
    rows = list(
        untimed[["case_id", "variant", "label", "revision", "searched", "count"]].itertuples(False, None)
    )
    command = run_command(part, without=("--only", "--case"))
    return untimed.assign(
        name=[_name(label, revision, count) for _, _, label, revision, _, count in rows],
        command=[
            f"{command} {_selection(case_id, variant, revision, searched)}"
            for case_id, variant, _, revision, searched, _ in rows
        ],
    )


def _causes(untimed: pd.DataFrame) -> list[tuple[str, str, str]]:
    """(the variant if its search rejected the case, the status, the message without its figures)"""
    columns = untimed[["variant", "status", "detail", "rejected"]]
    keys: list[tuple[str, str, str]] = [
        (variant, status, _HASH_OR_NUMBER.sub("#", detail))
        if rejected
        else ("", status, _FIGURE.sub("#", detail))
        for variant, status, detail, rejected in columns.itertuples(False, None)
    ]
    seen: dict[tuple[str, str], list[str]] = {}
    for variant, status, message in dict.fromkeys(keys):
        seen.setdefault((variant, status), []).append(message)
    return [
        key
        if not key[0] or key[2] in seen[key[:2]][:MOST_CAUSES_OF_STATUS]
        else (key[0], key[1], "other causes")
        for key in keys
    ]


def _name(label: str, revision: str, count: int) -> str:
    name = f"{label} at {revision}" if revision else label
    return f"{name} and {count - 1:,} more of its search's trials" if count > 1 else name


def _selection(case_id: str, variant: str, revision: str, searched: bool) -> str:
    # The config lists neither the settings that a search will try nor the saves under `watch`.
    if searched or revision.startswith("save "):
        return f"--only {shlex.quote(variant)}"
    return f"--case {shlex.quote(case_id)}"
