"""One attempt at one shard: measuring what it lacks, and writing each result down as it comes."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterable
from itertools import groupby

from slurmbench._job.sanitizer import sanitize
from slurmbench._job.supervisor import Supervisor
from slurmbench._kinds import typed
from slurmbench._model.lines import PROFILES
from slurmbench._model.plan import Case
from slurmbench._model.protocol import BuiltCase
from slurmbench._model.records import AttemptStarted, Begin, Record, Stopped
from slurmbench._model.status import TIMED, StopReason
from slurmbench._profile.counters import counter_pass
from slurmbench._schedule.grid import batches
from slurmbench._schedule.sanitizing import to_sanitize
from slurmbench._store import history, journal
from slurmbench._store.launches import Launch
from slurmbench._store.run import Run


class Stop(BaseException):
    """Not an Exception, so that nothing on the way up takes it for a case's failure."""

    def __init__(self, reason: StopReason, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


class ShardAttempt:
    def __init__(self, run: Run, shard: int, job_id: str, launch: Launch, restart: int) -> None:
        self._history = history.History(run, shard)
        self._journal = history.new_journal(run, shard, job_id)
        self._retry_before = launch.number if launch.retry_failed else 0
        self._order = (launch.number, restart)
        self._header = AttemptStarted(
            job_id=job_id,
            launch=launch.number,
            restart=restart,
            retry_failed=launch.retry_failed,
            host=socket.gethostname(),
        )

    def start(self) -> None:
        self.write([self._header])

    def write(self, records: Iterable[Record]) -> None:
        for record in records:
            journal.append(self._journal, record)

    def measure(self, supervisor: Supervisor) -> None:
        self.write([supervisor.machine, *filter(None, supervisor.ceilings.values())])
        self._history.refresh()
        work = batches(self._history, retry_before=self._retry_before)
        supervisor.supply.expect(case for batch in work for case in batch)
        for batch in work:
            if cases := self._still_wanted(batch):
                self.write([Begin(cases=[case.case_id for case in cases])])
                self.write(supervisor.measure(cases))

    def _still_wanted(self, cases: list[Case]) -> list[Case]:
        """A node that SLURM has given up on can go on running, so another copy may be at work."""
        self._history.refresh()
        if any(attempt.order[:2] > self._order for attempt in self._history.attempts):
            raise Stop(StopReason.SUPERSEDED, "a newer copy of the job has taken over")
        return [c for c in cases if self._history.lacks_result(c.case_id, retry_before=self._retry_before)]

    def sanitize(self, supervisor: Supervisor) -> None:
        def applies(case: Case) -> bool:
            return supervisor.on_gpu(case) and typed(supervisor.plan.variant_of(case)).SANITIZABLE

        self._history.refresh()
        self.write(sanitize(supervisor.start, _for_replay(supervisor, to_sanitize(self._history, applies))))

    def profile(self, supervisor: Supervisor) -> None:
        """Only what was timed on this model of GPU: counters from another would mislead."""
        self._history.refresh()
        if gpu := supervisor.machine.gpu:
            timed = {
                i
                for i, entry in self._history.results.items()
                if entry.status in TIMED and entry.device == gpu.name
            }
            wanted = timed - self._history.profiles.keys()
            cases = _for_replay(supervisor, [case for case in self._history.cases if case.case_id in wanted])
            self.write(counter_pass(supervisor.start, cases, gpu, self._history.run.folder / PROFILES))

    def has_work(self) -> bool:
        self._history.refresh()
        lacking = batches(self._history, retry_before=self._retry_before)
        return self._history.run.plan.has_later_passes or bool(lacking)

    def stop(self, stop: Stop) -> None:
        with contextlib.suppress(OSError):
            if stop.reason is StopReason.DISK_FULL:
                history.full_marker(self._journal).touch()
            self.write([Stopped(reason=stop.reason, detail=stop.detail)])


def _for_replay(supervisor: Supervisor, cases: list[Case]) -> list[BuiltCase]:
    """The cases with their builds. The worker is then stopped, as the replay needs the GPU for itself."""
    found = []
    supervisor.session.stop()
    for _, point in groupby(cases, lambda case: case.point):
        found += [item for item in supervisor.supply.built(list(point)) if isinstance(item, BuiltCase)]
        supervisor.session.forget()  # one starts only for a case that an earlier attempt timed
    supervisor.session.stop()
    return found
