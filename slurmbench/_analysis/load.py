"""Finds a run's results folder and reads it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from slurmbench._columns import IDENTITY, METRIC_COLUMNS, RESULT_COLUMNS, UNFINISHED
from slurmbench._errors import InputError, suggest
from slurmbench._run import Run, check_format, newest

RESULTS, METRICS, MANIFEST = "results.parquet", "metrics.parquet", "manifest.json"


@dataclass(frozen=True)
class Results:
    """One run's results."""

    folder: Path
    cases: pd.DataFrame
    """results.parquet: a row per case."""
    metrics: pd.DataFrame
    """metrics.parquet: a row per case, kernel launch and metric."""
    manifest: dict[str, Any]


def load_results(run: str | Path | None = None) -> Results:
    """Reads a run, given its name, its bare name or its folder; by default the last one.

    A run that has gone on since it was last collected is collected first.
    """
    folder = _locate(run)
    source = Run(folder.parent.parent / "jobs" / folder.name)
    if (source.folder / "plan.json").is_file() and folder in (source.folder, source.results):
        folder = source.results
        if _out_of_date(source):
            from slurmbench._collect import collect

            collect(source)
    return _read(folder)


def _locate(wanted: str | Path | None) -> Path:
    if wanted is not None:
        path = Path(wanted).expanduser().absolute()
        if path.is_file() and path.name in (RESULTS, METRICS, MANIFEST):
            path = path.parent
        if any((path / name).is_file() for name in (RESULTS, MANIFEST, "plan.json")):
            return path.resolve() if ".." in path.parts else path
    # Both folders count: the newest run may not be collected yet, and an old one may have no jobs.
    here = Path.cwd()
    folders = [file.parent for file in (*here.glob("jobs/*/plan.json"), *here.glob(f"results/*/{MANIFEST}"))]
    found = newest(folders, None if wanted is None else str(wanted))
    if found:
        return found
    if wanted is not None and path.exists():
        raise InputError(
            f"{wanted} is not a results folder", f"Such a folder holds {RESULTS} and {MANIFEST}."
        )
    what = "no run" if wanted is None else f"no run '{wanted}'"
    if not folders:
        raise InputError(f"{what} under {here}", "Start one with: slurmbench submit CONFIG")
    names = sorted({folder.name for folder in folders})
    tip = f"Name one of: {', '.join(names)}." if wanted is None else suggest(Path(wanted).name, names)
    raise InputError(f"{what} under {here}", tip)


def _out_of_date(run: Run) -> bool:
    stored = run.results / RESULTS
    if not stored.is_file() or not (run.results / MANIFEST).is_file():
        return True
    collected = stored.stat().st_mtime
    if any(journal.stat().st_mtime >= collected for journal in run.journals.rglob("*")):
        return True
    return bool(_parquet(stored, ["status"])["status"].isin(UNFINISHED).any())


def _read(folder: Path) -> Results:
    for name in (MANIFEST, RESULTS):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}", "Copy the whole results folder.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        check_format(manifest["format"], folder)
        needed = [*IDENTITY, "status", *manifest["workload"]["axes"]]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} is not a slurmbench manifest: {error!r}") from None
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
    return Results(folder, cases, metrics, manifest)


def _parquet(path: Path, columns: list[str] | None = None) -> pd.DataFrame:
    try:
        return pd.read_parquet(path, columns=columns)
    except (ValueError, OSError) as error:
        raise InputError(
            f"cannot read {path}: {error}", "Copy it again, or rewrite it with: slurmbench collect"
        ) from None
