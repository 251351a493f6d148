"""A kernel that is called from Python: a function, a torch module or an extension."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from slurmbench._host.cpu import resident_bytes
from slurmbench._host.usercode import imports_of
from slurmbench._kernel import isolation
from slurmbench._kernel.base import Kernel, Operands, Placement, seen_inputs
from slurmbench._model.errors import Incorrect, Unsupported
from slurmbench._model.status import Direction

Function = Callable[..., Any]
# An array of the user's own class does its work late if handing it over takes this many times the call.
LAZY_RATIO, LAZY_CALLS = 5, 3


@dataclass(frozen=True)
class PythonCode:
    """Where a Python kernel comes from. Each part is fetched late, under the kernel's own switches."""

    # The `function` to time and the `module` that holds it. `prepare` is given those that it names.
    offers: dict[str, Callable[[], Any]]
    prepare: Callable[[], Function] | None = None
    sees: Sequence[str] = ()
    entry_files: Sequence[Path] = ()  # those that the variant names
    all_files: Sequence[Path] = ()  # and all that those import
    weights: dict[str, Tensor] = field(default_factory=dict)  # those that a live function holds, by name


def _arguments(function: Function) -> tuple[set[str], bool]:
    """Their names, and whether it takes any other."""
    with contextlib.suppress(TypeError, ValueError):  # compiled functions have no signature
        found = inspect.signature(function).parameters
        return set(found), any(each.kind is each.VAR_KEYWORD for each in found.values())
    return set(), False


class PythonKernel(Kernel):
    called_by_torch = True

    def __init__(self, placement: Placement, code: PythonCode) -> None:
        super().__init__(placement)
        self.code, self.offers = code, code.offers
        self.sees = seen_inputs(code.sees, placement.problem)
        self.files = code.entry_files
        self.state = isolation.State()
        for file in self.files:
            self.state |= isolation.imported(file)[1]
        self.state |= {} if placement.on_gpu else {"threads": placement.threads}
        self.differentiates = placement.problem.direction is not Direction.FORWARD
        self.state |= {"grad": True} if self.differentiates else {}
        self.inputs: list[Any] = []
        self.leaves: dict[str, Tensor] = {}  # what gradients are taken of
        self.weights = code.weights
        self.returned: Sequence[Any] = ()
        self.found: Sequence[Tensor | None] = ()
        self.late_calls, self.lazy = 0, ""
        self.function: Function
        if not self.sees:
            with self.active():
                self.function = self._prepared({}) if code.prepare else self._plain()

    def _plain(self) -> Function:
        found, problem = self.offers["function"](), self.placement.problem
        if isinstance(found, type) and issubclass(found, torch.nn.Module):
            found = problem.code.instance(found, self._params(found), problem.point, self.placement.device)
        elif not (isinstance(found, torch.nn.Module) and problem.code.is_model):
            return self._with_keywords(found, {})
        self.weights = problem.code.share_weights(found, problem.point)
        # A gradient that cannot be checked is still computed, as training would.
        shared = set(map(id, self.weights.values()))
        self.weights |= {
            f"own {name}": each for name, each in found.named_parameters() if id(each) not in shared
        }
        module: Function = found
        return module

    def _params(self, function: Function) -> dict[str, Any]:
        """`threads` also has a meaning of its own, so a function need not take it."""
        named, takes_any = _arguments(function)
        wanted = takes_any or "threads" in named
        return {name: value for name, value in self.placement.params.items() if wanted or name != "threads"}

    def _with_keywords(self, function: Function, offers: dict[str, Callable[[], Any]]) -> Function:
        """Binds the params, and those of `point` and the offers that the function names."""
        offers = offers | {"point": lambda: dict(self.placement.problem.point)}
        named, _ = _arguments(function)
        keywords = self._params(function) | {name: offer() for name, offer in offers.items() if name in named}
        return functools.partial(function, **keywords) if keywords else function

    def _prepared(self, seen: dict[str, Any]) -> Function:
        """`prepare` gets only the inputs in `sees`, so it cannot do the work that is to be timed."""
        assert self.code.prepare
        in_use = torch.cuda.memory_allocated if self.placement.on_gpu else resident_bytes
        offers = self.offers | {"device": lambda: self.placement.device}
        prepare = self._with_keywords(self.code.prepare(), offers)
        before = in_use()
        function: Function = prepare(**seen)
        self.held_bytes = max(self.held_bytes, in_use() - before)
        if not callable(function):
            raise TypeError(f"prepare must return the callable to time, not {type(function).__name__}")
        return function

    def bind(self, operands: Operands) -> None:
        moved = list(map(id, operands.inputs)) != list(map(id, self.operands.inputs))
        super().bind(operands)
        problem = self.placement.problem
        if moved:
            # Tensors of its own on the shared memory, so that `p.data = ...` reaches no other variant.
            self.inputs = [each.detach() for each in operands.inputs]
            for index in problem.gradients if self.inputs else ():
                self.leaves[problem.code.name(index)] = self.inputs[index].requires_grad_()
        for index, number in operands.numbers.items():
            self.inputs[index] = number

    def prepare(self) -> None:
        self.function = self._prepared(
            dict(zip(self.code.sees, (self.inputs[i] for i in self.sees), strict=True))
        )

    def reset(self) -> None:
        self.returned = self.found = ()
        for own, given in zip(self.inputs, self.operands.inputs, strict=True):
            if isinstance(own, Tensor) and not own.is_set_to(given):
                own.data = given

    def updated(self, index: int) -> Tensor:
        updated: Tensor = self.inputs[index].detach()
        return updated

    def forward(self) -> None:
        started = perf_counter()
        returned = self.function(*self.inputs)
        self.returned = (
            (returned,) if type(returned) is torch.Tensor else self._handed_over(returned, started)
        )

    def _handed_over(self, returned: Any, started: float) -> list[Any]:
        """As tensors. This is timed, since an array may do its work only when it is asked for it."""
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        for index, value in enumerate(values):
            if hasattr(value, "__dlpack__") and not isinstance(value, torch.Tensor):
                asked = perf_counter()
                values[index] = torch.utils.dlpack.from_dlpack(value)
                late = perf_counter() - asked > LAZY_RATIO * (asked - started) and self._is_users(type(value))
                self.late_calls = self.late_calls + 1 if late else 0
                self.lazy = type(value).__name__
        return values

    def _is_users(self, kind: type) -> bool:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        return file in map(str, self.code.all_files)

    def backward(self) -> None:
        pairs = [
            (output, grad_output)
            for output, grad_output in zip(self.returned, self.operands.output_gradients, strict=False)
            if getattr(output, "requires_grad", False) and output.shape == grad_output.shape
        ]
        leaves = [each for each in (self.leaves | self.weights).values() if each.requires_grad]
        if not any(getattr(output, "requires_grad", False) for output in self.returned):
            raise Unsupported("it has no backward pass: its outputs are not connected to autograd")
        try:
            if pairs:  # else the shapes are wrong, which the checks will say
                self.found = torch.autograd.grad(
                    [p[0] for p in pairs], leaves, [p[1] for p in pairs], allow_unused=True
                )
        except RuntimeError as error:
            # torch puts such a node where an operator has no backward pass.
            lacking = {"NotImplemented", "Error"} & {
                type(each).__name__ for each in _backward_nodes(self.returned)
            }
            if isinstance(error, NotImplementedError) or lacking:
                raise Unsupported(f"it has no backward pass: {error}") from None
            raise

    def hands_on_gradients(self) -> bool:
        """After a call. With only torch's own operators in its graph, the strides are torch's business."""
        own = torch.autograd.function.BackwardCFunction
        return any(
            isinstance(node, own) or "CppNode" in node.name() for node in _backward_nodes(self.returned)
        )

    def outputs(self) -> Sequence[Tensor]:
        problem = self.placement.problem
        if self.late_calls >= LAZY_CALLS:
            raise Incorrect(f"returned {self.lazy}, which puts off its work until __dlpack__ is called")
        if problem.updates and not problem.output_specs:
            return ()  # whatever an in-place kernel returns, its work is in the inputs
        found = []
        for value in self.returned:
            # A subclass could put off its work until it is read, after the clock has stopped.
            if type(value) not in (torch.Tensor, torch.nn.Parameter):
                raise Incorrect(f"returned {type(value).__name__}, not a plain tensor or array")
            if value.device.type != self.placement.device.type:
                raise Incorrect(
                    f"returned a tensor on {value.device.type} for inputs on {self.placement.device}; "
                    "`device:` on the variant says where it works"
                )
            if not any(value is self.inputs[index] for index in problem.updates):
                found.append(value.detach())
        return found

    def gradients(self) -> dict[str, Tensor | None]:
        names = [name for name, each in (self.leaves | self.weights).items() if each.requires_grad]
        return dict(zip(names, self.found, strict=False))

    def autotuned(self) -> str | None:
        chosen = {
            name: str(each.best_config)
            for name, each in self._autotuners()
            if getattr(each, "best_config", None)
        }
        return json.dumps(chosen, sort_keys=True) if chosen else None

    def forget_autotuning(self) -> None:
        for _, each in self._autotuners():
            each.best_config = None

    def repeat_autotuning(self, autotuned: str) -> None:
        """Makes each autotuner choose as it did when `autotuned` was noted, without timing anything."""
        chosen = json.loads(autotuned)

        def rank(name: str, /, *_: Any, config: object, **__: Any) -> list[float]:
            return [float(str(config) != chosen.get(name))] * 3  # in place of three quantiles of its time

        for name, each in self._autotuners():
            each._bench, each.cache_results = functools.partial(rank, name), False

    def _autotuners(self) -> Iterator[tuple[str, Any]]:
        """The @triton.autotune kernels of its modules, whichever decorators lie around them."""
        autotuner = getattr(sys.modules.get("triton.runtime.autotuner"), "Autotuner", None)
        own = set(map(str, self.code.all_files)) if autotuner else ()
        with imports_of(self.files):
            modules = list(sys.modules.values()) if own else []
        for module in modules:
            if getattr(module, "__dict__", {}).get("__file__") in own:
                for name, value in vars(module).items():
                    while type(value).__module__.startswith("triton") and type(value) is not autotuner:
                        value = getattr(value, "__dict__", {}).get("fn")
                    if type(value) is autotuner:
                        yield name, value

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with imports_of(self.files), isolation.applied(self.state) as state:
            yield
        self.state = state


def _backward_nodes(outputs: Sequence[Any]) -> set[Any]:
    """The nodes of autograd's graph behind these outputs."""
    seen, queue = set(), [getattr(output, "grad_fn", None) for output in outputs]
    for node in queue:
        if node is not None and node not in seen:
            seen.add(node)
            queue += [following for following, _ in node.next_functions]
    return seen
