"""The commands that take a config: submit, run and build; and kernels."""

from __future__ import annotations

import contextlib
import gc
import importlib
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slurmbench._cli.app import app
from slurmbench._model.errors import InputError, SlurmbenchError, suggest

if TYPE_CHECKING:
    from slurmbench._config.sweep import Sweep
    from slurmbench._launch.submit import Submission
    from slurmbench._report.painter import Painter
    from slurmbench._store.run import Run

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="The sweep's YAML file.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="A.B=VALUE", help="Change a key of the config.")
]
Only = Annotated[
    list[str] | None, typer.Option(metavar="VARIANT", help="Only this variant, and the baseline; repeatable.")
]
Alone = Annotated[bool, typer.Option("--alone", help="With --only: leave out the baseline too.")]
Cases = Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this case; repeatable.")]
Sites = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A cluster's settings; a run is made for each.")
]
Local = Annotated[bool, typer.Option("--local", help="Run on this machine, not through SLURM.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print the shards, a rough cost and the batch script.")
]


def _requests(
    config: Path,
    settings: Settings,
    only: Only,
    case: Cases,
    site: Sites,
    local: bool,
    alone: bool,
    dry_run: bool = False,
) -> list[Submission]:
    from slurmbench._host.slurm import slurm_available
    from slurmbench._launch.submit import make_requests

    requests = make_requests(
        config,
        settings=settings or (),
        sites=site or (),
        only=only or (),
        case_ids=case or (),
        alone=alone,
        local=local,
        dry_run=dry_run,
    )
    if not (local or dry_run or slurm_available()):
        print("SLURM was not found, so the sweep runs on this machine.")
    return requests


def _preview(requests: list[Submission]) -> None:
    from slurmbench._launch.submit import jobs_folder

    for request in requests:
        print(f"{request.plan.name}: {request.summary}")
        for index, size in enumerate(request.plan.shard_sizes):
            print(f"  shard {index}: {size:,} of the cases")
        print("\n".join(request.cost() + request.launcher.preview(request.plan, jobs_folder())))


def _queue(requests: list[Submission]) -> list[Run]:
    from slurmbench._launch.submit import queue

    runs = []
    for run, lines in queue(requests):
        print("\n".join(lines), flush=True)
        runs.append(run)
    return runs


@app.command()
def submit(
    config: ConfigArgument,
    settings: Settings = None,
    only: Only = None,
    case: Cases = None,
    site: Sites = None,
    local: Local = False,
    alone: Alone = False,
    dry_run: DryRun = False,
) -> None:
    """Queue a sweep and return."""
    requests = _requests(config, settings, only, case, site, local, alone, dry_run)
    if dry_run:
        _preview(requests)
        return
    names = [run.name for run in _queue(requests)]
    if len(names) > 1:  # without a name, a command takes the last run alone
        print(f"Next: slurmbench collect RUN --wait for each, then slurmbench report {' '.join(names)}")
    else:
        print("Next: slurmbench status, then slurmbench collect --wait and slurmbench report")


@app.command()
def run(
    config: ConfigArgument,
    settings: Settings = None,
    only: Only = None,
    case: Cases = None,
    site: Sites = None,
    local: Local = False,
    alone: Alone = False,
) -> None:
    """Submit, wait, collect and report in one."""
    from slurmbench._launch.standby import job_on_standby

    # Imports take longer than a small sweep, so all of them are made side by side while the workload is
    # inspected. They end before the job starts, since they would disturb its times.
    gc.set_threshold(200_000)  # imports make many objects and little garbage
    with job_on_standby() if local or not shutil.which("sbatch") else contextlib.nullcontext():
        from concurrent.futures import ThreadPoolExecutor

        from slurmbench._report.painter import Painter

        with Painter([]) as painter:
            importlib.import_module("slurmbench._launch.submit")  # first, as the inspection waits for it
            with ThreadPoolExecutor(1) as pool:
                for module in ("slurmbench._collect.results", "slurmbench._report.build"):
                    pool.submit(importlib.import_module, module)
                requests = _requests(config, settings, only, case, site, local, alone)
            _collect_and_report(_queue(requests), painter)


def _collect_and_report(runs: list[Run], painter: Painter) -> None:
    from slurmbench._cli.reports import show_report
    from slurmbench._collect.results import collect

    empty = []
    for each in runs:
        summary = collect(each, wait=True)
        print("\n".join(summary.lines()), flush=True)
        empty += [each] if summary.is_empty else []
    if len(empty) < len(runs):
        show_report([each.results for each in runs if each not in empty], painter=painter)
    if empty:
        raise SlurmbenchError(f"no case of {' or '.join(each.name for each in empty)} was finished")


@app.command()
def watch(
    config: ConfigArgument,
    settings: Settings = None,
    only: Only = None,
    site: Annotated[Path | None, typer.Option(metavar="FILE", help="A cluster's settings.")] = None,
    local: Local = False,
    alone: Alone = False,
) -> None:
    """Hold one allocation, and measure again what each saved edit changes."""
    from slurmbench._config.sweep import load_sweep
    from slurmbench._kinds import KINDS
    from slurmbench._launch.start import choose_launcher
    from slurmbench._watch.loop import watch as follow

    def load() -> Sweep:
        return load_sweep(config, KINDS, settings=settings or (), site=site, only=only or (), alone=alone)

    for line in follow(config, load, choose_launcher(local=local)):
        print(line, flush=True)


@app.command()
def build(
    config: ConfigArgument,
    arch: Annotated[
        int | None,
        typer.Option(metavar="70", help="Compute capability; by default this machine's GPU, or 70."),
    ] = None,
    settings: Settings = None,
    only: Only = None,
) -> None:
    """Fill the build cache. Needs no GPU."""
    from slurmbench._config.sweep import load_sweep
    from slurmbench._job.prebuild import build_all
    from slurmbench._kinds import KINDS

    sweep, failed = load_sweep(config, KINDS, settings=settings or (), only=only or (), alone=True), 0
    for outcome in build_all(sweep.plan, sweep.cases, arch):
        print(f"{outcome.name}: {outcome.text}", flush=True)
        failed += outcome.failed
    if failed:
        raise SlurmbenchError(f"{failed} of the builds failed")


@app.command()
def kernels(workload: Annotated[str | None, typer.Argument(metavar="[WORKLOAD]")] = None) -> None:
    """List the built-in kernels, with their params and limits."""
    from slurmbench._config.workloads import built_in_workloads, declared_kernels
    from slurmbench._kinds import KINDS

    workloads = built_in_workloads()
    if workload and workload not in workloads:
        raise InputError(f"no workload '{workload}'", suggest(workload, workloads))
    for name in [workload] if workload else workloads:
        print(name)
        for kernel, entry in declared_kernels(workloads[name], KINDS)[0].items():
            params = [f"{param}={default}" for param, default in entry.params.items()]
            params += ["threads=all"] if kernel.startswith("cpu/") else []
            limits = [entry.limits, entry.min_arch and f"sm_{entry.min_arch} or later"]
            limits += [entry.arch and f"sm_{entry.arch} only"]
            print(f"  {kernel:<20}{entry.summary}")
            for label, parts, joint in (("params", params, ", "), ("limits", limits, "; ")):
                if any(parts):
                    print(f"  {'':<22}{label}: {joint.join(str(part) for part in parts if part)}")
