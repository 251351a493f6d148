"""A problem's inputs and references, shared by the cases that solve it."""

from __future__ import annotations

import random
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy
import torch
from torch import Tensor

from slurmbench._measure.memory import Buffer, Spec, as_bytes, spec
from slurmbench._model.plan import Values

Tensors = tuple[Tensor, ...]
_SEED_STRIDE = 1_000_003


def _tensors(value: Any) -> Tensors:
    return tuple(map(torch.as_tensor, value if isinstance(value, tuple | list) else [value]))


@dataclass
class Draw:
    """One set of input values. No kernel ever sees these tensors, only copies."""

    problem: Problem
    inputs: Tensors

    @cached_property
    def references(self) -> Tensors:
        precise = (
            each.to(torch.float64 if each.is_floating_point() else each.dtype, copy=True)
            for each in self.inputs
        )
        return _tensors(self.problem.workload.reference(dict(self.problem.values), *precise))


class Problem:
    def __init__(self, workload: ModuleType, values: Values, seed: int, home: torch.device) -> None:
        self.workload, self.values, self.seed, self.home = workload, values, seed, home
        self._stages: dict[tuple[torch.device, str], Stage] = {}

    def draw(self, number: int) -> Draw:
        seed = (self.seed + number * _SEED_STRIDE) % 2**32
        torch.manual_seed(seed)
        numpy.random.seed(seed)
        random.seed(seed)
        made = _tensors(self.workload.inputs(dict(self.values), self.home))
        return Draw(self, tuple(each.detach().to(self.home).contiguous() for each in made))

    @cached_property
    def first(self) -> Draw:
        return self.draw(0)

    @cached_property
    def second(self) -> Draw:
        return self.draw(1)

    def stress(self) -> Draw | None:
        if not hasattr(self.workload, "stress"):
            return None
        made = self.workload.stress(dict(self.values), *(each.clone() for each in self.first.inputs))
        return Draw(self, tuple(each.contiguous() for each in _tensors(made)))

    @cached_property
    def input_specs(self) -> list[Spec]:
        return [spec(each) for each in self.first.inputs]

    @cached_property
    def output_specs(self) -> list[Spec]:
        """Floating outputs take the type of the first floating input."""
        floating = next(
            (each.dtype for each in self.input_specs if each.dtype.is_floating_point), torch.float32
        )
        return [
            Spec(tuple(each.shape), floating if each.is_floating_point() else each.dtype)
            for each in self.first.references
        ]

    def declared(self, name: str) -> float | None:
        """The workload's `flops` or `bytes`, if it has that function."""
        return (
            float(getattr(self.workload, name)(dict(self.values))) if hasattr(self.workload, name) else None
        )

    def stage(self, device: torch.device, unified: bool) -> Stage:
        source = "unified" if unified else "torch"
        if (device, source) not in self._stages:
            self._stages[device, source] = Stage([Buffer(each, device, source) for each in self.input_specs])
        return self._stages[device, source]


class Stage:
    """The tensors that kernels are given. They keep their addresses while their values change."""

    def __init__(self, buffers: list[Buffer]) -> None:
        self.buffers = buffers
        self.tensors = tuple(buffer.tensor for buffer in buffers)

    def load(self, draw: Draw) -> None:
        if [spec(each) for each in draw.inputs] != [spec(each) for each in self.tensors]:
            raise ValueError("the workload gave inputs of another shape or type for the same point")
        for tensor, values in zip(self.tensors, draw.inputs, strict=True):
            tensor.data.copy_(values)  # leaves the version counter, which would tell a cache to refill

    def changed(self, draw: Draw) -> int | None:
        """The index of an input that no longer holds what was loaded."""
        for index, (buffer, values) in enumerate(zip(self.buffers, draw.inputs, strict=True)):
            if not torch.equal(buffer.bytes, as_bytes(values).to(buffer.bytes.device)):
                return index
        return None
