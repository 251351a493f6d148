"""Finding a job's or a case's output."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from slurmbench._launch.state import Outcome, RunState
from slurmbench._model.errors import InputError, suggest
from slurmbench._model.records import Counters, Result
from slurmbench._model.status import FAILURES
from slurmbench._store.launches import log_file
from slurmbench._store.run import Run


def of_jobs(run: Run, wanted: str | None) -> Iterator[str]:
    """One job's log, or an array's, or all of them."""
    jobs = RunState(run).refresh().jobs
    chosen = [job for job in jobs if wanted in (None, job.job.job_id, job.job.job_id.partition("_")[0])]
    if wanted and not chosen:
        raise InputError(f"{run.name} has no job '{wanted}'", suggest(wanted, (j.job.job_id for j in jobs)))
    for job in chosen:
        yield f"== job {job.job.job_id}: {job.state}" + (f": {job.detail}" if job.detail else "")
        yield from _lines(log_file(run.logs, job.job.job_id))


def of_cases(run: Run, wanted: str | None) -> Iterator[str]:
    """A case's output, by its id or the start of it, or a variant's; with None, that of each failure."""
    details: list[str | None] = []

    def keep(record: Result | Counters) -> int:
        details.append(record.detail if isinstance(record, Result) else None)
        return len(details) - 1

    state = RunState(run, keep).refresh()
    outcomes = [outcome for shard in range(len(state.histories)) for outcome in state.outcomes(shard)]
    chosen = _choose(run, outcomes, wanted)
    output: dict[str, list[str]] = {outcome.case.case_id: [] for outcome in chosen}
    for job in state.jobs:
        found = defaultdict(list)
        for line in _lines(log_file(run.logs, job.job.job_id)):
            tag, _, text = line.partition("]")
            if tag.startswith("[") and tag[1:] in output:
                found[tag[1:]].append(text.removeprefix(" "))
        for case_id, lines in found.items():
            output[case_id] += [f"-- output in job {job.job.job_id}", *lines]
    for outcome in chosen:
        case = outcome.case
        values = (f"{k}={v}" for k, v in (case.problem | case.params).items() if v is not None)
        yield f"== {case.case_id} {case.variant} {' '.join(values)}: {outcome.status}"
        if detail := outcome.detail or (outcome.entry and details[outcome.entry.row]):
            yield detail
        yield from output[case.case_id] or ["-- no output"]
    if not chosen:
        yield f"No case of {run.name} has failed."


def _choose(run: Run, outcomes: list[Outcome], wanted: str | None) -> list[Outcome]:
    if wanted is None:
        return [outcome for outcome in outcomes if outcome.status in FAILURES]
    chosen = [outcome for outcome in outcomes if outcome.case.variant == wanted]
    chosen = chosen or [outcome for outcome in outcomes if outcome.case.case_id.startswith(wanted)]
    if not chosen:
        tip = f"Give a case_id, or a variant's name. {suggest(wanted, run.plan.variants)}"
        raise InputError(f"{run.name} has no case '{wanted}'", tip)
    return chosen


def _lines(log: Path) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), log.open(encoding="utf-8", errors="replace") as file:
        yield from (line.rstrip("\n") for line in file)
