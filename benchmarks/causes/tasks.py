"""The small problems that the pairs of kernels solve. Each variant picks one by overriding `task`."""

from __future__ import annotations

from typing import Any

import torch

AXES = {"task": "double", "n": 4096}
STEPS, SINES, BINS = 128, 16, 32  # as in kernels.cuh


def inputs(point: dict[str, Any], device: torch.device) -> torch.Tensor:
    n = point["n"]
    if point["task"] == "product":
        return torch.randn(n, n, device=device).half()
    return torch.rand(n, n, device=device)


def reference(point: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    match point["task"]:
        case "transpose":
            return x.T.contiguous()
        case "centre":
            return x - x.mean(dim=1, keepdim=True)
        case "series":  # v = 0.9 v + x, STEPS times from v = x
            return x * ((1 - 0.9 ** (STEPS + 1)) / 0.1)
        case "sines":
            for _ in range(SINES):
                x = x.sin()
            return x
        case "bins":
            return x.reshape(-1, BINS).sum(dim=0)
        case "product":
            return x @ x
    return 2 * x


def flops(point: dict[str, Any]) -> int:
    n: int = point["n"]
    return n * n * {"product": 2 * n, "series": 2 * STEPS}.get(point["task"], 1)
