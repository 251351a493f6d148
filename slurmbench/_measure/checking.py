"""The checked calls of a kernel: before, during and after its timing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from slurmbench._host.usercode import describe_exception
from slurmbench._measure import diagnosis, memory
from slurmbench._measure.bound import BoundKernel, ChangedInput
from slurmbench._measure.joint import validator_for
from slurmbench._measure.stopwatch import Stopwatch
from slurmbench._measure.validation.validator import FailedOwnCheck
from slurmbench._measure.validation.wording import MaybeRounding, NotFinite
from slurmbench._model.errors import Incorrect, Unsupported, WorkloadError
from slurmbench._model.ranks import OutOfStep
from slurmbench._model.samples import Sample
from slurmbench._model.status import Flag
from slurmbench._workload import fresh
from slurmbench._workload.errors import is_out_of_memory
from slurmbench._workload.harder import Harder, harder_inputs
from slurmbench._workload.input_set import InputSet
from slurmbench._workload.tensors import checksum, strided_copies

HARDER_SECONDS = 3  # once a kernel's calls on harder inputs have taken this long, the rest are left out
MOST_OWN_CHECKS = 64  # each call of a random kernel is a new chance of a false alarm
STALE = "returned the answer to earlier inputs: it caches by address, shape or call count"


class Checker:
    """Its methods raise Incorrect. For a kernel that gives no outputs they only make the calls."""

    def __init__(self, bound: BoundKernel, stopwatch: Stopwatch, tolerance: float | None) -> None:
        self.bound, self.stopwatch, self.problem = bound, stopwatch, bound.problem
        self.ranks = bound.problem.ranks
        self.validator = validator_for(bound.problem, tolerance)
        self.rel_error: float | None = None
        self.notes: dict[Flag, str] = {}  # the flags that the calls earned, each with what was seen
        self.calls: list[Sample] = []  # those before the timing
        self.grown: int | None = None  # the memory that the second of them took
        self._checked_calls = 0
        self._right: list[Tensor] = []  # the checksums of outputs that were right for the first inputs

    @property
    def enabled(self) -> bool:
        return self.bound.kernel.checkable and not self.validator.has_given_up

    def timed_call(self, inputs: InputSet, *, filled: bool = True, allocations: bool = False) -> Sample:
        """A call that can count as a sample. With `filled`, what the kernel allocates starts as NaN."""
        with (
            self.bound.given(inputs),
            self.bound.filled_allocations() if filled else contextlib.nullcontext(),
        ):
            return self.stopwatch.take(allocations=allocations)[0]

    def call(self, inputs: InputSet, output_gradients: list[Tensor] | None = None) -> None:
        with self.bound.given(inputs, output_gradients), self.bound.filled_allocations():
            growth = memory.Growth(self.bound.inputs.device) if len(self.calls) == 1 else None
            self.calls.append(self.stopwatch.once())
            if growth:
                self.grown = growth.peak()

    def failure_on(self, inputs: InputSet, harder: Harder | None = None) -> Incorrect | None:
        """What is wrong with the last call's outputs."""
        try:
            self.validator.validate(self.bound.outputs(), inputs, harder)
        except Incorrect as wrong:
            return wrong
        return None

    def checksums(self) -> list[Tensor]:
        return list(map(checksum, self.bound.outputs().tensors()))

    def repeats_first_outputs(self) -> bool:
        return self.repeats(self._right)

    def repeats(self, checksums: list[Tensor]) -> bool:
        """Whether the last call's outputs have these checksums."""
        now = self.checksums()
        return self.ranks.all(len(now) == len(checksums) and all(map(torch.equal, now, checksums)))

    def first_call(self) -> None:
        first = self.problem.first
        if self.enabled:
            first.expected  # noqa: B018  (before the kernel can write anywhere)
        try:
            self.calls.append(self.timed_call(first, allocations=self.bound.kernel.given_memory))
        except ChangedInput as changed:
            raise diagnosis.of_changed_input(self, changed) from None
        if not self.enabled:
            return
        outputs = self.bound.outputs()
        try:
            self.rel_error = self.validator.validate(outputs, first)
        except MaybeRounding as wrong:
            del outputs
            self._refuse_with_advice(wrong)
        except Incorrect as wrong:
            del outputs
            raise diagnosis.of_first_call(self, wrong) from None
        self._right = self.checksums()

    def _refuse_with_advice(self, wrong: MaybeRounding) -> None:
        """A wider tolerance is advised only to a kernel that passes the harder inputs with it."""
        if (explained := diagnosis.of_first_call(self, wrong)) is not wrong:
            raise explained
        self.validator = validator_for(self.problem, wrong.tolerance)
        try:
            self.call(self.problem.first)
            if not self.failure_on(self.problem.first):
                self._right = self.checksums()
                self.harder_calls()
                raise Incorrect(f"{wrong}. {wrong.advice}", wrong.rel_error)
        except _HarderFailure as further:
            raise Incorrect(
                f"{wrong}. That is no rounding error, since it {further}", wrong.rel_error
            ) from None
        raise wrong

    def harder_calls(self) -> None:
        """Makes at least one call, so that one without the first call's costs has been timed."""
        takes_gradients = self.ranks.all(self.enabled and self.bound.kernel.hands_on_gradients())
        if self.ranks.any(self.bound.overwritten):
            self.bound.require_forward_pass_to_keep_inputs()
        if self.enabled and not self.validator.unjudged:
            imprecise = self.ranks.any(Flag.IMPRECISE in self.validator.flags)
            table = harder_inputs(self.problem, short_type=self.validator.is_short_type, imprecise=imprecise)
            for harder in self.ranks.common(table, key=lambda each: each.about):
                # By the quickest call, so that neither a compilation nor a busy moment cuts the checks short.
                spent = (len(self.calls) - 1) * min(each.wall for each in self.calls)
                if harder.own or spent < HARDER_SECONDS:
                    self._try_harder(harder)
        if len(self.calls) == 1:
            self.call(self.problem.first)
        if takes_gradients:
            self._try_strided_gradients()

    def _usable(self, harder: Harder) -> InputSet | None:
        """The inputs, if the reference gives an answer for them. Nothing says that it must."""
        self.bound.release()
        try:
            inputs = harder.make()
            return inputs if self.ranks.all(inputs.fits_the_problem or harder.finite) else None
        except Exception as error:
            if not isinstance(error, WorkloadError) and not is_out_of_memory(error):
                raise
            self.stopwatch.timer.wait()  # raises if the reference has broken the CUDA context
            return None

    def _try_harder(self, harder: Harder) -> None:
        if (inputs := self._usable(harder)) is None:
            return
        with self._may_decline(harder.about, strictly=harder.own):
            self.call(inputs)
            wrong = self.failure_on(inputs, harder)
            # An input that the reference never reads may be made from the others, and no longer fit them.
            if not wrong or (not harder.own and self.problem.has_unread_input):
                return
            is_large = harder.finite or (harder.beyond and harder.values and not harder.far)
            verb = "overflows" if is_large and isinstance(wrong, NotFinite) else "is wrong"
            said = f"{verb} on {harder.about}: {wrong}"
            if self._is_only_fragile(harder, wrong):
                self.notes.setdefault(Flag.FRAGILE, said)
                return
            self._refuse_stale()
            raise _HarderFailure(diagnosis.of_later_call(self, inputs, harder, said), self.rel_error)

    def _is_only_fragile(self, harder: Harder, wrong: Incorrect) -> bool:
        # A sum of shifted values soon leaves float16's range, and a workload's check has limits of its own.
        outgrows_float16 = harder.shifted and self.problem.shortest_dtype == torch.float16
        is_infinite = isinstance(wrong, NotFinite) and not wrong.has_nan
        return (
            harder.far
            or (outgrows_float16 and is_infinite)
            or (harder.beyond and isinstance(wrong, FailedOwnCheck))
        )

    def _try_strided_gradients(self) -> None:
        """Autograd hands on such gradients from torch.cat, a transpose or a sum."""
        layouts = zip(*map(strided_copies, self.problem.output_gradients), strict=True)
        for gradients in self.ranks.common(layouts, key=len):
            with self._may_decline("an incoming gradient that is not contiguous"):
                self.call(self.problem.first, list(gradients))
                if wrong := self.failure_on(self.problem.first):
                    said = f"assumes a contiguous incoming gradient, and is wrong on a strided one: {wrong}"
                    raise _HarderFailure(said, self.rel_error)

    @contextlib.contextmanager
    def _may_decline(self, about: str, strictly: bool = False) -> Iterator[None]:
        """A kernel that raises an error on inputs of our own making gives no wrong answer."""
        try:
            yield
        except (Incorrect, WorkloadError):
            raise
        except Exception as error:
            if strictly:
                raise
            self.stopwatch.timer.wait()  # raises after a CUDA fault
            try:
                self.ranks.align()
            except OutOfStep:  # the other ranks did not decline
                raise error from None
            if not isinstance(error, Unsupported) and not is_out_of_memory(error):
                said = describe_exception(error, self.problem.root)
                self.notes.setdefault(Flag.FRAGILE, f"fails on {about}: {said}")

    def after_call(self) -> None:
        """For each call on the first inputs. Outputs with the bits of right ones need no validating."""
        self._checked_calls += 1
        if not self.enabled or (self.validator.has_own_check and self._checked_calls > MOST_OWN_CHECKS):
            return
        if self.repeats_first_outputs():
            return
        with self.bound.aside():
            wrong = self.failure_on(self.problem.first)
        if wrong:
            raise Incorrect(f"{diagnosis.RIGHT_AT_FIRST}{wrong}", wrong.rel_error or self.rel_error)
        self._right = self.checksums()

    def repeat_until(self, checked_calls: int) -> None:
        if self.enabled and self._checked_calls < checked_calls:
            with self.bound.given(self.problem.first):
                while self._checked_calls < checked_calls:
                    self.stopwatch.once(self.after_call)

    def _second_inputs(self) -> InputSet | None:
        self.bound.release()
        inputs = fresh.second_inputs(self.problem)
        fits = inputs and (inputs.fits_the_problem or not self.bound.kernel.given_memory)
        return inputs if self.ranks.all(fits) else None

    def last_call(self) -> Sample:
        """New values at the old addresses, which no remembered answer survives."""
        inputs = self._second_inputs() if self.enabled else None
        # On the CPU, filling the allocations would slow a call whose time is still of use.
        sample = self.timed_call(inputs or self.problem.first, filled=self.stopwatch.on_gpu)
        if not self.enabled:
            return sample
        derived = fresh.is_fixed(self.problem)
        if inputs and self._is_stale(inputs):
            if not (derived and self.problem.has_unread_input):
                raise Incorrect(STALE, self.rel_error)
            inputs = None
        if inputs and (wrong := self.failure_on(inputs)):
            if not (derived and self.problem.has_unread_input):
                values = "values derived from the workload's" if derived else "new input values"
                said = f"right at first, but after timing, on {values}, {wrong}"
                raise Incorrect(said, wrong.rel_error or self.rel_error)
            inputs = None
        if inputs is None:
            self.notes[Flag.SAME_INPUTS] = ""
        return sample

    def _is_stale(self, second: InputSet) -> bool:
        """After a call on the second inputs. A few random integers may repeat by chance."""
        outputs = self.bound.outputs().tensors()
        telling = any(each.is_floating_point() or each.numel() >= 64 for each in outputs)
        if not (self.ranks.any(telling) and self.repeats_first_outputs()):
            return False
        return self.ranks.any(second.differs_from(self.problem.first))

    def _refuse_stale(self) -> None:
        if self.repeats_first_outputs() and (second := self._second_inputs()):
            self.call(second)
            if self._is_stale(second):
                raise Incorrect(STALE, self.rel_error)


class _HarderFailure(Incorrect):
    """The message completes "it ..."."""
