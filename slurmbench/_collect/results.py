"""Journals to results.parquet, metrics.parquet and manifest.json."""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from slurmbench._collect import best
from slurmbench._collect.lines import line_tables
from slurmbench._collect.summary import Summary, summarise
from slurmbench._collect.tables import Store, Tables
from slurmbench._host.garbage import no_garbage_collection
from slurmbench._launch import wait as waiting
from slurmbench._launch.state import RunState
from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.status import Status
from slurmbench._model.words import count
from slurmbench._store.code import write_code
from slurmbench._store.launches import read_launches
from slurmbench._store.redaction import Redactor, redacted_manifest
from slurmbench._store.run import Run
from slurmbench._store.table import METRICS_SCHEMA


def collect(run: Run, *, wait: bool = False) -> Summary:
    """Writes a row for every planned case, from what has finished so far."""
    measured = _measured_before(
        run
    )  # before the journals, or a concurrent collect's newer rows would seem lost
    store = Store()
    with no_garbage_collection():  # records form no cycles, and scanning millions of them is slow
        state = RunState(run, keep=store.add).refresh()
    if wait:
        waiting.wait(state)
    _refuse_to_lose(measured, run, state)
    with no_garbage_collection():
        return _write(state, store)


def _write(state: RunState, store: Store) -> Summary:
    run = state.run
    requests = [run.plan.slurm, *(launch.slurm for launch in read_launches(run).values())]
    redactor = Redactor(line for request in requests if request for line in request.setup)
    tables = Tables(state, store, redactor)
    run.results.mkdir(parents=True, exist_ok=True)
    write_code(run, redactor)
    for name, table in line_tables(run).items():
        with _replacing(run.results / name) as draft:
            pq.write_table(table, draft)
    # None is replaced until all are written, and results.parquet, by which a folder is known, comes last.
    with (
        _replacing(run.results / "results.parquet") as results,
        _replacing(run.results / "metrics.parquet") as metrics,
        _replacing(run.results / "manifest.json") as manifest,
        _replacing(run.results / "best.json") as best_json,
        _replacing(run.results / "best.h") as best_header,
        ThreadPoolExecutor(1) as aside,  # the metrics are nearly all Arrow's work, which needs no GIL
    ):
        written = aside.submit(_write_parquet, metrics, METRICS_SCHEMA, tables.metrics())
        _write_parquet(results, tables.schema, tables.results())
        objectives = {name: variant.objective for name, variant in run.plan.variants.items()}
        winners = best.winners(results, list(run.plan.workload.axes), objectives)
        best_json.write_text(best.as_json(winners), encoding="utf-8")
        best_header.write_text(best.as_header(winners, run.plan), encoding="utf-8")
        written.result()
        described = redacted_manifest(_manifest(state), redactor)
        manifest.write_text(json.dumps(described, indent=2) + "\n", encoding="utf-8")
    return summarise(state, tables.outcomes, tables.details(), winners)


def _write_parquet(path: Path, schema: Any, parts: Iterator[Any]) -> None:
    with pq.ParquetWriter(path, schema) as writer:
        for part in parts:
            writer.write_table(part)


def _measured_before(run: Run) -> set[str]:
    try:
        earlier = pq.ParquetFile(run.results / "results.parquet").read(["case_id", "status"]).to_pydict()
    except (FileNotFoundError, ValueError):  # a damaged file holds nothing to protect
        return set()
    return {i for i, status in zip(earlier["case_id"], earlier["status"], strict=True) if status == Status.OK}


def _refuse_to_lose(measured: set[str], run: Run, state: RunState) -> None:
    """Raises if the results hold cases that the journals lack, as after a site has purged old files."""
    if gone := measured.difference(*(past.results for past in state.histories)):
        raise SlurmbenchError(
            f"{run.journals} no longer has {count(len(gone), 'case')} that {run.results} holds",
            "The results are left as they were. To collect what remains, move that folder away first.",
        )


def _manifest(state: RunState) -> dict[str, Any]:
    jobs = [
        {
            "job_id": attempt.job_id,
            "shard": history.shard,
            **attempt.machine.model_dump(exclude={"type", "at"}),
            "ceilings": [record.model_dump(exclude={"at"}) for record in attempt.ceilings],
        }
        for history in state.histories
        for attempt in history.attempts
        if attempt.machine
    ]
    plan = state.run.plan.model_dump(mode="json")
    plan["arguments"] = [state.run.relative(word) for word in plan["arguments"]]
    return {**plan, "run": state.run.name, "jobs": jobs}


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A draft that replaces `path` at the end, so that a reader never sees a half-written file."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
