"""What the workloads that `slurmbench capture` writes are made of. Unlike `slurmbench`, it imports torch."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from slurmbench._kernel.isolation import set_switches
from slurmbench._workload.tensors import span

__all__ = ["attention", "function", "inputs", "module", "set_switches"]

CHUNK_SCORES = 2**26  # 512 MiB in float64


def inputs(file: Path, layouts: Mapping[str, Mapping[str, Any]], device: torch.device) -> tuple[Tensor, ...]:
    """Tensors with the model's shapes, strides and types. Their values are in `file`, or are drawn."""
    made = []
    for name, layout in layouts.items():
        shape, dtype = layout["shape"], getattr(torch, layout["dtype"])
        strides = layout.get("strides") or torch.empty(shape, device="meta").stride()
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
        made.append(tensor)
        if tensor.is_meta:
            continue
        span(tensor).zero_()  # also the gaps that its strides leave
        distinct = tuple(slice(None if stride else 1) for stride in strides)  # of a broadcast tensor
        if "normal" in layout:
            tensor[distinct].normal_(*layout["normal"])
        else:
            tensor[distinct].copy_(_saved(file)[name][distinct])
    return tuple(made)


@functools.lru_cache(maxsize=1)
def _saved(file: Path) -> dict[str, Tensor]:
    return safetensors.torch.load_file(file)


@functools.cache
def function(file: Path) -> Callable[..., Any]:
    """A saved free function."""
    saved: Callable[..., Any] = pickle.loads(file.read_bytes())
    return saved


@functools.cache
def module(file: Path) -> Callable[..., Any]:
    """A saved module, as a function of a dict with its parameters and buffers, and then its arguments."""
    saved: torch.nn.Module = pickle.loads(file.read_bytes())
    # A tied weight is given once, under its first name.
    names = {id(each): name for name, each in (*saved.named_parameters(), *saved.named_buffers())}
    places = [
        (held, key, names[id(each)])
        for part in saved.modules()
        for held in (part._parameters, part._buffers)
        for key, each in held.items()
        if each is not None
    ]
    empty = [held[key] for held, key, _ in places]

    def call(state: dict[str, Any], /, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.func.functional_call(saved, state, arguments, keywords)
        # functional_call would add some tens of microseconds, which the model does not spend.
        for held, key, name in places:
            held[key] = state[name]
        try:
            return saved(*arguments, **keywords)
        finally:
            for (held, key, _), tensor in zip(places, empty, strict=True):
                held[key] = tensor  # type: ignore[assignment]

    return call


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """torch's scaled_dot_product_attention, for a few queries at a time, so that it fits in memory."""
    queries, keys = query.shape[-2], key.shape[-2]
    rows = max(1, CHUNK_SCORES // max(1, query.shape[:-2].numel() * keys))
    attend = functools.partial(
        torch.nn.functional.scaled_dot_product_attention, dropout_p=dropout_p, **options
    )
    if rows >= queries or query.is_meta:
        return attend(query, key, value, attn_mask=attn_mask, is_causal=is_causal)

    def attend_from(first: int, chunk: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        end = first + chunk.shape[-2]
        if mask is not None and mask.ndim > 1 and mask.shape[-2] > 1:
            mask = mask[..., first:end, :]
        if is_causal:
            key, value = key[..., :end, :], value[..., :end, :]
            seen = torch.ones(end - first, key.shape[-2], dtype=torch.bool, device=key.device).tril(first)
            if mask is not None:
                mask = mask[..., :end].where(seen, False if mask.dtype == torch.bool else -torch.inf)
            mask = seen if mask is None else mask
        return attend(chunk, key, value, attn_mask=mask)

    # The backward pass computes each chunk's scores again, so they need not all be kept.
    chunks = [
        checkpoint(attend_from, index * rows, chunk, key, value, attn_mask, use_reentrant=False)
        for index, chunk in enumerate(query.split(rows, -2))
    ]
    return torch.cat(chunks, -2)
