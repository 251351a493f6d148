"""Keeps what one variant does to the process from reaching another, or the harness.

Cases share a process. A variant may set torch's switches, such as TF32, or replace a function in torch or
in `time`. Both are noted, undone when its turn ends, and done again when its next turn begins.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy
import torch
import torch.utils._device

from slurmbench._host.usercode import load_module

# By a switch's name, or by the owner and name of a replaced attribute.
State = dict[str | tuple[Any, str], Any]
Switch = tuple[Callable[[], Any], Callable[[Any], object]]


def _either(get: Callable[[], Any], fallback: Any) -> Callable[[], Any]:
    """torch's older getters raise once TF32 has been set through the newer `fp32_precision`."""

    def read() -> Any:
        try:
            return get()
        except RuntimeError:
            return fallback

    return read


def _flag(owner: Any, name: str) -> Switch:
    def put(value: Any) -> None:
        if value is not None:
            setattr(owner, name, value)

    return _either(lambda: getattr(owner, name), None), put


def _flushes_denormals() -> bool:
    return sys.float_info.min / 2 == 0


def _precisions() -> dict[str, Switch]:
    """Since torch 2.9 each back end and operator has a switch of its own. Parents come before children."""
    getter = getattr(torch._C, "_get_fp32_precision_getter", None)
    setter: Any = getattr(torch._C, "_set_fp32_precision_setter", None)
    pairs = [
        ("generic", "all"),
        *((b, op) for b in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
    ]
    return {
        f"{backend}.{op}": (functools.partial(getter, backend, op), functools.partial(setter, backend, op))
        for backend, op in pairs
        if getter
    }


_cuda, _cudnn = torch.backends.cuda, torch.backends.cudnn
_SWITCHES: dict[str, Switch] = {
    "matmul": (_either(torch.get_float32_matmul_precision, "high"), torch.set_float32_matmul_precision),
    "cudnn_tf32": _flag(_cudnn, "allow_tf32"),
    **_precisions(),
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "device": (lambda: torch.utils._device.CURRENT_DEVICE, torch.set_default_device),
    "denormals": (_flushes_denormals, torch.set_flush_denormal),
    "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "deterministic": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    **{
        f"autocast_{kind}": (
            functools.partial(torch.is_autocast_enabled, kind),
            functools.partial(torch.set_autocast_enabled, kind),
        )
        for kind in ("cpu", "cuda")
    },
    "mkldnn": _flag(torch.backends.mkldnn, "enabled"),
    **{f"cudnn_{name}": _flag(_cudnn, name) for name in ("enabled", "benchmark", "deterministic")},
    "float16_reduction": _flag(_cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    "bfloat16_reduction": _flag(_cuda.matmul, "allow_bf16_reduced_precision_reduction"),
    "flash_sdp": (_cuda.flash_sdp_enabled, _cuda.enable_flash_sdp),
    "efficient_sdp": (_cuda.mem_efficient_sdp_enabled, _cuda.enable_mem_efficient_sdp),
    "math_sdp": (_cuda.math_sdp_enabled, _cuda.enable_math_sdp),
    "cudnn_sdp": (_cuda.cudnn_sdp_enabled, _cuda.enable_cudnn_sdp),
}
if hasattr(torch._C, "_get_cublas_allow_fp16_accumulation"):
    _SWITCHES["float16_accumulation"] = _flag(_cuda.matmul, "allow_fp16_accumulation")

# What the clock, the references and the checks are made of.
_LAYERS = [each for each in vars(torch.nn).values() if isinstance(each, type)]
_WATCHED: list[Any] = [
    *(builtins, time, math, statistics, numpy),
    *(torch, torch.Tensor, torch.cuda, torch.autograd, torch.linalg, torch.fft, torch.special),
    *(torch.nn, torch.nn.functional, *_LAYERS),
]
_TORCH = f"{Path(torch.__file__).parent}/"
_ABSENT = object()


def _replaced(owner: Any, before: dict[str, Any]) -> dict[str, Any]:
    now = vars(owner)
    if now == before:  # quick, since Python compares by identity first
        return {}
    return {
        name: value
        for name, value in now.items()
        if value is not before.get(name, _ABSENT)
        # A new name hides nothing, unless a class inherits one like it, as Tensor does most of its methods.
        and (name in before or (isinstance(owner, type) and hasattr(super(owner, owner), name)))
        and callable(value)
        # torch replaces some of its own functions as its further parts are imported, and relies on that.
        and not getattr(getattr(value, "__code__", None), "co_filename", "").startswith(_TORCH)
    }


def switches() -> dict[str, Any]:
    """The present value of each of torch's switches."""
    return {name: get() for name, (get, _) in _SWITCHES.items()}


def set_switches(wanted: Mapping[Any, Any]) -> None:
    for name, (get, put) in _SWITCHES.items():
        if name in wanted and wanted[name] != get():
            put(wanted[name])


@contextlib.contextmanager
def applied(wanted: State) -> Iterator[State]:
    """Applies a state, and undoes every change on leaving. What it yields then holds those changes."""
    usual = switches()
    namespaces = [vars(owner).copy() for owner in _WATCHED]
    set_switches(wanted)
    replace_attributes(wanted)
    differed: State = {}
    try:
        yield differed
    finally:
        for owner, before in zip(_WATCHED, namespaces, strict=True):
            for name, value in _replaced(owner, before).items():
                differed[owner, name] = value
                setattr(owner, name, before[name]) if name in before else delattr(owner, name)
        differed |= {name: now for name, now in switches().items() if now != usual[name]}
        if differed:
            set_switches(usual)


@functools.cache
def imported(path: Path) -> tuple[Any, State]:
    """A module, and what importing it changed."""
    with applied({}) as state:
        module = load_module(path)
    return module, state


def replace_attributes(state: State) -> None:
    for key, value in state.items():
        if isinstance(key, tuple):
            setattr(*key, value)


def compile_each_case() -> None:
    """Left alone, torch.compile would turn to generic code at a sweep's second shape, or after its
    eighth to eager mode, and a case's time would depend on the cases before it."""
    if dynamo := sys.modules.get("torch._dynamo"):  # importing it takes seconds, so only if in use
        dynamo.config.automatic_dynamic_shapes = False
        dynamo.config.cache_size_limit = dynamo.config.accumulated_cache_size_limit = sys.maxsize
