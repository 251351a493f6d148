"""A call of a module or a function, described as a function of tensors.

`capture` writes the description into a workload, and `apply` knows the operation again by it.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import keyword
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from slurmbench._script.functions import as_written, globals_read
from slurmbench._workload.tensors import dtype_name

_CONVOLUTION = "input weight bias stride padding dilation groups"
# The functions that count as operations. A built-in one has no signature, so its arguments are named here.
_FUNCTIONAL = {
    "scaled_dot_product_attention": "query key value attn_mask dropout_p is_causal scale enable_gqa",
    "linear": "input weight bias",
    "gelu": "input approximate",
    **{f"conv{kind}{n}d": _CONVOLUTION for kind in ("", "_transpose") for n in (1, 2, 3)},
    **dict.fromkeys(("cross_entropy", "nll_loss", "mse_loss", "binary_cross_entropy_with_logits"), ""),
    **dict.fromkeys(("layer_norm", "rms_norm", "group_norm", "normalize", "embedding", "dropout"), ""),
    **dict.fromkeys(("softmax", "log_softmax", "silu", "relu", "interpolate"), ""),
}
_TORCH = {"matmul": "input other", "bmm": "input mat2", "softmax": "input dim", "einsum": "equation a b c d"}
FUNCTIONS = {f"torch.nn.functional.{name}": names for name, names in _FUNCTIONAL.items()} | {
    f"torch.{name}": names for name, names in _TORCH.items()
}
ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
# A tensor cannot have these names, which the workload's own code needs.
_TAKEN = {"point", "torch", "captured", "device", "module", "function", "own_code"}
_MODULE_OWN = set(vars(torch.nn.Module())) | {"forward"}
# What is called: one of FUNCTIONS by its name, a free function of the model's, or a module.
Target = str | FunctionType | torch.nn.Module


class NotPlain(Exception):
    """The call is no function of tensors. The message says why."""


class Setting(NamedTuple):
    """A plain attribute of a module, or a plain global of a function, as it was during a call."""

    text: str  # such as eps=1e-05
    holder: dict[str, Any]
    name: str
    value: Any

    def has_changed(self) -> bool:
        now = self.holder.get(self.name)
        return now is not self.value and (type(now) is not type(self.value) or now != self.value)


@dataclass
class Call:
    target: str  # as `name_of` gives it
    arguments: str  # as Python source, in which each tensor is its name
    tensors: dict[str, Tensor]  # its arguments, then a module's parameters and buffers
    state: dict[str, str]  # for those of a module: the name here, by the name in the module
    live_settings: list[Setting]
    autocast: str | None

    @property
    def settings(self) -> list[str]:
        return [each.text for each in self.live_settings]

    @property
    def form(self) -> dict[str, Any]:
        """All that decides what is computed, apart from a module's settings and the tensors themselves."""
        return {
            "target": self.target,
            "arguments": self.arguments,
            "tensors": list(self.tensors),
            "autocast": self.autocast,
        }


def place_of(function: str) -> tuple[Any, str]:
    """The module that holds one of FUNCTIONS, and its name there."""
    owner, _, name = function.rpartition(".")
    return torch if owner == "torch" else torch.nn.functional, name


def name_of(target: Target) -> str:
    """The name by which a workload knows its operation.

    It leaves out the Python module, which is `__main__` when a script is run and another when it is imported.
    """
    if isinstance(target, str):
        return target
    return f"{target.__name__}()" if isinstance(target, FunctionType) else type(target).__qualname__


def in_backward_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def autocast_dtype(device_type: str) -> torch.dtype | None:
    known = device_type in ("cpu", "cuda") and torch.is_autocast_enabled(device_type)
    return torch.get_autocast_dtype(device_type) if known else None


def describe(target: Target, arguments: Sequence[Any], keywords: dict[str, Any]) -> Call:
    """Describes one call of the target. Raises NotPlain."""
    if isinstance(target, str):
        names = FUNCTIONS[target].split() or _argument_names(getattr(*place_of(target)))
    elif isinstance(target, FunctionType):
        names = _argument_names(as_written(target))
    else:
        names = _argument_names(type(target).forward)[1:]
    tensors: dict[str, Tensor] = {}
    parts = [
        _source(value, names[index] if index < len(names) else f"input{index}", tensors)
        for index, value in enumerate(arguments)
    ]
    for name in sorted(keywords, key=lambda name: names.index(name) if name in names else len(names)):
        parts.append(f"{name}={_source(keywords[name], name, tensors)}")
    state, settings = {}, []
    if isinstance(target, FunctionType):
        settings = list(_globals_of(target))
    elif not isinstance(target, str):
        held = (*target.named_parameters(), *target.named_buffers())
        state = {name: _source(tensor, name, tensors) for name, tensor in held}
        settings = list(_attributes_of(target))
    if len(devices := {each.device for each in tensors.values()}) != 1:
        raise NotPlain("its tensors are on several devices" if devices else "it takes no tensor")
    autocast = autocast_dtype(devices.pop().type)
    return Call(
        name_of(target),
        ", ".join(parts),
        tensors,
        state,
        settings,
        dtype_name(autocast) if autocast else None,
    )


@functools.lru_cache(maxsize=256)
def _argument_names(function: Callable[..., Any]) -> list[str]:
    with contextlib.suppress(TypeError, ValueError):
        found = inspect.signature(function).parameters.values()
        return [each.name for each in found if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return []


def _source(value: Any, name: str, tensors: dict[str, Tensor]) -> str:
    """The value as Python source. Its tensors are added to `tensors`."""
    if isinstance(value, Tensor):
        if (
            type(value) not in (Tensor, torch.nn.Parameter)
            or value.layout != torch.strided
            or value.is_nested
        ):
            raise NotPlain(f"{name} is a {type(value).__name__} that is not a plain, dense tensor")
        if known := next((each for each, tensor in tensors.items() if tensor is value), None):
            return known  # self-attention is given one tensor three times, and may look for that
        name = re.sub(r"\W|^(?=\d)", "_", name)
        while name in tensors or name in _TAKEN or keyword.iskeyword(name):
            name += "_"
        tensors[name] = value
        return name
    if type(value) in (tuple, list, torch.Size):
        items = [_source(each, f"{name}_{index}", tensors) for index, each in enumerate(value)]
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    if type(value) is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, float, str, torch.dtype):
        return repr(value)
    raise NotPlain(f"its argument {name} is a {type(value).__name__}, not a tensor or a plain value")


def _attributes_of(module: torch.nn.Module) -> Iterator[Setting]:
    """What tells two modules of one class apart: their parts' classes, and their plain attributes."""
    for path, part in module.named_modules():
        prefix, held = f"{path}." if path else "", vars(part)
        if path:
            yield Setting(f"{path}: {type(part).__name__}", {}, path, None)
        for name, value in held.items():
            if name.startswith("_") or (
                name in _MODULE_OWN and not (name == "training" and _depends_on_mode(part))
            ):
                continue
            if isinstance(value, Tensor):
                raise NotPlain(f"it holds the tensor {prefix}{name}, which is no parameter or buffer")
            with contextlib.suppress(NotPlain):
                text = value.__name__ if inspect.isroutine(value) else _source(value, name, {})
                yield Setting(f"{prefix}{name}={text}", held, name, value)


def _globals_of(function: FunctionType) -> Iterator[Setting]:
    """The plain global values that the function reads."""
    for name in globals_read(function):
        value = function.__globals__[name]
        if any(isinstance(each, Tensor | torch.nn.Module) for each in tree_leaves(value)):
            raise NotPlain(f"it reads tensors from the global {name}, and not from its arguments")
        with contextlib.suppress(NotPlain):
            yield Setting(f"{name}={_source(value, name, {})}", function.__globals__, name, value)


def _depends_on_mode(module: torch.nn.Module) -> bool:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is None or "training" in code.co_names


def outputs_of(result: Any) -> tuple[Tensor, ...]:
    """The tensors that a call returned. Raises NotPlain."""
    found = tuple(each for each in result if each is not None) if type(result) is tuple else (result,)
    if not found or not all(type(each) is Tensor for each in found):
        raise NotPlain("it returns something other than a tensor or a tuple of tensors")
    return found


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether more than its class decides what it does. A replacement would skip its parts' hooks."""
    return any(
        "forward" in vars(part) or (part is not module and (part._forward_hooks or part._forward_pre_hooks))
        for part in module.modules()
    )
