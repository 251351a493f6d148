"""Reads a results folder."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from pydantic import ValidationError

from slurmbench._model.columns import IDENTITY, METRIC_COLUMNS, RESULT_COLUMNS
from slurmbench._model.errors import InputError
from slurmbench._model.manifest import Manifest
from slurmbench._store.run import MANIFEST, METRICS, RESULTS, check_format


@dataclass(frozen=True)
class Results:
    """One run's results."""

    folder: Path
    cases: pd.DataFrame
    """results.parquet: a row per case."""
    metrics: pd.DataFrame
    """metrics.parquet: a row per case, kernel launch and metric."""
    manifest: Manifest


def load_results(folder: Path) -> Results:
    for name in (MANIFEST, RESULTS):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}", "Copy the whole results folder.")
    manifest = _manifest(folder)
    needed = [*IDENTITY, "status", *manifest.workload.axes]
    cases = _parquet(folder / RESULTS)
    if missing := [name for name in needed if name not in cases]:
        raise InputError(f"{folder / RESULTS} lacks the columns {', '.join(missing)}")
    if cases.empty:
        raise InputError(f"{folder / RESULTS} has no rows")
    if cases["case_id"].duplicated().any():
        raise InputError(
            f"{folder / RESULTS} holds some cases twice",
            "To see runs side by side, name both: slurmbench report RUN1 RUN2",
        )
    # Columns are added over time, and a run from before then did not measure them.
    for name, kind in RESULT_COLUMNS.items():
        if name not in cases:
            cases[name] = float("nan") if kind == "float64" else None
    has_metrics = (folder / METRICS).is_file()
    metrics = _parquet(folder / METRICS) if has_metrics else pd.DataFrame(columns=list(METRIC_COLUMNS))
    return Results(folder, _with_unchanged_revisions(cases, manifest), metrics, manifest)


def _with_unchanged_revisions(cases: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """A revision with an earlier one's files is not measured again. If it has no rows, it gets that one's."""
    if "revision" in manifest.workload.axes:
        return cases
    for variant, listed in manifest.revisions.items():
        for revision in (revision for revision in listed if revision.same_as):
            own = cases[cases["variant"] == variant]
            if not (own["revision"] == revision.name).any():
                copies = own[own["revision"] == revision.same_as].assign(revision=revision.name)
                cases = pd.concat([cases, copies], ignore_index=True)
    return cases


def _manifest(folder: Path) -> Manifest:
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        check_format(stored["format"], folder)  # first, as a later format may have other keys
        return Manifest.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, KeyError, TypeError) as error:
        reason = repr(error)
    raise InputError(f"{folder / MANIFEST} is not a slurmbench manifest: {reason}")


def _parquet(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except (ValueError, OSError) as error:
        raise InputError(
            f"cannot read {path}: {error}", "Copy it again, or rewrite it with: slurmbench collect"
        ) from None
