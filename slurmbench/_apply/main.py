"""The job of `slurmbench apply`: it chooses the replacements, times the step, and checks its results."""

from __future__ import annotations

import functools
import gc
import statistics
from collections.abc import Sequence

from slurmbench._apply.agreement import FirstStep, first_step
from slurmbench._apply.replacing import Replacements
from slurmbench._apply.trial import Chosen, Timed, in_turns, step_with
from slurmbench._apply.winners import catalogs_of, winners_of
from slurmbench._model.script import HOST_BOUND_IDLE_SHARE, Applied, Replaced, ScriptReply, ScriptRequest
from slurmbench._model.stats import median_interval
from slurmbench._script.profiling import gpu_time, profiled_step
from slurmbench._script.serve import serve
from slurmbench._script.steps import Script, Steps, whole_step

WARM_UP_STEPS = 2


class Trial:
    def __init__(self, script: Script, request: ScriptRequest) -> None:
        self.script, self.catalogs = script, catalogs_of(request.runs)
        self.replacements = Replacements([], None)

    def measure(self) -> Steps[None]:
        """Chooses and times the replacements, in the script's first run."""
        self.script.on_model = lambda: None
        self.replacements.undo()
        self.plain = yield from first_step(self.script)
        self.waits_for_host = yield from self._waits_for_host()
        winners, self.left_out = winners_of(self.catalogs, "wall_ms" if self.waits_for_host else "time_ms")
        self.replacements = Replacements(winners, None)
        self.facts: dict[int, Replaced] = {}
        for index in range(len(winners)):
            self.facts[index] = yield from self._warm_up((index,))
        gc.collect()  # what the checks left behind would count as the step's memory
        self.kept = self._without(
            tuple(self.facts),
            {i: "it took no call of the script" for i, each in self.facts.items() if not each.calls},
        )
        speedups: dict[int, float] = {}  # of the step, with each replacement alone
        if len(self.kept) > 1:
            alone = yield from in_turns(
                self.script, self.replacements, [(), *((index,) for index in self.kept)]
            )
            speedups = {index: alone[index,].speedup(alone[()]) for index in self.kept}
            self.kept = self._without(self.kept, {i: _slower(alone[i,], alone[()]) for i in self.kept})
            yield from self._choose_among_nested()
        timed = yield from in_turns(self.script, self.replacements, [(), self.kept])
        self.before, self.after = timed[()], timed[self.kept]
        if len(self.kept) == 1:
            speedups[self.kept[0]] = self.after.speedup(self.before)
        for index, speedup in speedups.items():
            self.facts[index].step_ms = self.before.median_ms / speedup
        if slower := _slower(self.after, self.before):
            self.kept, self.after = self._without(self.kept, dict.fromkeys(self.kept, slower)), self.before
        yield from step_with(self.script, self.replacements, self.kept)
        self.idle_share = yield from self._idle_share(self.after.median_ms)

    def _choose_among_nested(self) -> Steps[None]:
        """One operation may lie inside another, whose kernel takes its calls. The faster choice stays."""
        alone = {index: self.facts[index].calls for index in self.kept}
        yield from self._count(self.kept)
        together = {index: self.facts[index].calls for index in self.kept}
        if together == alone:
            return
        outer = []
        for index in self.kept:
            others = tuple(each for each in self.kept if each != index)
            yield from self._count(others)
            if any(self.facts[each].calls > together[each] for each in others):
                outer.append(index)
        choices = [
            tuple(each for each in self.kept if each not in dropped)
            for dropped in ([], *([index] for index in outer), outer)
        ]
        timed = yield from in_turns(self.script, self.replacements, choices)
        best = max(choices, key=lambda choice: timed[choice].speedup(timed[self.kept]))
        slower = "the replacements of its parts are faster"
        self.kept = self._without(self.kept, {index: slower for index in self.kept if index not in best})
        yield from self._count(self.kept)
        idle = "a replacement around it takes its calls"
        self.kept = self._without(self.kept, {i: idle for i in self.kept if not self.facts[i].calls})

    def _waits_for_host(self) -> Steps[bool]:
        seconds = []
        for _ in range(WARM_UP_STEPS + 3):
            seconds.append((yield from whole_step()).seconds)
        idle_share = yield from self._idle_share(1e3 * statistics.median(seconds[WARM_UP_STEPS:]))
        return idle_share is not None and idle_share > HOST_BOUND_IDLE_SHARE

    def _idle_share(self, step_ms: float) -> Steps[float | None]:
        """The part of a step of this length in which the GPU has nothing to do. It is None on the CPU."""
        while self.script.device.type == "cuda":
            if (events := (yield from profiled_step(self.script.device))) is not None:
                return max(0, 1 - gpu_time(events).busy_ms / step_ms)
        return None

    def _warm_up(self, state: Chosen) -> Steps[Replaced]:
        """Makes one step that builds and checks the kernels, and one that counts their calls."""
        yield from step_with(self.script, self.replacements, state)
        self.facts[state[0]] = self.replacements.winners[state[0]].described()
        yield from self._count(state)
        return self.facts[state[0]]

    def _count(self, state: Chosen) -> Steps[None]:
        """Notes a step's calls, and their time in the runs. That is unknown if a shape was not measured."""
        self.replacements.counts.clear()
        yield from step_with(self.script, self.replacements, state)
        for index in state:
            winner, facts = self.replacements.winners[index], self.facts[index]
            counts = {key[1:]: count for key, count in self.replacements.counts.items() if key[0] == index}
            facts.calls = sum(count for (_, taken), count in counts.items() if taken)
            facts.fallbacks = sum(counts.values()) - facts.calls
            facts.reason = self.replacements.reasons.get(winner.name) if facts.fallbacks else None
            measured = [(point, counts.get((id(point), True), 0)) for point in winner.points]
            known = sum(count for _, count in measured) == facts.calls
            facts.before_ms = sum(point.before_ms * count for point, count in measured) if known else None
            facts.after_ms = sum(point.after_ms * count for point, count in measured) if known else None

    def _without(self, chosen: Chosen, reasons: dict[int, str]) -> Chosen:
        for index in chosen:
            if reason := reasons.get(index):
                facts = self.facts[index]
                facts.reason = f"{reason}: {facts.reason}" if facts.reason and not facts.calls else reason
                self.left_out.append(facts)
        return tuple(index for index in chosen if not reasons.get(index))

    def first_step_with(self, state: Chosen) -> FirstStep:
        self.replacements.undo()
        self.script.on_model = lambda: self.replacements.use(state)
        return self.script.follow(functools.partial(first_step, self.script))

    def agreement(self) -> tuple[bool | None, str]:
        if not self.kept:
            return True, "nothing is replaced"
        if not self.plain.parts:
            return None, "the step has no loss, gradients or floating outputs to compare"
        limit, what = self.plain.limit, " and ".join(self.plain.parts)
        self.replacements.counts.clear()
        error, kind = self.first_step_with(self.kept).error_from(self.plain)
        if not any(self.replacements.calls.values()):
            return None, "no kernel was called in the script's first step"
        if error <= limit:
            return True, f"{what} of the first step agree to {error:.1e}, where rounding allows {limit:.1e}"
        if self.first_step_with(()).error_from(self.plain)[0] > limit:
            return None, "the script's first step differs from run to run, even with nothing replaced"
        return False, f"in the first step, {kind} changed by {error:.1e}, where rounding allows {limit:.1e}"


def _slower(timed: Timed, before: Timed) -> str:
    speedup = timed.speedup(before)
    return f"it made the step {1 / speedup - 1:.1%} slower" if speedup < 1 else ""


def _predicted(step_ms: float, replaced: Sequence[Replaced]) -> float | None:
    """The speedup if each replaced call takes its kernel's time, and the rest of the step stays as it is."""
    if any(each.before_ms is None for each in replaced):
        return None
    rest_ms = step_ms - sum(each.before_ms or 0 for each in replaced)
    if rest_ms <= 0:  # the calls ran slower alone than they do in the step, so their times say nothing of it
        return None
    return step_ms / (rest_ms + sum(each.after_ms or 0 for each in replaced))


def apply(script: Script, request: ScriptRequest) -> ScriptReply:
    trial = Trial(script, request)
    script.follow(trial.measure)
    agrees, agreement = trial.agreement()
    before, after, replaced = trial.before, trial.after, [trial.facts[index] for index in trial.kept]
    low, high = median_interval(after.speedups(before)) or (None, None)
    applied = Applied(
        script=script.command.name,
        device=script.device_name,
        limited_by="host" if trial.waits_for_host else "device",
        idle_share=trial.idle_share,
        steps=len(before.ms),
        step_ms_before=before.median_ms,
        step_ms=before.median_ms / after.speedup(before),
        speedup=after.speedup(before),
        speedup_low=low,
        speedup_high=high,
        predicted_speedup=_predicted(before.median_ms, replaced),
        peak_memory_bytes_before=before.peak_bytes,
        peak_memory_bytes=after.peak_bytes,
        agrees=agrees,
        agreement=agreement,
        replaced=replaced,
        left_out=trial.left_out,
    )
    return ScriptReply(applied=applied)


if __name__ == "__main__":
    serve(apply)
