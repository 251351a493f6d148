"""Finding the jobs that SLURM took and that no launch has on record.

A ticket is written before sbatch runs, and removed once its jobs are on record. One that is left behind means
that sbatch gave no clear answer or that the command was killed, and whoever next looks at the run searches.
"""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from slurmbench._host import slurm
from slurmbench._store import launches
from slurmbench._store.history import History
from slurmbench._store.launches import Job, Launch
from slurmbench._store.run import Run

GIVE_UP_S = 900  # a job that is not in the queue by then was not taken


class Ticket(BaseModel):
    mark: str
    launch: int
    shares: list[list[int]]  # the shards of each job

    def file(self, run: Run) -> Path:
        return run.journals / f"{self.mark}.ticket"

    def write(self, run: Run) -> None:
        self.file(run).write_text(self.model_dump_json(), encoding="utf-8")

    def redeem(self, run: Run, launch: Launch, job_ids: Sequence[str]) -> None:
        jobs = [Job(job_id, share, launch) for job_id, share in zip(job_ids, self.shares, strict=True)]
        launch.jobs += jobs
        launches.record_jobs(run, dataclasses.replace(launch, jobs=jobs))
        self.file(run).unlink(missing_ok=True)

    def search(self, run: Run, launch: Launch, histories: Sequence[History]) -> None:
        """In the journals, then in the queue. Raises SlurmbenchError if SLURM does not answer."""
        assert launch.slurm
        attempts = (attempt for share in self.shares for attempt in histories[share[0]].attempts)
        started = next((attempt.job_id for attempt in attempts if attempt.launch == self.launch), None)
        found = started.partition("_")[0] if started else slurm.find_marked(self.mark, launch.slurm)
        with contextlib.suppress(OSError):  # status must work on a full disk, and in someone else's run
            if found:
                self.redeem(run, launch, slurm.elements(found, len(self.shares)))
            elif time.time() - self.file(run).stat().st_mtime > GIVE_UP_S:
                self.file(run).unlink()


def left_behind(run: Run, known: Mapping[int, Launch]) -> list[Ticket]:
    tickets = []
    for path in sorted(run.journals.glob("*.ticket")):
        with contextlib.suppress(FileNotFoundError, ValidationError):  # just redeemed, or still being written
            tickets.append(Ticket.model_validate_json(path.read_bytes()))
    return [ticket for ticket in tickets if ticket.launch in known]
