"""A run's state in words, and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TypedDict

from slurmbench._launch.state import RunState
from slurmbench._model.status import FAILURES, STATUSES, UNFINISHED, Status
from slurmbench._model.words import count, duration


class JobSummary(TypedDict):
    job_id: str
    shards: list[int]
    state: str
    detail: str | None
    node: str | None
    requeues: int
    time_limit_left: str | None
    cases: int
    done: int
    failed: int
    warnings: list[str]


class RunSummary(TypedDict):
    """What `status --json` prints."""

    run: str
    active: bool
    cases: int
    done: int
    failed: int
    counts: dict[Status, int]
    seconds_left: float | None
    jobs: list[JobSummary]


def tally(counts: Mapping[Status, int]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in sorted(counts, key=STATUSES.index))


def _done(counts: Counter[Status]) -> int:
    return counts.total() - sum(counts[status] for status in UNFINISHED)


def _failed(counts: Counter[Status]) -> int:
    return sum(counts[status] for status in FAILURES)


def progress(state: RunState) -> str:
    counts = state.counts()
    parts = [f"{_done(counts):,} of {count(counts.total(), 'case')} done"]
    parts += [f"{_failed(counts):,} failed"] if _failed(counts) else []
    jobs = Counter(job.state for job in state.active)
    parts += [f"{count(number, 'job')} {word}" for word, number in jobs.items()]
    if left := state.seconds_left():
        parts.append(f"about {duration(left)} left")
    reason = next((job.detail for job in state.active if job.state in ("pending", "unknown")), "")
    return ", ".join(parts) + (f": {reason}" if reason else "")


def describe(state: RunState) -> RunSummary:
    counts = state.counts()
    jobs: list[JobSummary] = []
    for job in state.jobs:
        shards = [shard for shard in job.job.shards if state.owner(shard) is job]
        if not shards:
            continue  # a later job has taken over
        own = state.counts(shards)
        profiling = job.state == "running" and not own[Status.PENDING] and state.run.plan.has_later_passes
        attempts = state.attempts(job.job)
        jobs.append(
            {
                "job_id": job.job.job_id,
                "shards": shards,
                "state": job.state,
                "detail": job.detail or ("it is profiling" if profiling else None),
                "node": job.node or None,
                "requeues": attempts[0].restart if attempts else 0,
                "time_limit_left": job.time_left or None,
                "cases": own.total(),
                "done": _done(own),
                "failed": _failed(own),
                "warnings": attempts[0].machine.warnings if attempts and attempts[0].machine else [],
            }
        )
    return {
        "run": state.run.name,
        "active": bool(state.active),
        "cases": counts.total(),
        "done": _done(counts),
        "failed": _failed(counts),
        "counts": {status: counts[status] for status in sorted(counts, key=STATUSES.index)},
        "seconds_left": state.seconds_left(),
        "jobs": jobs,
    }


def lines(facts: RunSummary) -> list[str]:
    left = f", about {duration(facts['seconds_left'])} left" if facts["seconds_left"] else ""
    done = f"{facts['done']:,} of {count(facts['cases'], 'case')} done"
    rows = [["JOB", "STATE", "DONE", "FAILED", "NODE", "LIMIT LEFT", ""]]
    for job in facts["jobs"]:
        state = job["state"] + (f" ({count(job['requeues'], 'requeue')})" if job["requeues"] else "")
        numbers = [f"{job['done']}/{job['cases']}", str(job["failed"])]
        place = [job["node"] or "-", job["time_limit_left"] or "-"]
        rows.append([job["job_id"], state, *numbers, *place, job["detail"] or ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] if facts["jobs"] else []
    warnings = dict.fromkeys(f"warning: {text}" for job in facts["jobs"] for text in job["warnings"])
    heading = f"{facts['run']}: {done} ({tally(facts['counts'])}){left}"
    return [heading, *table, *warnings, *advice(facts["run"], facts["counts"])]


def advice(run: str, counts: Mapping[Status, int]) -> list[str]:
    tips = []
    if any(counts.get(status) for status in FAILURES):
        tips.append(f"See the failures' output with: slurmbench logs {run} --failed")
    if counts.get(Status.LOST):
        tips.append(f"Run the lost cases with: slurmbench resume {run}")
    return tips
