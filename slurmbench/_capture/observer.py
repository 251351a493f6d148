"""Watching a script's calls of modules and functions, and marking each in the profiler's trace."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.profiler import record_function
from torch.nn.modules import module as modules

from slurmbench._script import calls
from slurmbench._script.calls import Call, NotPlain, Target
from slurmbench._script.functions import redirected
from slurmbench._script.patches import patched
from slurmbench._workload.tensors import spec_of

MARK, OWN_WORK = "slurmbench call ", "slurmbench"
COMPILED = "it is compiled; run the script without torch.compile or TorchScript to see inside"
RANDOM = "it draws random numbers, so no kernel could be checked against it"
LARGE = "it is the code between the parts of this module; move it into a module of its own to capture it"
# These only pass their work on, and are known by their functions.
_TRANSPARENT = (torch.nn.Linear, torch.nn.Identity, torch.nn.Dropout)
_WHOLE_NUMBERS = re.compile(r"=[\d(), \[\]]+$")
MOST_PARTS = 8


@dataclass(eq=False)
class Node:
    """One call of a module or a function. It holds no tensors."""

    number: int
    name: str
    parent: Node | None
    is_torch_function: bool
    reason: str | None = None  # why it cannot be captured
    is_large: bool = False  # its parts are operations of their own, and only the rest of its time is its own
    is_random: bool = False
    operation: str = ""  # shared by the calls that one workload can hold
    point: str = ""  # shared by those that also have the same shapes and settings
    thread: int = field(default_factory=threading.get_ident)
    autograd: range = range(0)  # the sequence numbers of the autograd nodes that it made

    @property
    def unit(self) -> Node:
        """The call that its time counts for: the outermost small one around it that can be captured."""
        outer = self.parent.unit if self.parent else None
        return outer if outer and not (outer.reason or outer.is_large) else self

    @property
    def callers(self) -> list[Node]:
        return [self.parent, *self.parent.callers] if self.parent else []


# A listener is told of a call that is about to be made, and may return a function to be given the result.
Listener = Callable[[Node, Target, Call], Callable[[Any], None] | None]


class Observer:
    def __init__(self, functions: Iterable[FunctionType]) -> None:
        """`functions` are the model's own free functions. Modules and torch's functions are always seen."""
        self.functions = functions
        self.nodes: list[Node] = []
        self.listener: Listener | None = None
        self._open: list[Node] = []
        self._paused = False
        self._pure: set[str] = set()  # the operations that were seen to have no side effect

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        def before(module: torch.nn.Module, *arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling() or type(module) in _TRANSPARENT:
                return call_module(module, *arguments, **keywords)
            return self._observed(module, functools.partial(call_module, module), arguments, keywords)

        # A global hook is not given the keyword arguments, so the method that runs the hooks is wrapped.
        call_module: Callable[..., Any] = modules.Module._call_impl
        with contextlib.ExitStack() as stack:
            stack.enter_context(patched(modules.Module, "_call_impl", before))
            for name in calls.FUNCTIONS:
                if hasattr(*calls.place_of(name)):
                    wrapper = self._function(name, getattr(*calls.place_of(name)))
                    stack.enter_context(patched(*calls.place_of(name), wrapper))
            for function in self.functions:
                stack.enter_context(redirected(function, functools.partial(self._function, function)))
            yield

    def _function(self, target: Target, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def function(*arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(*arguments, **keywords)
            return self._observed(target, original, arguments, keywords)

        return function

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        self._paused = True
        try:
            with record_function(OWN_WORK):
                yield
        finally:
            self._paused = False

    def _observed(
        self, target: Target, run: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        parent = self._open[-1] if self._open else None
        if self._paused or (parent and (parent.is_torch_function or parent.reason == COMPILED)):
            return run(*arguments, **keywords)
        name = calls.name_of(target).removesuffix("()").rpartition(".")[2]
        node = Node(len(self.nodes), name, parent, isinstance(target, str))
        self.nodes.append(node)
        with self._own_work():
            call = _described(node, target, arguments, keywords)
            before = _state(target, call) if call else None
            told = self.listener(node, target, call) if self.listener and call else None
        if target == calls.ATTENTION:  # people replace it by itself
            for outer in self._open:
                outer.is_large = True
        if node.operation in self._pure:
            aliases: dict[int, Tensor] = {}
            arguments = _aliased(tuple(arguments), aliases)
            keywords = {name: _aliased(value, aliases) for name, value in keywords.items()}
        first = torch._C._autograd._get_sequence_nr()
        self._open.append(node)
        try:
            with record_function(f"{MARK}{node.number}"):
                result = run(*arguments, **keywords)
        finally:
            self._open.pop()
            node.autograd = range(first, torch._C._autograd._get_sequence_nr())
        with self._own_work():
            if call and before and not node.reason:
                after = _state(target, call)
                # A random module is taken apart, so that its other parts can still be replaced.
                if node.is_torch_function:
                    node.is_random = before.pop(RANDOM) != after.pop(RANDOM)
                node.reason = _side_effect(before, after) or _unfit(result, call)
                if not node.reason:
                    self._pure.add(node.operation)
            if told and not node.reason:
                told(result)
        return result


def _aliased(value: Any, aliases: dict[int, Tensor]) -> Any:
    """The value, with an alias in place of each activation in it.

    Autograd sums the gradients of a tensor with several users, such as a residual, in whichever user comes
    last. Behind an alias that sum happens outside the call, so its time does not count for the operation.
    """
    if type(value) in (tuple, list):
        return type(value)(_aliased(each, aliases) for each in value)
    if not isinstance(value, Tensor) or value.grad_fn is None or not torch.is_grad_enabled():
        return value
    if id(value) not in aliases:
        aliases[id(value)] = torch.ops.aten.alias(value)
    return aliases[id(value)]


def _described(node: Node, target: Target, arguments: Sequence[Any], keywords: dict[str, Any]) -> Call | None:
    """Fills in the node's keys, or its reason."""
    if isinstance(target, torch.nn.Module):
        if isinstance(target, torch.jit.ScriptModule) or hasattr(target, "_orig_mod"):
            node.name, node.reason = (
                f"compiled {type(getattr(target, '_orig_mod', target)).__name__}",
                COMPILED,
            )
        elif node.parent is None and next(target.children(), None) is not None:
            node.is_large, node.reason = True, LARGE  # the whole model is no operation
        else:
            node.is_large = not _is_small(target)
            if calls.has_hooks(target):
                node.reason = "it has hooks, or a forward method that is not its class's"
    if node.reason:
        return None
    try:
        call = calls.describe(target, arguments, keywords)
    except NotPlain as why:
        node.reason = str(why)
        return None
    # Whole numbers are mostly sizes, so layers that differ only in them are points of one workload.
    kind = [each for each in call.settings if not _WHOLE_NUMBERS.search(each)]
    node.operation = json.dumps([call.form, kind, bool(gradients_of(call))])
    node.point = repr([call.settings, [(spec_of(each), each.stride()) for each in call.tensors.values()]])
    return call


def gradients_of(call: Call) -> list[str]:
    return [name for name, each in call.tensors.items() if each.requires_grad and torch.is_grad_enabled()]


def _is_small(module: torch.nn.Module) -> bool:
    """Whether the module is one layer, or a few such as an MLP's."""
    parts = [part for child in module.children() for part in _unwrapped(child)]
    return len(parts) <= MOST_PARTS and not any(any(True for _ in part.children()) for part in parts)


def _unwrapped(module: torch.nn.Module) -> list[torch.nn.Module]:
    return list(module.children()) if type(module) is torch.nn.Sequential else [module]


def _state(target: Target, call: Call) -> dict[str, Any]:
    """The state that a pure function leaves alone. Each key is the reason to give if its value changes."""
    device = next(iter(call.tensors.values())).device
    generator = (
        torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    )
    state: dict[str, Any] = {RANDOM: generator.get_state().numpy().tobytes()}
    for name, tensor in call.tensors.items():
        state[f"it changes {name} in place"] = 0 if tensor.is_inference() else tensor._version
    for path, part in target.named_modules() if isinstance(target, torch.nn.Module) else ():
        for name, value in (vars(part) | part._buffers).items():
            size = len(value) if isinstance(value, list | dict | set) else 0
            state[f"it changes its attribute {path}.{name}".replace(" .", " ")] = id(value), size
    return state


def _side_effect(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    return next((meaning for meaning, value in after.items() if before.get(meaning) != value), None)


def _unfit(result: Any, call: Call) -> str | None:
    try:
        outputs = calls.outputs_of(result)
    except NotPlain as why:
        return str(why)
    given = set(map(_storage, call.tensors.values()))
    return "it returns one of its inputs" if any(_storage(each) in given for each in outputs) else None


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
