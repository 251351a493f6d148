"""The model's own free functions, such as a rotary embedding: finding them, and redirecting their calls."""

from __future__ import annotations

import contextlib
import dis
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch
from torch import Tensor

from slurmbench._host.userfiles import HARNESS_MODULES

# A function that calls one of these is a part of the training loop, and no operation.
_DRIVERS = {
    each.__code__ for each in (torch.nn.Module._call_impl, torch.autograd.backward, torch.autograd.grad)
}


@contextlib.contextmanager
def functions_called() -> Iterator[set[FunctionType]]:
    """Collects the free functions that return tensors and call no module, while the block runs."""
    codes: dict[CodeType, dict[str, Any]] = {}
    drivers: set[CodeType] = set()

    def note(frame: FrameType, event: str, returned: Any) -> None:
        if event == "call" and frame.f_code in _DRIVERS:
            caller: FrameType | None = frame
            while caller := caller and caller.f_back:
                drivers.add(caller.f_code)
        elif event == "return":
            values = returned if type(returned) is tuple else (returned,)
            if values and all(isinstance(each, Tensor) for each in values):
                codes[frame.f_code] = frame.f_globals

    found: set[FunctionType] = set()
    before = sys.getprofile()
    sys.setprofile(note)
    try:
        yield found
    finally:
        sys.setprofile(before)
    for code, namespace in codes.items():
        function = _defined_in(namespace, code.co_name)
        if function and function.__code__ is code and code not in drivers:
            found.add(function)


def functions_named(name: str, kinds: Iterable[type[torch.nn.Module]]) -> set[FunctionType]:
    """The free functions of this name in the imported modules, and in the files that define these classes."""
    namespaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    namespaces += [getattr(inspect.unwrap(kind.forward), "__globals__", {}) for kind in kinds]
    return set(filter(None, (_defined_in(namespace, name) for namespace in namespaces)))


def _defined_in(namespace: dict[str, Any], name: str) -> FunctionType | None:
    """The function that a module defines at its top level under this name, without its decorators."""
    function = namespace.get(name)
    if not isinstance(function, FunctionType):
        return None
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or function.__globals__ is not namespace:
        return None
    package = str(namespace.get("__name__")).partition(".")[0]
    if function.__closure__ or package in HARNESS_MODULES or package in sys.stdlib_module_names:
        return None
    return function if function.__name__ == name else None


def globals_read(function: FunctionType) -> list[str]:
    """The globals that a function reads, also through the other functions of its file that it calls."""
    namespace, names, codes = function.__globals__, set[str](), [as_written(function).__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        read = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
        for name in (read & namespace.keys()) - names:
            names.add(name)
            if helper := _defined_in(namespace, name):
                codes.append(as_written(helper).__code__)
    return sorted(names)


def _trampoline(*arguments: Any, _redirected_to: Callable[..., Any], _original: Any, **keywords: Any) -> Any:
    return _redirected_to(*arguments, **keywords)


@contextlib.contextmanager
def redirected(function: FunctionType, wrap: Callable[[FunctionType], Callable[..., Any]]) -> Iterator[None]:
    """Sends the function's calls to `wrap(original)`, where `original` is a copy that works as before.

    The function's code is exchanged, and not its name, because callers may hold it under other names or in
    a table. transformers keeps its loss functions in a dict.
    """
    original = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    keywords = {"_redirected_to": wrap(original), "_original": original}
    function.__code__, function.__defaults__, function.__kwdefaults__ = _trampoline.__code__, None, keywords
    try:
        yield
    finally:
        if function.__kwdefaults__ is keywords:  # if someone else has redirected it since, theirs stays
            function.__code__, function.__defaults__ = original.__code__, original.__defaults__
            function.__kwdefaults__ = original.__kwdefaults__


def as_written(function: FunctionType) -> FunctionType:
    """The function, or if it is redirected, a copy that has its own code and signature."""
    while function.__code__ is _trampoline.__code__:
        function = (function.__kwdefaults__ or {})["_original"]
    return function
