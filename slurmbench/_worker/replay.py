"""Calls each case for a profiler. FOLDER holds a pickled Replay, and gets a line for each step.

replay profile FOLDER              a mark and one call of each case, between profiler start and stop
replay count FOLDER                counts each case with CUPTI, in this process
replay command FOLDER PROFILER...  writes a command variant's files, and runs it under PROFILER
"""

from __future__ import annotations

import json
import pickle
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_void_p
from pathlib import Path

import torch

from slurmbench._host.usercode import describe_exception
from slurmbench._kernel.program import Program
from slurmbench._measure import driver
from slurmbench._measure.cupti import CuptiUnusable, loaded_cupti
from slurmbench._model.heartbeat import Heartbeat
from slurmbench._model.protocol import BuiltCase, Replay
from slurmbench._worker.range_profiler import RangeProfiler, RangeProfilerError
from slurmbench._worker.state import WorkerState

Note = Callable[..., None]


def _profile(state: WorkerState, replay: Replay, note: Note) -> None:
    kernels, started = driver.Kernels(), time.monotonic()
    for taken, built in enumerate(replay.cases):
        if replay.defers(taken, time.monotonic() - started):
            note(built, "deferred")
            return
        try:
            bound = state.bound(built)
            with bound.kernel.active():
                bound.reset()
                bound.call()
                bound.kernel.reset()
                bound.reset()
            # ncu saves and restores all of the GPU's memory for each pass.
            bound.loaded = None
            del bound.problem.first
            state.forget()
            torch.cuda.synchronize()
        except Exception as error:
            note(built, "error", detail=describe_exception(error, state.root))
            torch.cuda.synchronize()  # after a CUDA fault this ends the process, so no other case is blamed
            continue
        note(built, "begin")
        with bound.kernel.active():
            driver.call("cuProfilerStart")
            kernels.mark()  # nvprof tells the cases apart by this, and ncu by the range
            label = torch.cuda.nvtx.range_start(f"slurmbench_{built.case.case_id}")
            bound.call()
            torch.cuda.synchronize()
            torch.cuda.nvtx.range_end(label)
            driver.call("cuProfilerStop")
        note(built, "done")
        del bound


def _count(state: WorkerState, replay: Replay, note: Note) -> None:
    context, device = c_void_p(), torch.cuda.current_device()
    l2_bytes = (
        driver.attribute(driver.Attribute.L2_BYTES, device) if state.plan.measure.cache == "cold" else 0
    )
    evicting = torch.zeros(l2_bytes // 2, device="cuda")  # twice the L2's size
    driver.call("cuCtxGetCurrent", byref(context))
    try:
        profiler = RangeProfiler(loaded_cupti(), context, device, replay.metrics)
    except (CuptiUnusable, RangeProfilerError) as error:
        note(replay.cases[0], "error", detail=str(error))
        return
    started, point = time.monotonic(), None
    for taken, built in enumerate(replay.cases):
        if replay.defers(taken, time.monotonic() - started):
            break
        if built.case.point != point:
            point = built.case.point
            state.forget()
        note(built, "begin")
        try:
            note(built, "counted", values=_count_case(state, replay, built, profiler, evicting, note))
        except Exception as error:
            note(built, "error", detail=describe_exception(error, state.root))
            return  # CUPTI or the GPU's context may be in any state now
    profiler.close()


def _count_case(
    state: WorkerState,
    replay: Replay,
    built: BuiltCase,
    profiler: RangeProfiler,
    evicting: torch.Tensor,
    note: Note,
) -> list[dict[str, float]]:
    bound = state.bound(built)

    def before() -> None:
        note(built, "pass")  # the time limit is for each pass
        bound.reset()
        torch.cuda.synchronize()
        driver.reset_persisting_lines()
        evicting.sum()  # by reading, since lines that were written would count as the kernel's writes
        torch.cuda.synchronize()

    def call() -> None:
        bound.call()
        torch.cuda.synchronize()

    with bound.kernel.active():
        bound.reset()
        call()
        return profiler.count(before, call, replay.launches[built.case.case_id])


def _run_command(state: WorkerState, built: BuiltCase, profiler: list[str]) -> None:
    """Only the program is under the profiler, and this process takes no CUDA context."""
    program = state.bound(built).kernel
    assert isinstance(program, Program)
    program.argv = [*profiler, "/bin/sh", "-c", '"$@"; exit', "sh", *program.argv]  # it may be a script
    program.forward()


def main() -> None:
    mode, folder, *profiler = sys.argv[1:]
    replay: Replay = pickle.loads(Path(folder, Replay.FILE).read_bytes())

    def note(built: BuiltCase, event: str, **more: object) -> None:
        with Path(folder, Replay.PROGRESS).open("a", encoding="utf-8") as progress:
            print(json.dumps({"case_id": built.case.case_id, "event": event, **more}), file=progress)

    state = WorkerState(replay.start, Heartbeat())
    if mode == "command":
        _run_command(state, replay.cases[0], profiler)
    elif mode == "count":
        _count(state, replay, note)
    else:
        _profile(state, replay, note)


if __name__ == "__main__":
    main()
