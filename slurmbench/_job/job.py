"""The job: measures what its shards lack, and writes each result down as it comes."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import socket
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from slurmbench._host import slurm
from slurmbench._host.signals import repeated_if_dropped
from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.plan import Case
from slurmbench._schedule.grid import batches
from slurmbench._store import history, journal
from slurmbench._store.journal import Record
from slurmbench._store.launches import Launch, read_launches
from slurmbench._store.run import Run

if TYPE_CHECKING:
    from slurmbench._job.supervisor import Supervisor

_STOP_SIGNALS = (signal.SIGUSR2, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Stop(BaseException):
    """Not an Exception, so that nothing on the way up takes it for a case's failure."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


def run_slurm_job(folder: str, launch: int, shards: list[int]) -> None:
    """What submitit calls. Queued jobs name this function, so its place and arguments are fixed."""
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    job_id = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else os.environ["SLURM_JOB_ID"]
    run_job(Run(Path(folder)), launch, shards, job_id, int(os.environ.get("SLURM_RESTART_COUNT", 0)))


def run_job(run: Run, number: int, shards: list[int], job_id: str, restart: int = 0) -> None:
    launch = read_launches(run)[number]
    work = [_Shard(run, shard, job_id, launch, restart) for shard in shards]
    stop = _attempt(run, launch, work, restart)
    for shard in work:
        shard.stop(stop)
    _say(f"job {job_id} stops: {stop.detail or stop.reason.replace('_', ' ')}")
    if launch.slurm and stop.reason in (history.TIME_LIMIT, history.SIGNAL):
        _carry_on(stop, work, job_id, may_requeue=restart < launch.slurm.max_requeues)
    if stop.reason != history.DONE:
        raise SystemExit(1)


def _attempt(run: Run, launch: Launch, work: list[_Shard], restart: int) -> _Stop:
    try:
        try:
            with repeated_if_dropped(_Stop, _raise):
                _handle_signals(_raise_stop)
                for shard in work:
                    shard.start()
                if launch.slurm and restart > launch.slurm.max_requeues:
                    raise SlurmbenchError(f"it was requeued {restart} times, more than slurm.max_requeues")
                _measure(run, launch, work)
        finally:
            _handle_signals(signal.SIG_IGN)
    except _Stop as stop:
        return stop
    except SlurmbenchError as error:
        return _Stop(history.ERROR, f"{error}. {error.tip}" if error.tip else str(error))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            return _Stop(history.DISK_FULL, str(error))
        _say(traceback.format_exc())
        return _Stop(history.ERROR, f"{type(error).__name__}: {error}")
    return _Stop(history.DONE)


def _measure(run: Run, launch: Launch, work: list[_Shard]) -> None:
    from slurmbench._job.supervisor import Supervisor

    gpu_required = launch.slurm is not None and launch.slurm.asks_for_gpu(run.plan.needs_cuda)
    if launch.slurm and not gpu_required:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # without cgroups, a job sees its neighbours' GPUs
    with Supervisor(run, gpu_required=gpu_required) as supervisor:
        machine = supervisor.start()
        ceilings: list[Record] = []
        for shard in work:
            shard.write([machine, *ceilings])
            ceilings += shard.measure(supervisor)
    if run.plan.profile.tool != "none":
        from slurmbench._profile import profile_cases

        for shard in work:
            shard.write(profile_cases(run, shard.unprofiled(machine), machine))


def _carry_on(stop: _Stop, work: list[_Shard], job_id: str, *, may_requeue: bool) -> None:
    """Requeues the job after a time limit, or a preemption that would cancel it; never after scancel."""
    if stop.reason == history.SIGNAL:
        fields = slurm.show_job(job_id)
        if fields.get("Reason") == "TimeLimit":  # the warning came before the job could hear it
            stop = _Stop(history.TIME_LIMIT)
            for shard in work:
                shard.stop(stop)
        elif not fields.get("PreemptTime", "")[:1].isdigit():
            return
    if may_requeue and any(shard.has_work() for shard in work):
        try:
            slurm.call("scontrol", "requeue", job_id)
        except SlurmbenchError as error:
            for shard in work:
                shard.stop(_Stop(stop.reason, f"{stop.detail} (SLURM would not requeue it: {error})".strip()))


def _handle_signals(handler: signal._HANDLER) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, handler)


def _raise_stop(number: int, frame: object) -> None:
    _handle_signals(signal.SIG_IGN)  # a second signal must not cut the clean-up short
    if number == signal.SIGUSR2:
        raise _Stop(history.TIME_LIMIT)
    raise _Stop(history.SIGNAL, signal.Signals(number).name)


def _raise(error: BaseException) -> None:
    raise error


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # the log's disk may be full
        print(f"slurmbench: {text}", flush=True)


class _Shard:
    """One attempt at one shard."""

    def __init__(self, run: Run, shard: int, job_id: str, launch: Launch, restart: int) -> None:
        self._history = history.History(run, shard)
        self._journal = history.new_journal(run, shard, job_id)
        self._retry_before = launch.number if launch.retry_failed else 0
        self._order = (launch.number, restart)
        self._header = {
            "type": "attempt",
            "job_id": job_id,
            "launch": launch.number,
            "restart": restart,
            "retry_failed": launch.retry_failed,
            "host": socket.gethostname(),
        }

    def start(self) -> None:
        self.write([self._header])

    def write(self, records: Iterable[Record]) -> None:
        for record in records:
            journal.append(self._journal, record)

    def measure(self, supervisor: Supervisor) -> list[Record]:
        """Returns the ceilings, which the supervisor yields once for all the job's shards."""
        ceilings = []
        self._history.refresh()
        for batch in batches(self._history, retry_before=self._retry_before):
            if cases := self._still_wanted(batch):
                self.write([{"type": "begin", "cases": [case.case_id for case in cases]}])
                for record in supervisor.measure(cases):
                    self.write([record])
                    if record["type"] == "ceilings":
                        ceilings.append(record)
        return ceilings

    def _still_wanted(self, cases: list[Case]) -> list[Case]:
        """A node that SLURM has given up on can go on running, so another copy may be at work."""
        self._history.refresh()
        if any(attempt.order[:2] > self._order for attempt in self._history.attempts):
            raise _Stop(history.SUPERSEDED, "a newer copy of the job has taken over")
        return [c for c in cases if self._history.lacks_result(c.case_id, retry_before=self._retry_before)]

    def unprofiled(self, machine: Record) -> list[Case]:
        """Counters from one model of GPU would mislead beside times from another."""
        self._history.refresh()
        here = (machine["cpu"]["name"], machine["gpu"] and machine["gpu"]["name"])
        timed = {
            case_id
            for case_id, entry in self._history.results.items()
            if entry.status in ("ok", "unchecked") and entry.device in here
        }
        wanted = timed - self._history.profiles.keys()
        return [case for case in self._history.cases if case.case_id in wanted]

    def has_work(self) -> bool:
        self._history.refresh()
        profiling = self._history.run.plan.profile.tool != "none"
        return profiling or bool(batches(self._history, retry_before=self._retry_before))

    def stop(self, stop: _Stop) -> None:
        with contextlib.suppress(OSError):
            if stop.reason == history.DISK_FULL:
                history.full_marker(self._journal).touch()
            self.write([{"type": "stop", "reason": stop.reason, "detail": stop.detail}])
