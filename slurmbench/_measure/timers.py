"""Timing calls: by the host's clock on the CPU, and on a GPU by CUPTI or, failing that, events."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from time import perf_counter  # by name, so that a variant which replaces time's does not reach it
from typing import NamedTuple

import torch

from slurmbench._host.cpu import seconds_waited
from slurmbench._host.garbage import no_garbage_collection
from slurmbench._measure import driver
from slurmbench._measure.cupti import MEMORY, CuptiUnusable, Tracer
from slurmbench._model.samples import Activity, Sample
from slurmbench._model.settings import Measure

Action = Callable[[], object]
STARVED_SHARE = 0.2


class Calls(NamedTuple):
    """What is timed, and what runs untimed around each call."""

    timed: Action
    before: Action = lambda: None
    after: Action = lambda: None
    align: Action = lambda: None  # of the ranks, just before the clock starts
    barrier: Action | None = None  # of the ranks' GPUs, queued behind the gate and ahead of the call


class HostTimer:
    name = "host"
    warm = False  # whether a GPU's cache is left as the last call left it

    def take(
        self, calls: Calls, count: int, gate: float | None = None, allocations: bool = False
    ) -> list[Sample]:
        """On a GPU, `gate` is how many seconds the work may be held back while the host queues it."""
        waited, start = seconds_waited(), perf_counter()
        with no_garbage_collection():
            samples = [self.once(calls) for _ in range(count)]
        starved = seconds_waited() - waited > STARVED_SHARE * (perf_counter() - start)
        return [replace(sample, starved=starved) for sample in samples]

    def once(self, calls: Calls) -> Sample:
        """What a caller waits, with nothing of ours in the way."""
        calls.before()
        self.wait()
        calls.align()
        start = perf_counter()
        calls.timed()
        returned = perf_counter()
        self.wait()
        wall = perf_counter() - start
        calls.after()
        return Sample(wall, wall, returned - start)

    def wait(self) -> None:
        pass

    def free_memory(self) -> None:
        """Until its next sample."""


class ProcessTimer(HostTimer):
    """For a program of its own: its whole life, or the time that it prints."""

    name = "process"

    def __init__(self, printed: Callable[[], float | None]) -> None:
        self.printed = printed

    def once(self, calls: Calls) -> Sample:
        sample = super().once(calls)
        if (seconds := self.printed()) is not None:
            self.name, sample.seconds = "printed", seconds
        return sample


class EventTimer(HostTimer):
    """Events see only the first GPU, and under an old driver only its default stream."""

    name = "events"

    def __init__(self, cold: bool, devices: Sequence[int]) -> None:
        """`devices` are the GPUs that a call may use. The first is the current one."""
        self.kernels, self.events = driver.Kernels(), driver.Events()
        self.devices, self.warm = devices, not cold
        driver.usual_l2_policy()

    @cached_property
    def flush(self) -> torch.Tensor:
        """Twice the L2's size, as its replacement policy is not strictly oldest first."""
        size = 0 if self.warm else 2 * driver.attribute(driver.Attribute.L2_BYTES, self.devices[0])
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    def free_memory(self) -> None:
        vars(self).pop("flush", None)

    def _before_sample(self, calls: Calls, is_first: bool) -> None:
        """With a warm cache, only the lines that other kernels made persist are let go."""
        calls.before()
        if is_first or not self.warm:
            self.wait()
            driver.reset_persisting_lines()
        self.flush.zero_()

    def wait(self) -> None:
        if len(self.devices) == 1:
            driver.call("cuCtxSynchronize")
            return
        for device in self.devices:
            torch.cuda.synchronize(device)

    def _gated(self, call: Action, gate: float | None, barrier: Action | None) -> Sample:
        """The GPU is idle on entry and on return."""
        if gate:
            self.kernels.close_gate(gate)
        if barrier:
            barrier()
        self.events.start()  # also puts the other streams behind the gate
        start = perf_counter()
        try:
            call()
            returned = perf_counter()
        finally:
            self.kernels.open_gate()
        self.wait()
        return Sample(0, perf_counter() - start, returned - start, bool(gate) and self.kernels.gate_expired())

    def take(
        self, calls: Calls, count: int, gate: float | None = None, allocations: bool = False
    ) -> list[Sample]:
        def up_to_the_event() -> None:
            calls.timed()
            self.events.end()

        samples = []
        with no_garbage_collection():
            for number in range(count):
                self._before_sample(calls, is_first=not number)
                self.wait()
                calls.align()
                sample = self._gated(up_to_the_event, gate, calls.barrier)
                sample.seconds = self.events.seconds()
                samples.append(sample)
                calls.after()
        return samples


class CuptiTimer(EventTimer):
    """A sample is all that ran between two marks: on any stream, of any GPU."""

    name = "cupti"

    def __init__(self, cold: bool, devices: Sequence[int]) -> None:
        super().__init__(cold, devices)
        self.tracer = Tracer()
        if len(self.take(Calls(self.flush.new_empty(1).zero_), 1)[0].launches) != 1:
            raise CuptiUnusable("it recorded no launch")

    def take(
        self, calls: Calls, count: int, gate: float | None = None, allocations: bool = False
    ) -> list[Sample]:
        def barrier_and_mark() -> None:
            assert calls.barrier
            calls.barrier()
            self.kernels.mark()  # behind the barrier, which is no part of the sample

        samples = []
        with no_garbage_collection(), self.tracer.tracing(allocations) as trace:
            for number in range(count):
                self._before_sample(calls, is_first=not number)
                if not calls.barrier:
                    self.kernels.mark()
                self.wait()
                calls.align()
                samples.append(self._gated(calls.timed, gate, calls.barrier and barrier_and_mark))
                self.kernels.mark()
                calls.after()
            self.wait()
        # Allocations carry the host's time, so they are not cut by the marks.
        held = itertools.accumulate((each.allocated for each in trace if each.kind == MEMORY), initial=0)
        samples[0].allocated = max(held)
        trace = [each for each in trace if each.kind != MEMORY and each.name != driver.GATE]
        marks = [index for index, each in enumerate(trace) if each.name == driver.MARK]
        if len(marks) != 2 * count or not all(each.start and each.end for each in trace):
            raise CuptiUnusable(
                "CUPTI lost records; if the variant uses a profiler, set measure.timer to events"
            )
        for sample, first, last in zip(samples, marks[::2], marks[1::2], strict=True):
            sample.launches = trace[first + 1 : last]
            if sample.launches:
                sample.seconds = (max(each.end for each in sample.launches) - sample.launches[0].start) / 1e9
        return samples

    def trace_on(self, stream: int, calls: Calls, gate: float) -> list[Activity]:
        """A mark on the default stream; then, behind the gate on `stream`, one call between two marks."""
        calls.before()
        self.wait()
        with self.tracer.tracing() as trace:
            self.kernels.mark()
            self.kernels.close_gate(gate, stream)
            self.kernels.mark(stream)
            try:
                calls.timed()
                self.kernels.mark(stream)
            finally:
                self.kernels.open_gate()
            self.wait()
        return trace


def gpu_timer(settings: Measure, devices: Sequence[int]) -> tuple[EventTimer, str | None]:
    """The best timer that can be had, and a warning if it is not the one asked for."""
    cold, warning = settings.cache == "cold", None
    if settings.timer == "auto":
        try:
            return CuptiTimer(cold, devices), None
        except CuptiUnusable as reason:
            warning = f"CUPTI was refused ({reason}), so events time the GPU"
    return EventTimer(cold, devices), warning
