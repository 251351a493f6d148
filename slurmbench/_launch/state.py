"""Where a run stands: from its journals first, then from one question to SLURM about the rest."""

from __future__ import annotations

import socket
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from slurmbench._host import slurm
from slurmbench._launch import causes, local, tickets
from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.plan import Case
from slurmbench._model.records import Sanitized
from slurmbench._model.slurm import Ending, Slurm
from slurmbench._model.status import TIMED, Status, StopReason
from slurmbench._store import history, launches
from slurmbench._store.history import Attempt, Entry, History, Keep
from slurmbench._store.launches import Job, Launch
from slurmbench._store.run import Run

_LAST_WORDS = (StopReason.DONE, StopReason.ERROR, StopReason.DISK_FULL)  # no requeue follows these
UNCONFIRMED = "unconfirmed"  # in place of the id of a job that SLURM may have taken


@dataclass
class JobState:
    job: Job
    state: str  # pending, running, suspended, stopping, unknown; or, once over, done or ended
    detail: str = ""
    node: str = ""
    time_left: str = ""  # of its time limit
    stuck: bool = False  # pending, and will stay so
    out_of_memory: bool = False

    @property
    def active(self) -> bool:
        return self.state not in ("done", "ended")


class Outcome(NamedTuple):
    case: Case
    status: Status
    detail: str | None  # where there is no entry, or its verdict is overruled
    entry: Entry | None
    attempt: Attempt | None


class RunState:
    def __init__(self, run: Run, keep: Keep = lambda record: 0) -> None:
        self.run = run
        self.histories = [History(run, shard, keep) for shard in range(len(run.plan.shard_sizes))]
        self.jobs: list[JobState] = []
        self.next_launch = 1
        self._owners: dict[int, JobState] = {}
        self._queue: dict[str, slurm.QueueEntry] = {}
        self._endings: dict[str, Ending] = {}
        self._asked: dict[str, int] = {}  # the jobs last asked about, and how often each had started by then
        self._no_answer = ""
        self._unconfirmed: list[JobState] = []  # stand-ins for jobs that SLURM may have taken
        self._sanitized: dict[str, Sanitized] = {}

    def refresh(self, *, ask: bool = True) -> RunState:
        """With `ask` off, SLURM's last answer is used again."""
        self.next_launch = launches.next_number(self.run)
        known = launches.read_launches(self.run)
        self._read_journals()
        if ask:
            self._find_unrecorded(known)
        # Two commands may both have found a job and recorded it.
        jobs = [job for each in known.values() for job in {job.job_id: job for job in each.jobs}.values()]
        self._endings |= launches.read_endings(self.run)
        owners = set({shard: job.job_id for job in jobs for shard in job.shards}.values())
        open_jobs = [job for job in jobs if job.job_id in owners and not self._has_last_word(job)]
        alive = {job.job_id for job in open_jobs if not job.launch.slurm and local.find(self.run, job)}
        queued = [job for job in open_jobs if job.launch.slurm]
        if queued and (ask or {job.job_id for job in queued} - self._asked.keys()):
            self._ask(queued)
        if open_jobs:
            self._read_journals()  # a job that is gone now may have written its last lines meanwhile
        current = {job.job_id for job in open_jobs}
        self.jobs = [self._state(job, job.job_id in current, job.job_id in alive) for job in jobs]
        self.jobs += self._unconfirmed
        self._owners = {shard: state for state in self.jobs for shard in state.job.shards}
        return self

    def _find_unrecorded(self, known: dict[int, Launch]) -> None:
        self._unconfirmed = []
        for ticket in tickets.left_behind(self.run, known):
            launch = known[ticket.launch]
            try:
                ticket.search(self.run, launch, self.histories)
            except SlurmbenchError as error:
                if launch.number == max(known):  # else a later launch has taken over
                    job = Job(UNCONFIRMED, [shard for share in ticket.shares for shard in share], launch)
                    self._unconfirmed.append(JobState(job, "unknown", f"SLURM does not answer: {error}"))

    def _read_journals(self) -> None:
        files = history.list_files(self.run)
        for past in self.histories:
            past.refresh(files[past.shard])
        history.reconcile(self.histories)
        verdicts = [verdict for past in self.histories for verdict in past.sanitized.values()]
        verdicts.sort(key=lambda verdict: (bool(verdict.faults), not verdict.obstacle))  # the last one counts
        self._sanitized = {verdict.setting: verdict for verdict in verdicts}

    def _ask(self, jobs: list[Job]) -> None:
        self._asked = {job.job_id: self._count_starts(job) for job in jobs}
        self._queue, self._no_answer = {}, ""
        endings: dict[str, Ending] = {}
        for settings, job_ids in by_cluster(jobs):
            try:
                self._queue |= slurm.queue(job_ids, self.run.name, settings)
            except SlurmbenchError as error:
                self._no_answer = str(error)
                continue
            if forgotten := set(job_ids) - self._queue.keys() - self._endings.keys():
                endings |= slurm.accounted(forgotten, self.run.name, settings)
        endings |= {job_id: entry.ending for job_id, entry in self._queue.items() if entry.ending}
        news = {i: end for i, end in endings.items() if i in self._asked and self._endings.get(i) != end}
        self._endings |= news
        launches.record_endings(self.run, news)

    def attempts(self, job: Job) -> list[Attempt]:
        """The job's latest attempt at each of its shards."""
        latest = {
            shard: attempt
            for shard in job.shards
            for attempt in self.histories[shard].attempts
            if attempt.launch == job.launch.number
        }
        return list(latest.values())

    def _count_starts(self, job: Job) -> int:
        return max((attempt.restart + 1 for attempt in self.attempts(job)), default=0)

    def _has_last_word(self, job: Job) -> bool:
        attempts = self.attempts(job)
        return len(attempts) == len(job.shards) and all(a.stop in _LAST_WORDS for a in attempts)

    def _state(self, job: Job, current: bool, alive: bool) -> JobState:
        attempt = next(iter(self.attempts(job)), None)
        ending = self._endings.get(job.job_id)
        if current and not self._has_last_word(job):
            entry = self._queue.get(job.job_id)
            if alive:
                waits = "it is starting, or waits for another run on this machine"
                return (
                    JobState(job, "running", node=job.launch.host)
                    if attempt
                    else JobState(job, "pending", waits)
                )
            if entry and entry.state == "PENDING" and self._count_starts(job) > self._asked[job.job_id]:
                return JobState(job, "running", node=attempt.host if attempt else "")  # the journal is newer
            # One that is stopping may yet be requeued, unless it is known to have been cancelled.
            cancelled = ending is not None and ending.state == "CANCELLED"
            if entry and not entry.ending and not (cancelled and entry.state == "COMPLETING"):
                return _queued(job, entry, attempt)
            if job.launch.slurm and self._no_answer and not ending:
                return JobState(job, "unknown", f"SLURM does not answer: {self._no_answer}")
            elsewhere = not job.launch.slurm and job.launch.host != socket.gethostname()
            if elsewhere and not ending and not (attempt and attempt.stop):
                return JobState(job, "unknown", f"it was started on {job.launch.host}; ask there")
        node = attempt.host if attempt else ending.node if ending else ""
        if attempt and attempt.stop is StopReason.DONE:
            return JobState(job, "done", node=node)
        if any(job.job_id in self.histories[shard].out_of_room for shard in job.shards):
            return JobState(job, "ended", causes.DISK_FULL, node)
        log = launches.log_file(self.run.logs, job.job_id)
        out_of_memory = causes.final_state(ending, log) == "OUT_OF_MEMORY"
        return JobState(
            job, "ended", causes.why_ended(job, attempt, ending, log), node, out_of_memory=out_of_memory
        )

    @property
    def active(self) -> list[JobState]:
        return [job for job in self.jobs if job.active]

    def owner(self, shard: int) -> JobState | None:
        """The last job that was given the shard."""
        return self._owners.get(shard)

    def outcomes(self, shard: int) -> Iterator[Outcome]:
        past, owner = self.histories[shard], self.owner(shard)
        active = owner is not None and owner.active
        launch = owner.job.launch if owner else None
        retry_before = launch.number if launch and active and launch.retry_failed else 0
        started = bool(launch and past.attempts and past.attempts[-1].launch >= launch.number)
        killers = past.job_killers(last_is_over=not (active and started))
        missing = _missing(owner)
        for case in past.cases:
            killed = killers.get(case.case_id)
            if killed and killed.launch >= retry_before:
                yield Outcome(case, *self._verdict(killed), None, killed)
            elif past.lacks_result(case.case_id, retry_before=retry_before):
                yield Outcome(case, *missing, None, None)
            else:
                entry = past.results[case.case_id]
                verdict = self.sanitized(case)
                if verdict and verdict.faults and entry.status in (*TIMED, Status.INCORRECT):
                    yield Outcome(case, Status.INCORRECT, verdict.faults, entry, entry.attempt)
                else:
                    yield Outcome(case, entry.status, None, entry, entry.attempt)

    def sanitized(self, case: Case) -> Sanitized | None:
        """compute-sanitizer's verdict on the case's setting, from whichever shard has one."""
        return self._sanitized.get(case.setting) if self._sanitized else None

    def _verdict(self, attempt: Attempt) -> tuple[Status, str]:
        if attempt.stop is StopReason.TIME_LIMIT:
            return Status.TIMEOUT, "it ran alone into the job's time limit, twice; raise slurm.time"
        job = next((job for job in self.jobs if job.job.job_id == attempt.job_id and not job.active), None)
        status = Status.OUT_OF_MEMORY if job and job.out_of_memory else Status.CRASHED
        return status, "its job ended twice while it ran alone" + (
            f": {job.detail}" if job and job.detail else ""
        )

    def counts(self, shards: list[int] | None = None) -> Counter[Status]:
        chosen = range(len(self.histories)) if shards is None else shards
        return Counter(outcome.status for shard in chosen for outcome in self.outcomes(shard))

    def seconds_left(self) -> float | None:
        """At the pace so far, for the slowest job; None while any job has yet to show its pace."""
        estimates = []
        for state in self.active:
            attempts = self.attempts(state.job)
            times = [at for attempt in attempts for at in attempt.finish_times]
            pending = self.counts(state.job.shards)[Status.PENDING]
            if state.state != "running" or not times or not pending:
                return None
            pace = (max(times) - attempts[0].started) / len(times)
            estimates.append(max(pace, pace * pending - (time.time() - max(times))))
        return max(estimates, default=None)


def by_cluster(jobs: list[Job]) -> list[tuple[Slurm, list[str]]]:
    """The ids of SLURM's jobs, in groups that one command can reach. `resume --set` can split a run."""
    groups: dict[tuple[str | None, ...], tuple[Slurm, list[str]]] = {}
    for job in jobs:
        if settings := job.launch.slurm:
            key = settings.options.get("clusters"), settings.options.get("job-name")
            groups.setdefault(key, (settings, []))[1].append(job.job_id)
    return list(groups.values())


def _missing(owner: JobState | None) -> tuple[Status, str]:
    if owner is None:
        return Status.LOST, "no job was started for it"
    if owner.active:
        return Status.PENDING, f"job {owner.job.job_id} is {owner.state}"
    cause = owner.detail or "it finished, but its journal is damaged"
    return Status.LOST, f"job {owner.job.job_id} ended without it: {cause}"


def _queued(job: Job, entry: slurm.QueueEntry, attempt: Attempt | None) -> JobState:
    if entry.state == "PENDING" or entry.held:
        start = f"; expected to start {entry.start.replace('T', ' ')}" if entry.start[:1].isdigit() else ""
        detail = ("requeued; " if attempt else "") + causes.why_waiting(job.job_id, entry) + start
        return JobState(job, "pending", detail, stuck=causes.is_stuck(entry))
    state = "stopping" if entry.state == "COMPLETING" else entry.state.lower()
    return JobState(job, state, "" if attempt else "it is setting up", entry.node, entry.time_left)
