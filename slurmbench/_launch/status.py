"""A run's state in words, and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TypedDict

from slurmbench._launch.state import RunState
from slurmbench._model.section import Values
from slurmbench._model.status import FAILURES, STATUSES, UNFINISHED, Status
from slurmbench._model.words import count, duration, label
from slurmbench._schedule.leaders import by_time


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


class SearchSummary(TypedDict):
    variant: str
    point: Values
    tried: int
    best_ms: float | None
    best_params: Values | None


class RunSummary(TypedDict):
    """What `status --json` prints."""

    run: str
    active: bool
    cases: int
    done: int
    failed: int
    counts: dict[Status, int]
    seconds_left: float | None
    searches: list[SearchSummary]  # those under way
    jobs: list[JobSummary]


def tally(counts: Mapping[Status, int]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in sorted(counts, key=STATUSES.index))


def _done(counts: Counter[Status]) -> int:
    return counts.total() - sum(counts[status] for status in UNFINISHED)


def _failed(counts: Counter[Status]) -> int:
    return sum(counts[status] for status in FAILURES)


def _searches(state: RunState) -> list[SearchSummary]:
    """Those that have begun and not ended."""
    found: list[SearchSummary] = []
    begun = {
        contest: tried for past in state.histories for contest, tried in past.searches.tried.items() if tried
    }
    for contest, some in begun.items():
        if not any(contest in past.searches.rankings for past in state.histories):
            case, best = next(iter(some.values())).case, by_time(contest, state.histories)[:1]
            found.append(
                {
                    "variant": case.variant,
                    "point": state.run.plan.workload.essential(case.problem),
                    "tried": sum(len(past.searches.tried.get(contest, ())) for past in state.histories),
                    "best_ms": best[0][0] if best else None,
                    "best_params": best[0][1].case.params if best else None,
                }
            )
    return found


def _in_words(search: SearchSummary) -> str:
    best = (
        f"best so far {search['best_ms']:.4g} ms with {label(search['best_params'] or {})}"
        if search["best_ms"]
        else "none is ok yet"
    )
    return f"{search['variant']} has tried {count(search['tried'], 'setting')}, {best}"


def _seconds_left(state: RunState) -> float | None:
    """The cases that are still to come say nothing of how long a search will go on."""
    return None if any(variant.tune for variant in state.run.plan.variants.values()) else state.seconds_left()


def progress(state: RunState) -> str:
    counts = state.counts()
    parts = [f"{_done(counts):,} of {count(counts.total(), 'case')} done"]
    parts += [f"{_failed(counts):,} failed"] if _failed(counts) else []
    jobs = Counter(job.state for job in state.active)
    parts += [f"{count(number, 'job')} {word}" for word, number in jobs.items()]
    parts += map(_in_words, _searches(state)[-1:])
    if left := _seconds_left(state):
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
        "seconds_left": _seconds_left(state),
        "searches": _searches(state),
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
    searches = [f"At {label(each['point'])}: {_in_words(each)}" for each in facts["searches"]]
    return [heading, *table, *searches, *warnings, *advice(facts["run"], facts["counts"])]


def advice(run: str, counts: Mapping[Status, int]) -> list[str]:
    tips = []
    if any(counts.get(status) for status in FAILURES):
        tips.append(f"See the failures' output with: slurmbench logs {run} --failed")
    if counts.get(Status.LOST):
        tips.append(f"Run the lost cases with: slurmbench resume {run}")
    return tips
