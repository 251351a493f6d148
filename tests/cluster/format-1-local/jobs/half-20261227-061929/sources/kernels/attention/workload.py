"""Scaled dot-product attention over [batch, heads, seq_len, head_dim] tensors.

torch is imported inside the functions, so that `submit` reads the axes without waiting for it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor, device

Point = dict[str, Any]

# A type is a required axis, a value is a default, a list gives the choices with the default
# first, and None is an optional whole number.
AXES = {
    "seq_len": int,
    "head_dim": int,
    "batch": 1,
    "heads": 1,
    "dtype": ["float32", "float16", "bfloat16"],
    "mask": ["none", "causal", "local"],
    "window": None,
}

CHUNK_SCORES = 2**25  # 256 MiB of float64 scores at a time
# On Q and on K. Many logits then pass 89, where exp overflows float32, while the unscaled
# products still fit in float16 at head_dim 4096.
LARGE_LOGIT_SCALE = 8


def validate(point: Point) -> None:
    for axis in ("seq_len", "head_dim", "batch", "heads", "window"):
        if point[axis] is not None and point[axis] < 1:
            raise ValueError(f"{axis} must be at least 1")
    if point["mask"] == "local" and point["window"] is None:
        raise ValueError("mask 'local' needs a window")


def inputs(point: Point, device: device) -> tuple[Tensor, ...]:
    import torch

    shape = (point["batch"], point["heads"], point["seq_len"], point["head_dim"])
    # Drawn in float32 and then rounded, so that every dtype sees the same values.
    return tuple(torch.randn(shape, device=device).to(getattr(torch, point["dtype"])) for _ in "qkv")


def stress(point: Point, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    """Inputs on which a softmax without the running maximum overflows."""
    return q * LARGE_LOGIT_SCALE, k * LARGE_LOGIT_SCALE, v


def reference(point: Point, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    import torch

    n, shape = point["seq_len"], q.shape
    behind, ahead = _band(point)
    q, k, v = (tensor.flatten(0, 1) for tensor in (q, k, v))
    out = torch.empty_like(q)
    rows = max(1, min(n, CHUNK_SCORES // n))
    heads = max(1, CHUNK_SCORES // (rows * n))
    index = torch.arange(n, device=q.device)
    for row in range(0, n, rows):
        queries = slice(row, row + rows)
        keys = slice(max(0, row - behind), row + rows + ahead)
        offset = index[None, keys] - index[queries, None]
        hidden = (offset < -behind) | (offset > ahead)
        for head in range(0, len(q), heads):
            group = slice(head, head + heads)
            scores = (q[group, queries] * point["head_dim"] ** -0.5) @ k[group, keys].mT
            if point["mask"] != "none":
                scores.masked_fill_(hidden, -torch.inf)
            out[group, queries] = scores.softmax(-1) @ v[group, keys]
    return out.view(shape)


def flops(point: Point) -> int:
    """Two products over the visible pairs; the softmax is not counted."""
    n: int = point["seq_len"]
    pairs = n + sum(reach * n - reach * (reach + 1) // 2 for reach in _band(point))
    return int(4 * point["batch"] * point["heads"] * pairs * point["head_dim"])


def _band(point: Point) -> tuple[int, int]:
    """How many keys behind and ahead of itself a query sees."""
    everything = point["seq_len"] - 1
    if point["mask"] == "local":
        reach = min(point["window"] - 1, everything)
        return reach, reach
    return everything, 0 if point["mask"] == "causal" else everything
