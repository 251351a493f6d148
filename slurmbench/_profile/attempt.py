"""One profiler process over some cases, and which of its launches belong to which case."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from slurmbench._host.process import spawn
from slurmbench._model.protocol import BuiltCase, Replay, Start
from slurmbench._profile.output import Output
from slurmbench._profile.readings import KernelLaunch
from slurmbench._profile.source import keep_report
from slurmbench._profile.tools import MARK, REPORT, Profiler

# Counters arrive only when the profiler's process ends, and each process pays for importing torch.
# So one takes cases for about this long, which is what a time limit can cost.
CHUNK_SECONDS = 90
# Added to measure.timeout while nothing has finished yet: importing torch from a cold file server is slow.
START_SECONDS = 120
# A case is set up, warmed up and replayed, so it may take this many times measure.timeout.
CALLS_PER_CASE = 3
POLL_SECONDS = 0.5
_REPLAY = [sys.executable, "-m", "slurmbench._worker.replay"]
NCU_LOCK = "nsight-compute-lock"


@dataclass
class ProfilerRun:
    output: Output
    ending: str  # why the process stopped early; empty if it ran to its end
    begun: list[str] = field(default_factory=list)
    done: set[str] = field(default_factory=set)
    errors: dict[str, str] = field(default_factory=dict)
    deferred: str | None = None  # the first case that the process had no time for
    report: Path | None = None  # the .ncu-rep, where it is kept
    values: dict[str, list[dict[str, float]]] = field(default_factory=dict)  # CUPTI's, by case and launch

    @cached_property
    def launches(self) -> list[KernelLaunch]:
        return self.output.launches()

    def launches_by_case(self, tool: str, *, whole_program: bool) -> dict[str, list[KernelLaunch]]:
        """The launches of each finished case of which we can be sure to have them all."""
        launches = self.launches
        if whole_program:
            return dict.fromkeys(self.done, launches)
        if tool == "ncu":
            # ncu prints its table when the program ends, so an ncu that was killed has none.
            if self.ending and not launches:
                return {}
            return {
                case_id: [launch for launch in launches if f"slurmbench_{case_id}:" in launch.ranges]
                for case_id in self.done
            }
        return split_at_marks(launches, self.begun, self.done, complete=not self.ending)


def split_at_marks(
    launches: list[KernelLaunch], begun: list[str], done: set[str], *, complete: bool
) -> dict[str, list[KernelLaunch]]:
    groups: list[list[KernelLaunch]] = []
    for launch in launches:
        if launch.kernel.partition("(")[0] == MARK:
            groups.append([])
        elif groups:
            groups[-1].append(launch)
    if len(groups) > len(begun) or (complete and len(groups) < len(begun)):
        return {}  # with a mark lost or added, one case's counters would go to another
    whole = groups if complete else groups[:-1]  # a crash can lose the last records
    return {case_id: group for case_id, group in zip(begun, whole, strict=False) if case_id in done}


def attempt(start: Start, profiler: Profiler, cases: list[BuiltCase], *, whole_program: bool) -> ProfilerRun:
    """Runs the cases under ncu or nvprof."""
    plan = start.plan
    with tempfile.TemporaryDirectory(prefix="slurmbench-profile-") as scratch:
        folder = Path(scratch)
        tool = profiler.command(
            folder,
            whole_program=whole_program,
            cold=plan.measure.cache == "cold",
            clock_control=plan.profile.clock_control,
        )
        if whole_program:
            command = [*_REPLAY, "command", scratch, *tool]
        else:
            command = [*tool, *_REPLAY, "profile", scratch]
        result = _run(
            command, Replay(replace(start, context=not whole_program), cases, CHUNK_SECONDS), folder
        )
        if profiler.reports and (folder / REPORT).is_file():
            with contextlib.suppress(OSError):  # a full disk costs the lines, and not the counters
                result.report = keep_report(folder / REPORT, profiler.reports)
    if whole_program and not result.ending:
        result.done = {built.case.case_id for built in cases}
    return result


def attempt_in_process(
    start: Start, cases: list[BuiltCase], metrics: list[list[str]], launches: dict[str, int]
) -> ProfilerRun:
    """Runs the cases in a process that counts for itself. `launches` has each case's number, by case_id."""
    replay = Replay(replace(start, context=True), cases, CHUNK_SECONDS, metrics, launches)
    with tempfile.TemporaryDirectory(prefix="slurmbench-profile-") as scratch:
        return _run([*_REPLAY, "count", scratch], replay, Path(scratch))


def _run(command: list[str], replay: Replay, folder: Path) -> ProfilerRun:
    progress = folder / Replay.PROGRESS
    (folder / Replay.FILE).write_bytes(pickle.dumps(replay))
    progress.touch()
    with spawn(command, env=_environment(folder), stdin=subprocess.DEVNULL) as process:
        ending = _watch(process, progress, CALLS_PER_CASE * replay.start.plan.measure.timeout)
    result = ProfilerRun(Output.load(*sorted(folder.glob("*.log"))), ending)
    # The last piece is empty, or a line that a crash cut short.
    for event in map(json.loads, progress.read_text(encoding="utf-8").split("\n")[:-1]):
        case_id = event["case_id"]
        if event["event"] == "begin":
            result.begun.append(case_id)
        elif event["event"] == "done":
            result.done.add(case_id)
        elif event["event"] == "counted":
            result.values[case_id] = event["values"]
        elif event["event"] == "deferred":
            result.deferred = case_id
        elif event["event"] == "error":
            result.errors[case_id] = event["detail"]
    return result


def _environment(folder: Path) -> dict[str, str]:
    environment = os.environ | {"LC_ALL": "C"}  # ncu's numbers follow the locale
    # On a shared node, ncu fails on the lock file that another user's ncu left behind.
    lock = Path(tempfile.gettempdir()) / NCU_LOCK
    if lock.exists() and lock.stat().st_uid != os.getuid():
        environment["TMPDIR"] = str(folder)
    return environment


def _watch(process: subprocess.Popen[bytes], progress: Path, limit: float) -> str:
    """Waits until the process ends or a case has taken `limit` seconds. Returns what went wrong."""
    size, deadline = 0, time.monotonic() + START_SECONDS + limit
    while time.monotonic() < deadline:
        try:
            status = process.wait(POLL_SECONDS)
        except subprocess.TimeoutExpired:
            if (grown := progress.stat().st_size) != size:
                size, deadline = grown, time.monotonic() + limit
        else:
            return f"it ended with status {status} under the profiler" if status else ""
    return f"it took over {limit:g} s under the profiler ({CALLS_PER_CASE} times measure.timeout)"
