"""Finding the workload's point that matches the caller's tensors, by asking it for the inputs of points."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
from collections.abc import Sequence

import torch

from slurmbench._model.plan import Workload
from slurmbench._model.section import Values
from slurmbench._model.tensors import Spec
from slurmbench._workload.interface import Interface
from slurmbench._workload.tensors import spec_of

MOST_STEPS = 16  # of the search for a point


class Points:
    def __init__(self, code: Interface, workload: Workload) -> None:
        self.code, self.axes = code, workload.axes
        own = {name: axis for name, axis in workload.axes.items() if name not in workload.added_axes}
        self.sizes = [name for name, axis in own.items() if axis.type == "int"]
        self._specs: dict[str, list[Spec]] = {}

    def specs(self, point: Values) -> list[Spec]:
        """The layouts of a point's inputs. They are drawn on the meta device, if the workload can do that."""
        key = json.dumps(point, sort_keys=True)
        if key not in self._specs:
            try:
                inputs = self.code.inputs(point, torch.device("meta"))
            except Exception:
                inputs = self.code.inputs(
                    point, torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
                )
            self._specs[key] = [
                spec_of(each if isinstance(each, int | float | torch.Tensor) else torch.as_tensor(each))
                for each in inputs
            ]
        return self._specs[key]

    def fitted(self, point: Values, given: Sequence[Spec]) -> Values | None:
        """The point with its whole-number axes changed so that its inputs have the given shapes.

        A workload without such axes tells a kernel no size, so its point suits any shape.
        """
        if not self.sizes:
            return point
        wanted = _dimensions(given)
        # The closest first. A step may have to make things worse, as more heads do before kv_heads is set.
        waiting, seen = [(0, point)], [_dimensions(self.specs(point))]
        for _ in range(MOST_STEPS):
            if not waiting:
                break
            waiting.sort(key=lambda pair: pair[0])
            point = waiting.pop(0)[1]
            if not (wrong := _mismatches(_dimensions(self.specs(point)), wanted)):
                return point if self._is_valid(point) else None
            for axis, (have, want) in itertools.product(self.sizes, sorted(set(wrong))):
                for trial in (point | {axis: value} for value in _guesses(point[axis], have, want)):
                    # An axis that changes no shape, such as a window, must keep its value.
                    if len(found := self._dimensions_at(trial)) == len(wanted) and found not in seen:
                        seen.append(found)
                        waiting.append((len(_mismatches(found, wanted)), trial))
        return None

    def shows_in_shapes(self, axis: str, point: Values) -> bool:
        """Whether the axis changes the inputs' shapes.

        In a workload without whole-number axes a choice may do that, as a captured operation's `call` does.
        """
        value, own = point[axis], self._dimensions_at(point)
        if self.sizes:
            others = [2 * value] if axis in self.sizes and isinstance(value, int) else []
        else:
            others = self.axes[axis].choices or []
        return any(self._dimensions_at(point | {axis: other}) not in ([], own) for other in others)

    def shows_in_strides(self, axis: str, point: Values) -> bool:
        """Whether the axis chooses a layout: some other choice gives the same shapes and other strides."""
        own = self.specs(point)
        others = [point | {axis: other} for other in self.axes[axis].choices or []]
        return any(
            self._dimensions_at(other) == _dimensions(own)
            and strides_of(self.specs(other)) != strides_of(own)
            for other in others
        )

    def _dimensions_at(self, point: Values) -> list[int]:
        try:
            return _dimensions(self.specs(point))
        except Exception:  # a guess may be a point that makes no sense
            return []

    def _is_valid(self, point: Values) -> bool:
        with contextlib.suppress(ValueError):
            if self.code.has("validate"):
                self.code.module.validate(dict(point))
            return True
        return False


def _mismatches(found: list[int], wanted: list[int]) -> list[tuple[int, int]]:
    return [(have, want) for have, want in zip(found, wanted, strict=True) if have != want]


def _guesses(value: object, have: int, want: int) -> list[int]:
    """Values to try for an axis. A dimension may equal it, be in proportion to it, or be offset from it."""
    scaled = [value * want // have, value + want - have] if isinstance(value, int) and have else []
    return [each for each in dict.fromkeys([want, *scaled]) if each > 0]


def _dimensions(specs: Sequence[Spec]) -> list[int]:
    return [size for spec in specs for size in spec.shape]


def strides_of(specs: Sequence[Spec]) -> list[tuple[int, ...] | None]:
    return [spec.strides for spec in specs]


def distance(one: Sequence[Spec], other: Sequence[Spec]) -> float:
    """How far apart two sets of shapes are: each doubling of a dimension counts 1.

    It is infinite if they differ in their types or in their numbers of dimensions.
    """

    def kinds(specs: Sequence[Spec]) -> list[object]:
        return [spec.number or (spec.dtype, len(spec.shape)) for spec in specs]

    if kinds(one) != kinds(other):
        return math.inf
    pairs = zip(_dimensions(one), _dimensions(other), strict=True)
    return sum(abs(math.log2(max(a, 0.5) / max(b, 0.5))) for a, b in pairs)
