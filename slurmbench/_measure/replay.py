"""Calls each case once, for a profiler or the sanitizer.

replay RUN CASES PROGRESS                a mark and one call of each case, between profiler start and stop
replay --command RUN CASES PROFILER...   writes a command variant's files, and runs it under PROFILER
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import torch

from slurmbench._host.usercode import describe_exception
from slurmbench._kinds.base import Subject
from slurmbench._kinds.command import Command
from slurmbench._measure import driver
from slurmbench._measure.bench import Bench
from slurmbench._model.plan import Case
from slurmbench._store.run import Run


def _ready(bench: Bench, case: Case) -> Subject:
    subject = bench.subject(bench.setting(case))
    stage = bench.stage(subject)
    stage.load(subject.setting.problem.first)
    subject.bind(stage.tensors)
    del subject.setting.problem.first
    return subject


def _replay(bench: Bench, cases: list[Case], progress: Path) -> None:
    def note(case: Case, event: str, **more: str) -> None:
        with progress.open("a", encoding="utf-8") as file:
            print(json.dumps({"case_id": case.case_id, "event": event, **more}), file=file)

    kernels = driver.Kernels()
    for case in cases:
        try:
            subject = _ready(bench, case)
            with subject.active():
                subject.call()
            subject.reset()
            bench.forget()  # ncu saves and restores all of the GPU's memory for each pass
            torch.cuda.synchronize()
        except Exception as error:
            note(case, "error", detail=describe_exception(error, bench.run.sources))
            torch.cuda.synchronize()  # after a CUDA fault this ends the process, so no other case is blamed
            continue
        note(case, "begin")
        with subject.active():
            driver.call("cuProfilerStart")
            kernels.mark()  # nvprof tells the cases apart by this, and ncu by the range
            label = torch.cuda.nvtx.range_start(f"slurmbench_{case.case_id}")
            subject.call()
            torch.cuda.synchronize()
            torch.cuda.nvtx.range_end(label)
            driver.call("cuProfilerStop")
        note(case, "done")
        del subject


def _run_command(bench: Bench, case: Case, profiler: list[str]) -> None:
    """Only the program is under the profiler, which would also follow our compilers and their children."""
    command = _ready(bench, case)
    assert isinstance(command, Command)
    command.argv = [*profiler, "/bin/sh", "-c", '"$@"; exit', "sh", *command.argv]  # it may be a script
    command.call()


def main() -> None:
    is_command = sys.argv[1] == "--command"
    folder, listing, *rest = sys.argv[1 + is_command :]
    cases = [Case(**case) for case in json.loads(Path(listing).read_text(encoding="utf-8"))]
    bench = Bench(Run(Path(folder)), use_gpu=not is_command)
    if is_command:
        _run_command(bench, cases[0], rest)
    else:
        _replay(bench, cases, Path(rest[0]))


if __name__ == "__main__":
    main()
