"""torch's process-wide switches. Cases share a process, so one variant's TF32 must not reach another."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

State = dict[str, Any]


def _matmul_precision() -> str:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # raised once TF32 has been asked for through `fp32_precision`
        return "high"


def _flag(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    return lambda: getattr(owner, name), lambda value: setattr(owner, name, value)


_cuda = torch.backends.cuda
_SWITCHES: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "matmul": (_matmul_precision, torch.set_float32_matmul_precision),
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "deterministic": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    "cudnn": _flag(torch.backends.cudnn, "enabled"),
    "cudnn_benchmark": _flag(torch.backends.cudnn, "benchmark"),
    "float16_reduction": _flag(_cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    "bfloat16_reduction": _flag(_cuda.matmul, "allow_bf16_reduced_precision_reduction"),
    "flash_sdp": (_cuda.flash_sdp_enabled, _cuda.enable_flash_sdp),
    "efficient_sdp": (_cuda.mem_efficient_sdp_enabled, _cuda.enable_mem_efficient_sdp),
    "math_sdp": (_cuda.math_sdp_enabled, _cuda.enable_math_sdp),
    "cudnn_sdp": (_cuda.cudnn_sdp_enabled, _cuda.enable_cudnn_sdp),
}


@contextlib.contextmanager
def applied(wanted: State) -> Iterator[State]:
    """Sets switches, and puts all back on leaving. The state given out then holds those that differed."""
    before = {name: get() for name, (get, _) in _SWITCHES.items()}
    for name, value in wanted.items():
        if value != before[name]:
            _SWITCHES[name][1](value)
    differed: State = {}
    try:
        yield differed
    finally:
        for name, (get, put) in _SWITCHES.items():
            if get() != before[name]:
                differed[name] = get()
                put(before[name])


def compile_each_case() -> None:
    """Left alone, torch.compile would turn to generic code at a sweep's second shape, or after its
    eighth to eager mode, and a case's time would depend on the cases before it."""
    if dynamo := sys.modules.get("torch._dynamo"):  # importing it takes seconds, so only if in use
        dynamo.config.automatic_dynamic_shapes = False
        dynamo.config.cache_size_limit = dynamo.config.accumulated_cache_size_limit = sys.maxsize
