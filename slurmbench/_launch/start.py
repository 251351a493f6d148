"""Starting jobs for a run's shards."""

from __future__ import annotations

import contextlib
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from slurmbench._host import slurm
from slurmbench._job.job import run_slurm_job
from slurmbench._launch import local as this_machine
from slurmbench._launch.refusal import Refused, Unconfirmed, is_submit_limit
from slurmbench._launch.tickets import Ticket
from slurmbench._model.plan import Plan
from slurmbench._model.slurm import Slurm
from slurmbench._model.words import carries_on, count
from slurmbench._store import launches
from slurmbench._store.launches import Launch
from slurmbench._store.run import Run

if TYPE_CHECKING:
    from slurmbench._launch.request import Request

_ENDING = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)
STEP_DOWN_SINGLY = 8  # above this many jobs a refused array shrinks by a quarter, to spare the controller


def slurm_available() -> bool:
    return shutil.which("sbatch") is not None


def check_request(plan: Plan, jobs_dir: Path) -> None:
    """Raises if SLURM would refuse the run's jobs."""
    _request(plan, plan.slurm, jobs_dir / plan.name).check()


def script(plan: Plan, jobs_dir: Path) -> str:
    return _request(plan, plan.slurm, jobs_dir / f"{plan.name}-TIMESTAMP").script(len(plan.shard_sizes))


def launch(run: Run, *, local: bool) -> list[str]:
    """Starts every shard of a new run, and returns what to tell the user."""
    first = Launch(launches.next_number(run), None if local else run.plan.slurm, False, socket.gethostname())
    return start(run, first, list(range(len(run.plan.shard_sizes))))


def start(run: Run, launch: Launch, shards: list[int]) -> list[str]:
    launch.slurm = launch.slurm and slurm.pinned(launch.slurm)
    request = _request(run.plan, launch.slurm, run.folder) if launch.slurm else None
    # A job that is started but not written down could not be watched or cancelled.
    with _says_if_started(run, launch), uninterrupted():
        launches.record_launch(run, launch)
        if request:
            with request.explaining():
                return _queue(run, launch, shards, request)
        launch.jobs.append(this_machine.start(run, launch, shards))
        launches.record_jobs(run, launch)
        return [f"Running on this machine in the background, as job {launch.jobs[0].job_id}."]


@contextlib.contextmanager
def _says_if_started(run: Run, launch: Launch) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if launch.jobs:
            print(carries_on(run.name), file=sys.stderr)
        raise


def _request(plan: Plan, settings: Slurm, folder: Path) -> Request:
    from slurmbench._launch.request import Request  # submitit is slow to import, and a local run needs none

    folder = folder.absolute()
    return Request(
        settings,
        needs_cuda=plan.needs_cuda,
        name=folder.name,
        logs=folder / "logs",
        workdir=folder.parents[1],
    )


def _queue(run: Run, launch: Launch, shards: list[int], request: Request) -> list[str]:
    """As one array if possible. Where the site allows fewer jobs than shards, each takes several in turn."""
    assert launch.slurm
    size = wanted = min(len(shards), launch.slurm.max_jobs)
    allowed = slurm.max_array_size(launch.slurm) if wanted > 1 else None
    as_array, limit = allowed is None or allowed > 1, "MaxArraySize"
    if as_array and allowed:
        size = min(wanted, allowed)
    while as_array and size > 1:
        try:
            _submit(run, launch, _shares(shards, size), request)
            break
        except Refused as error:
            as_array = is_submit_limit(str(error))  # any other objection may be to arrays as such
            if as_array:
                size, limit = size - 1 if size <= STEP_DOWN_SINGLY else size * 3 // 4, "limit on queued jobs"
    if launch.jobs:
        lines = [f"Queued {size} jobs as array {launch.jobs[0].job_id.partition('_')[0]}."]
    else:
        lines = _queue_singly(run, launch, _shares(shards, size), request)
    if size < wanted:
        lines.append(
            f"The {len(shards)} shards share {count(size, 'job')}, because of the cluster's {limit}."
        )
    return lines


def _shares(shards: list[int], jobs: int) -> list[list[int]]:
    return [shards[index::jobs] for index in range(jobs)]


def _queue_singly(run: Run, launch: Launch, shares: list[list[int]], request: Request) -> list[str]:
    rest = []
    try:
        for share in shares:
            _submit(run, launch, [share], request)
    except Refused as error:
        if not launch.jobs:
            raise
        rest = [f"SLURM took no more ({error}). Queue the rest later with: slurmbench resume {run.name}"]
    ids = ", ".join(job.job_id for job in launch.jobs)
    several = f"Queued {count(len(launch.jobs), 'separate job')}, as the cluster takes no array: {ids}."
    return [f"Queued job {ids}." if len(shares) == 1 else several, *rest]


def _submit(run: Run, launch: Launch, shares: list[list[int]], request: Request) -> None:
    """One call of sbatch. Raises Refused or Unconfirmed."""
    ticket = Ticket(mark=request.new_mark(), launch=launch.number, shares=shares)
    ticket.write(run)
    calls = [(str(run.folder.absolute()), launch.number, share) for share in shares]
    try:
        ticket.redeem(run, launch, request.queue(ticket.mark, run_slurm_job, calls))
    except Refused:
        ticket.file(run).unlink()
        raise
    except Unconfirmed as error:
        raise Unconfirmed(
            f"SLURM did not say whether it took the jobs of {run.name}: {error}",
            f"If it did, status and cancel will find them. If not: slurmbench resume {run.name}",
        ) from None


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and the like back until the end. Children inherit the mask, so sbatch survives too."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Python handles signals in the main thread alone
        return
    held: list[int] = []
    # The mask alone is not enough: it covers this thread, and numpy starts others.
    handlers = {number: signal.signal(number, lambda number, _: held.append(number)) for number in _ENDING}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])
