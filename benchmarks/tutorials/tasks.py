"""The problems that the tutorials' kernels solve. Each variant picks one by overriding `task`.

The input `a` has `m` rows of `n` values. `b` is the second operand, if the task has one.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

AXES = {"task": "product", "m": 2048, "n": 2048, "dtype": ["float32", "float16", "bfloat16"]}
POSITIONS = 1024  # the length of a sequence in the task "embed"


def inputs(point: dict[str, Any], device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    def randn(*shape: int) -> torch.Tensor:
        return torch.randn(*shape, device=device, dtype=getattr(torch, point["dtype"]))

    m, n = point["m"], point["n"]
    if point["task"] == "embed":
        return torch.randint(m, (m,), device=device, dtype=torch.int32), randn(m, n)
    rows = {"product": n, "layer_norm": 2}.get(point["task"], 1)
    return randn(m, n), randn(rows, n)


def reference(point: dict[str, Any], a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    match point["task"]:
        case "row_sums":
            return a.sum(dim=1)
        case "strided_sums":  # each of 1,024 blocks adds up every 1,024th row
            return a.view(-1, 1024, point["n"]).sum(dim=(0, 2))
        case "column_sums":
            return a.sum(dim=0)
        case "transpose":
            return a.T.contiguous()
        case "softmax":
            return a.softmax(dim=1)
        case "layer_norm":
            return F.layer_norm(a, (point["n"],), b[0], b[1])
        case "gelu":
            return F.gelu(a, approximate="tanh")
        case "embed":
            return b[a.long()] + b[:POSITIONS].repeat(len(a) // POSITIONS, 1)
    return a @ b


def flops(point: dict[str, Any]) -> int:
    values: int = point["m"] * point["n"]
    return 2 * values * point["n"] if point["task"] == "product" else values
