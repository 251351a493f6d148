"""Batches of sequences of different lengths, for the workloads ragged_attention and paged_attention.

Here Q, K and V are [tokens, heads, head_dim], with the sequences one after another. Each sequence is a
problem of the attention workload with a batch of one, so that workload does the mathematics.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import workload as dense

if TYPE_CHECKING:
    from torch import Tensor, device

Point = dict[str, Any]

AXES = {
    "seq_len": int,  # of the longest sequence
    "head_dim": int,
    "batch": 8,
    "lengths": ["uneven", "equal", "with_empty"],
    **{axis: dense.AXES[axis] for axis in ("heads", "kv_heads", "dtype", "values", "scale")},
}
# A workload that lacks these axes is at these values.
_DENSE_AXES = {"layout": "bhsd", "mask": "none", "window": None, "q_len": None}


class Lengths(NamedTuple):
    """For each sequence, how many rows it has in Q, and how many in K and V."""

    queries: list[int]
    keys: list[int]


def validate(point: Point) -> None:
    dense.validate(_DENSE_AXES | point)


def cautions(points: list[Point]) -> Iterator[str]:
    return dense.cautions(points)


def key_lengths(point: Point) -> list[int]:
    """The same for a point in every run, whatever its seed."""
    batch, longest = point["batch"], point["seq_len"]
    if point["lengths"] == "equal":
        return [longest] * batch
    if point["lengths"] == "uneven":
        return _shuffled(_long_tailed(batch, longest))
    if batch < 4:
        return [longest, 0, 1][:batch]
    tiny = [1 - index % 2 for index in range(batch // 2 - 1)]
    return [0, *_shuffled(_long_tailed(batch - 2 - len(tiny), longest) + tiny), 0]


def _long_tailed(count: int, longest: int) -> list[int]:
    """Evenly spaced quantiles of a log-normal distribution: many short sequences, and a few long ones."""
    logs = [NormalDist().inv_cdf((index + 0.5) / count) for index in range(count)]
    return [math.ceil(longest * math.exp(each - logs[-1])) for each in logs]


def _shuffled(lengths: list[int]) -> list[int]:
    chance = random.Random(sum(lengths))
    return sorted(lengths, key=lambda _: chance.random())  # unlike `shuffle`, it is the same in any Python


def _alone(point: Point, queries: int, keys: int) -> Point:
    return _DENSE_AXES | point | {"batch": 1, "q_len": queries, "seq_len": keys}


def _sequences(
    point: Point, lengths: Lengths, q: Tensor, k: Tensor, v: Tensor
) -> Iterator[tuple[Point, Tensor, Tensor, Tensor]]:
    """Each sequence's point and inputs, as the attention workload takes them."""
    q, k, v = (each.transpose(0, 1)[None] for each in (q, k, v))
    for own in zip(
        q.split(lengths.queries, 2), k.split(lengths.keys, 2), v.split(lengths.keys, 2), strict=True
    ):
        yield _alone(point, own[0].shape[2], own[1].shape[2]), *own


def _joined(sequences: Sequence[Sequence[Tensor]]) -> tuple[Tensor, ...]:
    """The opposite of `_sequences`."""
    import torch

    columns = zip(*sequences, strict=True)
    return tuple(torch.cat([each[0].transpose(0, 1) for each in column]) for column in columns)


def inputs(point: Point, lengths: Lengths, device: device) -> tuple[Tensor, ...]:
    drawn = []
    for queries, keys in zip(*lengths, strict=True):
        q, k, v = dense.inputs(_alone(point, queries or 1, keys or 1), device)  # it draws nothing empty
        drawn.append((q[:, :, :queries], k[:, :, :keys], v[:, :, :keys]))
    return _joined(drawn)


def stress(point: Point, q: Tensor, k: Tensor, v: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return dense.stress(point, q, k, v)


def edges(point: Point, lengths: Lengths, q: Tensor, k: Tensor, v: Tensor) -> Iterator[tuple[Tensor, ...]]:
    each_sequence = [
        list(dense.edges(own, *given)) if own["q_len"] and own["seq_len"] else [given, given]
        for own, *given in _sequences(point, lengths, q, k, v)
    ]
    return map(_joined, zip(*each_sequence, strict=True))


def reference(point: Point, lengths: Lengths, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """A query without keys gives zeros."""
    import torch
    from torch.utils.checkpoint import checkpoint

    # The backward pass computes a sequence's scores again, so they need not all be kept.
    again = torch.is_grad_enabled() and q.shape[1] * len(q) * max(lengths.keys) > dense.CHUNK_SCORES
    outputs = []
    for own, *given in _sequences(point, lengths, q, k, v):
        if not (own["q_len"] and own["seq_len"]):
            outputs.append(torch.zeros_like(given[0]))
        elif again:
            outputs.append(checkpoint(dense.reference, own, *given, use_reentrant=False))
        else:
            outputs.append(dense.reference(own, *given))
    return _joined([[each] for each in outputs])[0]


def flops(point: Point, lengths: Lengths) -> int:
    return sum(dense.flops(_alone(point, *pair)) for pair in zip(*lengths, strict=True) if all(pair))


def row_bytes(point: Point) -> tuple[int, int]:
    """Of one token, in Q and in K."""
    head = point["head_dim"] * (4 if point["dtype"] == "float32" else 2)
    return point["heads"] * head, (point["kv_heads"] or point["heads"]) * head
