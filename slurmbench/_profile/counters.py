"""The counter pass: cases go through the profiler in chunks, and one that fails costs only itself."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from slurmbench._kinds import typed
from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.plan import Case
from slurmbench._model.protocol import BuiltCase, Start
from slurmbench._model.records import Counters, GpuFacts
from slurmbench._profile import in_process
from slurmbench._profile.attempt import ProfilerRun, attempt
from slurmbench._profile.readings import KernelLaunch
from slurmbench._profile.records import with_counters, without_counters
from slurmbench._profile.repeats import BLOCK, GRID, MANY_LAUNCHES, CallTrace
from slurmbench._profile.source import add_lines, read_report
from slurmbench._profile.tools import Profiler, choose

# After this many processes in a row that failed before any case began, the fault is not a case's.
FALSE_STARTS = 3

_RANKS = "no counters on several ranks: a profiler replays each kernel, and a collective cannot run alone"
_UNKNOWN_METRIC = re.compile(r"Failed to find metric (?:regex:\^)?(\w+)")


def counter_pass(
    start: Start,
    cases: list[BuiltCase],
    gpu: GpuFacts,
    reports: Path | None = None,
    traces: Mapping[str, CallTrace] = {},
) -> Iterator[Counters]:
    """A record for each of the cases, which run on the GPU. With profile.source, lines go to `reports`.

    `traces` has the launches that the timing saw, by case_id.
    """
    ranks = start.plan.workload.ranks
    yield from (without_counters(each.case.case_id, _RANKS) for each in cases if ranks(each.case.problem) > 1)
    cases = [each for each in cases if ranks(each.case.problem) == 1]
    waiting = {built.case.case_id: built for built in cases}
    if not waiting or gpu.arch is None:
        return
    if in_process.applies(start.plan.profile, gpu.arch):
        for record in in_process.count_in_process(start, cases, traces):
            del waiting[record.case_id]
            yield record
        if not waiting:
            return
    long_traces = {case_id: each for case_id, each in traces.items() if len(each.launches) >= MANY_LAUNCHES}
    try:
        profiler = choose(start.plan.profile, gpu.arch)
        if start.plan.profile.source and profiler.tool == "ncu":
            profiler.reports = reports
        elif start.plan.profile.source:
            profiler.notes.append("no source lines: they need ncu")
        if not profiler.natives and not profiler.notes:
            return  # only metrics that the timing pass gives were asked for
        for record in _short_then_long(start, profiler, list(waiting.values()), long_traces):
            del waiting[record.case_id]
            yield record
    except (SlurmbenchError, OSError) as error:
        why = f"{error}. {getattr(error, 'tip', '')}".strip()
        yield from (without_counters(case_id, why) for case_id in waiting)


def _short_then_long(
    start: Start, profiler: Profiler, cases: list[BuiltCase], long_traces: Mapping[str, CallTrace]
) -> Iterator[Counters]:
    """Cases with many launches come last, so that no other waits for them.

    Each has a process to itself, since ncu picks first launches over a whole process.
    """
    yield from _profile(start, profiler, [built for built in cases if built.case.case_id not in long_traces])
    long = [(built, long_traces[built.case.case_id]) for built in cases if built.case.case_id in long_traces]
    for built, trace in sorted(long, key=lambda pair: not pair[1].repeats_itself):
        own = profiler
        if profiler.tool == "ncu" and trace.repeats_itself:
            natives = list(dict.fromkeys([*profiler.natives, GRID, BLOCK]))
            own = replace(profiler, natives=natives, notes=[*profiler.notes, trace.note], repeats=trace)
        yield from _profile(start, own, [built])


def _profile(start: Start, profiler: Profiler, cases: list[BuiltCase]) -> Iterator[Counters]:
    """Raises SlurmbenchError when no further case can be profiled."""
    commands = [built for built in cases if typed(built.variant).OWN_PROCESS]
    calls = [built for built in cases if not typed(built.variant).OWN_PROCESS]
    false_starts = 0
    while calls:
        result = _attempt(start, profiler, calls, whole_program=False)
        false_starts = 0 if result.begun or result.errors else false_starts + 1
        if false_starts == FALSE_STARTS:
            raise SlurmbenchError(f"{profiler.tool} cannot run the cases: {_why(result)}")
        records = _settle(start, result, profiler, [built.case for built in calls], whole_program=False)
        yield from records.values()
        calls = [built for built in calls if built.case.case_id not in records]
    for built in commands:
        result = _attempt(start, profiler, [built], whole_program=True)
        yield from _settle(start, result, profiler, [built.case], whole_program=True).values()


def _attempt(start: Start, profiler: Profiler, cases: list[BuiltCase], *, whole_program: bool) -> ProfilerRun:
    """An attempt, repeated without each name that makes ncu give up on all the others."""
    while profiler.natives:
        result = attempt(start, profiler, cases, whole_program=whole_program)
        if refusal := result.output.refusal():
            raise refusal
        unknown = _UNKNOWN_METRIC.findall(result.output.text)
        dropped = [name for name in profiler.natives if name.partition(".")[0] in unknown]
        if not dropped and profiler.reports and not result.launches and result.output.complaints():
            return _without_source(start, profiler, cases, result, whole_program=whole_program)
        if not dropped:
            return result
        profiler.natives = [name for name in profiler.natives if name not in dropped]
        profiler.notes.append(f"{profiler.tool} has no {', '.join(dropped)} on this GPU")
    raise SlurmbenchError("; ".join(profiler.notes))


def _without_source(
    start: Start, profiler: Profiler, cases: list[BuiltCase], failed: ProfilerRun, *, whole_program: bool
) -> ProfilerRun:
    """Some GPUs count but cannot sample. If ncu works without source lines, the pass goes on without them."""
    result = attempt(start, replace(profiler, reports=None), cases, whole_program=whole_program)
    if result.launches:
        profiler.reports = None
        profiler.notes.append(f"no source lines: {failed.output.complaints()[0]}")
    return result


def _with_lines(
    start: Start, result: ProfilerRun, profiler: Profiler, found: dict[str, list[KernelLaunch]]
) -> Profiler:
    """Keeps the cases' lines. Returns the profiler, with a note for these cases if there are none."""
    if not profiler.reports or not found:
        return profiler
    try:
        if not result.report:
            raise SlurmbenchError("ncu's report could not be kept")
        add_lines(
            result.report, read_report(result.report, profiler.program, start.root), result.launches, found
        )
    except (SlurmbenchError, OSError) as error:
        return replace(profiler, notes=[*profiler.notes, f"no source lines: {error}"])
    return profiler


def _settle(
    start: Start, result: ProfilerRun, profiler: Profiler, cases: list[Case], *, whole_program: bool
) -> dict[str, Counters]:
    """The records of the cases that this run settles, which are at least one. The rest are tried again."""
    complaints = result.output.complaints()
    found = result.launches_by_case(profiler.tool, whole_program=whole_program)
    if profiler.repeats:
        try:
            found = {case_id: profiler.repeats.spread(launches) for case_id, launches in found.items()}
        except SlurmbenchError as error:
            return {
                case_id: without_counters(case_id, "; ".join([str(error), *complaints])) for case_id in found
            }
    profiler = _with_lines(start, result, profiler, found)
    records = {
        case.case_id: with_counters(case.case_id, found[case.case_id], profiler, complaints)
        for case in cases
        if case.case_id in found
    }
    # Only the first failure is surely the case's own: it may have left the GPU's context unusable.
    failed = next((case.case_id for case in cases if case.case_id not in result.done), None)
    if failed and failed != result.deferred:
        return records | {failed: without_counters(failed, result.errors.get(failed) or _why(result))}
    return records or {case_id: without_counters(case_id, _why(result)) for case_id in result.done}


def _why(result: ProfilerRun) -> str:
    ending = result.ending or "the profiler's output does not match the cases that ran"
    return "; ".join([ending, *result.output.complaints()[:2]])
