"""Turning a config into queued runs, one for each site."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from slurmbench._config.sweep import load_sweep
from slurmbench._host.paths import KERNELS
from slurmbench._kinds import KINDS, typed
from slurmbench._kinds.sources import workload_files
from slurmbench._launch import start as launch
from slurmbench._launch.refusal import Unconfirmed
from slurmbench._model.plan import Case, Plan
from slurmbench._model.variant import Holds
from slurmbench._schedule.shards import make_shards
from slurmbench._store.freeze import Contents, freeze
from slurmbench._store.launches import read_launches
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
        sweep = load_sweep(config, KINDS, settings=settings, site=site, only=only, case_ids=case_ids)
        # One machine runs one case at a time, so further shards would only repeat the start-up.
        shards = make_shards(sweep.cases, 1 if local else sweep.plan.slurm.max_jobs)
        arguments = sweep.plan.arguments + ["--local"] * local
        plan = sweep.plan.model_copy(update={"shard_sizes": list(map(len, shards)), "arguments": arguments})
        requests.append(Submission(plan, shards, local))
    return requests


def queue(requests: Sequence[Submission]) -> Iterator[tuple[Run, list[str]]]:
    """Each run, with lines for the user. Nothing is queued unless SLURM would take every request."""
    for request in requests:
        if not request.local:
            launch.check_request(request.plan, jobs_folder())
    for request in requests:
        run = freeze(request.plan, request.shards, contents_of(request.plan), jobs_folder())
        try:
            started = launch.launch(run, local=request.local)
        except Unconfirmed:
            raise  # the run stays, as it may have jobs
        except Exception:
            if not any(each.jobs for each in read_launches(run).values()):
                shutil.rmtree(run.folder, ignore_errors=True)  # or it would pass for the last run
            raise
        yield run, [f"{run.name}: {request.summary}", *started]


def contents_of(plan: Plan) -> Contents:
    variants = list(map(typed, plan.variants.values()))
    files = {*workload_files(plan.workload), *map(Path, plan.workload.saved_inputs.values())}
    files.update(file for variant in variants for file in variant.frozen_files())
    return Contents(
        files, {folder for variant in variants for folder in variant.paths(Holds.FOLDER)}, KERNELS
    )
