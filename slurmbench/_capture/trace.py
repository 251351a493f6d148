"""From the profiler's events to the time of each call, forward and backward together."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch._C._autograd import DeviceType

from slurmbench._capture.observer import COMPILED, MARK, OWN_WORK, Node
from slurmbench._script.profiling import gpu_time, range_names

_BACKWARD = "autograd::engine::evaluate_function"
_COMPILED = ("Torch-Compiled Region", "CompiledFunction")


@dataclass(frozen=True)
class Elsewhere:
    """Work that belongs to no call."""

    name: str
    reason: str


OPTIMIZER = Elsewhere("the optimiser", "it updates its tensors in place")
REGION = Elsewhere("compiled regions", COMPILED)
REST = Elsewhere("the rest", "it runs outside the model's modules, as the summing of gradients does")
Owner = Node | Elsewhere


def times_ms(events: Sequence[Any], nodes: Sequence[Node], on_gpu: bool) -> dict[Owner, float]:
    """Divides the device's time in one trace. Each kernel, or on the CPU each operator, counts once."""
    # Inner calls come later, so each autograd node goes to the innermost call that made it.
    makers = {number: node for node in nodes for number in node.autograd if node.thread == nodes[0].thread}
    found: collections.defaultdict[Owner, float] = collections.defaultdict(float)
    on_host = [event for event in events if event.device_type == DeviceType.CPU]
    ranges = range_names(events)
    if on_gpu:  # the profiler's notes on its own overhead repeat the id, and the kernels, of their operator
        on_host = list({event.id: event for event in reversed(on_host) if event.kernels}.values())
    total, linked_ms = gpu_time(events), 0.0
    gap_us = 1e3 * total.gaps_ms / max(1, total.launches)  # each kernel is charged an equal part of the gaps
    for event in on_host:
        if on_gpu:
            microseconds = sum(each.duration + gap_us for each in event.kernels if each.name not in ranges)
            linked_ms += microseconds / 1e3
        else:  # a range's own time is Python's, much of it the observer's
            microseconds = 0 if event.name.startswith((MARK, "Optimizer.")) else event.self_cpu_time_total
        if microseconds > 0 and (owner := _owner(event, nodes, makers)):
            found[owner] += microseconds / 1e3
    if on_gpu:  # a launch from outside any of torch's operators belongs to no event
        found[REST] += max(0, total.busy_ms - linked_ms)
    return found


def calls_in(events: Sequence[Any], nodes: Sequence[Node]) -> list[Node]:
    marks = {event.name for event in events if event.name.startswith(MARK)}
    return [nodes[int(mark.removeprefix(MARK))] for mark in marks]


def _owner(event: Any, nodes: Sequence[Node], makers: dict[int, Node]) -> Owner | None:
    while event is not None:
        if event.name == OWN_WORK:
            return None
        if event.name.startswith(MARK):
            return nodes[int(event.name.removeprefix(MARK))].unit
        if event.name.startswith(_BACKWARD) and event.sequence_nr in makers:
            return makers[event.sequence_nr].unit
        if event.name.startswith(_COMPILED):
            return REGION
        if event.name.startswith("Optimizer."):
            return OPTIMIZER
        event = event.cpu_parent
    return REST
