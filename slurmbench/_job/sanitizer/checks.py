"""Runs checks on many cases in a few processes side by side, and tells whose each report is.

Starting a process under the tool costs far more than a small kernel does, so cases share one. A log does
not say which case a race is from, so each case that it could be from is run again alone.
"""

from __future__ import annotations

import itertools
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from slurmbench._job.sanitizer.log import FaultReport
from slurmbench._job.sanitizer.sources import KernelSources
from slurmbench._job.sanitizer.tool import MEMCHECK, POLL_SECONDS, CheckProcess, ComputeSanitizer, ProcessEnd
from slurmbench._model.protocol import BuiltCase, Start
from slurmbench._model.sanitizing import SanitizedCalls, SavedProblem


@dataclass(eq=False)
class SanitizedCase:
    """A case to check."""

    built: BuiltCase
    sources: KernelSources
    autotuned: str | None = None  # what Triton's autotuners chose when it was timed
    saved: SavedProblem | None = None


@dataclass(frozen=True)
class CheckResult:
    """The result of one check of one case."""

    reports: list[FaultReport] = field(default_factory=list)
    truncated: bool = False
    failure: str = ""  # why the check did not reach its end
    late: bool = False  # the reason was time
    lasting: bool = True  # another try would give the same


@dataclass(frozen=True)
class Limits:
    processes: int
    call_seconds: float
    total_seconds: float  # for the calls of the cases that start out in one process


@dataclass(frozen=True)
class _Group:
    check: str
    subjects: list[SanitizedCase]
    seconds: float


class CheckRunner:
    def __init__(self, tool: ComputeSanitizer, start: Start, limits: Limits, folder: Path) -> None:
        self.tool, self.start, self.limits, self.folder = tool, start, limits, folder
        self._waiting: deque[_Group] = deque()

    def run(
        self, wanted: Mapping[str, Sequence[SanitizedCase]]
    ) -> Iterator[tuple[SanitizedCase, str, CheckResult]]:
        """`wanted` has the cases for each check, smallest first. Each gets one result."""
        wanted = {check: subjects for check, subjects in wanted.items() if subjects}
        for check, subjects in wanted.items():
            count = max(1, min(self.limits.processes // len(wanted), len(subjects)))
            for first in range(count):
                self._waiting.append(_Group(check, list(subjects[first::count]), self.limits.total_seconds))
        running: dict[CheckProcess, _Group] = {}
        try:
            while self._waiting or running:
                while self._waiting and len(running) < self.limits.processes:
                    group = self._waiting.popleft()
                    running[self._started(group)] = group
                time.sleep(POLL_SECONDS)
                for process in [each for each in running if each.is_over()]:
                    outcome, group = process.outcome(), running.pop(process)
                    for subject, result in self._shared_out(group, outcome):
                        yield subject, group.check, result
        finally:
            for process in running:
                process.close()

    def _started(self, group: _Group) -> CheckProcess:
        named = [subject.sources.kernels for subject in group.subjects]
        kernels = list(itertools.chain(*named)) if all(named) else []
        cases = [(subject.built, subject.saved) for subject in group.subjects]
        autotuned = {each.built.case.case_id: each.autotuned for each in group.subjects if each.autotuned}
        calls = SanitizedCalls(
            self.start, cases, self.limits.call_seconds, group.seconds, bool(kernels), autotuned
        )
        folder = Path(tempfile.mkdtemp(prefix=f"{group.check}-", dir=self.folder))
        return CheckProcess(self.tool, group.check, calls, kernels, folder)

    def _shared_out(self, group: _Group, outcome: ProcessEnd) -> Iterator[tuple[SanitizedCase, CheckResult]]:
        """The results that the outcome settles. The group's other cases go back into the queue."""
        log, begun = outcome.log, group.subjects[: outcome.done + 1]
        stopped = begun[outcome.done] if outcome.done < len(begun) else None
        rest = group.subjects[len(begun) :]
        if not log.reports and (log.refusal or not log.complete):
            # The tool itself failed, so the lack of reports means nothing.
            late = outcome.allowed is not None and not log.refusal
            failure = "; ".join(filter(None, [log.refusal, outcome.failure]))
            unchecked = CheckResult(failure=failure, late=late, lasting=False)
            yield from ((subject, unchecked) for subject in group.subjects)
            return
        # A stray access ends the CUDA context, so it is that of the case at which the program stopped.
        faulted = stopped if group.check == MEMCHECK and outcome.allowed is None else None
        crowded = False  # an earlier case's hazards may have left no room in the log
        for subject in begun:
            own = [report for report in log.reports if subject.sources.owns(report)]
            if faulted and subject is not faulted:
                own = []
            if (own or log.truncated) and len(begun) > 1 and not faulted:
                self._waiting.append(_Group(group.check, [subject], self.limits.total_seconds))
                crowded = True
            elif crowded:
                rest.append(subject)
            else:
                failure = log.refusal or ("" if log.complete else outcome.failure)
                result = CheckResult(own, log.truncated, failure, lasting=not failure)
                yield subject, self._cut_short(result, outcome) if subject is stopped else result
        left = group.seconds - outcome.seconds
        if rest and left > 0:
            self._waiting.append(_Group(group.check, rest, left))
        else:
            unchecked = CheckResult(failure="no time was left", late=True, lasting=False)
            yield from ((subject, unchecked) for subject in rest)

    def _cut_short(self, result: CheckResult, outcome: ProcessEnd) -> CheckResult:
        if outcome.allowed is not None:
            # With most of the time to itself, it would be as late in every run.
            lasting = outcome.allowed > self.limits.call_seconds / 2
            return replace(result, failure=outcome.failure, late=True, lasting=lasting)
        return replace(result, failure=result.failure or outcome.failure, lasting=bool(result.reports))
