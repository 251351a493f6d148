"""Scaled dot-product attention. Q is [batch, heads, q_len, head_dim]; K and V have kv_heads and seq_len.

torch is imported inside the functions, so that `submit` reads the axes without waiting for it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor, device

Point = dict[str, Any]

# A type is a required axis, a value is a default, a list gives the choices with the default
# first, None is an optional whole number, and `float | None` is any optional number.
AXES = {
    "seq_len": int,
    "head_dim": int,
    "batch": 1,
    "heads": 1,
    "dtype": ["float32", "float16", "bfloat16"],
    "mask": ["none", "causal", "local"],
    "window": None,
    "kv_heads": None,  # by default `heads`; with fewer, each serves a group of query heads
    "q_len": None,  # by default `seq_len`; the queries are the last positions, so 1 is decoding
    "values": ["normal", "peaked", "rising"],
    "layout": ["bhsd", "bshd", "packed"],  # it changes the strides, and neither the shapes nor the values
    "scale": float | None,  # of Q K^T; by default head_dim ** -0.5
}

CHUNK_SCORES = 2**25  # 256 MiB of float64 scores at a time
# On Q and on K. Many logits then pass 89, where exp overflows float32, while the unscaled
# products still fit in float16 at head_dim 4096.
LARGE_LOGIT_SCALE = 8
NEGATIVE_LOGIT = -200  # with a spread of 16 they stay under -104, where exp underflows float32
PEAKED_SPREAD, PEAKED_KEYS = 3, 4  # the logits' standard deviation, and the keys that stand out
RISE = 256  # of the logits, from the first key to the last
MOST_FLOAT16_GAIN = 32  # with more, the largest values of `stress` would overflow


def validate(point: Point) -> None:
    for axis in ("seq_len", "head_dim", "batch", "heads", "window", "kv_heads", "q_len"):
        if point[axis] is not None and point[axis] < 1:
            raise ValueError(f"{axis} must be at least 1")
    if point["scale"] is not None and point["scale"] <= 0:
        raise ValueError("scale must be positive")
    if point["mask"] == "local" and point["window"] is None:
        raise ValueError("mask 'local' needs a window")
    if point["heads"] % (point["kv_heads"] or 1):
        raise ValueError("kv_heads must divide heads")
    if _q_len(point) > point["seq_len"]:
        raise ValueError("q_len cannot be over seq_len")


def cautions(points: list[Point]) -> Iterator[str]:
    if any(point["window"] for point in points) and all(point["mask"] != "local" for point in points):
        yield "window does nothing without `mask: local`"


def inputs(point: Point, device: device) -> tuple[Tensor, ...]:
    import torch

    batch, n, d = point["batch"], point["seq_len"], point["head_dim"]
    q = torch.randn(batch, point["heads"], _q_len(point), d, device=device)
    k, v = (torch.randn(batch, point["kv_heads"] or point["heads"], n, d, device=device) for _ in "kv")
    if point["values"] == "peaked":
        q *= PEAKED_SPREAD
        boost = torch.zeros(n, device=device)
        # Enough for each of them to outweigh the sum of all the ordinary keys.
        boost[:: math.ceil(n / PEAKED_KEYS)] = math.log(n) + PEAKED_SPREAD**2 / 2 + 1
        _add_to_logits(q, k, boost)
    elif point["values"] == "rising":
        _add_to_logits(q, k, torch.linspace(-RISE / 2, RISE / 2, n, device=device))
    if point["values"] != "normal":
        q, k = q * _gain(point), k * _gain(point)
    # Drawn in float32 and then rounded, so that every dtype sees the same values.
    return _laid_out(point["layout"], *(tensor.to(getattr(torch, point["dtype"])) for tensor in (q, k, v)))


def _laid_out(layout: str, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    if layout == "bhsd":
        return q, k, v
    if layout == "bshd":
        return tuple(each.transpose(1, 2).contiguous().transpose(1, 2) for each in (q, k, v))
    # One projection gives each token its heads of Q, then of K, then of V. Q is the last q_len tokens'.
    (batch, kv_heads, n, d), heads = k.shape, q.shape[1]
    projected = k.new_zeros(batch, n, heads + 2 * kv_heads, d).transpose(1, 2)
    all_queries, keys, values = projected.split([heads, kv_heads, kv_heads], 1)
    return all_queries[:, :, n - q.shape[2] :].copy_(q), keys.copy_(k), values.copy_(v)


def _add_to_logits(q: Tensor, k: Tensor, by_key: Tensor | float) -> None:
    """Adds a number to each key's logits under the default scale. It overwrites the first feature."""
    q[..., 0], k[..., 0] = q.shape[-1] ** 0.5, by_key


def _gain(point: Point) -> float:
    """Q and K times this have the logits under the point's scale that they had under the default one."""
    gain = math.sqrt(point["head_dim"] ** -0.5 / _scale(point))
    return min(gain, MOST_FLOAT16_GAIN) if point["dtype"] == "float16" else gain


def output_dtypes(point: Point) -> str:
    return str(point["dtype"])


def stress(point: Point, q: Tensor, k: Tensor, v: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Logits so large that a softmax without the running maximum overflows.

    For every other query they are all so negative that a maximum which starts at 0 leaves nothing.
    """
    gain = _gain(point)
    if point["values"] != "normal":  # `inputs` has applied the gain to those
        q, k = q / gain, k / gain
    # Values that are large already are scaled less, so that their products still fit in float16.
    q, k = (x * max(1, LARGE_LOGIT_SCALE / _power_of_two(float(x.float().std(correction=0)))) for x in (q, k))
    # With a mean, an answer of zeros is far worse than one that rounding has given to another key.
    d, v = q.shape[-1], v + 3 * v.float().std(correction=0).to(v.dtype)
    k[..., 0] = LARGE_LOGIT_SCALE
    for first_negative in (1, 0) if q.numel() == d else (1,):  # a single query must take both turns
        queries = q.reshape(-1, d).clone()
        queries[first_negative::2] /= 4
        queries[first_negative::2, 0] = NEGATIVE_LOGIT * d**0.5 / LARGE_LOGIT_SCALE
        yield queries.view(q.shape) * gain, k * gain, v


def _power_of_two(size: float) -> float:
    return float(2 ** round(math.log2(size))) if size > 2 else 1


def edges(point: Point, q: Tensor, k: Tensor, v: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each query attends to the first key that it may see, and in a second set to the last.

    It would attend as much to the hidden key beside that one, and more to a key of zeros that pads a tile.
    """
    import torch

    n, d = point["seq_len"], point["head_dim"]
    behind, ahead = _band(point)
    signs = torch.where(k < 0, -1.0, 1.0).to(k.dtype)
    position = torch.arange(n - _q_len(point), n, device=q.device)
    lead = math.log(n) + 4  # of the chosen key's logit over a typical one
    for border, outward in ((position - behind, -1), (position + ahead, 1)):
        border = border.clamp(0, n - 1)
        hidden = border + outward
        aim = signs[:, :, border] + signs[:, :, hidden % n] * ((hidden >= 0) & (hidden < n))[:, None]
        aimed, keys = aim.repeat_interleave(q.shape[1] // k.shape[1], 1) * (lead / d**0.5), signs.clone()
        _add_to_logits(aimed, keys, -lead - 2)
        yield aimed * _gain(point), keys * _gain(point), v


def reference(point: Point, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    import torch
    from torch.utils.checkpoint import checkpoint

    n, first, shape = point["seq_len"], point["seq_len"] - q.shape[2], q.shape
    behind, ahead = _band(point)
    k, v = k.flatten(0, 1), v.flatten(0, 1)
    q = q.reshape(len(k), -1, *shape[2:])  # the query heads, grouped by the head of K that they share
    index = torch.arange(n, device=q.device)

    def attend(q: Tensor, k: Tensor, v: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
        scores = ((q * _scale(point)).flatten(1, 2) @ k.mT).unflatten(1, q.shape[1:3])
        if point["mask"] != "none":
            offset = keys - queries[:, None]
            scores = scores.masked_fill((offset < -behind) | (offset > ahead), -torch.inf)
        return torch.bmm(scores.softmax(-1).flatten(1, 2), v).view(q.shape)

    rows = max(1, min(shape[2], CHUNK_SCORES // (q.shape[1] * n)))
    heads = max(1, CHUNK_SCORES // (q.shape[1] * rows * n))
    parts = []
    for some_q, some_k, some_v in zip(q.split(heads), k.split(heads), v.split(heads), strict=True):
        chunks = []
        for row, chunk in zip(range(first, n, rows), some_q.split(rows, 2), strict=True):
            keys = slice(max(0, row - behind), row + rows + ahead)
            given = chunk, some_k[:, keys], some_v[:, keys], index[row : row + rows], index[keys]
            # The backward pass computes a chunk's scores again, so they need not all be kept.
            again = torch.is_grad_enabled() and (heads < len(k) or rows < shape[2])
            chunks.append(checkpoint(attend, *given, use_reentrant=False) if again else attend(*given))
        parts.append(torch.cat(chunks, 2))
    return torch.cat(parts).view(shape)


def flops(point: Point) -> int:
    """Two products over the visible pairs; the softmax is not counted."""

    def seen(queries: int, reach: int) -> int:
        """By the queries nearest to an end of the sequence, among the keys towards that end."""
        near = min(queries, reach)
        return near * (near - 1) // 2 + (queries - near) * reach

    n, queries, (behind, ahead) = point["seq_len"], _q_len(point), _band(point)
    pairs = queries + seen(n, behind) - seen(n - queries, behind) + seen(queries, ahead)
    return int(4 * point["batch"] * point["heads"] * pairs * point["head_dim"])


def backward_flops(point: Point) -> float:
    """Five products, as FlashAttention counts them: the scores once more, and four for the gradients."""
    return 2.5 * flops(point)


def _scale(point: Point) -> float:
    return float(point["scale"] or point["head_dim"] ** -0.5)


def _q_len(point: Point) -> int:
    return int(point["q_len"] or point["seq_len"])


def _band(point: Point) -> tuple[int, int]:
    """How many keys behind and ahead of itself a query sees."""
    everything = point["seq_len"] - 1
    if point["mask"] == "local":
        reach = min(point["window"] - 1, everything)
        return reach, reach
    return everything, 0 if point["mask"] == "causal" else everything
