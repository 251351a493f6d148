"""One attempt at one shard: measuring what it lacks, and writing each result down as it comes."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterable, Iterator
from itertools import groupby

from slurmbench._job.sanitizer import sanitize
from slurmbench._job.search import Search, screen
from slurmbench._job.supervisor import Supervisor
from slurmbench._kinds import typed
from slurmbench._model.lines import PROFILES
from slurmbench._model.plan import Case
from slurmbench._model.protocol import BuiltCase
from slurmbench._model.records import AttemptStarted, Begin, Ranked, Record, Result, Stopped
from slurmbench._model.status import TIMED, Status, StopReason
from slurmbench._profile.counters import counter_pass
from slurmbench._profile.repeats import traces_of
from slurmbench._schedule import leaders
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
        self._all: list[history.History] = []
        self._ended_early: dict[str, str | None] = {}  # by search, the cause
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
        supervisor.builds.cases_of_run = self._cases_of_run
        supervisor.builds.expect(case for batch in work for case in batch)
        for batch in work:
            cases, tried = self._still_wanted(batch), self._history.searches.tried
            interrupted = [
                tried[c.contest][c.case_id] for c in cases if c.case_id in tried.get(c.contest, ())
            ]
            if interrupted:
                self.write(screen(supervisor, interrupted, None))
            searches = [case for case in cases if case.part is not None]
            for search in searches:
                if search.contest not in self._history.searches.ended:
                    part = Search(search, supervisor, self._history, self._read_all)
                    self.write(part.run())
                    self._ended_early[search.contest] = part.ended_early
            plain = [case for case in cases if not supervisor.plan.variants[case.variant].tune]
            self.write(self._final(supervisor, plain, searches))

    def _cases_of_run(self) -> Iterator[Case]:
        run = self._history.run
        for shard in range(len(run.plan.shard_sizes)):
            yield from run.cases(shard)

    def _read_all(self) -> list[history.History]:
        run, own = self._history.run, self._history
        count = len(run.plan.shard_sizes)
        self._all = self._all or [
            own if shard == own.shard else history.History(run, shard) for shard in range(count)
        ]
        files = history.list_files(run)
        for past in self._all:
            past.refresh(files[past.shard])
        history.reconcile(self._all)
        return self._all

    def _final(self, supervisor: Supervisor, plain: list[Case], searches: list[Case]) -> Iterator[Record]:
        """A point's plain cases, in turns with the leaders of the searches that this shard has to finish."""
        everything, own = self._read_all() if searches else [], self._history.searches
        objectives = {each.contest: supervisor.plan.variants[each.variant].objective for each in searches}
        waiting = {
            search.contest: leaders.by_time(search.contest, everything, objectives[search.contest])
            for search in searches
            if search.contest in own.ended and search.contest not in own.elsewhere
        }
        ranked: dict[str, list[tuple[Case, Result]]] = {contest: [] for contest in waiting}
        while plain or waiting:
            chosen = {
                each.case.case_id: each for timed in waiting.values() for each in leaders.leading(timed)
            }
            cases, plain = plain + [each.case for each in chosen.values()], []
            yield Begin(cases=[case.case_id for case in cases])
            for record in supervisor.measure(cases) if cases else ():
                if isinstance(record, Result) and (leader := chosen.get(record.case_id)):
                    contest = leader.case.contest
                    detail = record.detail or self._ended_early.get(contest)
                    ranked[contest].append((leader.case, record.but(trial=leader.trial, detail=detail)))
                else:
                    yield record
            for contest in list(waiting):
                # If the fuller checks have failed every leader, the next best take their place.
                waiting[contest] = [
                    each for each in waiting[contest] if each.tried.case.case_id not in chosen
                ]
                results = [result for _, result in ranked[contest]]
                if not waiting[contest] or any(result.status is Status.OK for result in results):
                    del waiting[contest]
                    yield Ranked(
                        contest=contest,
                        cases=[case for case, _ in ranked[contest]],
                        results=leaders.with_ties(results, objectives[contest]),
                    )

    def _still_wanted(self, cases: list[Case]) -> list[Case]:
        """A node that SLURM has given up on can go on running, so another copy may be at work."""
        self._history.refresh()
        if any(attempt.order[:2] > self._order for attempt in self._history.attempts):
            raise Stop(StopReason.SUPERSEDED, "a newer copy of the job has taken over")
        return [c for c in cases if self._history.lacks_result(c.case_id, retry_before=self._retry_before)]

    def sanitize(self, supervisor: Supervisor) -> None:
        self._history.refresh()
        launches = {i: entry.launches for i, entry in self._history.results.items() if entry.launches}

        def applies(case: Case) -> bool:
            variant = typed(supervisor.plan.variant_of(case))
            wanted = case.case_id in launches or variant.is_sanitized(supervisor.plan.measure)
            return wanted and supervisor.on_gpu(case) and supervisor.ranks(case) == 1

        if any(map(applies, self._history.cases)):
            built = supervisor.builds.built(to_sanitize(self._history, self._read_all(), applies))
            cases = [each for each in built if isinstance(each, BuiltCase)]
            self.write(sanitize(supervisor.session, cases, launches))

    def profile(self, supervisor: Supervisor) -> None:
        """Only what was timed on this model of GPU: counters from another would mislead."""
        self._history.refresh()
        if gpu := supervisor.machine.gpu:
            timed = {
                i
                for i, entry in self._history.results.items()
                if entry.status in TIMED and entry.device == gpu.name and not entry.screened
            }
            wanted = timed - self._history.profiles.keys()
            cases = _for_replay(supervisor, [case for case in self._history.cases if case.case_id in wanted])
            run = self._history.run
            traces = traces_of(run, self._history.shard) if cases else {}
            self.write(counter_pass(supervisor.start, cases, gpu, run.folder / PROFILES, traces))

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
        found += [item for item in supervisor.builds.built(list(point)) if isinstance(item, BuiltCase)]
        supervisor.session.forget()  # one starts only for a case that an earlier attempt timed
    supervisor.session.stop()
    return found
