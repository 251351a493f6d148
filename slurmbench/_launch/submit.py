"""Turning a config into queued runs, one for each site."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from slurmbench._config.sweep import load_sweep
from slurmbench._launch import start as launch
from slurmbench._model.plan import Case, Plan
from slurmbench._schedule.shards import make_shards
from slurmbench._store.freeze import freeze
from slurmbench._store.run import Run


@dataclass(frozen=True)
class Submission:
    plan: Plan
    shards: list[list[Case]]
    local: bool

    @property
    def summary(self) -> str:
        sizes = self.plan.shard_sizes
        site = f" for {self.plan.site}" if self.plan.site else ""
        cases = f"{sum(sizes):,} case{'s' * (sum(sizes) != 1)}"
        return f"{cases} in {len(sizes)} shard{'s' * (len(sizes) != 1)}{site}"


def jobs_folder() -> Path:
    return Path.cwd() / "jobs"


def make_requests(
    config: Path,
    *,
    settings: Sequence[str] = (),
    sites: Sequence[Path] = (),
    only: Sequence[str] = (),
    case_ids: Sequence[str] = (),
    local: bool,
) -> list[Submission]:
    requests = []
    each_site: Sequence[Path | None] = sites or [None]
    for site in each_site:
        sweep = load_sweep(config, settings=settings, site=site, only=only, case_ids=case_ids)
        # One machine runs one case at a time, so further shards would only repeat the start-up.
        shards = make_shards(sweep.cases, 1 if local else sweep.plan.slurm.max_jobs)
        plan = sweep.plan.model_copy(update={"shard_sizes": [len(shard) for shard in shards]})
        requests.append(Submission(plan, shards, local))
    return requests


def queue(requests: Sequence[Submission]) -> Iterator[tuple[Run, list[str]]]:
    """Each run, with lines for the user. Nothing is queued unless SLURM would take every request."""
    for request in requests:
        if not request.local:
            launch.check_request(request.plan, jobs_folder())
    for request in requests:
        run = freeze(request.plan, request.shards, jobs_folder())
        yield run, [f"{run.name}: {request.summary}", *launch.launch(run, local=request.local)]
