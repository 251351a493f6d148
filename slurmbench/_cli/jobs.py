"""The commands that follow a run's jobs: collect, status, logs, cancel and resume; and doctor."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from slurmbench._cli.app import JsonOption, RunArgument, app
from slurmbench._model.errors import InputError, SlurmbenchError


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


@app.command()
def collect(
    run: RunArgument = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress until the jobs end.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail if any case failed or is missing, or none ran.")
    ] = False,
) -> None:
    """Write parquet from what has finished, and say what has not."""
    from slurmbench._collect import results
    from slurmbench._store.finding import find_run

    summary = results.collect(find_run(run), wait=wait)
    _print(summary.lines())
    if strict and summary.shortfall:
        raise SlurmbenchError(summary.shortfall)


@app.command()
def status(run: RunArgument = None, as_json: JsonOption = False) -> None:
    """Show the cases done, each job's state, and why it waits or ended."""
    from slurmbench._launch.state import RunState
    from slurmbench._launch.status import describe, lines
    from slurmbench._store.finding import find_run

    facts = describe(RunState(find_run(run)).refresh())
    _print([json.dumps(facts, indent=2)] if as_json else lines(facts))


@app.command()
def logs(
    run: RunArgument = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="Only this job's log.")] = None,
    case: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A case's output, by the start of its id; or a variant's."),
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="The output of each case that failed.")] = False,
) -> None:
    """Print the jobs' logs, or a case's output."""
    from slurmbench._launch.logs import of_cases, of_jobs
    from slurmbench._store.finding import find_run

    if (job is not None) + (case is not None) + failed > 1:
        raise InputError("give only one of --job, --case and --failed")
    try:
        found = find_run(run)
    except InputError as error:
        error.tip += "\nA case or variant goes after --case, and a job after --job." * bool(run)
        raise
    _print(of_cases(found, case) if failed or case is not None else of_jobs(found, job))


@app.command()
def cancel(run: RunArgument = None) -> None:
    """Stop a run's jobs. Finished cases are kept."""
    from slurmbench._launch import control
    from slurmbench._store.finding import find_run

    _print(control.cancel(find_run(run)))


@app.command()
def resume(
    run: RunArgument = None,
    failed: Annotated[bool, typer.Option("--failed", help="Retry the cases that failed, too.")] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="slurm.KEY=VALUE", help="Change the request, as in slurm.mem=100G."),
    ] = None,
) -> None:
    """Queue the cases that a run still lacks."""
    from slurmbench._launch import control
    from slurmbench._store.finding import find_run

    _print(control.resume(find_run(run), failed=failed, changes=settings or ()))


@app.command()
def doctor(
    config: Annotated[
        Path | None,
        typer.Argument(metavar="[CONFIG]", help="Build this sweep's variants where it would run."),
    ] = None,
    site: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Also check a node of this site, through a short job."),
    ] = None,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Also try the timer, the CUDA kernels and the profiler.")
    ] = False,
    local: Annotated[bool, typer.Option("--local", help="Check this machine alone, with no job.")] = False,
) -> None:
    """Check the cluster and the toolchain, and give a cure for each problem."""
    from slurmbench._doctor.checkup import diagnoses, lines

    problems = 0
    for title, report in diagnoses(config, site or (), Path.cwd() / "jobs", self_test=self_test, local=local):
        print("\n".join(lines(title, report)), flush=True)
        problems += len(report.findings)
    if problems:
        raise SlurmbenchError(f"doctor found {problems} problem{'s' * (problems > 1)}")
