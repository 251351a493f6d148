"""The shapes and types of a problem's tensors, for the side that has no torch."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

POISON = 0xFF  # the bytes of an output before it is written. All ones is a NaN in every floating type


@dataclass(frozen=True)
class Spec:
    shape: tuple[int, ...]
    dtype: str  # torch's name for it, such as float16
    strides: tuple[int, ...] | None = None  # in elements; None if contiguous
    number: bool = False  # a plain Python number, for which a tensor of no dimensions stands
    offset: int = field(default=0, compare=False)  # in elements, from the last aligned address before it

    @property
    def all_strides(self) -> tuple[int, ...]:
        return self.strides or tuple(math.prod(self.shape[dim + 1 :]) for dim in range(len(self.shape)))

    def contiguous(self) -> Spec:
        return replace(self, strides=None, offset=0)

    def dense(self) -> Spec:
        """The layout that torch.empty_like gives: no gaps, and the dimensions in the same order in memory."""
        old = self.all_strides
        # A dimension that is broadcast, or has one element, says nothing of the order and keeps its place.
        places = [dim for dim, size in enumerate(self.shape) if size > 1 and old[dim]]
        moved = dict(zip(places, sorted(places, key=lambda dim: -old[dim]), strict=True))
        order = [moved.get(dim, dim) for dim in range(len(old))]
        if order == sorted(order):
            return self.contiguous()
        new = {dim: math.prod(self.shape[each] for each in order[at + 1 :]) for at, dim in enumerate(order)}
        return replace(self, strides=tuple(new[dim] for dim in sorted(new)), offset=0)


@dataclass(frozen=True)
class Types:
    """What C++ needs to know of a problem in order to name its tensors."""

    inputs: tuple[str, ...]
    numbers: tuple[int, ...]  # which of the inputs are plain numbers
    outputs: tuple[str, ...]
