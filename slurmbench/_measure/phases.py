"""What a whole job costs a program that starts with its inputs on the host."""

from __future__ import annotations

import ctypes
import statistics
import time

import torch

from slurmbench._measure import checks
from slurmbench._measure.memory import Buffer
from slurmbench._measure.trial import Trial
from slurmbench._model.protocol import Record

REPEATS = 5


def _copy_on_host(target: torch.Tensor, source: torch.Tensor) -> None:
    """The CPU itself touches the bytes, which is what pulls unified memory's pages to the host."""
    ctypes.memmove(target.data_ptr(), source.data_ptr(), source.nbytes)


def measure_phases(trial: Trial) -> Record:
    """Medians by the host's clock. Unified memory has no copy in: its pages move during the kernel."""
    if not trial.subject.in_process:
        return {}
    if not trial.on_gpu:
        return {"kernel_ms": trial.median * 1e3, "total_ms": trial.median * 1e3}
    inputs = [each.cpu() for each in trial.problem.first.inputs]
    results = [torch.zeros(each.shape, dtype=each.dtype) for each in trial.problem.output_specs]
    repeats: list[dict[str, float]] = []
    deadline = time.perf_counter() + trial.measure.max_time
    with trial.subject.active():
        while not repeats or (len(repeats) < REPEATS and (time.perf_counter() < deadline or not trial.slow)):
            repeats.append(_once(trial, inputs, results))
    if trial.tolerance is not None:
        checks.verify(results, trial.problem.first.references, trial.tolerance)
    columns = {name: statistics.median(each[name] for each in repeats) * 1e3 for name in repeats[0]}
    return columns | {"total_ms": sum(columns.values())}


def _once(trial: Trial, inputs: list[torch.Tensor], results: list[torch.Tensor]) -> dict[str, float]:
    subject, source = trial.subject, trial.setting.variant.memory
    unified = source == "unified"
    staged: list[torch.Tensor] = []

    def allocate() -> None:
        specs = trial.problem.input_specs
        staged.extend(Buffer(each, trial.device.torch, source, guarded=False).tensor for each in specs)
        subject.allocate(source, guarded=False)

    def copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
        for target, values in zip(targets, sources, strict=True):
            (_copy_on_host if unified else torch.Tensor.copy_)(target, values)

    def announce() -> None:
        trial.announce(trial.case.case_id, "a call", trial.measure.timeout)

    subject.bind(())
    subject.reset()
    subject.buffers = {}  # freed here, so that freeing is not timed as allocation
    seconds = {"alloc_ms": trial.timer.once(allocate, announce).wall}
    # Filling unified memory stands for making the data, which explicit copies are not charged for either.
    to_device = trial.timer.once(lambda: copy(staged, inputs), announce).wall
    seconds |= {} if unified else {"to_device_ms": to_device}
    subject.bind(tuple(staged))
    seconds["kernel_ms"] = trial.timer.once(subject.call, announce).wall
    outputs = list(subject.outputs())
    seconds["to_host_ms"] = trial.timer.once(lambda: copy(results, outputs), announce).wall
    return seconds
