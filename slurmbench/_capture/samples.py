"""One real call of an operation: its tensors, and its function or a copy of its module without weights."""

from __future__ import annotations

import copy
import inspect
import io
import pickle
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import torch
from torch import Tensor

from slurmbench._capture.observer import gradients_of
from slurmbench._host.userfiles import is_library
from slurmbench._kernel import isolation
from slurmbench._script.calls import Call, NotPlain, Target, outputs_of
from slurmbench._workload.tensors import dtype_name

# The workload spells out autocast and the direction, and the harness decides these others.
_NOT_CARRIED = {"dtype", "device", "grad", "threads", "autocast_cpu", "autocast_cuda"}
_USUAL_SWITCHES = isolation.switches()  # before the script has run
_COPY_ERRORS = (pickle.PicklingError, TypeError, AttributeError, RuntimeError)


@dataclass
class CapturedCall:
    form: dict[str, Any]
    state: dict[str, str]
    settings: list[str]
    gradients: list[str]
    device: str
    inputs: dict[str, dict[str, Any]]  # as captured.inputs takes them
    values: dict[str, Tensor]  # those that are saved
    switches: dict[str, Any]  # those of torch that the script has changed, such as TF32
    code: FunctionType | torch.nn.Module | None  # None for a function of torch's
    outputs: list[dict[str, Any]] = field(default_factory=list)
    is_random: bool = False
    returns_none: bool = False  # beside its tensors, as attention modules do for their weights
    pickle: bytes | None = None  # of `code`
    source: str = ""
    count: int = 1  # of such calls in a step

    @classmethod
    def of(cls, target: Target, call: Call, room: int) -> CapturedCall:
        """Keeps the values that fit in `room` bytes, indices and masks first. Raises NotPlain."""
        inputs, values = {name: _layout(each) for name, each in call.tensors.items()}, {}
        for name, tensor in sorted(call.tensors.items(), key=lambda p: (_can_be_drawn(p[1]), p[1].nbytes)):
            if tensor.nbytes <= room:
                values[name] = tensor.detach().to("cpu", copy=True).contiguous()
                room -= tensor.nbytes
            elif _can_be_drawn(tensor):
                spread, mean = torch.std_mean(tensor.detach(), correction=0)
                inputs[name]["normal"] = (float(f"{mean.item():.3g}"), float(f"{spread.item():.3g}"))
            else:
                raise NotPlain(f"{name} cannot be drawn at random, and saving it would pass --max-size")
        switches = {
            name: value
            for name, value in isolation.switches().items()
            if name not in _NOT_CARRIED and value != _USUAL_SWITCHES[name]
        }
        device = next(iter(call.tensors.values())).device.type
        return cls(
            *(call.form, call.state, call.settings, gradients_of(call), device, inputs, values, switches),
            code=None if isinstance(target, str) else _without_weights(target),
        )

    def save_code(self) -> None:
        """Call it once the observer has stopped, or its hooks would be saved too. Raises NotPlain."""
        if self.code is not None:
            self.pickle, self.source = _pickled(self.code), _source(self.code)

    @property
    def is_module(self) -> bool:
        return isinstance(self.code, torch.nn.Module)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.values.values())

    def note_another(self, call: Call) -> None:
        """Adds the gradients that another call needs. A model's first layer often needs fewer."""
        if self.gradients:
            self.gradients = [name for name in self.inputs if name in (*self.gradients, *gradients_of(call))]

    def note_result(self, result: Any) -> None:
        self.outputs = list(map(_layout, outputs_of(result)))
        self.returns_none = isinstance(result, tuple) and len(result) > len(self.outputs)
        if not any(each.requires_grad for each in outputs_of(result)):
            self.gradients = []


def _layout(tensor: Tensor) -> dict[str, Any]:
    strides = {} if tensor.is_contiguous() else {"strides": tuple(tensor.stride())}
    return {"shape": tuple(tensor.shape), "dtype": dtype_name(tensor.dtype), **strides}


def _can_be_drawn(tensor: Tensor) -> bool:
    """Whether normal values can stand in for the tensor. They cannot for indices or an additive mask."""
    if not tensor.is_floating_point() or tensor.dtype.itemsize == 1 or not tensor.numel():
        return False
    return bool(tensor.detach().abs().max() < torch.finfo(tensor.dtype).max / 2)


def _without_weights(code: FunctionType | torch.nn.Module) -> FunctionType | torch.nn.Module:
    if isinstance(code, FunctionType):
        return code
    held = (*code.parameters(), *code.buffers())
    try:
        bare = copy.deepcopy(code, {id(each): torch.empty_like(each, device="meta") for each in held})
    except _COPY_ERRORS as error:
        raise NotPlain(f"its module cannot be copied: {error}") from None
    bare._forward_hooks.clear()
    bare._forward_pre_hooks.clear()
    return bare


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor) and not value.is_meta:
            raise NotPlain("its code holds a tensor that is no argument, parameter or buffer")
        return super().reducer_override(value)


def _pickled(code: FunctionType | torch.nn.Module) -> bytes:
    """The user's own classes and functions are stored whole, since importing a script would run it."""
    own = [
        each
        for name, each in list(sys.modules.items())
        if isinstance(path := getattr(each, "__dict__", {}).get("__file__"), str)
        and each.__name__ == name
        and name.partition(".")[0] not in ("slurmbench", "torch", "__main__")
        and "site-packages" not in path
        and not is_library(Path(path))
    ]
    for each in own:
        cloudpickle.register_pickle_by_value(each)
    try:
        _CodePickler(file := io.BytesIO()).dump(code)
        return file.getvalue()
    except _COPY_ERRORS as error:
        raise NotPlain(f"its code cannot be saved: {error}") from None
    finally:
        for each in own:
            cloudpickle.unregister_pickle_by_value(each)


def _source(code: FunctionType | torch.nn.Module) -> str:
    heading, function = ("", code) if isinstance(code, FunctionType) else (str(code), type(code).forward)
    try:
        return f"{heading}\n\n{textwrap.dedent(inspect.getsource(function))}".strip()
    except (OSError, TypeError):
        return heading
