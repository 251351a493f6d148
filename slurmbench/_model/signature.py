"""The shapes and roles of a problem's tensors, as plain values that hold no tensor."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

from slurmbench._model.section import Values
from slurmbench._model.status import Direction
from slurmbench._model.tensors import Spec


@dataclass
class Shapes:
    """A kernel's `Signature` without the workload's code."""

    point: Values
    direction: Direction
    updates: list[int]
    input_specs: list[Spec]
    output_specs: list[Spec]
    gradients: list[int]
    numbers: dict[int, float]


def shape_fields(signature: object) -> dict[str, Any]:
    """A problem's values for the fields of Shapes."""
    return {field.name: getattr(signature, field.name) for field in fields(Shapes)}
