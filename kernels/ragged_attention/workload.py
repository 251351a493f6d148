"""Attention over sequences of different lengths, in the form of FlashAttention's flash_attn_varlen_func.

Q is [total_q, heads, head_dim], and K and V are [total_k, kv_heads, head_dim]. Sequence i has the rows from
cu_seqlens[i] up to cu_seqlens[i + 1]. K and V end in spare rows of NaN, whose gradients are zeros.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

sys.path.insert(0, str(Path(__file__).parent.parent / "attention"))
import batches

if TYPE_CHECKING:
    from torch import Tensor, device

Point = dict[str, Any]

AXES = batches.AXES | {
    "mask": ["none", "causal", "local"],
    "window": None,
    "q_len": None,  # chunked prefill: only each sequence's last q_len positions are queries
}
SPARE_ROWS = 8

validate, cautions = batches.validate, batches.cautions


def _lengths(point: Point) -> batches.Lengths:
    keys = batches.key_lengths(point)
    return batches.Lengths([min(each, point["q_len"] or each) for each in keys], keys)


def _given_lengths(cu_seqlens_q: Tensor, cu_seqlens_k: Tensor) -> batches.Lengths:
    return batches.Lengths(cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist())


def _with_spare_rows(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    import torch

    spare = k.new_full((SPARE_ROWS, *k.shape[1:]), torch.nan)
    return q, torch.cat([k, spare]), torch.cat([v, spare])


def inputs(point: Point, device: device) -> tuple[Tensor, ...]:
    import torch

    lengths = _lengths(point)
    starts = [
        torch.tensor([0, *itertools.accumulate(each)], dtype=torch.int32, device=device) for each in lengths
    ]
    return *_with_spare_rows(*batches.inputs(point, lengths, device)), *starts


def output_dtypes(point: Point) -> str:
    return str(point["dtype"])


def stress(point: Point, q: Tensor, k: Tensor, v: Tensor, *starts: Tensor) -> Iterator[tuple[Tensor, ...]]:
    for stressed in batches.stress(point, q, k[:-SPARE_ROWS], v[:-SPARE_ROWS]):
        yield *_with_spare_rows(*stressed), *starts


def edges(point: Point, q: Tensor, k: Tensor, v: Tensor, *starts: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """As in attention. The keys on both sides of a border between sequences are equal, so a leak shows."""
    k, v, borders = k[:-SPARE_ROWS].clone(), v[:-SPARE_ROWS], starts[1].unique()[1:-1].long()
    k[borders] = k[borders - 1]
    for edged in batches.edges(point, _given_lengths(*starts), q, k, v):
        yield *_with_spare_rows(*edged), *starts


def reference(
    point: Point, q: Tensor, k: Tensor, v: Tensor, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor
) -> Tensor:
    lengths = _given_lengths(cu_seqlens_q, cu_seqlens_k)
    return batches.reference(point, lengths, q, k[: sum(lengths.keys)], v[: sum(lengths.keys)])


def flops(point: Point) -> int:
    return batches.flops(point, _lengths(point))


def backward_flops(point: Point) -> float:
    """Five products, as in attention."""
    return 2.5 * flops(point)


def bytes(point: Point) -> int:
    """Q and the output, and the rows of K and V that some query sees."""
    lengths, (of_q, of_k) = _lengths(point), batches.row_bytes(point)
    behind = point["window"] - 1 if point["mask"] == "local" else point["seq_len"]
    seen = sum(min(keys, queries + behind) for queries, keys in zip(*lengths, strict=True))
    return int(2 * sum(lengths.queries) * of_q + 2 * seen * of_k)


def backward_bytes(point: Point) -> int:
    """As forward, with the output's gradient in place of the output, and the three gradients besides."""
    lengths, (of_q, of_k) = _lengths(point), batches.row_bytes(point)
    return bytes(point) + sum(lengths.queries) * of_q + 2 * sum(lengths.keys) * of_k
