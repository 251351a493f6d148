"""Decoding from a paged cache, in vLLM's form: each sequence has one new query, which sees all its tokens.

Q is [batch, heads, head_dim], and the caches are [pages, page_size, kv_heads, head_dim]. Token t of sequence
i lies in slot t % page_size of page block_table[i, t // page_size]. All other slots hold NaN, and the table's
unused entries name a page of NaN. A sequence without tokens gives zeros.
"""

from __future__ import annotations

import math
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
    "page_size": 16,
    "pages": None,  # in the cache; by default those that hold tokens, and one more
}


def validate(point: Point) -> None:
    batches.validate(point)
    if point["page_size"] < 1:
        raise ValueError("page_size must be at least 1")
    if point["pages"] is not None and point["pages"] <= (used := sum(_page_counts(point))):
        raise ValueError(f"pages must be at least {used + 1}: {used} for the tokens, and one of NaN")


def _page_counts(point: Point) -> list[int]:
    return [math.ceil(each / point["page_size"]) for each in batches.key_lengths(point)]


def _lengths(keys: list[int]) -> batches.Lengths:
    return batches.Lengths([1] * len(keys), keys)


class _Cache:
    """Moves values between a cache and the rows of its tokens, with the sequences one after another."""

    def __init__(self, shape: tuple[int, ...], block_table: Tensor, seq_lens: Tensor) -> None:
        import torch

        self.shape, self.lengths = shape, _lengths(seq_lens.tolist())
        sequence = torch.repeat_interleave(seq_lens.long())
        position = (
            torch.arange(len(sequence), device=seq_lens.device) - (seq_lens.cumsum(0) - seq_lens)[sequence]
        )
        self.slots = block_table[sequence, position // shape[1]].long(), position % shape[1]
        # The mean of n values shrinks as the root of n. With V this much smaller in the shorter sequences,
        # all outputs are of one size, and an error in a long sequence is not lost beside the others.
        self.spread = (seq_lens / seq_lens.max()).sqrt()[sequence, None, None]

    def rows(self, cache: Tensor) -> Tensor:
        return cache[self.slots]

    def pages(self, rows: Tensor) -> Tensor:
        cache = rows.new_full(self.shape, math.nan)
        cache[self.slots] = rows
        return cache


def inputs(point: Point, device: device) -> tuple[Tensor, ...]:
    import torch

    keys, counts = batches.key_lengths(point), _page_counts(point)
    shuffled = torch.randperm(point["pages"] or sum(counts) + 1, dtype=torch.int32)
    *pages, unused = shuffled[: sum(counts) + 1].split([*counts, 1])
    block_table = torch.nn.utils.rnn.pad_sequence(pages, batch_first=True, padding_value=int(unused))
    seq_lens = torch.tensor(keys, dtype=torch.int32)
    q, k, v = batches.inputs(point, _lengths(keys), device)
    cache = _Cache((len(shuffled), point["page_size"], *k.shape[1:]), block_table, seq_lens)
    v *= cache.spread.to(device)
    return q, cache.pages(k), cache.pages(v), block_table.to(device), seq_lens.to(device)


def output_dtypes(point: Point) -> str:
    return str(point["dtype"])


def stress(point: Point, q: Tensor, k: Tensor, v: Tensor, *tables: Tensor) -> Iterator[tuple[Tensor, ...]]:
    cache = _Cache(k.shape, *tables)
    for queries, keys, values in batches.stress(point, q, cache.rows(k), cache.rows(v).div_(cache.spread)):
        yield queries, cache.pages(keys), cache.pages(values), *tables


def edges(point: Point, q: Tensor, k: Tensor, v: Tensor, *tables: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each query attends to its sequence's first token, and in a second set to the newest."""
    cache = _Cache(k.shape, *tables)
    rows = cache.rows(k), cache.rows(v).div_(cache.spread)
    for queries, keys, values in batches.edges(point, cache.lengths, q, *rows):
        yield queries, cache.pages(keys), cache.pages(values), *tables


def reference(
    point: Point, q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, seq_lens: Tensor
) -> Tensor:
    cache = _Cache(k_cache.shape, block_table, seq_lens)
    return batches.reference(point, cache.lengths, q, cache.rows(k_cache), cache.rows(v_cache))


def flops(point: Point) -> int:
    return batches.flops(point, _lengths(batches.key_lengths(point)))


def bytes(point: Point) -> int:
    """Q and the output, and the slots that hold tokens."""
    of_q, of_k = batches.row_bytes(point)
    return int(2 * point["batch"] * of_q + 2 * sum(batches.key_lengths(point)) * of_k)
