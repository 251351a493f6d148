"""A workload whose true time is known: spin.cu waits that long and copies one value."""

from typing import Any

import torch

AXES = {"microseconds": int}


def inputs(point: dict[str, Any], device: torch.device) -> torch.Tensor:
    return torch.randn(1, device=device)


def reference(point: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    return x
