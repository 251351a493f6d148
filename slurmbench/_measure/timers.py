"""Timing calls: by the host's clock on the CPU, and on a GPU by CUPTI or, failing that, events."""

from __future__ import annotations

import contextlib
import gc
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch

from slurmbench._host.cpu import seconds_waited
from slurmbench._measure import driver
from slurmbench._measure.cupti import MEMORY, Activity, Refused, Tracer

Action = Callable[[], object]
STARVED_SHARE = 0.2


@dataclass
class Sample:
    seconds: float
    wall: float  # until the work was done
    host: float = 0  # until the call returned
    expired: bool = False  # the gate gave up waiting for the call to return
    starved: bool = False  # the threads waited for cores
    launches: list[Activity] = field(default_factory=list)
    allocated: int = 0  # the most that the call held from the driver


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class HostTimer:
    name = "host"

    def take(
        self, call: Action, before: Action, count: int, gate: float | None = None, allocations: bool = False
    ) -> list[Sample]:
        """`count` samples of `call`; `before` runs untimed ahead of each.

        On a GPU, `gate` is how many seconds the work may be held back while the host queues it.
        """
        waited, start = seconds_waited(), time.perf_counter()
        with _no_collections():
            samples = [self.once(call, before) for _ in range(count)]
        starved = seconds_waited() - waited > STARVED_SHARE * (time.perf_counter() - start)
        return [replace(sample, starved=starved) for sample in samples]

    def once(self, call: Action, before: Action) -> Sample:
        """What a caller waits, with nothing of ours in the way."""
        before()
        self.wait()
        start = time.perf_counter()
        call()
        returned = time.perf_counter()
        self.wait()
        wall = time.perf_counter() - start
        return Sample(wall, wall, returned - start)

    def wait(self) -> None:
        pass


class EventTimer(HostTimer):
    """Events see only the first GPU, and under an old driver only its default stream."""

    name = "events"

    def __init__(self, cold: bool) -> None:
        self.kernels, self.events = driver.Kernels(), driver.Events()
        self.devices = range(torch.cuda.device_count())
        # Twice the L2's size, as its replacement policy is not strictly oldest first.
        size = 2 * driver.attribute(driver.Attribute.L2_BYTES) if cold else 0
        self.flush = torch.empty(size, dtype=torch.uint8, device="cuda")

    def wait(self) -> None:
        if len(self.devices) == 1:
            driver.call("cuCtxSynchronize")
            return
        for device in self.devices:
            torch.cuda.synchronize(device)

    def _gated(self, call: Action, gate: float | None) -> Sample:
        """The GPU is idle on entry and on return."""
        if gate:
            self.kernels.close_gate(gate)
        self.events.start()  # also puts the other streams behind the gate
        start = time.perf_counter()
        try:
            call()
            returned = time.perf_counter()
        finally:
            self.kernels.open_gate()
        self.wait()
        return Sample(
            0, time.perf_counter() - start, returned - start, bool(gate) and self.kernels.gate_expired()
        )

    def take(
        self, call: Action, before: Action, count: int, gate: float | None = None, allocations: bool = False
    ) -> list[Sample]:
        def up_to_the_event() -> None:
            call()
            self.events.end()

        samples = []
        with _no_collections():
            for _ in range(count):
                before()
                self.flush.zero_()
                self.wait()
                sample = self._gated(up_to_the_event, gate)
                sample.seconds = self.events.seconds()
                samples.append(sample)
        return samples


class CuptiTimer(EventTimer):
    """A sample is all that ran between two marks: on any stream, of any GPU."""

    name = "cupti"

    def __init__(self, cold: bool) -> None:
        super().__init__(cold)
        self.tracer = Tracer()
        if len(self.take(self.flush.new_empty(1).zero_, lambda: None, 1)[0].launches) != 1:
            raise Refused("it recorded no launch")

    def take(
        self, call: Action, before: Action, count: int, gate: float | None = None, allocations: bool = False
    ) -> list[Sample]:
        samples = []
        with _no_collections(), self.tracer.tracing(allocations) as trace:
            for _ in range(count):
                before()
                self.flush.zero_()
                self.kernels.mark()
                self.wait()
                samples.append(self._gated(call, gate))
                self.kernels.mark()
            self.wait()
        # Allocations carry the host's time, so they are not cut by the marks.
        held = itertools.accumulate((each.allocated for each in trace if each.kind == MEMORY), initial=0)
        samples[0].allocated = max(held)
        trace = [each for each in trace if each.kind != MEMORY and each.name != driver.GATE]
        marks = [index for index, each in enumerate(trace) if each.name == driver.MARK]
        if len(marks) != 2 * count or not all(each.start and each.end for each in trace):
            raise Refused("CUPTI lost records; if the variant uses a profiler, set measure.timer to events")
        for sample, first, last in zip(samples, marks[::2], marks[1::2], strict=True):
            sample.launches = trace[first + 1 : last]
            if sample.launches:
                sample.seconds = (max(each.end for each in sample.launches) - sample.launches[0].start) / 1e9
        return samples
