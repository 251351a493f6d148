"""The table of harder inputs. Each shows a kind of fault that a workload's ordinary inputs hide."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from slurmbench._model.errors import WorkloadError
from slurmbench._model.status import Direction
from slurmbench._workload import spikes
from slurmbench._workload.input_set import InputSet
from slurmbench._workload.interface import as_tuple
from slurmbench._workload.problem import Problem
from slurmbench._workload.tensors import copied, in_arithmetic_type, is_inexact, less_neutral
from slurmbench._workload.traits import Traits, traits_of

LARGE = 8.0  # the spread of larger inputs
SMALL = 2.0**-9  # the spread of smaller inputs, whose variance is about that of a norm's epsilon
SHIFT = 192.0  # exp of this overflows float32, and exp of minus this underflows, with room for that spread
FAR_MEAN, FAR_SPREAD = 100.0, 0.01
BEYOND_FLOAT16 = 2.0**16  # a spread at which a third of the values are too large for float16
GRADIENT_SCALE = 2.0**30  # gradients are linear in the incoming ones, so this changes only their exponents
BLOCK_SCALES = (1, 1 / 2, 1, 1 / 4, 1 / 8, 1 / 2, 1 / 4, 1 / 8)
MOST_MAIN_INPUTS = 3

Change = Callable[[Tensor, Traits], Tensor]


@dataclass(frozen=True)
class Harder:
    about: str  # completes "on ..."
    make: Callable[[], InputSet]
    gross: bool = True  # only a gross error counts, since right kernels lose digits on these values too
    values: bool = True  # whether they are judged, or only need to be finite where the reference's are
    gradients: bool = True  # whether they are judged
    beyond: bool = False  # the values lie outside the range that the workload draws from
    shifted: bool = False  # by far more than their spread
    far: bool = False  # a kernel that fails on these is only fragile
    own: bool = False  # the workload gave them
    finite: bool = False  # the outputs must be finite even where the reference's are not


def harder_inputs(problem: Problem, *, short_type: bool, imprecise: bool = False) -> Iterator[Harder]:
    """The most telling come first. A workload's `stress` and `edges` replace the rows of their kind.

    `imprecise` says that the kernel erred far more than the reference on the ordinary inputs.
    """
    table, has = problem.kept("the table", lambda: _Table(problem), sets=0), problem.code.has
    for stressed in _from_workload(problem, "stress") if has("stress") else ():
        yield Harder("large inputs", stressed, gradients=False, own=True, finite=True)
    yield from table.ordinary()
    if not has("stress"):  # before the spikes, or those would be blamed for a fault on any large value
        yield from table.larger()
        yield from table.shifted()
        yield from table.shifted_logits()
        yield from table.smaller()
    if not has("edges"):
        yield from table.spiked()
    elif short_type:  # a longer type's limit sees a lost term without help
        about = "inputs whose edges (first and last terms, a mask's border) decide the answer"
        for edged in _from_workload(problem, "edges"):
            yield Harder(about, edged, gradients=False, own=True)
    if imprecise and not short_type and problem.shortest_dtype == torch.float32:
        yield from table.beyond_float16()


def _from_workload(problem: Problem, name: str) -> list[Callable[[], InputSet]]:
    def made() -> list[InputSet]:
        copies = [copied(each) if isinstance(each, Tensor) else each for each in problem.first.inputs]
        with problem.running(name):
            given = getattr(problem.code.module, name)(dict(problem.point), *copies)
            several = name == "edges" or inspect.isgenerator(given)
            return [problem.like_first(as_tuple(each)) for each in (given if several else [given])]

    return [partial(lambda inputs: inputs, each) for each in problem.kept(name, made, sets=2)]


class _Table:
    """It changes only inputs that look like noise, and mostly the main ones, which are the largest."""

    def __init__(self, problem: Problem) -> None:
        self.problem, inputs = problem, problem.first.inputs
        self.traits = list(problem.first.traits)
        # KernelBench draws everything from [0, 1), on which a ReLU that does nothing is right.
        self.made_signed = [
            index
            for index, each in enumerate(self.traits)
            if problem.code.is_model and each.noise and 0 <= each.low < each.high <= 1
        ]
        for index in self.made_signed:
            self.traits[index] = traits_of(self._base(index))
        noise = [index for index, each in enumerate(self.traits) if each.noise]
        largest = max((inputs[index].numel() for index in noise), default=0)
        self.main = [index for index in noise if 4 * inputs[index].numel() >= largest][:MOST_MAIN_INPUTS]
        self.signed = [index for index in noise if self.traits[index].signed]
        self.other_signed = [index for index in self.signed[1:] if index in self.main]
        self.table_ends = {index: spikes.table_ends(inputs[index].shape, inputs) for index in self.main}

    def _base(self, index: int) -> Tensor:
        tensor: Tensor = self.problem.first.inputs[index]
        return 2 * tensor - 1 if index in self.made_signed else tensor

    def _row(self, about: str, changes: dict[int, Change], name: str = "", **kind: bool) -> Harder:
        def make() -> InputSet:
            values = list(self.problem.first.inputs)
            for index in {*changes, *self.made_signed}:
                values[index] = self._base(index)
                if index in changes:
                    values[index] = _in_range(
                        changes[index](values[index], self.traits[index]), values[index]
                    )
            return self.problem.like_first(values)

        return Harder(about, lambda: self.problem.kept(name or about, make), **kind)

    def ordinary(self) -> Iterator[Harder]:
        """Inputs that are no harder to compute with, only less special."""
        problem = self.problem
        if self.made_signed:
            yield self._row("inputs of both signs", {}, gross=False)
        if neutral := [
            index
            for index, each in enumerate(problem.first.inputs)
            if index not in problem.updates and _is_neutral(each, self.traits[index])
        ]:
            names = " and ".join(map(problem.code.name, neutral))
            about = f"values of {names} that are not all ones or zeros"
            yield self._row(about, dict.fromkeys(neutral, lambda tensor, _: less_neutral(tensor)))
        if problem.direction is not Direction.FORWARD:
            about = "incoming gradients that have a mean and follow the outputs"
            yield Harder(about, lambda: problem.kept(about, partial(_following_outputs, problem)))

    def spiked(self) -> Iterator[Harder]:
        problem = self.problem
        results = [math.prod(each.shape) for each in problem.output_specs]
        in_range = problem.code.has("stress")  # which says how large the values may be
        for index in self.main:
            shape, name = problem.input_specs[index].shape, problem.code.name(index)
            terms = int(max(*shape, math.prod(shape) / max(1, min(results, default=math.inf))))
            sets = [(f"the ends of {name}'s axes", places) for places in spikes.axis_ends(shape)]
            if self.table_ends[index]:
                sets.append((f"the places in {name} where the index tables end", self.table_ends[index]))
            for number, (where, places) in enumerate(sets):
                about = f"inputs with spikes at {where}, as if it missed a first or last term"
                change = partial(spikes.with_spikes, places=places, terms=terms, in_range=in_range)
                yield self._row(about, {index: change}, name=f"spikes {index} {number}")
        if self.main:
            yield self._row("inputs whose rows and blocks differ in size", dict.fromkeys(self.main, _uneven))

    def larger(self) -> Iterator[Harder]:
        for lead in self.signed[:1]:
            others: dict[int, Change] = dict.fromkeys(
                self.other_signed, lambda tensor, _: in_arithmetic_type(tensor) * LARGE
            )
            yield self._row("larger inputs", {lead: _spread(LARGE)} | others, beyond=True)

    def beyond_float16(self) -> Iterator[Harder]:
        """A float32 kernel with one step in float16 may err too little to show, but it has lost range."""
        problem = self.problem
        about = "too large for float16 (if a step in float16 is intended, give the variant a `tolerance`)"
        for lead in () if problem.code.has("stress") else self.signed[:1]:
            yield self._row(f"inputs {about}", {lead: _spread(BEYOND_FLOAT16)}, beyond=True, gradients=False)
        if problem.direction is not Direction.FORWARD:
            yield Harder(f"incoming gradients {about}", partial(_with_scaled_gradients, problem))

    def shifted(self) -> Iterator[Harder]:
        if not self.signed:
            return
        lead, others = self.signed[0], self.other_signed
        shifted = partial(self._row, beyond=True, shifted=True, gradients=False)
        name = self.problem.code.name(lead)
        yield shifted(f"very negative values of {name}", {lead: _spread(LARGE, -SHIFT)})
        yield shifted(f"very positive values of {name}", {lead: _spread(LARGE, SHIFT)})
        if self.problem.first.inputs[lead].ndim > 1:  # as padding gives. Conventions differ on what comes out
            zeroed = [index for index in (lead, *others) if self.problem.first.inputs[index].ndim > 1]
            about = f"a row of zeros in {' and '.join(map(self.problem.code.name, zeroed))}"
            yield shifted(about, dict.fromkeys(zeroed, _with_zero_row), values=False)
        if others:  # their products, such as attention's logits, are then all very negative
            changes = {lead: _spread(1, LARGE)} | dict.fromkeys(others, _spread(1, -LARGE))
            yield shifted("inputs that are shifted in opposite directions", changes)
        spread = max(FAR_SPREAD, 2 * FAR_MEAN * torch.finfo(self.problem.first.inputs[lead].dtype).eps)
        about = f"inputs with a mean of {FAR_MEAN:g} and a spread of {spread:.2g}"
        yield shifted(about, dict.fromkeys([lead, *others], _spread(spread, FAR_MEAN)), far=True)

    def shifted_logits(self) -> Iterator[Harder]:
        """`shifted` moves only the first signed input, but a softmax may be over another."""
        problem = self.problem
        for index in problem.ranks.common(self.signed[1:MOST_MAIN_INPUTS], key=int):
            if problem.kept(f"input {index} holds logits", partial(_holds_logits, problem, index), sets=0):
                about, changes = f"very negative values of {problem.code.name(index)}", _spread(LARGE, -SHIFT)
                yield self._row(about, {index: changes}, beyond=True, shifted=True, gradients=False)

    def smaller(self) -> Iterator[Harder]:
        if signed := [*self.signed[:1], *self.other_signed]:
            about = f"inputs with a spread of {SMALL:.1g}, as if its epsilon were not the reference's"
            yield self._row(about, dict.fromkeys(signed, _shrunk), beyond=True, gradients=False, far=True)


def _spread(spread: float, mean: float = 0) -> Change:
    """Without a mean, it never makes values smaller."""

    def change(tensor: Tensor, traits: Traits) -> Tensor:
        scale = spread / traits.rms if mean else max(LARGE, spread / traits.rms)
        return (in_arithmetic_type(tensor) * scale).add_(mean)

    return change


def _shrunk(tensor: Tensor, traits: Traits) -> Tensor:
    return in_arithmetic_type(tensor) * min(1.0, SMALL / traits.rms)


def _in_range(values: Tensor, model: Tensor) -> Tensor:
    """8-bit floats have no infinity to overflow to."""
    largest = torch.finfo(model.dtype).max
    return values.clamp_(-largest, largest) if model.dtype.itemsize == 1 else values


def _uneven(tensor: Tensor, _: Traits) -> Tensor:
    """Neighbouring rows, and the blocks within a row, shrink by different powers of two."""
    wide, width = in_arithmetic_type(tensor), tensor.shape[-1]
    sizes = [(block + 1) * width // 8 - block * width // 8 for block in range(8)]
    made = torch.cat(
        [part * scale for part, scale in zip(wide.split(sizes, -1), BLOCK_SCALES, strict=True)], -1
    )
    rows = made.view(-1, width) if made.is_contiguous() else made.reshape(-1, width)
    rows[1::3] /= 2
    rows[2::3] /= 4
    return rows.view(tensor.shape)


def _with_zero_row(tensor: Tensor, _: Traits) -> Tensor:
    made = in_arithmetic_type(tensor).clone()
    made[(0,) * (tensor.ndim - 1)] = 0
    return made


def _is_neutral(value: object, traits: Traits) -> bool:
    """Whether it is a scale or a vector of weights that still has its initial ones or zeros."""
    if not isinstance(value, Tensor) or not value.is_floating_point() or not value.numel():
        return False
    return value.numel() == max(value.shape, default=1) and traits.low == traits.high in (0, 1)


def _holds_logits(problem: Problem, index: int) -> bool:
    """Whether the first output stays as it is when a constant is added to this input."""
    values, same = list(problem.first.inputs), False
    with contextlib.suppress(WorkloadError, torch.cuda.OutOfMemoryError):
        values[index] = values[index].double() + 1
        before, after = problem.first.glimpses[0], InputSet(problem, tuple(values)).glimpses[0]
        same = before.shape == after.shape and torch.allclose(before, after, rtol=1e-3, atol=0)
    return problem.ranks.all(same)


def _with_scaled_gradients(problem: Problem) -> InputSet:
    scaled = [each * GRADIENT_SCALE if is_inexact(each) else each for each in problem.output_gradients]
    return InputSet(problem, problem.first.inputs, scaled)


def _following_outputs(problem: Problem) -> InputSet:
    """A norm's backward pass has terms that all but vanish for random incoming gradients."""
    gradients = []
    for gradient, output in zip(problem.output_gradients, problem.first.expected.outputs, strict=True):
        if is_inexact(output) and gradient.dtype.itemsize > 1:
            direction = (output / (traits_of(output).rms or 1)).nan_to_num(0, 0, 0).to(gradient.dtype)
            gradient = (gradient + (direction + 1) / 2).contiguous()
        gradients.append(gradient)
    return InputSet(problem, problem.first.inputs, gradients)
