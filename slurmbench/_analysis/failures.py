"""The cases without a time, grouped by cause."""

from __future__ import annotations

import re
import shlex
from typing import Any

import pandas as pd

from slurmbench._model.status import FAILURES, UNFINISHED

_FIGURE = re.compile(r"0x[0-9a-f]+|(?<![A-Za-z_\d])\d[\d.,]*(?:e[-+]?\d+)?")
_ORDER = {status: rank for rank, status in enumerate((*FAILURES, *UNFINISHED, "skipped"))}


def by_cause(cases: pd.DataFrame, manifest: dict[str, Any]) -> pd.DataFrame:
    """Adds `cause`, a number shared by messages that differ only in their figures, and `command`."""
    untimed = cases[~cases["timed"]]
    untimed = untimed.iloc[untimed["status"].map(_ORDER).fillna(-1).argsort(kind="stable")]
    causes: dict[tuple[str, str], int] = {}
    rerun = shlex.join(["slurmbench", "run", *(manifest.get("arguments") or ["CONFIG"]), "--case"])
    return untimed.assign(
        cause=[
            causes.setdefault((status, _FIGURE.sub("#", detail)), len(causes))
            for status, detail in zip(untimed["status"], untimed["detail"], strict=True)
        ],
        command=[f"{rerun} {shlex.quote(case_id)}" for case_id in untimed["case_id"]],
    )
