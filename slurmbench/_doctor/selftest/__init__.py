"""doctor --self-test: the sweeps in this folder, and what their journals say about the machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from slurmbench._doctor.probe import CheckupReport
from slurmbench._host.toolchain import Finding
from slurmbench._launch.status import tally
from slurmbench._model.plan import Case
from slurmbench._model.records import Counters, Result
from slurmbench._model.status import Status
from slurmbench._store.history import History, list_files
from slurmbench._store.run import Run

TIMER, RANKS = "timer", "ranks"
_KERNELS = ("attention", "ragged", "paged", "matmul")
CONFIGS = [Path(__file__).with_name(f"{name}.yaml") for name in (TIMER, *_KERNELS, RANKS)]
# The GPU's clock may tick only once a microsecond, and CUDA events read a few microseconds over.
ALLOWED_US, ALLOWED_SHARE = 10, 0.01
ALLOWED_RANKS_SHARE = 0.05  # the collective itself takes some of it
MAX_DETAIL = 600
_REPORT_IT = "please report this, with all that doctor printed"


class Checked(NamedTuple):
    name: str
    case: Case
    result: Result
    counters: Counters | None


def summarise(runs: Sequence[Run], report: CheckupReport) -> None:
    """Adds to the report of the machine that ran them."""
    runs = [run for run in runs if run.plan.name != RANKS or list_files(run)]
    checked = {run.plan.name: _read(run, report) for run in runs}
    kernels = [each for name, own in checked.items() if name not in (TIMER, RANKS) for each in own]
    judge_timer(checked.get(TIMER, []), report)
    judge_ranks(checked.get(RANKS, []), report)
    _judge_kernels(kernels, report)
    judge_profiler(
        [each for run in runs if run.plan.profile.tool != "none" for each in checked[run.plan.name]], report
    )


def _read(run: Run, report: CheckupReport) -> list[Checked]:
    results: dict[str, Result] = {}
    counters: dict[str, Counters] = {}

    def keep(record: Result | Counters) -> int:
        if isinstance(record, Result):
            results[record.case_id] = record
        else:
            counters[record.case_id] = record
        return 0

    past = History(run, 0, keep)
    past.refresh()
    why = next((attempt.stop_detail for attempt in past.attempts), "") or "the job ended before it"
    for machine in filter(None, (attempt.machine for attempt in past.attempts)):
        report.facts["libraries"] = ", ".join(
            f"{name} {machine.versions.get(name) or 'none'}" for name in ("cuda", "cudnn")
        )
        if machine.warnings:
            report.facts["warnings"] = "; ".join(machine.warnings)
    return [
        Checked(
            f"{run.plan.name} {run.plan.variant_of(case).kernel or case.variant}",
            case,
            results.get(case.case_id) or Result.failure(case.case_id, Status.LOST, why),
            counters.get(case.case_id),
        )
        for case in past.cases
    ]


def _failure(each: Checked) -> str:
    return f"{each.result.status}: {' '.join((each.result.detail or '').split())[:MAX_DETAIL]}"


def judge_timer(spins: Sequence[Checked], report: CheckupReport) -> None:
    readings = []
    for each in spins:
        if each.result.status is not Status.OK or each.result.time_ms is None:
            report.findings.append(Finding(f"the kernel of known length is {_failure(each)}", _REPORT_IT))
            break
        true, measured = float(str(each.case.point["microseconds"])), each.result.time_ms * 1e3
        flags = f" ({', '.join(each.result.flags)})" if each.result.flags else ""
        readings.append(f"{true:g} us reads {measured:.1f}{flags}")
        if abs(measured - true) > ALLOWED_US + ALLOWED_SHARE * true:
            cure = f"try again on a GPU that nothing else uses; if it stays, {_REPORT_IT}"
            report.findings.append(Finding(f"the timer is off: {readings[-1]}", cure))
    report.facts["timer"] = f"{spins[0].result.timer}: {', '.join(readings)}" if readings else "not checked"


def judge_ranks(spins: Sequence[Checked], report: CheckupReport) -> None:
    """Each must read the slow rank's time: no less for the other's being quick, no more for a late start."""
    readings = []
    for each in spins:
        name = each.case.variant.replace("_", " ")
        if each.result.status is not Status.OK or each.result.time_ms is None:
            cure = f"NCCL_DEBUG=WARN may show why; if it stays, {_REPORT_IT}"
            report.findings.append(Finding(f"the collective of known length is {_failure(each)}", cure))
            report.facts["ranks"] = str(each.result.status)
            return
        true, measured = float(str(each.case.point["microseconds"])), each.result.time_ms * 1e3
        readings.append(f"{true:g} us with a {name} reads {measured:.1f}")
        if abs(measured - true) > ALLOWED_RANKS_SHARE * true:
            cure = f"try again on GPUs that nothing else uses; if it stays, {_REPORT_IT}"
            report.findings.append(Finding(f"the time of two ranks is off: {readings[-1]}", cure))
    report.facts["ranks"] = ", ".join(readings) or "not checked, as that needs two GPUs on this node"


def _judge_kernels(kernels: Sequence[Checked], report: CheckupReport) -> None:
    lines = [tally(Counter(each.result.status for each in kernels))]
    failed: dict[str, list[str]] = {}  # one broken tool fails them all in the same words
    for each in kernels:
        result = each.result
        if result.status is Status.OK:
            lines.append(f"{each.name:<29}ok, error {result.rel_error or 0:.1e}, {result.time_ms:.3g} ms")
        elif result.status is Status.SKIPPED:
            lines.append(f"{each.name:<29}{_failure(each)}")
        else:
            lines.append(f"{each.name:<29}{result.status}")
            failed.setdefault(_failure(each), []).append(each.name)
    report.facts["kernels"] = "\n".join(lines)
    cure = f"cure any problem above first; if it stays, {_REPORT_IT}"
    report.findings += [Finding(f"{', '.join(names)}: {why}", cure) for why, names in failed.items()]


def judge_profiler(cases: Sequence[Checked], report: CheckupReport) -> None:
    records = [each.counters for each in cases if each.counters]
    for record in records:
        if read := [name for name, value in (record.model_extra or {}).items() if value is not None]:
            note = f"; {record.profile_detail}" if record.profile_detail else ""
            report.facts["counters"] = f"{record.profiler} read {len(read)}{note}"
            return
    report.facts["counters"] = "none"
    why = next((record.profile_detail for record in records), None) or "no case reached the profiler"
    report.findings.append(Finding(f"no counter was read: {why}", "times and checks work without them"))
