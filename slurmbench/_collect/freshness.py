"""Results that are up to date, for the commands that read them."""

from __future__ import annotations

from pathlib import Path

import pyarrow.parquet as pq

from slurmbench._model.status import UNFINISHED
from slurmbench._store.finding import find_folder, run_of
from slurmbench._store.run import MANIFEST, RESULTS, Run


def current_results(wanted: str | Path | None) -> Path:
    """A run's results folder. One that has gone on since it was last collected is collected first."""
    folder = find_folder(wanted)
    run = run_of(folder)
    if run is None:
        return folder
    if _out_of_date(run):
        from slurmbench._collect.results import collect  # slow to import, and seldom needed

        collect(run)
    return run.results


def _out_of_date(run: Run) -> bool:
    stored = run.results / RESULTS
    if not stored.is_file() or not (run.results / MANIFEST).is_file():
        return True
    collected = stored.stat().st_mtime
    if any(journal.stat().st_mtime >= collected for journal in run.journals.rglob("*")):
        return True
    try:
        statuses = pq.ParquetFile(stored).read(["status"])["status"].unique().to_pylist()
    except (ValueError, KeyError):  # damaged
        return True
    return any(status in UNFINISHED for status in statuses)
