"""One case, from its first checked call through its rounds of samples to its last check."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Iterator

from slurmbench._host.gpu import GpuState
from slurmbench._measure import checks, memory
from slurmbench._measure.bench import Bench
from slurmbench._measure.checks import Overrun, Wrong
from slurmbench._measure.problem import Draw
from slurmbench._measure.timers import EventTimer, Sample
from slurmbench._model.plan import Case
from slurmbench._model.protocol import SETUP_TIMEOUTS, Announcer
from slurmbench._schedule import sampling

SLOW_CALL = 0.1  # seconds; from here on the checked calls count as samples too
FIRST_CALL_AGREES = 1.05  # the first call counts only if it shows no cost of loading or compiling
WALL_CALLS = 5
GATE_SECONDS, GATE_LONGEST = 0.02, 1.0
GATE_STRIKES = 2  # one expired gate may be a hiccup of the host
# A variant that takes this many times longer on new values than on repeated ones remembers its answers.
MEMORY_RATIO = 3
MEMORY_TRIES = 24  # noise alone then puts every new call above the repeats' median once in 25,000
MEMORY_SLACK = {True: 5e-6, False: 2e-4}  # seconds, by whether the GPU is timing


class Trial:
    """The constructor and the public methods raise whatever ends the case."""

    def __init__(self, bench: Bench, case: Case, announce: Announcer) -> None:
        self.bench, self.case, self.announce, self.measure = bench, case, announce, bench.plan.measure
        announce(case.case_id, "the reference")
        self.setting = bench.setting(case)
        self.problem, self.device = self.setting.problem, self.setting.device
        if self.setting.variant.sources:
            self.problem.output_specs  # noqa: B018  (needs the reference, which no timeout should cut short)
        announce(case.case_id, "set-up", SETUP_TIMEOUTS * self.measure.timeout)
        self.subject = bench.subject(self.setting)
        announce(case.case_id, "the reference")
        self.stage = bench.stage(self.subject)
        self.timer = self.subject.timer or bench.machine.timer(self.device)
        self.on_gpu = isinstance(self.timer, EventTimer)
        self.tolerance = self.setting.variant.tolerance
        if self.subject.checkable and self.tolerance is None:
            self.tolerance = checks.default_tolerance([each.dtype for each in self.problem.output_specs])

        self.samples: list[Sample] = []
        self.walls: list[float] = []
        self.readings: list[GpuState] = []
        self.rel_error: float | None = None
        self.approx_error: float | None = None
        self.peak_bytes: int | None = None
        self.rounds, self.spent, self.strikes = 0, 0.0, 0
        self.gate: float | None = None
        self._first_calls()

    @property
    def synchronises(self) -> bool:
        return self.strikes >= GATE_STRIKES

    def before_call(self) -> None:
        self.announce(self.case.case_id, "a call", self.measure.timeout)
        self.subject.reset()

    @contextlib.contextmanager
    def _given(self, draw: Draw) -> Iterator[None]:
        """The subject is ready to be called on these values; afterwards it must have kept to its memory."""
        self.announce(self.case.case_id, "the reference")
        self.stage.load(draw)
        self.subject.bind(self.stage.tensors)
        with self.subject.active():
            yield
        self.announce(self.case.case_id, "the reference")
        if self.subject.in_process:
            inputs = {f"input {index}": buffer for index, buffer in enumerate(self.stage.buffers)}
            for name, buffer in (self.subject.buffers | inputs).items():
                if side := buffer.breach():
                    raise Overrun(f"wrote {side} of {name}")
            if (changed := self.stage.changed(draw)) is not None:
                raise Wrong(f"changed input {changed}")

    def _take(self, count: int = 1, allocations: bool = False) -> list[Sample]:
        gate = None if self.synchronises else self.gate
        return self.timer.take(self.subject.call, self.before_call, count, gate, allocations)

    def _poisoned(self) -> contextlib.AbstractContextManager[None]:
        self.subject.reset()
        if self.subject.allocates_outputs:
            return memory.poisoned_allocations(self.device.torch)
        return contextlib.nullcontext()

    def verify(self, draw: Draw, when: str = "") -> float | None:
        if self.tolerance is None or not self.subject.checkable:
            return None
        try:
            return checks.verify(self.subject.outputs(), draw.references, self.tolerance)
        except Wrong as wrong:
            raise Wrong(f"{when}{wrong}", wrong.rel_error) from None

    def _first_calls(self) -> None:
        first_draw, native = self.problem.first, bool(self.setting.variant.sources)
        with self._given(first_draw), self._poisoned():
            self.first = self._take(allocations=native)[0]
        self.rel_error = self.verify(first_draw)
        if self.subject.checkable:
            self.approx_error = self._approx_error()

        stress = self.problem.stress() if self.subject.checkable else None
        with self._given(stress or first_draw), self._poisoned():
            watch = memory.Watch(self.device.torch) if self.subject.in_process else None
            second = self._take()[0]
            grown = watch.peak() if watch else None
        if stress:
            try:
                checks.require_finite(self.subject.outputs())
            except Wrong as wrong:
                raise Wrong(f"overflows on large inputs: {wrong}", self.rel_error) from None
        self._record_memory(grown)
        self.subject.reset()

        # Poisoning slows the CPU's allocations, and other values may take another time.
        self.wall = min(self.first.wall, second.wall)
        self.slow = self.wall >= SLOW_CALL
        if self.slow:
            self.spent = self.first.wall + second.wall
        if self.on_gpu:
            self.gate = min(GATE_LONGEST, GATE_SECONDS + 2 * second.host)

    def _record_memory(self, grown: int | None) -> None:
        if self.subject.allocates_outputs and grown is not None:
            outputs = sum(each.nbytes for each in self.subject.outputs())
            self.peak_bytes = max(self.subject.held_bytes + grown, outputs)
        elif self.setting.variant.sources:
            own = self.first.allocated if self.on_gpu else (grown or 0)
            seen = self.on_gpu or own > memory.RESIDENT_NOISE
            self.peak_bytes = self.subject.held_bytes + (own if seen else 0)

    def _approx_error(self) -> float | None:
        """Against the point's own reference, if the override left the tensors' shapes alone."""
        if self.case.problem == self.case.point:
            return self.rel_error
        exact = self.bench.problem(self.case.point)
        if [each.shape for each in exact.input_specs] != [each.shape for each in self.problem.input_specs]:
            return None
        outputs, references = self.subject.outputs(), exact.first.references
        if [each.shape for each in outputs] != [each.shape for each in references]:
            return None
        return checks.relative_error(outputs, references)

    @property
    def wants_more(self) -> bool:
        # The last check of a slow call is a sample too: it has its place in the budget.
        spent = self.spent + self.slow * self.wall
        return not sampling.is_enough(self.samples, self.rounds, spent, self.wall, self.measure)

    def round(self) -> None:
        started, count = time.perf_counter(), sampling.round_size(self.wall)
        with self._given(self.problem.first):
            # Other variants ran since the last round: one call wakes the threads and fills the caches.
            warm_up = count > 1 or (self.on_gpu and self.measure.cache == "warm" and not self.slow)
            if warm_up:
                self.timer.once(self.subject.call, self.before_call)
            if self.on_gpu and count > 1 and not self.walls:
                calls = range(min(count, WALL_CALLS))
                self.walls = [self.timer.once(self.subject.call, self.before_call).wall for _ in calls]
            # Until the gate has held once, a call that waits for the GPU would pay for it every time.
            self._keep(self._take(count if self.samples or not self.on_gpu else 1))
        self.verify(self.problem.first, "right at first, but in a timed call ")
        self.subject.reset()
        self.rounds += 1
        self.spent += time.perf_counter() - started

    def _keep(self, samples: list[Sample]) -> None:
        if self.device.is_gpu and self.bench.machine.monitor:
            self.readings.append(self.bench.machine.monitor.read())
        held = [sample for sample in samples if not sample.expired]
        if not held:
            self.strikes += GATE_STRIKES if self.slow else 1
        elif not self.synchronises:
            self.strikes = 0
        if held:
            self.wall = statistics.median(sample.wall for sample in held)
        self.samples += samples if self.slow and self.timer.name == "cupti" else held

    def finish(self) -> None:
        """New values at the old addresses, which no remembered answer survives."""
        draw = self.problem.second
        with self._given(draw), self._poisoned() if self.on_gpu else contextlib.nullcontext():
            last = self._take()[0]
        try:
            self.verify(draw, "right at first, but after timing, on new input values, ")
        except Wrong:
            self._refuse_stale()
            raise
        if self.subject.checkable and self._much_slower(last.seconds, self.median):
            self._refuse_memory()
        if self.slow:
            self._keep([last])
            if self.first.seconds <= FIRST_CALL_AGREES * self.median:
                self.samples.insert(0, self.first)
        self.subject.reset()

    @property
    def median(self) -> float:
        return statistics.median(sample.seconds for sample in sampling.usable(self.samples))

    def _refuse_stale(self) -> None:
        try:
            self.verify(self.problem.first)
        except Wrong:
            return
        raise Wrong("returned the answer to earlier inputs: it caches by address, shape or call count")

    def _much_slower(self, new: float, repeated: float) -> bool:
        return new > MEMORY_RATIO * repeated + MEMORY_SLACK[self.on_gpu]

    def _refuse_memory(self) -> None:
        """One slow call may be noise; the fastest of many, each on values never seen, is not.

        New and repeated values are drawn and loaded alike, so that both calls meet the same caches
        and the same sleeping threads.
        """
        fresh: list[float] = []
        again: list[float] = []
        for number in range(2, 2 + MEMORY_TRIES):
            for seconds in (fresh, again):
                with self._given(self.problem.draw(number)):
                    seconds.append(self._take()[0].seconds)
            if len(again) > 2 and not self._much_slower(min(fresh), min(again)):
                return
        new, repeated = min(fresh), statistics.median(again)
        if self._much_slower(new, repeated):
            times = f"{new * 1e3:.3g} ms on new values and {repeated * 1e3:.3g} ms on repeated ones"
            raise Wrong(f"caches its answer by the inputs' contents: it takes {times}", self.rel_error)
