"""Poisoned and guarded memory, and measuring how much a call takes."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from slurmbench._host.cpu import resident_bytes, status_bytes
from slurmbench._measure import driver
from slurmbench._model.tensors import Spec
from slurmbench._workload.tensors import dtype_of, same_bytes, span, spec_of, storage_bytes

GUARD, GUARD_BYTES = 0xA5, 1024
RESIDENT_NOISE = 2**20  # stacks and the kernel's batched counters move the resident set this much
_M_PERTURB = -6
_libc = ctypes.CDLL(None)


class Buffer:
    """A tensor between two guard bands, which show a write past either end.

    `source` is torch (its cache), or explicit or unified (straight from the CUDA driver).
    """

    def __init__(
        self, wanted: Spec, device: torch.device, source: str = "torch", guarded: bool = True
    ) -> None:
        self.margin = GUARD_BYTES if guarded else 0
        shift = wanted.offset * dtype_of(wanted).itemsize  # a view keeps its misalignment
        size = shift + storage_bytes(wanted) + 2 * self.margin
        if source == "torch":
            self.whole = torch.empty(size, dtype=torch.uint8, device=device)
        else:
            self.whole = driver.RawMemory(size, managed=source == "unified").tensor()
        self.whole = self.whole[shift:]
        self.bytes = self.whole[self.margin : self.margin + storage_bytes(wanted)]
        self.tensor = self.bytes.view(dtype_of(wanted)).as_strided(wanted.shape, wanted.all_strides)
        if guarded:
            self._bands().fill_(GUARD)

    def _bands(self) -> Tensor:
        return self.whole.as_strided((2, self.margin), (len(self.whole) - self.margin, 1))

    def fill(self, byte: int) -> None:
        if self.bytes.is_cuda:
            self.bytes.fill_(byte)
        else:  # not through torch, whose threads would still be spinning when the kernel starts
            ctypes.memset(self.bytes.data_ptr(), byte, self.bytes.numel())

    def laid_out(self, values: Tensor) -> Tensor:
        """The values with the strides of this tensor, which has no gaps. They are copied only if needed."""
        if spec_of(values).strides == spec_of(self.tensor).strides:
            return values
        return torch.empty_like(self.tensor, device=values.device).copy_(values)

    def load(self, values: Tensor) -> None:
        """`values` has this tensor's strides. The version counter stays, or a cache would see the change."""
        source = span(values).view(torch.uint8)
        if self.bytes.is_cuda or source.is_cuda:
            self.bytes.data.copy_(source)
        else:
            ctypes.memmove(self.bytes.data_ptr(), source.data_ptr(), source.numel())

    def holds(self, values: Tensor) -> bool:
        return same_bytes(self.bytes, span(values))

    def breach(self) -> str | None:
        before, past = (self._bands() != GUARD).any(1).tolist()
        return "before the start" if before else "past the end" if past else None


@contextlib.contextmanager
def filled_allocations(device: torch.device, byte: int) -> Iterator[None]:
    """Inside, torch.empty gives memory that is full of this byte, never the remains of a right answer."""
    if device.type == "cuda":
        for segment in torch.cuda.memory_snapshot():
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] == "inactive" and segment["device"] == device.index:
                    driver.fill(address, byte, block["size"])
                address += block["size"]
        with _filled_cupy_allocations(byte):
            yield
        return
    # glibc fills each new block with the complement of this value's low byte.
    _libc.mallopt(_M_PERTURB, 0x100 | byte ^ 0xFF)
    try:
        yield
    finally:
        _libc.mallopt(_M_PERTURB, 0)


def _filled_cupy_allocations(byte: int) -> contextlib.AbstractContextManager[None]:
    """CuPy has a pool of its own."""
    cupy = sys.modules.get("cupy")
    if cupy is None:
        return contextlib.nullcontext()
    allocate = cupy.cuda.get_allocator()

    def filled(size: int) -> object:
        pointer = allocate(size)
        pointer.memset_async(byte, size)
        return pointer

    return cast(contextlib.AbstractContextManager[None], cupy.cuda.using_allocator(filled))


def in_use(device: torch.device) -> int:
    return torch.cuda.memory_allocated() if device.type == "cuda" else resident_bytes()


class Growth:
    """The most memory in use from now on, above the present level.

    On a GPU that is what torch handed out. On the CPU it is the growth of the resident set, which
    sees every allocator but is good only to about a megabyte.
    """

    def __init__(self, device: torch.device) -> None:
        self.on_gpu, self.works = device.type == "cuda", True
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            self.start = torch.cuda.memory_allocated()
            return
        _libc.malloc_trim(0)  # or the call would reuse freed pages that are still resident
        try:
            Path("/proc/self/clear_refs").write_text("5")
        except OSError:  # some containers refuse it
            self.works = False
        self.start = status_bytes("VmRSS")

    def peak(self) -> int | None:
        highest = torch.cuda.max_memory_allocated() if self.on_gpu else status_bytes("VmHWM")
        return max(0, highest - self.start) if self.works else None
