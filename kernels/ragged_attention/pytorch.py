"""PyTorch's own ways to attend over a ragged batch. They may read the lengths outside the timing."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from slurmbench import Unsupported

sys.path.insert(0, str(Path(__file__).parent.parent / "attention"))
import pytorch as dense  # the file of that folder, not this one

Attention = Callable[..., Tensor]
Point = dict[str, Any]


def sdpa(
    point: Point, device: torch.device, backend: str, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor
) -> Attention:
    """One call for each sequence."""
    queries, keys = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    calls = {
        index: dense.sdpa(point | {"q_len": q_len, "seq_len": seq_len}, device, backend)
        for index, (q_len, seq_len) in enumerate(zip(queries, keys, strict=True))
        if q_len
    }

    def sequences(tensor: Tensor, lengths: list[int]) -> list[Tensor]:
        """With the spare rows as a last part."""
        return list(tensor[None].transpose(1, 2).split([*lengths, len(tensor) - sum(lengths)], 2))

    def attention(q: Tensor, k: Tensor, v: Tensor, *_: Tensor) -> Tensor:
        qs, ks, vs = sequences(q, queries), sequences(k, keys), sequences(v, keys)
        return torch.cat([call(qs[i], ks[i], vs[i])[0].transpose(0, 1) for i, call in calls.items()])

    return attention


class _SpareRows(torch.autograd.Function):
    """Zeroes the gradient of the spare rows, which the fused kernel leaves unwritten. It copies nothing."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, used: int) -> Tensor:
        ctx.used = used
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient[ctx.used :] = 0
        return gradient, None


def varlen(point: Point, device: torch.device, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor) -> Attention:
    """FlashAttention-2, which is what torch.nn.attention.varlen and nested tensors call.

    cuDNN's operator for ragged batches is left out: in torch 2.11 its backward pass gives NaN.
    """
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        raise Unsupported("needs a GPU of sm_80 or later")
    if point["dtype"] == "float32" or point["head_dim"] % 8 or point["head_dim"] > 256:
        raise Unsupported("needs float16 or bfloat16, and a head_dim that is a multiple of 8, up to 256")
    longest, used = (int(cu_seqlens_q.diff().max()), int(cu_seqlens_k.diff().max())), int(cu_seqlens_k[-1])
    options = {"dropout_p": 0.0, "return_debug_mask": False, "is_causal": point["mask"] == "causal"}
    options["scale"] = point["scale"]
    if point["mask"] == "local":
        options |= dict.fromkeys(["window_size_left", "window_size_right"], point["window"] - 1)

    def attention(q: Tensor, k: Tensor, v: Tensor, *starts: Tensor) -> Any:
        k, v = (_SpareRows.apply(each, used) for each in (k, v))  # type: ignore[no-untyped-call]
        return torch.ops.aten._flash_attention_forward(q, k, v, *starts, *longest, **options)[0]

    return attention
