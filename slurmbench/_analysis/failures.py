"""The cases without a time, grouped by cause, and the commands that run them again."""

from __future__ import annotations

import re
import shlex
from typing import Any

import pandas as pd

from slurmbench._analysis.parts import Part
from slurmbench._model.status import FAILURES, UNFINISHED, Status

_FIGURE = re.compile(r"0x[0-9a-f]+|(?<![A-Za-z_\d])\d[\d.,]*(?:e[-+]?\d+)?")
# A compiler's message names the template's arguments and the setting's own build folder.
_HASH_OR_NUMBER = re.compile(r"0x[0-9a-f]+|\b[0-9a-f]{8,}\b|\d[\d.,]*(?:e[-+]?\d+)?")
_ORDER = {status: rank for rank, status in enumerate((*FAILURES, *UNFINISHED, Status.SKIPPED))}
MOST_CAUSES_OF_STATUS = 5  # among the settings that one search rejected; rarer ones are taken together


def run_command(part: Part, every_case: bool = False) -> str:
    """The command that repeats the run. With `every_case`, it runs the whole config."""
    arguments, given = [], iter(part.manifest.arguments or ["CONFIG"])
    for argument in given:
        if every_case and argument in ("--only", "--case"):
            next(given, None)  # its value
        elif not (every_case and argument == "--alone"):
            arguments.append(argument)
    return shlex.join(["slurmbench", "run", *arguments])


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
    columns = ["case_id", "variant", "label", "params", "revision", "searched", "trial", "count"]
    rows, command = list(untimed[columns].itertuples()), run_command(part, every_case=True)
    return untimed.assign(
        name=[_name(row.label, row.revision, row.count) for row in rows],
        command=[f"{command} {shlex.join(_selection(row))}" for row in rows],
    )


def _causes(untimed: pd.DataFrame) -> list[tuple[str, str, str]]:
    """Each case's cause: its variant if a search rejected it, its status, and its message without numbers."""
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
    return f"{count:,} trials, such as {name}" if count > 1 else name


def _selection(case: Any) -> list[str]:
    """The options that run only this case."""
    if case.trial > 0:
        # To find an id, every setting is listed, and a search's space may be too large for that.
        return ["--set", f"variants.{case.variant}.params={case.params}", "--case", case.case_id]
    # The config lists neither an unfinished search nor the saves under `watch` as a case.
    if case.searched or case.revision.startswith("save "):
        return ["--only", case.variant]
    return ["--case", case.case_id]
