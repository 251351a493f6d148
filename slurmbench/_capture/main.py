"""The job of `slurmbench capture`: it times a few steps, profiles a few, and saves the calls of one more."""

from __future__ import annotations

import collections
import functools
import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from slurmbench._capture.observer import LARGE, Node, Observer
from slurmbench._capture.samples import CapturedCall
from slurmbench._capture.trace import Elsewhere, calls_in, times_ms
from slurmbench._capture.writing import unique, write_operation
from slurmbench._model.errors import SlurmbenchError
from slurmbench._model.script import OPERATIONS, STEP, Captured, OperationCost, ScriptReply, ScriptRequest
from slurmbench._script.calls import Call, NotPlain, Target
from slurmbench._script.functions import functions_called
from slurmbench._script.profiling import profiled_step
from slurmbench._script.serve import serve
from slurmbench._script.steps import Script, Steps, whole_step

WARM_UP_STEPS, TIMED_STEPS, PROFILED_STEPS = 2, 5, 3
MOST_POINTS = 8  # of one operation
# If the small operations leave more of the step than this, large modules get a config too.
MOST_UNCOVERED = 0.1
LEAST_OWN_SHARE = 0.03  # that the code between such a module's parts must take


@dataclass(eq=False)
class Group:
    """The calls of one operation, or those that cannot be captured for one reason."""

    name: str
    reason: str | None
    is_large: bool = False
    time_ms: float = 0  # in one step
    parts_ms: float = 0  # of the calls inside a large module
    points: dict[str, float] = field(default_factory=lambda: collections.defaultdict(float))  # their times
    calls: float = 0
    samples: dict[str, CapturedCall] = field(default_factory=dict)  # by point


def _group_of(owner: Node | Elsewhere, groups: dict[str, Group]) -> Group:
    if isinstance(owner, Node) and not owner.reason:
        return groups.setdefault(owner.operation, Group(owner.name, None, owner.is_large))
    reason = LARGE if isinstance(owner, Node) and owner.is_large else owner.reason
    return groups.setdefault(f"{owner.name}: {reason}", Group(owner.name, reason))


def _record(script: Script, request: ScriptRequest) -> Steps[tuple[float, list[Group]]]:
    """The step's time in ms, and its groups, costliest first."""
    seconds = []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        seconds.append((yield from whole_step()).seconds)
    with functions_called() as functions:
        yield from whole_step()
    observer = Observer(functions)
    with observer.watching():
        yield from whole_step()  # compiled code may compile again, and a backward pass may lag by a step
        groups = yield from _profile(script, observer)
        ranked = sorted((each for each in groups.values() if each.time_ms), key=lambda group: -group.time_ms)
        _choose(ranked, request.top)
        observer.listener = _Sampler(groups, request.max_bytes)
        first = len(observer.nodes)
        while not (yield).whole:
            first = len(observer.nodes)
    counts = collections.Counter((e.operation, e.point) for e in observer.nodes[first:] if e.unit is e)
    for operation, group in groups.items():
        try:
            for point, sample in group.samples.items():
                sample.count = max(1, counts[operation, point])
                sample.save_code()
        except NotPlain as why:
            group.reason, group.samples = str(why), {}
    return 1e3 * statistics.median(seconds[WARM_UP_STEPS:]), _merged(ranked)


def _merged(ranked: list[Group]) -> list[Group]:
    """The groups again, with one for each name and reason among those that get no config."""
    others: dict[tuple[str, str], Group] = {}
    for group in ranked:
        if not group.samples:
            reason = group.reason or "the script did not call it again"
            merged = others.setdefault((group.name, reason), Group(group.name, reason))
            merged.time_ms += group.time_ms
            merged.calls += group.calls
    return sorted([*(each for each in ranked if each.samples), *others.values()], key=lambda e: -e.time_ms)


def _choose(ranked: list[Group], top: int) -> None:
    """Gives a reason to each group that gets no config."""
    busy_ms = sum(each.time_ms for each in ranked)
    uncovered_ms = sum(each.time_ms for each in ranked if each.reason or each.is_large)
    for group in ranked:
        is_needed = uncovered_ms > MOST_UNCOVERED * busy_ms and group.time_ms >= LEAST_OWN_SHARE * busy_ms
        if group.is_large and not is_needed:
            group.reason = LARGE
    for group in [each for each in ranked if not each.reason][top:]:
        group.reason = f"it is not among the {top} costliest; see --top"


def _profile(script: Script, observer: Observer) -> Steps[dict[str, Group]]:
    """Each figure is the median over the steps, so that one disturbed or incomplete trace does not count."""
    groups: dict[str, Group] = {}
    steps = [collections.defaultdict[tuple[Group, str], float](float) for _ in range(PROFILED_STEPS)]
    for totals in steps:
        events = None
        while events is None:
            events = yield from profiled_step(script.device)
        for owner, time_ms in times_ms(events, observer.nodes, script.device.type == "cuda").items():
            group = _group_of(owner, groups)
            totals[group, "time"] += time_ms
            if isinstance(owner, Node):
                group.points[owner.point] += time_ms / PROFILED_STEPS
                for caller in owner.callers:
                    totals[_group_of(caller, groups), "parts"] += time_ms
        for node in calls_in(events, observer.nodes):
            if node.unit is node:
                totals[_group_of(node, groups), "calls"] += 1
    for group in groups.values():
        group.time_ms, group.parts_ms, group.calls = (
            statistics.median(totals[group, figure] for totals in steps)
            for figure in ("time", "parts", "calls")
        )
    return groups


class _Sampler:
    """Keeps the first call at each point. Each gets a share of the disk like its share of the time."""

    def __init__(self, groups: dict[str, Group], max_bytes: int) -> None:
        self.groups = {key: group for key, group in groups.items() if group.time_ms and not group.reason}
        self.left = max_bytes
        self.waiting_ms = sum(group.time_ms for group in self.groups.values())

    def __call__(self, node: Node, target: Target, call: Call) -> Callable[[Any], None] | None:
        group = self.groups.get(node.operation)
        if group and node.point in group.samples:
            group.samples[node.point].note_another(call)
        if not group or node.point in group.samples or len(group.samples) >= MOST_POINTS:
            return None
        costliest = sorted(group.points, key=lambda point: -group.points[point])[:MOST_POINTS]
        # With shapes that change from step to step, the profiled ones may never come again.
        if node.point not in costliest and (node.unit is not node or node.point in group.points):
            return None
        time_ms = group.points.get(node.point, group.time_ms / MOST_POINTS)
        indices = sum(each.nbytes for each in call.tensors.values() if not each.is_floating_point())
        room = min(self.left, indices + int(self.left * time_ms / max(time_ms, self.waiting_ms)))
        try:
            sample = CapturedCall.of(target, call, room)
        except NotPlain as why:
            group.reason = str(why)
            return None

        def keep(result: Any) -> None:
            sample.note_result(result)
            sample.is_random = node.is_random
            group.samples[node.point] = sample
            self.left -= sample.nbytes
            self.waiting_ms -= time_ms

        return keep


def capture(script: Script, request: ScriptRequest) -> ScriptReply:
    step_ms, groups = script.follow(functools.partial(_record, script, request))
    busy_ms, on_gpu, output = (
        sum(group.time_ms for group in groups),
        script.device.type == "cuda",
        request.output,
    )
    if not busy_ms:
        raise SlurmbenchError(f"the profiler saw no work on the {script.device_name}")
    assert output
    output.mkdir(parents=True, exist_ok=True)
    operations, others = list[OperationCost](), list[OperationCost]()
    for group in groups:
        share = group.time_ms / busy_ms
        # The profiler slows the CPU's operators, so there only their shares carry over to the plain step.
        of_step = share * min(1, busy_ms / step_ms)
        cost = OperationCost(
            name=group.name,
            share=share,
            time_ms=group.time_ms if on_gpu else of_step * step_ms,
            calls=group.calls,
            max_speedup=1 / max(1 - of_step, 1e-3),
        )
        if group.samples:
            cost.name = unique(group.name, [each.name for each in operations])
            write_operation(output / cost.name, cost.name, list(group.samples.values()), script.command.name)
            cost.config = f"{cost.name}/config.yaml"
            if group.is_large:
                cost.with_parts_ms = cost.time_ms * (1 + group.parts_ms / group.time_ms)
            cost.random = any(each.is_random for each in group.samples.values())
        else:
            cost.reason = group.reason
        (operations if cost.config else others).append(cost)
    found = Captured(
        device=script.device_name,
        step_ms=step_ms,
        busy_ms=busy_ms if on_gpu else min(busy_ms, step_ms),
        idle_share=max(0, 1 - busy_ms / step_ms) if on_gpu else None,
        operations=operations,
        not_captured=others,
    )
    listed = [each.model_dump(exclude={"reason"}) for each in operations]
    (output / STEP).write_text(found.model_dump_json(indent=1, exclude={"operations"}), encoding="utf-8")
    (output / OPERATIONS).write_text(json.dumps(listed, indent=1), encoding="utf-8")
    return ScriptReply(captured=found)


if __name__ == "__main__":
    serve(capture)
