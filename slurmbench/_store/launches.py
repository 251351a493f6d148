"""What the login side writes down: the jobs that each submit or resume started, and how they ended.

journals/launch-N.jsonl has a `launch` record, then a `job` record for each job.
journals/ended-*.jsonl has `ended` records, since SLURM without accounting forgets a job in minutes.
"""

from __future__ import annotations

import contextlib
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path

from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.slurm import Slurm
from slurmbench._store import journal
from slurmbench._store.run import Run


@dataclass
class Launch:
    number: int
    slurm: Slurm | None  # None on this machine
    retry_failed: bool
    host: str
    jobs: list[Job] = field(default_factory=list)


@dataclass
class Job:
    job_id: str
    shards: list[int]
    launch: Launch = field(repr=False, compare=False)
    pid: int | None = None  # of a local job


@dataclass(frozen=True)
class Ending:
    state: str  # SLURM's word
    exit_status: int | None = None
    node: str = ""


def log_file(logs: Path, job_id: str) -> Path:
    return logs / f"{job_id}_0_log.out"  # submitit's name for it


def _file(run: Run, number: int) -> Path:
    return run.journals / f"launch-{number}.jsonl"


def _numbers(run: Run) -> list[int]:
    return sorted(int(path.stem.removeprefix("launch-")) for path in run.journals.glob("launch-*.jsonl"))


def next_number(run: Run) -> int:
    return max(_numbers(run), default=0) + 1


def record_launch(run: Run, launch: Launch) -> None:
    path = _file(run, launch.number)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise SlurmbenchError(f"another command has just resumed {run.name}") from None
    slurm = launch.slurm.model_dump() if launch.slurm else None
    journal.append(
        path, {"type": "launch", "slurm": slurm, "retry_failed": launch.retry_failed, "host": launch.host}
    )


def record_jobs(run: Run, launch: Launch) -> None:
    records = [{"type": "job", "job_id": j.job_id, "shards": j.shards, "pid": j.pid} for j in launch.jobs]
    journal.append(_file(run, launch.number), *records)


def read_launches(run: Run) -> dict[int, Launch]:
    launches: dict[int, Launch] = {}
    for number in _numbers(run):
        for record in journal.Reader(_file(run, number)).new_records():
            if record["type"] == "launch":
                slurm = None if record["slurm"] is None else Slurm.model_validate(record["slurm"])
                launches[number] = Launch(number, slurm, record["retry_failed"], record["host"])
            elif record["type"] == "job" and (launch := launches.get(number)):
                launch.jobs.append(Job(record["job_id"], record["shards"], launch, record["pid"]))
    return launches


def record_endings(run: Run, endings: dict[str, Ending]) -> None:
    records = [{"type": "ended", "job_id": job_id, **asdict(end)} for job_id, end in endings.items()]
    if records:
        with contextlib.suppress(OSError):  # status must work on a full disk, and in someone else's run
            journal.append(run.journals / f"ended-{uuid.uuid4().hex[:12]}.jsonl", *records)


def read_endings(run: Run) -> dict[str, Ending]:
    paths = run.journals.glob("ended-*.jsonl")
    records = [record for path in paths for record in journal.Reader(path).new_records()]
    records.sort(key=lambda record: record["at"])
    return {r["job_id"]: Ending(r["state"], r["exit_status"], r["node"]) for r in records}
