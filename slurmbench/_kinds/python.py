"""Calling a Python function or a PyTorch extension."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from slurmbench._build.cache import BuildError
from slurmbench._build.extension import declared_module
from slurmbench._host.usercode import attribute, bring_forward, load_module, split_reference
from slurmbench._kinds.base import Setting, Subject
from slurmbench._measure import switches
from slurmbench._measure.checks import Wrong
from slurmbench._measure.memory import in_use
from slurmbench._measure.problem import Tensors

Function = Callable[..., Any]


@functools.cache
def _import(path: Path) -> tuple[Any, switches.State]:
    """A module, and the switches that importing it set."""
    with switches.applied({}) as state:
        module = load_module(path)
    return module, state


def load_function(reference: str) -> Function:
    file, name = split_reference(reference)
    found: Function = attribute(_import(Path(file))[0], name, Path(file).name)
    return found


@functools.cache
def _load_extension(library: Path, name: str | None) -> Any:
    try:
        if name is None:
            torch.ops.load_library(str(library))
            return torch.ops
        spec = importlib.util.spec_from_file_location(
            library.stem if name == "TORCH_EXTENSION_NAME" else name, library
        )
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except (ImportError, OSError) as error:
        raise BuildError(str(error).rpartition(f"{library.name}: ")[2]) from None
    return module


def _parameters(function: Function) -> set[str]:
    with contextlib.suppress(TypeError, ValueError):  # compiled functions have no signature
        return set(inspect.signature(function).parameters)
    return set()


class Python(Subject):
    allocates_outputs = True

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        variant = setting.variant
        self.files = [Path(split_reference(each)[0]) for each in (variant.python, variant.prepare) if each]
        self.state: switches.State = {}
        for file in self.files:
            self.state |= _import(file)[1]
        self.state |= {} if setting.device.is_gpu else {"threads": setting.threads}
        self.inputs: Tensors = ()
        self.returned: Any = None
        with self.active():
            self.function = self._prepared() if variant.prepare else self._with_keywords(self._function(), {})
        switches.compile_each_case()

    def _module(self) -> Any:
        variant = self.setting.variant
        if variant.extension:
            return _load_extension(next(self.setting.built.glob("*.so")), declared_module(variant))
        return _import(self.files[0])[0]

    def _function(self) -> Function:
        variant = self.setting.variant
        if variant.python:
            return load_function(variant.python)
        found = self._module()
        for name in variant.function.replace("::", ".").split("."):
            found = attribute(found, name, "the extension")
        return found  # type: ignore[no-any-return]

    def _with_keywords(self, function: Function, offers: dict[str, Callable[[], Any]]) -> Function:
        """Binds the params, and those of `point` and the offers that the function names."""
        named = _parameters(function)
        keywords = dict(self.setting.case.params)
        if "threads" in keywords and not self.setting.device.is_gpu:
            keywords["threads"] = self.setting.threads
        if "threads" not in named:
            keywords.pop("threads", None)
        offers = offers | {"point": lambda: dict(self.setting.problem.values)}
        keywords |= {name: offer() for name, offer in offers.items() if name in named}
        return functools.partial(function, **keywords) if keywords else function

    def _prepared(self) -> Function:
        """`prepare` never sees the inputs, so it cannot do any of the work that is to be timed."""
        variant, device = self.setting.variant, self.setting.device.torch
        offers: dict[str, Callable[[], Any]] = {"device": lambda: device}
        if variant.python or variant.extension:
            offers |= {"module": self._module, "function": self._function}
        prepare = self._with_keywords(load_function(str(variant.prepare)), offers)
        before = in_use(device)
        function = prepare()
        self.held_bytes = max(0, in_use(device) - before)
        if not callable(function):
            raise TypeError(f"prepare must return the callable to time, not {type(function).__name__}")
        return function  # type: ignore[no-any-return]

    def bind(self, inputs: Tensors) -> None:
        self.inputs = inputs

    def reset(self) -> None:
        self.returned = None

    def call(self) -> None:
        self.returned = self.function(*self.inputs)

    def outputs(self) -> Tensors:
        found = []
        for value in self.returned if isinstance(self.returned, tuple | list) else [self.returned]:
            # A subclass could put off its work until it is read, after the clock has stopped.
            lazy = isinstance(value, torch.Tensor) and type(value) not in (torch.Tensor, torch.nn.Parameter)
            if lazy or not hasattr(value, "__dlpack__"):
                raise Wrong(f"returned {type(value).__name__}, not a plain tensor or array")
            tensor = value.detach() if isinstance(value, torch.Tensor) else from_dlpack(value)
            if tensor.device.type != self.setting.device.torch.type:
                raise Wrong(
                    f"returned a tensor on {tensor.device.type} for inputs on {self.setting.device.torch}; "
                    "`device:` on the variant says where it works"
                )
            found.append(tensor)
        return tuple(found)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        for file in self.files:
            bring_forward(file.parent)
        with switches.applied(self.state) as state:
            yield
        self.state = state
