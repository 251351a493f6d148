"""The sanitizer's pass over a job's cases, and the verdict that its results add up to."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from slurmbench._host.cpu import granted_cores
from slurmbench._host.gpu import visible_gpu
from slurmbench._job.sanitizer.cache import ResultCache
from slurmbench._job.sanitizer.checks import CheckResult, CheckRunner, Limits, SanitizedCase
from slurmbench._job.sanitizer.log import FaultReport
from slurmbench._job.sanitizer.sources import KernelSources
from slurmbench._job.sanitizer.tool import MEMCHECK, RACECHECK, RACECHECK_BETWEEN_WARPS, ComputeSanitizer
from slurmbench._job.session import CaseOver, Session
from slurmbench._kinds import typed
from slurmbench._kinds.native import NativeVariant
from slurmbench._model.protocol import BuiltCase
from slurmbench._model.records import Sanitized
from slurmbench._model.sanitizing import PythonLaunches, SavedProblem, SaveProblem
from slurmbench._model.words import label

BUDGET_SECONDS = 6  # for the calls of one process, unless the config says `sanitize: true`
MOST_PROCESSES, MOST_WITH_TORCH = 6, 2  # each with torch takes gigabytes of the job's memory
SAVED_BYTES = 2**30  # of inputs, in the temporary folder
PROCESS_BYTES = 2**31  # of GPU memory, for a CUDA context and the tool's own records
MOST_NAMED = 3
NO_TOOL = "compute-sanitizer was not found, or does not start: add a CUDA module to slurm.modules"


def sanitize(
    session: Session, cases: Sequence[BuiltCase], launches: Mapping[str, PythonLaunches]
) -> Iterator[Sanitized]:
    """A verdict for the setting of each case. If any must be run, the session's worker is stopped.

    `launches` has, by case id, what the cases of Python variants launched.
    """
    with tempfile.TemporaryDirectory(prefix="slurmbench-sanitizer-") as folder:
        verdicts = Sanitizer(session, Path(folder)).verdicts(cases, launches) if cases else []
    yield from verdicts


class Sanitizer:
    """Its processes' logs and the saved inputs go into `folder`."""

    def __init__(self, session: Session, folder: Path) -> None:
        self.session, self.folder, self.tool = session, folder, ComputeSanitizer.find()
        self.plan, self.gpu = session.start.plan, session.machine.gpu
        self.in_full = self.plan.measure.sanitize is True
        self.seconds = self.plan.measure.timeout if self.in_full else BUDGET_SECONDS
        self._cache = ResultCache(self.tool and self.tool.version, self.gpu and self.gpu.name, self.seconds)
        self._results: dict[SanitizedCase, dict[str, CheckResult]] = {}
        self._saved: dict[str, SavedProblem | None] = {}  # by problem

    def verdicts(self, cases: Sequence[BuiltCase], launches: Mapping[str, PythonLaunches]) -> list[Sanitized]:
        subjects = []
        for built in cases:
            launched = launches.get(built.case.case_id, PythonLaunches())
            subjects.append(SanitizedCase(built, KernelSources(built, launched), launched.autotuned))
        self._results = {subject: {} for subject in subjects}
        checked = [each for each in subjects if each.sources.has_kernels]
        sharing = [each for each in checked if each.sources.has_shared_memory]
        self._check({MEMCHECK: checked, RACECHECK: sharing})
        self._check({RACECHECK_BETWEEN_WARPS: [each for each in sharing if self._may_hide_a_race(each)]})
        return [self._verdict(subject) for subject in subjects]

    def _may_hide_a_race(self, subject: SanitizedCase) -> bool:
        """Races within a warp can use up racecheck's reports before it comes to one between warps."""
        results = self._results[subject]
        kinds = {report.kind for result in results.values() for report in result.reports}
        return results[RACECHECK].truncated and kinds <= {"warp_race"}

    def _check(self, wanted: dict[str, list[SanitizedCase]]) -> None:
        unknown: dict[str, list[SanitizedCase]] = {}
        for check, subjects in wanted.items():
            for subject in subjects:
                known = self._cache.get(subject, check) if self.tool else CheckResult(failure=NO_TOOL)
                if known:
                    self._results[subject][check] = known
                else:
                    unknown.setdefault(check, []).append(subject)
        if not unknown or self.tool is None:
            return
        subjects = [subject for own in unknown.values() for subject in own]
        for subject in subjects:
            subject.saved = self._saved_problem(subject.built)
        self.session.stop()  # its memory is needed, and some GPUs have room for only one context
        checker = CheckRunner(self.tool, self.session.start, self._limits(subjects), self.folder)
        for subject, check, result in checker.run(unknown):
            self._results[subject][check] = result
            if result.lasting:
                self._cache.put(subject, check, result)

    def _saved_problem(self, built: BuiltCase) -> SavedProblem | None:
        """None if the case needs torch, or its inputs cannot be saved."""
        if not isinstance(typed(built.variant), NativeVariant):
            return None
        problem = json.dumps(built.case.problem, sort_keys=True)
        if problem not in self._saved:
            room = SAVED_BYTES - sum(each.size for each in self._saved.values() if each)
            request = SaveProblem(built, self.folder / f"problem-{len(self._saved)}", room)
            try:
                self.session.use_context(True)
                self._saved[problem] = self.session.ask(request, SavedProblem)
            except CaseOver:
                self._saved[problem] = None
            self.session.forget()
        return self._saved[problem]

    def _limits(self, subjects: list[SanitizedCase]) -> Limits:
        sizes = [subject.saved.size for subject in subjects if subject.saved]
        processes = min(granted_cores(), MOST_PROCESSES if len(sizes) == len(subjects) else MOST_WITH_TORCH)
        if self.gpu and self.gpu.memory_bytes:
            processes = min(processes, self.gpu.memory_bytes // (PROCESS_BYTES + 2 * max(sizes, default=0)))
        if (gpu := visible_gpu()) and gpu.exclusive:
            processes = 1
        return Limits(max(processes, 1), self.seconds, math.inf if self.in_full else self.seconds)

    def _verdict(self, subject: SanitizedCase) -> Sanitized:
        case, results = subject.built.case, self._results[subject]
        where = label(self.plan.workload.essential(case.problem))
        faults, warp_races, obstacles = [], [], []
        for check in (MEMCHECK, RACECHECK, RACECHECK_BETWEEN_WARPS):
            result = results.get(check, CheckResult())
            name = f"compute-sanitizer's {check}" + (f", at {where}" if where else "")
            trusted = [each for each in result.reports if self._trusts(subject, each)]
            if errors := [each for each in trusted if each.kind != "warp_race"]:
                faults.append(f"{name}: {_described(subject, errors)}")
            elif trusted:
                cure = "Put __syncwarp() between them"
                warp_races.append(f"{name}: {_described(subject, trusted)}. {cure}")
            if doubted := [each for each in result.reports if each not in trusted]:
                doubt = "It misreads some barriers and asynchronous copies, so this may be a false alarm"
                obstacles.append(f"{name}: {_described(subject, doubted)}. {doubt}")
            elif result.late:
                more = "a larger measure.timeout" if self.in_full else "`measure: {sanitize: true}`"
                cure = f"Add a smaller point to the grid, or give it more time with {more}"
                obstacles.append(f"{name}, did not finish in {self.seconds:g} s. {cure}")
            elif result.failure:
                obstacles.append(f"{name}, could not finish: {result.failure}" if self.tool else NO_TOOL)
        if faults:
            return Sanitized(setting=case.setting, faults=faults[0])
        return Sanitized(
            setting=case.setting, warp_races="".join(warp_races[:1]), obstacle="".join(obstacles[:1])
        )

    def _trusts(self, subject: SanitizedCase, report: FaultReport) -> bool:
        assert self.tool
        return self.in_full or not subject.sources.doubts(report, self.tool.version[0])


def _described(subject: SanitizedCase, reports: list[FaultReport]) -> str:
    """An access inside a library's function is also given the user's line that called it."""
    texts = []
    for report in reports[:MOST_NAMED]:
        own = [place for place in (report.text, *report.callers) if subject.sources.lines_in(place)]
        texts.append(f"{report.text}, called from {own[0]}" if own and own[0] != report.text else report.text)
    return "; ".join(texts)
