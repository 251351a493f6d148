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


def _sizes(point: Point) -> tuple[int, int, int]:
    """The queries, the keys, and the query heads that share a head of K."""
    n = point["seq_len"]
    return point["q_len"] or n, n, point["heads"] // (point["kv_heads"] or point["heads"])


def _sees(point: Point, query: Tensor, key: Tensor) -> Tensor:
    queries, keys, _ = _sizes(point)
    position = query + (keys - queries)
    return key <= position if point["mask"] == "causal" else (position - key).abs() < point["window"]


def _is_masked(point: Point) -> bool:
    """The causal mask hides nothing from the last position."""
    return bool(point["mask"] == "local" or (point["mask"] == "causal" and _sizes(point)[0] > 1))


def _bias(point: Point, device: torch.device, copies: int = 1) -> Tensor:
    """0 where a query sees a key, and minus infinity elsewhere."""
    queries, n, _ = _sizes(point)
    index = torch.arange(n, dtype=torch.int32, device=device)
    # Rows padded to a multiple of 8, or SDPA's fused back ends would copy it on every call.
    bias = torch.zeros(copies * queries, n + -n % 8, dtype=getattr(torch, point["dtype"]), device=device)[
        :, :n
    ]
    return bias.masked_fill_(~_sees(point, index[:queries].repeat(copies)[:, None], index), -torch.inf)


def _options(point: Point) -> dict[str, Any]:
    """The keywords that SDPA and FlexAttention have in common."""
    if _sizes(point)[2] == 1:
        return {"scale": point["scale"]}
    if torch.__version__ < "2.5":
        raise Unsupported("kv_heads needs torch 2.5 or later")
    return {"scale": point["scale"], "enable_gqa": True}


def eager(point: Point, device: torch.device) -> Attention:
    """The scale and the mask ride on the first product, so the scores get no pass of their own."""
    masked, (queries, _, group) = _is_masked(point), _sizes(point)
    scale = point["scale"] or point["head_dim"] ** -0.5
    bias = (
        _bias(point, device, group)
        if masked
        else torch.zeros((), dtype=getattr(torch, point["dtype"]), device=device)
    )

    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        rows = q.reshape(-1, group * queries, q.shape[-1])  # a group's queries share one product with K
        scores = torch.baddbmm(bias, rows, k.flatten(0, 1).mT, beta=int(masked), alpha=scale)
        return torch.bmm(scores.softmax(-1), v.flatten(0, 1)).view(q.shape)

    return attention


def _sdpa_mask(point: Point, device: torch.device, backend: str) -> dict[str, Any]:
    queries, keys, _ = _sizes(point)
    if not _is_masked(point):
        return {}
    if point["mask"] == "causal" and queries == keys:
        return {"is_causal": True}  # it would take fewer queries to be the first positions
    if point["mask"] == "causal" and device.type == "cuda" and backend in ("auto", "flash", "efficient"):
        from torch.nn.attention.bias import causal_lower_right

        return {"attn_mask": causal_lower_right(queries, keys)}
    return {"attn_mask": _bias(point, device)}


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
    options = _sdpa_mask(point, device, backend) | _options(point)
    may_decline = backend not in ("auto", "math")

    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        nonlocal may_decline
        try:
            out = scaled_dot_product_attention(q, k, v, **options)
        except RuntimeError as error:
            # A fused back end declines a problem with a plain RuntimeError, in many wordings.
            if not may_decline or isinstance(error, torch.cuda.OutOfMemoryError):
                raise
            if q.is_cuda:
                torch.cuda.synchronize()  # raises if it was a fault on the GPU after all
            shape = f"{point['dtype']}, head_dim {point['head_dim']} and mask {point['mask']}"
            said = str(error).strip().partition("\n")[0]
            raise Unsupported(
                f"SDPA's {backend} back end does not take {shape} on this device ({said})"
            ) from None
        may_decline = False
        return out

    return attention


def flex(point: Point, device: torch.device) -> Attention:
    if device.type != "cuda" or torch.__version__ < "2.5":
        raise Unsupported("FlexAttention needs a GPU and torch 2.5 or later")
    if point["head_dim"] not in (16, 32, 64, 128, 256):
        raise Unsupported(
            f"FlexAttention needs a head_dim of 16, 32, 64, 128 or 256, not {point['head_dim']}"
        )
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    (queries, keys, _), blocks, options = _sizes(point), None, _options(point)
    if _is_masked(point):
        blocks = create_block_mask(
            lambda _b, _h, query, key: _sees(point, query, key), None, None, queries, keys, device
        )
    # Each shape is compiled anew. Past its limit of eight, dynamo would fall back to eager mode unasked.
    torch._dynamo.config.cache_size_limit = torch._dynamo.config.accumulated_cache_size_limit = 2**20
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    return lambda q, k, v: compiled(q, k, v, block_mask=blocks, **options)
