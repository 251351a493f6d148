"""PyTorch's own attention, as the peers of our kernels. Masks are built once, outside the timing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from slurmbench import Unsupported

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
Point = dict[str, Any]


def _sees(point: Point, query: Tensor, key: Tensor) -> Tensor:
    return key <= query if point["mask"] == "causal" else (query - key).abs() < point["window"]


def _bias(point: Point, device: torch.device) -> Tensor:
    """0 where a query sees a key, and minus infinity elsewhere."""
    n = point["seq_len"]
    index = torch.arange(n, dtype=torch.int32, device=device)
    # Rows padded to a multiple of 8, or SDPA's fused back ends would copy it on every call.
    bias = torch.zeros(n, n + -n % 8, dtype=getattr(torch, point["dtype"]), device=device)[:, :n]
    return bias.masked_fill_(~_sees(point, index[:, None], index), -torch.inf)


def eager(point: Point, device: torch.device) -> Attention:
    """The scale and the mask ride on the first product, so the scores get no pass of their own."""
    masked, scale = point["mask"] != "none", point["head_dim"] ** -0.5
    bias = (
        _bias(point, device)
        if masked
        else torch.zeros((), dtype=getattr(torch, point["dtype"]), device=device)
    )

    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = torch.baddbmm(bias, q.flatten(0, 1), k.flatten(0, 1).mT, beta=int(masked), alpha=scale)
        return torch.bmm(scores.softmax(-1), v.flatten(0, 1)).view_as(q)

    return attention


def sdpa(point: Point, device: torch.device, backend: str) -> Attention:
    cuda = torch.backends.cuda
    switches = {
        "math": cuda.enable_math_sdp,
        "efficient": cuda.enable_mem_efficient_sdp,
        "flash": cuda.enable_flash_sdp,
        "cudnn": cuda.enable_cudnn_sdp,
    }
    if backend not in ("auto", *switches):
        raise ValueError(f"backend is one of auto, {', '.join(switches)}; not '{backend}'")
    for name, enable in switches.items() if backend != "auto" else ():
        enable(name == backend)  # slurmbench keeps such switches to the variant that set them
    bias = _bias(point, device) if point["mask"] == "local" else None
    causal = point["mask"] == "causal"

    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        try:
            return scaled_dot_product_attention(q, k, v, attn_mask=bias, is_causal=causal)
        except RuntimeError as error:
            if "No available kernel" not in str(error) and "No viable backend" not in str(error):
                raise
        shape = f"{point['dtype']}, head_dim {point['head_dim']} and mask {point['mask']}"
        raise Unsupported(f"SDPA's {backend} back end does not take {shape} on this device")

    return attention


def flex(point: Point, device: torch.device) -> Attention:
    if device.type != "cuda" or torch.__version__ < "2.5":
        raise Unsupported("FlexAttention needs a GPU and torch 2.5 or later")
    if point["head_dim"] not in (16, 32, 64, 128, 256):
        raise Unsupported(
            f"FlexAttention needs a head_dim of 16, 32, 64, 128 or 256, not {point['head_dim']}"
        )
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    n, blocks = point["seq_len"], None
    if point["mask"] != "none":
        blocks = create_block_mask(
            lambda _b, _h, query, key: _sees(point, query, key), None, None, n, n, device
        )
    # Each shape is compiled anew. Past its limit of eight, dynamo would fall back to eager mode unasked.
    torch._dynamo.config.cache_size_limit = torch._dynamo.config.accumulated_cache_size_limit = 2**20
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    return lambda q, k, v: compiled(q, k, v, block_mask=blocks)
