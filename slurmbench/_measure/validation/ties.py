"""Ties and rounding boundaries: the places at which the right answer jumps, so that several are right."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from slurmbench._workload.tensors import as_real, is_inexact

FIRST_ANSWERS, MOST_ANSWERS = 5, 512  # the first five hold the two orders in which most kernels break ties
# The search for an explanation ends after about so many tries in vain, summed over the values that lack
# one. Values that have been seen to move get many more, since a tie of several has many orders.
PATIENCE, PATIENCE_IF_MOVING = 32, 1024
# Rounding halves upwards moves codes by at most a quarter of a step on average, and truncating by a half.
CODE_BIAS = 1 / 3
BIAS_FACTOR = 1.25  # times that of a right answer, whose codes all move if its zero point is at a tie


def with_ties_forgiven(
    out: Tensor, exact: Tensor, jump: Tensor | float, answers: Iterator[Tensor]
) -> Iterator[Tensor]:
    """Copies of `out`, ever more forgiving, for as long as further right `answers` are likely to help.

    A value that is over `jump` from the exact one keeps only its distance from the range of the right
    answers' values. But a row of integers must also keep what all of them share: a histogram its total, and
    a list of indices its lack of repeats. And 8-bit codes must not lean one way far more than they do.
    """
    is_integer, shape = not is_inexact(exact), as_real(exact).shape
    width = shape[-1] if shape else 1

    def flat(tensor: Tensor) -> Tensor:
        return as_real(tensor).to(exact.device, torch.int64 if is_integer else torch.float64).reshape(-1)

    mine, right = flat(out), flat(exact)
    places = ((mine - right).abs() > jump).nonzero()[:, 0]
    rows, row_of_place = (places // width).unique(return_inverse=True)

    def invariants(values: Tensor) -> Tensor:
        chosen = values.view(-1, width)[rows]
        has_repeats = (chosen.sort()[0].diff() == 0).any(1) if exact.dtype.itemsize >= 4 else rows < 0
        return torch.stack([chosen.sum(1), has_repeats.long()])

    if is_integer:
        kept = invariants(right)
        broken = invariants(mine) != kept  # until a right answer is seen to break it too
    values, low, high = mine[places], right[places], right[places]
    slack = jump[places] / 2 if isinstance(jump, Tensor) else 0
    is_code = exact.dtype in (torch.int8, torch.uint8)
    bias, allowed_bias = _bias(mine, right) if is_code else 0, CODE_BIAS
    left, drawn = len(places), 0
    while left and drawn < MOST_ANSWERS:
        count = max(FIRST_ANSWERS, drawn)
        for other in map(flat, itertools.islice(answers, count)):
            low, high = low.fmin(other[places]), high.fmax(other[places])
            if is_integer:
                broken &= invariants(other) == kept
            if bias > allowed_bias:
                allowed_bias = max(allowed_bias, BIAS_FACTOR * _bias(other, right))
        jumps = high - low > slack  # there, the other answer may itself be a little off
        nearest = values.clamp(low - slack * jumps, high + slack * jumps)
        if is_integer:
            nearest = nearest.where(~broken.any(0)[row_of_place] & (bias <= allowed_bias), right[places])
        forgiven = mine.index_put((places,), right[places] + values - nearest).view(shape)
        yield torch.view_as_complex(forgiven.view(*exact.shape, 2)) if exact.is_complex() else forgiven
        earlier, left, drawn = left, int((nearest != values).sum()), drawn + count
        moving = bool(jumps[nearest != values].all())
        if 4 * left > 3 * earlier and left * drawn >= (PATIENCE_IF_MOVING if moving else PATIENCE):
            return


def _bias(codes: Tensor, right: Tensor) -> float:
    return abs(float((codes - right).sum())) / len(right)
