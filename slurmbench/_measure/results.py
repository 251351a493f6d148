"""The result record of a case, finished or failed."""

from __future__ import annotations

import math
import re
import statistics
from pathlib import Path

import torch

from slurmbench._build.cache import BuildError
from slurmbench._build.native import compiler_report
from slurmbench._host.usercode import describe_exception
from slurmbench._kinds.base import Failed
from slurmbench._measure import resources as launches
from slurmbench._measure.checks import Wrong
from slurmbench._measure.phases import measure_phases
from slurmbench._measure.timers import CuptiTimer
from slurmbench._measure.trial import Trial
from slurmbench._model.errors import Unsupported
from slurmbench._model.protocol import Record, failure
from slurmbench._schedule import sampling

DETAIL_LIMIT = 4000
# If the host waits this much longer than events show, the work was on a stream or GPU that they miss.
HIDDEN_RATIO, HIDDEN_SECONDS = 1.5, 3e-5
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)


def finished(trial: Trial) -> Record:
    setting, samples = trial.setting, sampling.usable(trial.samples)
    seconds, timer = [sample.seconds for sample in samples], trial.timer.name
    if timer == "events":
        waited = statistics.median(sample.wall - sample.host for sample in samples)
        if waited > HIDDEN_RATIO * trial.median + HIDDEN_SECONDS:
            seconds, timer = [sample.wall for sample in samples], "host"
    median = statistics.median(seconds)
    flops, declared_bytes = trial.problem.declared("flops"), trial.problem.declared("bytes")
    record: Record = {
        "type": "result",
        "case_id": trial.case.case_id,
        "status": "ok" if trial.subject.checkable else "unchecked",
        "timer": timer,
        "rel_error": trial.rel_error,
        "approx_error": trial.approx_error if math.isfinite(trial.approx_error or 0) else None,
        "tolerance": trial.tolerance,
        "flop_count": flops,
        "byte_count": declared_bytes,
        "cpu_threads": None if trial.device.is_gpu else setting.threads,
    }
    if declared_bytes is None and trial.subject.checkable:
        record["byte_count"] = sum(
            each.nbytes for each in trial.problem.input_specs + trial.problem.output_specs
        )
    if reason := _impossible(trial, median, flops, declared_bytes):
        return record | {"status": "implausible", "detail": reason}

    times, flags = sampling.summary(seconds)
    flags += ["busy_cpu"] * (2 * sum(sample.starved for sample in samples) >= len(samples))
    flags += ["synchronises"] * trial.synchronises
    flags += ["throttled"] * any(reading.throttled for reading in trial.readings)
    flags += ["shared_gpu"] * any(reading.shared for reading in trial.readings)
    clocks = [reading.clock_mhz for reading in trial.readings if reading.clock_mhz]
    record |= times | {
        "flags": flags,
        "wall_ms": statistics.median(trial.walls or [sample.wall for sample in samples]) * 1e3,
        "tflops": flops / median / 1e12 if flops else None,
        "peak_memory_bytes": trial.peak_bytes,
        "sm_clock_mhz": statistics.median(clocks) if clocks else None,
    }
    compiled = compiler_report(setting.built) if setting.variant.sources else {}
    if isinstance(trial.timer, CuptiTimer):
        record |= launches.from_trace(
            [sample.launches for sample in samples], compiled, trial.timer.tracer.readable
        )
    elif compiled:
        record |= launches.from_compiler(compiled)
    return record | (measure_phases(trial) if trial.measure.phases else {})


def _impossible(trial: Trial, seconds: float, flops: float | None, byte_count: float | None) -> str | None:
    device = trial.device
    if seconds <= 0:
        return "nothing ran on the GPU in the timed calls" if trial.on_gpu else "the time is zero"
    narrowest = min((each.dtype.itemsize for each in trial.problem.input_specs), default=4)
    peak = device.peak_flops if narrowest >= 4 else device.peak_narrow_flops
    if narrowest == 1 or trial.setting.variant.tolerance:  # 8-bit arithmetic is twice as fast again
        peak = 2 * device.peak_narrow_flops
    took = f"{seconds * 1e3:.3g} ms would be"
    if flops and flops / seconds > peak:
        return f"{took} {flops / seconds / 1e12:.4g} TFLOP/s, and this device cannot pass {peak / 1e12:.4g}"
    # Only declared traffic is a floor, as a kernel need not read all of its inputs. The L2 may keep some.
    rate = ((byte_count or 0) - 2 * device.cache_bytes) / seconds
    if rate > device.peak_bytes > 0:
        return f"{took} {rate / 1e9:.4g} GB/s, and this device cannot pass {device.peak_bytes / 1e9:.4g}"
    return None


def failed(case_id: str, error: BaseException, sources: Path) -> Record:
    ours = isinstance(error, Unsupported | BuildError | Wrong | Failed)
    # torch follows a CUDA error with several lines of general advice.
    detail = (
        str(error)
        if ours
        else re.sub(r"(CUDA error: .*)(\n.*?)*?( \(at \S+\))?$", r"\1\3", describe_exception(error, sources))
    )
    if isinstance(error, Unsupported):
        status = "skipped"
    elif isinstance(error, BuildError):
        status = "build_failed"
    elif isinstance(error, Wrong):
        rel_error = error.rel_error if math.isfinite(error.rel_error or 0) else None
        return failure(case_id, "incorrect", detail) | {"rel_error": rel_error}
    elif isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) or _OUT_OF_MEMORY.search(detail):
        status = "out_of_memory"
    else:
        status = "crashed"
    return failure(case_id, status, detail[:DETAIL_LIMIT])
