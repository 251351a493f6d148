"""Checking and timing live functions in turns."""

from __future__ import annotations

import functools
import socket
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from slurmbench._bench.caller import state_restored
from slurmbench._bench.live import Function, LiveWorkload
from slurmbench._host.cpu import granted_cores
from slurmbench._kernel.base import Placement
from slurmbench._kernel.python import PythonCode, PythonKernel
from slurmbench._measure import failures, results
from slurmbench._measure.bound import BoundKernel, InputBuffers
from slurmbench._measure.devices import Device, arch_of, cpu_device, gpu_device
from slurmbench._measure.measurement import Measurement
from slurmbench._measure.timers import HostTimer, gpu_timer
from slurmbench._model.errors import WorkloadError
from slurmbench._model.protocol import Failure, Opened
from slurmbench._model.records import Result
from slurmbench._model.samples import Samples
from slurmbench._model.settings import Measure
from slurmbench._model.status import Direction, Status
from slurmbench._schedule.sampler import Sampler
from slurmbench._schedule.sampling import UntilPrecise
from slurmbench._workload.errors import clear_errno
from slurmbench._workload.input_set import InputSet
from slurmbench._workload.problem import Problem
from slurmbench._workload.tensors import glimpse, is_inexact

Reply = TypeVar("Reply")
AGREES = 0.5  # further from its own outputs than this, the reference has misread its float64 inputs
ZERO = 1e-9  # of the inputs' size
NOT_IN_FLOAT64 = (
    "the reference does not run in float64, so its outputs in the inputs' own types count as exact"
)


@functools.cache
def _device(device: torch.device) -> Device:
    if device.type == "cpu":
        return cpu_device()
    return gpu_device(arch_of(device), device.index)


@functools.cache
def _timer(
    device: torch.device, cache: Literal["cold", "warm"], timer: Literal["auto", "events"]
) -> HostTimer:
    if device.type == "cpu":
        return HostTimer()
    return gpu_timer(Measure(cache=cache, timer=timer), [device.index])[0]


@dataclass(eq=False)
class _InProcess:
    """A variant as the sampler sees it. Whatever it raises ends it alone."""

    name: str
    start: Callable[[], Measurement]
    problem: Problem

    def open(self) -> Opened | Failure:
        def opened() -> Opened:
            self.measurement = self.start()
            return Opened(self.measurement.opening, full=False)

        return self._trying(opened)

    def turn(self, samples: Samples, calls: int) -> Samples | Failure:
        return self._trying(lambda: self.measurement.turn(calls))

    def finish(self, samples: Samples, checked_calls: int, brief: bool) -> Result | Failure:
        def finished() -> Result:
            self.measurement.finish(samples, checked_calls)
            return results.finished(self.measurement, samples)

        return self._trying(finished)

    def _trying(self, step: Callable[[], Reply]) -> Reply | Failure:
        clear_errno()
        try:
            return step()
        except (Exception, SystemExit) as error:
            return Failure(failures.failed(self.name, error, self.problem.root))


def _posed(workload: LiveWorkload, device: Device, direction: Direction) -> Problem:
    """The problem, with a float64 reference if the function gives one."""
    forward = Problem(workload, {}, device.torch, memory_bytes=device.memory_bytes)
    own = forward.first.in_own_types
    workload.output_dtypes = [each.dtype for each in own.outputs] if own else []
    glimpses = list(map(glimpse, own.tensors())) if own else []
    del own
    forward.first.forget_outputs()
    workload.takes_float64 = not glimpses or _agrees_in_float64(forward.first, glimpses)
    if workload.takes_float64 and direction is Direction.FORWARD:
        return forward
    forward.forget()
    return Problem(workload, {}, device.torch, direction, memory_bytes=device.memory_bytes)


def _agrees_in_float64(inputs: InputSet, in_own_types: list[Tensor]) -> bool:
    """An extension may read float64 inputs as its own type, and return nonsense with no error."""
    try:
        pairs = list(zip(inputs.expected.tensors(), inputs.glimpses, in_own_types, strict=True))
    except (WorkloadError, ValueError):
        return False
    # Against a true answer of zero, the other is only rounding noise.
    least = ZERO * (max(each.rms for each in inputs.traits) or 1)
    for tensor, exact, own in pairs:
        if exact.shape != own.shape:
            return False
        exact, own = exact[own.isfinite()], own[own.isfinite()]
        is_zero = bool(exact.any() and (exact.abs() < least).all())
        if is_inexact(tensor) and not is_zero and not (exact - own).norm() <= AGREES * own.norm():
            return False
    return True


def measured(
    variants: Mapping[str, Function],
    workload: LiveWorkload,
    inputs: tuple[Any, ...],
    direction: Direction,
    tolerances: Mapping[str, float],
    settings: Measure,
) -> dict[str, Result]:
    """A result for each variant, in their order."""
    place = next(each.device for each in inputs if isinstance(each, Tensor))
    with state_restored(place, [workload.function, *variants.values()]):
        device, timer = _device(place), _timer(place, settings.cache, settings.timer)
        problem = _posed(workload, device, direction)
        buffers = functools.cache(lambda: InputBuffers(problem, place, "torch"))
        threads = {} if device.is_gpu else {"threads": min(torch.get_num_threads(), granted_cores())}

        def start(name: str) -> Measurement:
            function = variants[name]
            code = PythonCode(
                {"function": lambda: lambda *inputs: function(*inputs)},  # so that it is given no keywords
                weights=workload.shared_weights(function),
            )
            kernel = PythonKernel(Placement(problem, place, dict(threads)), code)
            bound = BoundKernel(kernel, problem, buffers(), settings.timeout)
            return Measurement(name, bound, device, timer, settings, tolerance=tolerances.get(name))

        waiting = deque(_InProcess(name, functools.partial(start, name), problem) for name in variants)
        try:
            ended = {
                variant.name: outcome.result if isinstance(outcome, Failure) else outcome
                for variant, outcome in Sampler[_InProcess](UntilPrecise(settings)).run(waiting)
            }
        finally:
            problem.forget()
            buffers.cache_clear()
            timer.free_memory()
    where = {"device": device.name, "device_id": device.identity, "host": socket.gethostname()}
    return {name: _worded(ended[name], variants[name], workload).but(**where) for name in variants}


def _worded(result: Result, function: Function, workload: LiveWorkload) -> Result:
    """A variant that is also the reference fails as a variant, and says when it vouches only for itself."""
    if function is not workload.function:
        return result
    _, failed, reason = (result.detail or "").partition("the workload's reference failed: ")
    if result.status is Status.BAD_WORKLOAD and failed:
        return result.but(status=Status.CRASHED, detail=reason)
    if result.status is Status.OK and not workload.takes_float64:
        return result.but(detail=". ".join(filter(None, [result.detail, NOT_IN_FLOAT64])))
    return result
