"""A Triton kernel that doubles a matrix, along its rows or down its columns."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit  # type: ignore[misc, untyped-decorator, unused-ignore]
def _double(x, y, n, DOWN: tl.constexpr, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if DOWN:
        index = index % n * n + index // n
    values = tl.load(x + index)  # planted: triton_columns
    tl.store(y + index, 2 * values)  # planted: triton_columns


def _launch(x: torch.Tensor, down: bool) -> torch.Tensor:
    y = torch.empty_like(x)
    _double[(x.numel() // BLOCK,)](x, y, len(x), down, BLOCK)
    return y


def by_rows(x: torch.Tensor) -> torch.Tensor:
    return _launch(x, down=False)


def by_columns(x: torch.Tensor) -> torch.Tensor:
    return _launch(x, down=True)
