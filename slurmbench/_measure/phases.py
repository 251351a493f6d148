"""What a whole job costs a program that starts with its inputs on the host."""

from __future__ import annotations

import ctypes
import statistics
from collections.abc import Callable
from time import perf_counter

import torch

from slurmbench._measure.bound import BoundKernel, InputBuffers
from slurmbench._measure.measurement import Measurement
from slurmbench._measure.timers import Calls
from slurmbench._workload.input_set import InputSet
from slurmbench._workload.tensors import as_bytes, copied, span

REPEATS = 5


def measure_phases(measurement: Measurement, seconds: float) -> dict[str, float]:
    """Medians by the host's clock. Unified memory has no copy in: its pages move during the kernel."""
    if not measurement.bound.kernel.in_process or measurement.problem.ranks.size > 1:
        return {}
    if not measurement.stopwatch.on_gpu:
        return {"kernel_ms": seconds * 1e3, "total_ms": seconds * 1e3}
    first, host = measurement.problem.first, torch.device("cpu")
    on_host = [copied(values, device=host) for _, _, values in measurement.bound.inputs.contents(first)]
    repeats: list[dict[str, float]] = []
    deadline = perf_counter() + measurement.settings.max_time
    while not repeats or (
        len(repeats) < REPEATS and (perf_counter() < deadline or not measurement.stopwatch.slow)
    ):
        repeats.append(_once(measurement, first, on_host))
    columns = {name: statistics.median(each[name] for each in repeats) * 1e3 for name in repeats[0]}
    return columns | {"total_ms": sum(columns.values())}


def _once(measurement: Measurement, first: InputSet, on_host: list[torch.Tensor]) -> dict[str, float]:
    kernel, made = measurement.bound.kernel, []

    def timed(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
        measurement.bound.heartbeat("a call", measurement.bound.timeout)
        return measurement.stopwatch.timer.once(Calls(work, before)).wall

    def allocate() -> None:
        inputs = InputBuffers(
            measurement.problem,
            measurement.device.torch,
            "unified" if kernel.unified else "explicit",
            guarded=False,
        )
        made.append(
            BoundKernel(kernel, measurement.problem, inputs, measurement.settings.timeout, guarded=False)
        )

    def copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
        for target, values in zip(targets, sources, strict=True):
            if kernel.unified:  # the CPU itself touches the bytes, which is what pulls the pages to the host
                ctypes.memmove(target.data_ptr(), values.data_ptr(), target.nbytes)
            else:
                target.copy_(values)

    seconds = {"alloc_ms": timed(allocate)}
    (bound,) = made
    targets = [buffer.bytes for _, buffer, _ in bound.inputs.contents(first)]
    sources = [span(each).view(torch.uint8) for each in on_host]
    # Filling unified memory stands for making the data, which explicit copies are not charged for either.
    to_device = timed(lambda: copy(targets, sources))
    seconds |= {} if kernel.unified else {"to_device_ms": to_device}
    bound.bind(first)
    with bound.active():
        # Filling the outputs would move their pages to the GPU, so it is left out unless the kernel needs it.
        needs_reset = kernel.zeroed or bool(measurement.problem.gradients)
        seconds["kernel_ms"] = timed(bound.call, bound.reset if needs_reset else kernel.reset)
    # Our own buffers are read where they lie, in whatever order their dimensions are.
    found = [as_bytes(span(each) if kernel.given_memory else each) for each in bound.outputs().tensors()]
    results = [torch.zeros(each.shape, dtype=each.dtype) for each in found]
    seconds["to_host_ms"] = timed(lambda: copy(results, found))
    measurement.checker.validator.validate(bound.outputs(), first)
    return seconds
