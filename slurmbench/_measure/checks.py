"""Judging outputs against the float64 reference."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from slurmbench._measure.memory import POISON

# Limits on the relative L2 error. Those of the 16-bit types are four roundings' worth.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
ROW_FACTOR = 4  # one row may be this much further off than the whole
NARROW_ROW = 8  # rows of fewer values average out less, and get proportionally more room


class Wrong(Exception):
    """The case is `incorrect`, and this is its detail."""

    def __init__(self, message: str, rel_error: float | None = None) -> None:
        super().__init__(message)
        self.rel_error = rel_error


class Overrun(Wrong):
    """It wrote outside its memory, so nothing else in this process can be trusted."""


def default_tolerance(dtypes: Sequence[torch.dtype]) -> float:
    """That of the coarsest floating type; integers must be exact."""
    return max(
        (TOLERANCES.get(dtype, torch.finfo(dtype).eps * 2) for dtype in dtypes if dtype.is_floating_point),
        default=0,
    )


def _first(mask: Tensor) -> list[int]:
    """The index of the first true value."""
    flat, index = int(mask.reshape(-1).to(torch.uint8).argmax()), []
    for size in reversed(mask.shape):
        flat, position = divmod(flat, size)
        index.append(position)
    return index[::-1]


def _name(index: int, count: int) -> str:
    return "the output" if count == 1 else f"output {index}"


def relative_error(outputs: Sequence[Tensor], references: Sequence[Tensor]) -> float:
    """The largest, over the outputs, of |out - ref| / |ref|."""
    errors = []
    for out, ref in zip(outputs, references, strict=True):
        difference, scale = _difference(out, ref)
        errors.append(_ratio(float(difference.norm()), float(scale.norm())))
    return math.nan if any(map(math.isnan, errors)) else max(errors)


def _difference(out: Tensor, ref: Tensor) -> tuple[Tensor, Tensor]:
    """out - ref and ref, in float64, leaving out where both hold the same infinity or a NaN."""
    out, ref = out.to(ref.device, torch.float64), ref.double()
    if bool(ref.isfinite().all()):
        return out - ref, ref
    agreed = ~ref.isfinite() & ((out == ref) | (out.isnan() & ref.isnan()))
    return (out - ref).masked_fill(agreed, 0), ref.nan_to_num(0, 0, 0)


def _ratio(error: float, scale: float) -> float:
    return error / scale if scale else error  # against all zeros, the error is absolute


def require_finite(outputs: Sequence[Tensor]) -> None:
    for index, out in enumerate(outputs):
        _require_none(~out.isfinite(), out, _name(index, len(outputs)))


def _require_none(bad: Tensor, out: Tensor, name: str) -> None:
    count = int(bad.sum())
    if count:
        first = _first(bad)
        unwritten = bool((out[tuple(first)].reshape(1).view(torch.uint8) == POISON).all())
        what = "were never written, or come from unwritten memory" if unwritten else "are NaN or infinite"
        raise Wrong(f"{count:,} of {bad.numel():,} values of {name} {what}, the first at {first}")


def verify(outputs: Sequence[Tensor], references: Sequence[Tensor], tolerance: float) -> float:
    """The relative error. Raises Wrong."""
    if len(outputs) != len(references):
        raise Wrong(f"returned {len(outputs)} outputs where the reference has {len(references)}")
    errors = []
    for index, (out, ref) in enumerate(zip(outputs, references, strict=True)):
        name = _name(index, len(outputs))
        if out.shape != ref.shape:
            raise Wrong(f"{name} has shape {list(out.shape)}, and the reference {list(ref.shape)}")
        if ref.is_floating_point():
            errors.append(_verify_floats(out, ref, tolerance, name))
        elif (different := out.to(ref.device) != ref).any():
            first = _first(different)
            raise Wrong(
                f"{int(different.sum()):,} of {ref.numel():,} values of {name} differ, the first at {first}: "
                f"{out[tuple(first)].item()} for {ref[tuple(first)].item()}",
                relative_error([out], [ref]),
            )
    return max(errors, default=0.0)


def _verify_floats(out: Tensor, ref: Tensor, tolerance: float, name: str) -> float:
    if not ref.numel():
        return 0.0
    difference, ref = _difference(out, ref)
    if ref.ndim < 2:
        difference, ref = difference.reshape(-1, 1), ref.reshape(-1, 1)
    row_errors, row_scales = difference.norm(dim=-1), ref.norm(dim=-1)
    scale = float(row_scales.norm())
    error = _ratio(float(row_errors.norm()), scale)
    if not math.isfinite(error):
        _require_none(~difference.isfinite().view(out.shape), out, name)
    # A row that happens to be near zero is judged on the scale of a typical row.
    rows = row_errors / row_scales.clamp(min=scale / math.sqrt(row_scales.numel()) or 1)
    row_limit = tolerance * ROW_FACTOR * max(1, NARROW_ROW / ref.shape[-1])
    worst = float(rows.max())
    if error <= tolerance and worst <= row_limit:
        return error
    where = f"the worst row, {_first(rows == worst)}, is off by {worst:.2g}"
    if beyond := int((rows > row_limit).sum()):
        where = f"{beyond:,} of {rows.numel():,} rows are off by over {row_limit:.2g}; {where}"
    whole = (
        f"rel_error {error:.2g} is {'over' if error > tolerance else 'within'} the tolerance {tolerance:g}"
    )
    raise Wrong(f"{name}: {whole}; {where}", error)
