"""How far one tensor is from the right one: as a whole, and in its worst row, column and value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm

CHUNK = 2**25  # values at a time, so that the float64 copies of a large output stay small
DIFFERENT = 0.05  # two answers this far apart cannot pass for each other


class Worst(NamedTuple):
    error: float
    place: list[int]


@dataclass(frozen=True)
class Deviation:
    """Relative errors in the L2 norm. All but `plain` leave out what is forgiven."""

    plain: float
    whole: float
    rows: Tensor  # the error of each
    row: Worst
    column: Worst
    value: Worst


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor as one with rows twice as long."""
    if not tensor.is_complex():
        return tensor
    parts = torch.view_as_real(tensor.resolve_conj())
    return parts.flatten(-2) if tensor.ndim else parts


def unravel(flat: int, shape: Sequence[int]) -> list[int]:
    index = []
    for size in reversed(shape):
        flat, position = divmod(flat, size)
        index.append(position)
    return index[::-1]


def first_true(mask: Tensor) -> list[int]:
    return unravel(int(mask.reshape(-1).to(torch.uint8).argmax()), mask.shape)


def mismatches(out: Tensor, ref: Tensor) -> Tensor:
    """Where just one of the two is NaN or infinite, or they are so in different ways."""
    out, ref = as_real(out).to(ref.device, torch.float64), as_real(ref).double()
    return ~(out.isfinite() & ref.isfinite()) & (out != ref) & ~(out.isnan() & ref.isnan())


def deviation(
    out: Tensor,
    ref: Tensor,
    *,
    roundings: float = 0,
    before: Tensor | None = None,
    largest: float | None = None,
    neighbours: int = 0,
) -> Deviation:
    """`roundings` of the output's own type are forgiven in each value, and so is its underflow.

    With `before`, errors are relative to the change from those values. With `largest`, places where the
    reference is beyond it or NaN are left out. Else the output must hold the same infinity or NaN there.
    A row's errors are relative to the largest of it and its `neighbours` on either side.
    """
    if out.is_complex() != ref.is_complex():
        out, ref = out.to(torch.complex128), ref.to(torch.complex128)
    number = torch.finfo(out.dtype if out.is_floating_point() or out.is_complex() else torch.float64)
    shape = as_real(ref).shape
    width = shape[-1] if len(shape) > 1 else 1
    outs, refs = as_real(out).reshape(-1, width), as_real(ref).reshape(-1, width)
    olds = None if before is None else as_real(before).reshape(-1, width)
    step = max(1, CHUNK // width)
    chunks = [slice(start, start + step) for start in range(0, len(refs), step)]

    def compared(rows: slice) -> tuple[Tensor, Tensor, Tensor]:
        """The error, what of it counts, and the values that it is relative to."""
        mine, right = outs[rows].to(refs.device, torch.float64), refs[rows].double()
        error = (mine - right).abs_()
        if largest is not None:
            beyond = ~(right.abs() <= largest)
            error, right = error.masked_fill_(beyond, 0), right.masked_fill(beyond, 0)
        elif not bool(right.sum().isfinite()):
            error.masked_fill_(~right.isfinite() & ~mismatches(mine, right), 0)
            right = right.nan_to_num(0, 0, 0)
        old = None if olds is None else olds[rows].double().nan_to_num(0, 0, 0)
        counted = error - number.tiny * number.eps / 2
        if roundings:
            size = right.abs() if old is None else torch.maximum(right.abs(), old.abs())
            counted -= size * (roundings * number.eps / 2)
        return error, counted.clamp_(min=0), right if old is None else right - old

    plain, row_errors, row_sizes, column_errors, column_sizes = [], [], [], [], []
    for rows in chunks:
        error, counted, sizes = last = compared(rows)
        plain.append(vector_norm(error))
        row_errors.append(vector_norm(counted, dim=1))
        row_sizes.append(vector_norm(sizes, dim=1))
        column_errors.append(vector_norm(counted, dim=0))
        column_sizes.append(vector_norm(sizes, dim=0))
    by_row, row_size = torch.cat(row_errors), torch.cat(row_sizes)
    by_column, column_size = (vector_norm(torch.stack(each), dim=0) for each in (column_errors, column_sizes))
    size = float(vector_norm(row_size))
    # A part that happens to be near zero is judged on the scale of a typical one. Against all zeros,
    # errors are absolute.
    row_size = row_size.clamp(min=size / math.sqrt(len(refs)) or 1)
    if neighbours:
        row_size = torch.max_pool1d(row_size[None], 2 * neighbours + 1, stride=1, padding=neighbours)[0]
    column_size = column_size.clamp(min=size / math.sqrt(width) or 1)
    values = []
    for rows in chunks:
        _, counted, sizes = last if len(chunks) == 1 else compared(rows)
        around = torch.maximum(row_size[rows, None] / math.sqrt(width), column_size / math.sqrt(len(refs)))
        found = _worst(counted / torch.maximum(around, sizes.abs()))
        values.append((found[0], found[1] + rows.start * width))
    value, row, column = max(values), _worst(by_row / row_size), _worst(by_column / column_size)
    return Deviation(
        float(vector_norm(torch.stack(plain))) / (size or 1),
        float(vector_norm(by_row)) / (size or 1),
        by_row / row_size,
        Worst(row[0], unravel(row[1], shape[:-1] if len(shape) > 1 else shape)),
        Worst(column[0], [column[1]]),
        Worst(value[0], unravel(value[1], shape)),
    )


def _worst(errors: Tensor) -> tuple[float, int]:
    error, place = errors.reshape(-1).max(0)
    return float(error), int(place)


def relative_error(outputs: Sequence[Tensor], references: Sequence[Tensor]) -> float:
    """The largest, over the outputs, of |out - ref| / |ref|."""
    errors = [deviation(out, ref).plain for out, ref in zip(outputs, references, strict=True) if ref.numel()]
    return math.nan if any(map(math.isnan, errors)) else max(errors, default=0)


def differ(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    """Whether two answers have the same shapes and are clearly not the same."""
    alike = [each.shape for each in these] == [each.shape for each in those]
    return alike and relative_error(these, those) > DIFFERENT
