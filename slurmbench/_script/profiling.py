"""PyTorch's profiler, over one step of a script."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._C._autograd import DeviceType
from torch._C._profiler import RecordScope
from torch.profiler import ProfilerActivity, profile

from slurmbench._script.steps import Steps

# Between two kernels that are both queued, the GPU pauses for a microsecond or two. That is not idle time.
LONGEST_LAUNCH_GAP_US = 4


def profiled_step(device: torch.device) -> Steps[list[Any] | None]:
    """The events of the next step, or None if that was not a whole one."""
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if device.type == "cuda" else [])]
    with profile(activities=activities) as profiler:
        step = yield
    # The step ended inside ranges that this profiler opened. Closing them while the next profiler runs
    # corrupts memory, so one step passes first.
    yield
    if step.whole:
        return list(profiler.events() or ())
    yield  # in a short script every other step is a start-up, and the next try should meet a whole one
    return None


class GpuTime(NamedTuple):
    running_ms: float  # in which it ran at least one kernel or copy
    gaps_ms: float  # in which it went from one kernel to the next
    launches: int

    @property
    def busy_ms(self) -> float:
        return self.running_ms + self.gaps_ms


def range_names(events: Sequence[Any]) -> set[str]:
    """The names of `record_function` ranges. They also appear on the GPU's timeline, like kernels."""
    on_host = (event for event in events if event.device_type == DeviceType.CPU)
    return {event.name for event in on_host if event.scope == RecordScope.USER_SCOPE.value}


def gpu_time(events: Sequence[Any]) -> GpuTime:
    ranges = range_names(events)
    spans = sorted(
        (event.time_range.start, event.time_range.end)
        for event in events
        if event.device_type == DeviceType.CUDA
        and event.name not in ranges
        and not getattr(event, "is_user_annotation", False)
    )
    running, gaps, reached = 0.0, 0.0, float("-inf")
    for start, end in spans:
        running += max(0, end - max(start, reached))
        if 0 < start - reached <= LONGEST_LAUNCH_GAP_US:
            gaps += start - reached
        reached = max(reached, end)
    return GpuTime(running / 1e3, gaps / 1e3, len(spans))
