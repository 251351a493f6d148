"""`python` and `prepare`: a Python function or a torch module."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from slurmbench._build.cache import Recipe
from slurmbench._build.inline import cache_inline_builds
from slurmbench._build.runner import Runner
from slurmbench._host.cpu import resident_bytes
from slurmbench._host.usercode import attribute, bring_forward
from slurmbench._kinds.base import Kind, Operands, Setting, Subject, Target, check_sees, seen_inputs
from slurmbench._model.errors import Unsupported, Wrong
from slurmbench._model.section import Strings
from slurmbench._model.status import Direction
from slurmbench._model.variant import BadKey, Holds, Origin, split_reference

if TYPE_CHECKING:
    from torch import Tensor

Function = Callable[..., Any]
# An array of the user's own class does its work late if handing it over takes this many times the call.
LAZY_RATIO, LAZY_CALLS = 5, 3


class Prepared(Kind):
    """The keys of the kinds that are called from Python."""

    PATHS: ClassVar[dict[str, Holds]] = Kind.PATHS | {"prepare": Holds.FUNCTION}

    prepare: str | None = None
    """FILE:FUNCTION that runs untimed, and returns the callable to time."""
    sees: Strings = []
    """The inputs that the untimed step may read, such as weights to pack."""

    def _check_sees(self, origin: Origin) -> None:
        if self.sees and not self.prepare:
            raise BadKey("sees", "needs `prepare`, the untimed step that is given those inputs")
        check_sees(self.sees, origin.workload)

    def _mentions(self, pattern: bytes) -> bool:
        return any(
            re.search(pattern, file.read_bytes()) for file in self.frozen_files() if file.suffix == ".py"
        )

    def builds_inline(self) -> bool:
        return self._mentions(rb"\bload_inline\b")


class PythonVariant(Prepared):
    KEYS: ClassVar[tuple[str, ...]] = ("python", "prepare")
    PATHS: ClassVar[dict[str, Holds]] = {"python": Holds.FUNCTION} | Prepared.PATHS

    python: str | None = None
    """FILE:FUNCTION, called as function(*inputs, **params); or FILE:CLASS, a torch module."""
    triton: SkipJsonSchema[bool] = Field(default=False, description="Set by slurmbench.")

    def checked(self, origin: Origin) -> PythonVariant:
        self._check_sees(origin)
        device = self.device or ("cuda" if self.builds_inline() and self._mentions(rb"__global__") else None)
        triton = self._mentions(rb"(?m)^\s*(import|from) triton\b")
        return self.model_copy(update={"triton": triton, "device": device})

    def recipe(self, target: Target) -> Recipe | None:
        if not self.builds_inline():
            return None
        arch = str(self.arch or target.arch or "")

        def build(folder: Path, runner: Runner) -> None:
            for file in self.paths(Holds.FUNCTION):
                argv = [sys.executable, "-B", "-m", "slurmbench._build.inline", str(file), arch]
                runner.run(argv, folder, {"CUDA_VISIBLE_DEVICES": ""})

        return Recipe("import", self.frozen_files(), [arch, sys.executable], build)

    def load(self, setting: Setting) -> Subject:
        if not self.python:
            return PythonCall(setting, self, {})
        file, name = split_reference(self.python)

        def module() -> Any:
            return import_apart(Path(file))

        return PythonCall(
            setting, self, {"module": module, "function": lambda: attribute(module(), name, Path(file).name)}
        )


def import_apart(path: Path) -> Any:
    from slurmbench._kinds import isolation

    return isolation.imported(path)[0]


def load_function(reference: str) -> Function:
    file, name = split_reference(reference)
    found: Function = attribute(import_apart(Path(file)), name, Path(file).name)
    return found


def _arguments(function: Function) -> tuple[set[str], bool]:
    """Their names, and whether it takes any other."""
    with contextlib.suppress(TypeError, ValueError):  # compiled functions have no signature
        found = inspect.signature(function).parameters
        return set(found), any(each.kind is each.VAR_KEYWORD for each in found.values())
    return set(), False


class PythonCall(Subject):
    """`offers` gives, when asked, the variant's `function` and the `module` that it comes from."""

    def __init__(self, setting: Setting, variant: Prepared, offers: dict[str, Callable[[], Any]]) -> None:
        import torch

        from slurmbench._kinds import isolation

        super().__init__(setting)
        self.torch, self.isolation, self.variant, self.offers = torch, isolation, variant, offers
        self.sees = seen_inputs(variant.sees, setting.task)
        self.files = variant.paths(Holds.FUNCTION)
        if variant.builds_inline():
            cache_inline_builds(variant.arch or setting.arch, setting.plan.measure.build_timeout)
        self.state = isolation.State()
        for file in self.files:
            self.state |= isolation.imported(file)[1]
        self.state |= {} if setting.on_gpu else {"threads": setting.threads}
        self.differentiates = setting.task.direction is not Direction.FORWARD
        self.state |= {"grad": True} if self.differentiates else {}
        self.inputs: list[Any] = []
        self.leaves: dict[str, Tensor] = {}  # what gradients are taken of
        self.weights: dict[str, Tensor] = {}
        self.returned: Sequence[Any] = ()
        self.found: Sequence[Tensor | None] = ()
        self.numbers_as_tensors = False
        self.late_calls, self.lazy = 0, ""
        self.function: Function
        if not self.sees:
            with self.active():
                self.function = self._prepared({}) if variant.prepare else self._plain()
        isolation.compile_each_case()

    def _plain(self) -> Function:
        import torch

        found, task = self.offers["function"](), self.setting.task
        if isinstance(found, type) and issubclass(found, torch.nn.Module):
            found, self.weights = task.code.instance(
                found, self._params(found), task.point, self.setting.device
            )
        elif isinstance(found, torch.nn.Module) and task.code.is_model:
            self.weights = dict(found.named_parameters())
        else:
            return self._with_keywords(found, {})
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
        return {name: value for name, value in self.setting.params.items() if wanted or name != "threads"}

    def _with_keywords(self, function: Function, offers: dict[str, Callable[[], Any]]) -> Function:
        """Binds the params, and those of `point` and the offers that the function names."""
        offers = offers | {"point": lambda: dict(self.setting.task.point)}
        named, _ = _arguments(function)
        keywords = self._params(function) | {name: offer() for name, offer in offers.items() if name in named}
        return functools.partial(function, **keywords) if keywords else function

    def _prepared(self, seen: dict[str, Any]) -> Function:
        """`prepare` gets only the inputs in `sees`, so it cannot do the work that is to be timed."""
        in_use = self.torch.cuda.memory_allocated if self.setting.on_gpu else resident_bytes
        offers = self.offers | {"device": lambda: self.setting.device}
        prepare = self._with_keywords(load_function(str(self.variant.prepare)), offers)
        before = in_use()
        function: Function = prepare(**seen)
        self.held_bytes = max(self.held_bytes, in_use() - before)
        if not callable(function):
            raise TypeError(f"prepare must return the callable to time, not {type(function).__name__}")
        return function

    def bind(self, operands: Operands) -> None:
        moved = list(map(id, operands.inputs)) != list(map(id, self.operands.inputs))
        super().bind(operands)
        task = self.setting.task
        if moved:
            self.inputs = list(operands.inputs)
            for index in task.gradients if self.inputs else ():
                self.inputs[index] = self.leaves[task.code.name(index)] = (
                    self.inputs[index].detach().requires_grad_()
                )
        for index, number in operands.numbers.items():
            self.inputs[index] = operands.inputs[index] if self.numbers_as_tensors else number

    def prepare(self) -> None:
        self.function = self._prepared(
            dict(zip(self.variant.sees, (self.inputs[i] for i in self.sees), strict=True))
        )

    def reset(self) -> None:
        self.returned = self.found = ()

    def forward(self) -> None:
        started = perf_counter()
        try:
            returned = self.function(*self.inputs)
        except (AttributeError, TypeError):
            if self.numbers_as_tensors or not self.operands.numbers:
                raise
            self.numbers_as_tensors = True  # as the first release passed them, and its users may expect
            self.bind(self.operands)
            returned = self.function(*self.inputs)
        self.returned = (
            (returned,) if type(returned) is self.torch.Tensor else self._handed_over(returned, started)
        )

    def _handed_over(self, returned: Any, started: float) -> list[Any]:
        """As tensors. This is timed, since an array may do its work only when it is asked for it."""
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        for index, value in enumerate(values):
            if hasattr(value, "__dlpack__") and not isinstance(value, self.torch.Tensor):
                asked = perf_counter()
                values[index] = self.torch.utils.dlpack.from_dlpack(value)
                late = perf_counter() - asked > LAZY_RATIO * (asked - started) and self._is_users(type(value))
                self.late_calls = self.late_calls + 1 if late else 0
                self.lazy = type(value).__name__
        return values

    def _is_users(self, kind: type) -> bool:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        return any(file.startswith(f"{each.parent}/") for each in self.files)

    def backward(self) -> None:
        pairs = [
            (output, seed)
            for output, seed in zip(self.returned, self.operands.output_gradients, strict=False)
            if getattr(output, "requires_grad", False) and output.shape == seed.shape
        ]
        leaves = [each for each in (self.leaves | self.weights).values() if each.requires_grad]
        if not any(getattr(output, "requires_grad", False) for output in self.returned):
            raise Unsupported("it has no backward pass: its outputs are not connected to autograd")
        try:
            if pairs:  # else the shapes are wrong, which the checks will say
                self.found = self.torch.autograd.grad(
                    [p[0] for p in pairs], leaves, [p[1] for p in pairs], allow_unused=True
                )
        except RuntimeError as error:
            if isinstance(error, NotImplementedError) or any(
                _lacks_derivative(output.grad_fn) for output, _ in pairs
            ):
                raise Unsupported(f"it has no backward pass: {error}") from None
            raise

    def outputs(self) -> Sequence[Tensor]:
        task, torch = self.setting.task, self.torch
        if self.late_calls >= LAZY_CALLS:
            raise Wrong(f"returned {self.lazy}, which puts off its work until __dlpack__ is called")
        if task.updates and not task.output_specs:
            return ()  # whatever an in-place kernel returns, its work is in the inputs
        found = []
        for value in self.returned:
            # A subclass could put off its work until it is read, after the clock has stopped.
            if type(value) not in (torch.Tensor, torch.nn.Parameter):
                raise Wrong(f"returned {type(value).__name__}, not a plain tensor or array")
            if value.device.type != self.setting.device.type:
                raise Wrong(
                    f"returned a tensor on {value.device.type} for inputs on {self.setting.device}; "
                    "`device:` on the variant says where it works"
                )
            if not any(value is self.inputs[index] for index in task.updates):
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

    def _autotuners(self) -> Iterator[tuple[str, Any]]:
        """The @triton.autotune kernels of its modules, whichever decorators lie around them."""
        autotuner = getattr(sys.modules.get("triton.runtime.autotuner"), "Autotuner", None)
        own = set(map(str, self.variant.frozen_files())) if autotuner else ()
        for module in list(sys.modules.values()) if own else ():
            if getattr(module, "__dict__", {}).get("__file__") in own:
                for name, value in vars(module).items():
                    while type(value).__module__.startswith("triton") and type(value) is not autotuner:
                        value = getattr(value, "__dict__", {}).get("fn")
                    if type(value) is autotuner:
                        yield name, value

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        for file in self.files:
            bring_forward(file.parent)
        with self.isolation.applied(self.state) as state:
            yield
        self.state = state


def _lacks_derivative(node: Any) -> bool:
    """Whether autograd's graph has one of the nodes that torch puts where an operator has no backward."""
    seen, queue = set(), [node]
    for each in queue:
        if each is not None and each not in seen:
            seen.add(each)
            queue += [following for following, _ in each.next_functions]
    return any(type(each).__name__ in ("NotImplemented", "Error") for each in seen)
