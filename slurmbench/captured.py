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
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from slurmbench._kernel.isolation import set_switches
from slurmbench._workload.errors import is_out_of_memory
from slurmbench._workload.interface import as_tuple
from slurmbench._workload.tensors import span

__all__ = ["function", "inputs", "module", "reference", "set_switches", "without_none"]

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


def without_none(forward: Callable[..., Any]) -> Callable[..., tuple[Tensor, ...]]:
    """The function, with only the tensors of the tuple that it returns."""
    return lambda *tensors: tuple(each for each in forward(*tensors) if each is not None)


def reference(
    own_code: Callable[..., Any], layouts: Mapping[str, Mapping[str, Any]], *tensors: Tensor
) -> Any:
    """The model's own code on these tensors, which are float64 when the exact answer is wanted.

    Some of torch's operators, and most hand-written kernels, refuse float64. Such code runs in float32, or
    failing that in the model's own types.
    """
    own = [getattr(torch, layout["dtype"]) for layout in layouts.values()]
    wide = [torch.float32 if each.dtype == torch.float64 else each.dtype for each in tensors]
    choices = list(dict.fromkeys(map(tuple, ([each.dtype for each in tensors], wide, own))))
    is_exact = any(each.dtype == torch.float64 for each in tensors)
    for dtypes in choices if is_exact else choices[:1]:
        try:
            with _AttentionInChunks():
                outputs = as_tuple(own_code(*map(Tensor.to, tensors, dtypes)))
        except Exception as error:
            if is_out_of_memory(error) or not is_exact or dtypes is choices[-1]:
                raise
        else:
            break
    return tuple(each.double() if is_exact and each.is_floating_point() else each for each in outputs)


class _AttentionInChunks(TorchFunctionMode):
    """Within it, torch's attention works on a few float64 queries at a time, so that it fits in memory."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_attention = func is torch._C._nn.scaled_dot_product_attention
        return (_attention if is_attention else func)(*args, **(kwargs or {}))


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    queries, keys = query.shape[-2], key.shape[-2]
    rows = max(1, CHUNK_SCORES // max(1, query.shape[:-2].numel() * keys))
    attend: Callable[..., Tensor] = functools.partial(
        torch.nn.functional.scaled_dot_product_attention, dropout_p=dropout_p, **options
    )
    if rows >= queries or query.is_meta or query.dtype != torch.float64:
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
