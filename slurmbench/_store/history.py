"""What a shard's journals say: its attempts, and the one result that counts for each case.

journals/shard-N.*.jsonl belongs to one attempt. It opens with an `attempt` record. A `begin` record
names the cases about to be measured, and a `stop` record says why the attempt ended, if it could tell.
"""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, get_args

from slurmbench._model.plan import Case
from slurmbench._model.records import (
    AttemptStarted,
    Begin,
    Ceilings,
    Counters,
    MachineFacts,
    Ranked,
    Record,
    Result,
    Sanitized,
    Searched,
    Stopped,
    Tried,
)
from slurmbench._model.sanitizing import PythonLaunches
from slurmbench._model.status import FAILURES, Flag, Status, StopReason
from slurmbench._model.variant import Objective
from slurmbench._store.journal import Reader
from slurmbench._store.run import Run
from slurmbench._store.searches import Searches, settle

Keep = Callable[[Result | Counters], int]

MAX_STRIKES = 2  # once can be bad luck, such as a node that failed


@dataclass(eq=False)
class Attempt:
    job_id: str
    launch: int
    restart: int
    retry_failed: bool
    host: str
    started: float
    machine: MachineFacts | None = None
    ceilings: list[Ceilings] = field(default_factory=list)
    batch: list[str] = field(default_factory=list)  # the cases of the last `begin`
    open_cases: set[str] = field(default_factory=set)  # those of them without a result
    finish_times: list[float] = field(default_factory=list)
    stop: StopReason | None = None
    stop_detail: str = ""

    @property
    def order(self) -> tuple[int, int, float]:
        return self.launch, self.restart, self.started  # clocks differ between nodes, so time is last

    @property
    def interrupted(self) -> bool:
        """Whether it was ended by something that its cases did not cause, such as a cancel."""
        return self.stop not in (None, StopReason.TIME_LIMIT)


class Entry(NamedTuple):
    """The few fields of a result or profile record that scheduling needs, without its samples and metrics."""

    attempt: Attempt
    at: float
    status: Status
    device: str | None
    row: int  # what `keep` returned for the record
    time_ms: float | None = None
    screened: bool = False
    ranked: bool = False  # it is a leader's second result
    quickest_ms: float | None = None  # of its samples
    disturbed: bool = False  # something else used the cores or the GPU meanwhile
    costs: dict[str, float | None] | None = None  # for a search's trial: each column that it may minimise
    launches: PythonLaunches | None = None  # if a Python variant launched kernels of its own


def new_journal(run: Run, shard: int, job_id: str) -> Path:
    return run.journals / f"shard-{shard}.{job_id}.{uuid.uuid4().hex[:8]}.jsonl"


def full_marker(journal: Path) -> Path:
    """An empty file that stands for a `stop` record when the disk has no room for one."""
    return journal.with_suffix(".full")


def list_files(run: Run) -> defaultdict[int, set[Path]]:
    """The journals and full-disk markers of each shard."""
    files = defaultdict(set)
    for path in run.journals.glob("shard-[0-9]*.*"):
        files[int(path.name.removeprefix("shard-").partition(".")[0])].add(path)
    return files


class History:
    def __init__(self, run: Run, shard: int, keep: Keep = lambda record: 0) -> None:
        """`keep` is shown every result and profile record, for a caller that wants their contents."""
        self.run, self.shard = run, shard
        self.results: dict[str, Entry] = {}
        self.profiles: dict[str, Entry] = {}
        self.sanitized: dict[str, Sanitized] = {}  # by setting
        self.searches = Searches()
        self.out_of_room: set[str] = set()  # jobs; some could not even open an attempt
        self._keep = keep
        self._readers: dict[Path, Reader] = {}
        self._attempts: dict[Path, Attempt] = {}

    @cached_property
    def planned(self) -> list[Case]:
        return self.run.cases(self.shard)

    @property
    def cases(self) -> list[Case]:
        """Those that have a row: the planned ones, with each search as the settings that it has tried."""
        return (
            self.searches.filled_in(self.planned)
            if self.searches.tried or self.searches.ended
            else self.planned
        )

    @property
    def attempts(self) -> list[Attempt]:
        return sorted(self._attempts.values(), key=lambda attempt: attempt.order)

    def refresh(self, files: Collection[Path] | None = None) -> None:
        """Reads what has been written since the last call. `files` is the shard's part of `list_files`."""
        files = list_files(self.run)[self.shard] if files is None else files
        self.out_of_room = {path.name.split(".")[1] for path in files if path.suffix == ".full"}
        for path in sorted(path for path in files if path.suffix == ".jsonl"):
            for record in self._readers.setdefault(path, Reader(path)).new_records():
                if isinstance(record, AttemptStarted):
                    self._attempts[path] = Attempt(
                        record.job_id,
                        record.launch,
                        record.restart,
                        record.retry_failed,
                        record.host,
                        record.at,
                    )
                elif path in self._attempts:
                    self._take(self._attempts[path], record)
            if path in self._attempts and full_marker(path) in files:
                self._attempts[path].stop = StopReason.DISK_FULL

    def _take(self, attempt: Attempt, record: Record) -> None:
        match record:
            case Result():
                attempt.open_cases.discard(record.case_id)
                attempt.finish_times.append(record.at)
                _offer(self.results, record.case_id, self._entry(attempt, record, record.at))
            case Tried():
                self.searches.tried[record.case.contest].setdefault(record.case.case_id, record)
            case Searched():
                self.searches.ended.setdefault(record.contest, record.at)
            case Ranked():
                self.searches.rank(record)
                for result in record.results:
                    attempt.open_cases.discard(result.case_id)
                    _offer(
                        self.results,
                        result.case_id,
                        self._entry(attempt, result, record.at)._replace(ranked=True),
                    )
            case Counters():
                entry = Entry(attempt, record.at, Status.OK, None, self._keep(record))
                _offer(self.profiles, record.case_id, entry)
            case Sanitized():
                self.sanitized[record.setting] = record
            case Begin():
                attempt.batch, attempt.open_cases = record.cases, set(record.cases)
            case MachineFacts():
                attempt.machine = record
            case Ceilings():
                attempt.ceilings.append(record)
            case Stopped():
                attempt.stop, attempt.stop_detail = record.reason, record.detail

    def _entry(self, attempt: Attempt, result: Result, at: float) -> Entry:
        return Entry(
            attempt,
            at,
            result.status,
            result.device,
            self._keep(result),
            result.time_ms,
            screened=Flag.SCREENED in result.flags,
            quickest_ms=min(result.samples_ms) if result.samples_ms else result.time_ms,
            disturbed=Flag.BUSY_CPU in result.flags or Flag.SHARED_GPU in result.flags,
            costs={name: getattr(result, name) for name in get_args(Objective)} if result.trial else None,
            launches=PythonLaunches(tuple(result.own_kernels), result.autotuned)
            if result.own_kernels
            else None,
        )

    def strikes(self, *, last_is_over: bool) -> dict[str, list[Attempt]]:
        """For each case without a result since, the attempts that ended while it was running alone."""
        attempts = self.attempts
        since = max((attempt.launch for attempt in attempts if attempt.retry_failed), default=0)
        strikes = defaultdict(list)
        for attempt in attempts:
            over = last_is_over or attempt.stop or attempt is not attempts[-1]
            if over and attempt.launch >= since and len(attempt.batch) == 1 and not attempt.interrupted:
                for case_id in attempt.open_cases:
                    if self.lacks_result(case_id, retry_before=since):
                        strikes[case_id].append(attempt)
        return strikes

    def job_killers(self, *, last_is_over: bool) -> dict[str, Attempt]:
        """The cases that are given up on, each with the last attempt that it ended."""
        strikes = self.strikes(last_is_over=last_is_over)
        return {case_id: ended[-1] for case_id, ended in strikes.items() if len(ended) >= MAX_STRIKES}

    def lacks_result(self, case_id: str, *, retry_before: int = 0) -> bool:
        """A failure from a launch before `retry_before` does not count as a result."""
        entry = self.results.get(case_id)
        return entry is None or (entry.status in FAILURES and entry.attempt.launch < retry_before)


def reconcile(histories: list[History]) -> None:
    """Settles what the journals of several shards say about one search."""
    settle([past.searches for past in histories], lambda index: histories[index].planned)


def _offer(entries: dict[str, Entry], case_id: str, new: Entry) -> None:
    if case_id not in entries or _rank(new) < _rank(entries[case_id]):
        entries[case_id] = new


def _rank(entry: Entry) -> tuple[bool, bool, int, float]:
    """Orders a case's entries: a search's final timing, then the first success, then the latest failure."""
    failed = entry.status in FAILURES
    return not entry.ranked, failed, -entry.attempt.launch if failed else 0, entry.at
