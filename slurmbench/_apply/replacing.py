"""Sending a model's calls to the winners. Classes and functions are wrapped, and no module is changed."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from slurmbench._apply.winners import Point, Winner
from slurmbench._deploy.building import aside
from slurmbench._deploy.loaded import laid_out
from slurmbench._measure.validation.limits import tolerance_of
from slurmbench._model.errors import Unsupported
from slurmbench._model.status import Direction
from slurmbench._script import calls
from slurmbench._script.calls import Call, NotPlain, Setting, Target
from slurmbench._script.functions import functions_named, redirected
from slurmbench._script.patches import patched
from slurmbench._workload.interface import as_tuple
from slurmbench._workload.tensors import dtype_name

Function = Callable[..., Any]
ROUNDING = 4  # two right answers may differ by this many times the limit on each one's error


class Route(NamedTuple):
    """Where the calls of one module with one layout go."""

    winner: int | None  # None if they are another operation's
    point: Point | None = None  # None if their shapes, or their direction, were not measured
    run: Function | None = None  # given the call's arguments; None for the original
    reason: str = ""
    settings: Sequence[Setting] = ()  # it holds only while these keep their values


class Replacements:
    """What `slurmbench.apply` returns.

    `replaced` lists the operations and their variants. `calls` and `fallbacks` count, by operation, the
    calls that a kernel took and those that went to the original, and `reasons` says why they did.
    """

    def __init__(self, winners: Sequence[Winner], model: torch.nn.Module | None) -> None:
        """Without a model, every module of the process counts, and nothing is replaced until `use`."""
        self.winners, self.counts = winners, collections.Counter[tuple[int, int, bool]]()
        self.reasons: dict[str, str] = {}
        self._members = weakref.WeakSet(model.modules()) if model is not None else None
        self._patches, self._used = contextlib.ExitStack(), set[int]()
        self._routes: weakref.WeakKeyDictionary[Any, dict[Any, Route]] = weakref.WeakKeyDictionary()
        self._in_model, self._busy = 0, False
        if model is not None:
            self.use(range(len(winners)))

    @property
    def replaced(self) -> list[dict[str, str]]:
        return [
            {"name": self.winners[i].name, "variant": self.winners[i].variant} for i in sorted(self._used)
        ]

    @property
    def calls(self) -> dict[str, int]:
        return self._totals(taken=True)

    @property
    def fallbacks(self) -> dict[str, int]:
        return self._totals(taken=False)

    def _totals(self, *, taken: bool) -> dict[str, int]:
        totals = dict.fromkeys((each.name for each in self.winners), 0)
        for (winner, _, was_taken), count in self.counts.items():
            totals[self.winners[winner].name] += count if was_taken == taken else 0
        return totals

    def undo(self) -> None:
        """The model runs its own code again."""
        self._patches.close()
        self._used = set()

    def use(self, chosen: Sequence[int]) -> None:
        """Replaces these winners' operations, and no others."""
        self.undo()
        self._used = set(chosen)
        targets = {self.winners[index].form["target"] for index in chosen}
        kinds: set[type[torch.nn.Module]] = set(
            _subclasses(torch.nn.Module) if self._members is None else map(type, self._members)
        )
        kinds = {kind for kind in kinds if inspect.isfunction(inspect.getattr_static(kind, "forward"))}
        for kind in kinds:
            if kind.__qualname__ in targets:
                self._patches.enter_context(patched(kind, "forward", self._method(kind)))
        torch_functions = targets & calls.FUNCTIONS.keys()
        for name in torch_functions:
            wrapper = self._function(name, getattr(*calls.place_of(name)))
            self._patches.enter_context(patched(*calls.place_of(name), wrapper))
        own_functions = [name.removesuffix("()") for name in targets if name.endswith("()")]
        for name in own_functions:
            for function in functions_named(name, kinds):
                self._patches.enter_context(redirected(function, functools.partial(self._function, function)))
        for kind in kinds if (torch_functions or own_functions) and self._members is not None else ():
            self._patches.enter_context(patched(kind, "forward", self._counting(kind.forward)))

    def _counting(self, forward: Function) -> Function:
        """Wraps a forward method to note that the model is running. Only then are functions replaced."""

        @functools.wraps(forward)
        def counted(module: torch.nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling() or module not in (self._members or ()):
                return forward(module, *arguments, **keywords)
            self._in_model += 1
            try:
                return forward(module, *arguments, **keywords)
            finally:
                self._in_model -= 1

        return counted

    def _method(self, kind: type[torch.nn.Module]) -> Function:
        original = kind.forward

        @functools.wraps(original)
        def forward(module: torch.nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
            if (
                torch.compiler.is_compiling()
                or type(module) is not kind
                or (self._members is not None and module not in self._members)
            ):
                return original(module, *arguments, **keywords)
            return self._call(module, module, functools.partial(original, module), arguments, keywords)

        return forward

    def _function(self, target: Target, original: Function) -> Function:
        owner = _ANCHORS[target] if isinstance(target, str) else target

        @functools.wraps(original)
        def function(*arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling() or not (self._in_model or self._members is None):
                return original(*arguments, **keywords)
            return self._call(owner, target, original, arguments, keywords)

        return function

    def _call(self, owner: Any, target: Any, original: Function, arguments: Any, keywords: Any) -> Any:
        if self._busy or not self._used:  # a kernel may itself call what it replaces
            return original(*arguments, **keywords)
        routes = self._routes.get(owner) or self._routes.setdefault(owner, {})
        given: list[Tensor] = []
        key: Any = (_layout(arguments, given), tuple(keywords), _layout(keywords.values(), given))
        if isinstance(target, torch.nn.Module):
            key += (target.training, _layout(_state(target), given))
        key += (torch.is_grad_enabled(), calls.autocast_dtype(given[0].device.type) if given else None)
        self._busy = True
        try:
            route = routes.get(key)
            if route is None or any(map(Setting.has_changed, route.settings)):
                route = routes[key] = self._route(target, original, arguments, keywords, given)
            if route.winner in self._used:
                assert route.winner is not None
                # Checkpointing repeats a forward pass during the backward one, and no run timed that.
                point = None if calls.in_backward_pass() else route.point
                self.counts[route.winner, id(point), route.run is not None] += 1
                if route.run:
                    return route.run(given)
                self.reasons[self.winners[route.winner].name] = route.reason
        finally:
            self._busy = False
        return original(*arguments, **keywords)

    def _route(
        self, target: Any, original: Function, arguments: Any, keywords: Any, given: list[Tensor]
    ) -> Route:
        name = calls.name_of(target)
        related = [index for index, each in enumerate(self.winners) if each.form["target"] == name]
        try:
            call = calls.describe(target, arguments, keywords)
        except NotPlain as why:
            return Route(related[0], reason=str(why))
        if isinstance(target, torch.nn.Module) and calls.has_hooks(target):
            return Route(related[0], reason="the module has hooks that a kernel would skip")
        route = self._nearest(related, call, given, lambda: original(*arguments, **keywords))
        return route._replace(settings=call.live_settings)

    def _nearest(self, related: list[int], call: Call, given: list[Tensor], original: Function) -> Route:
        """The route to the kernel of the captured call that is most like this one."""
        options = [
            (_distance(point, call), index, point)
            for index in related
            if self.winners[index].form == call.form
            for point in self.winners[index].points
            if point.settings == call.settings
        ]
        far, index, point = min(options, key=lambda option: option[0], default=(math.inf, related[0], None))
        if point is None or far == math.inf:
            return Route(
                related[0], reason="its arguments, types or settings are not those that were captured"
            )
        if point.kernel is None:
            return Route(index, reason="the variant is not faster at this shape")
        try:
            run, direction = _checked(self.winners[index], point, call, given, original)
        except Unsupported as why:
            return Route(index, reason=str(why))
        return Route(index, point if not far and direction is point.direction else None, run)


class _Anchor:
    """Stands for one of torch's functions among the weak keys of the routes."""


_ANCHORS = {name: _Anchor() for name in calls.FUNCTIONS}


def _checked(
    winner: Winner, point: Point, call: Call, given: list[Tensor], original: Function
) -> tuple[Function, Direction]:
    """The kernel as a function of all of a call's tensors, once it has given the original's answer.

    The model's code may have changed since it was captured. Raises Unsupported.
    """
    assert point.kernel
    inputs = list(call.tensors.values())
    device, places = inputs[0].device, [next(i for i, x in enumerate(given) if x is each) for each in inputs]
    grad, autocast = torch.is_grad_enabled(), calls.autocast_dtype(device.type)
    grad = grad and not any(each.is_inference() for each in inputs)
    with aside(device), torch.set_grad_enabled(grad):
        with torch.autocast(device.type, autocast, enabled=bool(autocast), cache_enabled=False):
            result = original()
        expected = tuple(each for each in as_tuple(result) if each is not None)
        # A rotary embedding is given the activations only for their type, and needs no backward pass.
        detaches = grad and not any(each.requires_grad for each in expected)
        inputs = [each.detach() for each in inputs] if detaches else inputs
        function = point.kernel.function_for(inputs)
        found = as_tuple(function(*inputs))
        for theirs, own in zip(expected, found, strict=True):
            _require_agreement(theirs.detach(), own.detach(), winner.tolerance, autocast)
    # The outputs get the original's layouts, since the code after them may take a view.
    layouts = [(each.dtype, each.stride()) for each in expected]
    as_they_are = layouts == [(each.dtype, each.stride()) for each in found]
    is_tuple, is_none = isinstance(result, tuple), [each is None for each in as_tuple(result)]

    def run(tensors: list[Tensor]) -> Any:
        if autocast:  # the variant was measured without autocast, and casts for itself
            torch.set_autocast_enabled(device.type, False)
        try:
            returned = function(
                *[tensors[place].detach() if detaches else tensors[place] for place in places]
            )
        finally:
            if autocast:
                torch.set_autocast_enabled(device.type, True)
        if as_they_are and not is_tuple and type(returned) is Tensor:
            return returned
        outputs = (laid_out(each, *layout) for each, layout in zip(as_tuple(returned), layouts, strict=True))
        return tuple(None if none else next(outputs) for none in is_none) if is_tuple else next(outputs)

    return run, Direction.BOTH if grad and not detaches else Direction.FORWARD


def _require_agreement(
    theirs: Tensor, own: Tensor, tolerance: float | None, autocast: torch.dtype | None
) -> None:
    if theirs.shape != own.shape:
        raise Unsupported(f"the kernel gives the shape {list(own.shape)}, and the model {list(theirs.shape)}")
    limit = 0.0
    if theirs.is_floating_point():
        limit = max(rounding_limit([theirs.dtype, *filter(None, [autocast])]), tolerance or 0)
    theirs, own = (each.float().nan_to_num(0, 0, 0) for each in (theirs, own))
    if not (own - theirs).norm() <= limit * theirs.norm():
        raise Unsupported("the kernel's answer differs from that of the model's own code")


def rounding_limit(dtypes: Sequence[torch.dtype]) -> float:
    """The limit on the relative distance between two right answers. TF32 is as exact as float16."""
    with contextlib.suppress(RuntimeError):  # it raises if TF32 was set through the newer switches
        if torch.get_float32_matmul_precision() == "highest":
            return ROUNDING * max(map(tolerance_of, dtypes))
    return ROUNDING * max(map(tolerance_of, [*dtypes, torch.float16]))


def _layout(values: Any, tensors: list[Tensor]) -> tuple[Any, ...]:
    """A quick key for some arguments. Their tensors are added to `tensors`."""
    key: list[Any] = []
    for each in values:
        if isinstance(each, Tensor):
            if each.layout is not torch.strided or each.is_nested:
                key.append(Tensor)
                continue
            # One tensor given twice is a case of its own, since a route finds its tensors by their places.
            twin = next((place for place, other in enumerate(tensors) if other is each), None)
            key.append(
                (type(each), each.shape, each.stride(), each.dtype, each.device, each.requires_grad, twin)
            )
            tensors.append(each)
        elif isinstance(each, tuple | list):
            key.append(_layout(each, tensors))
        else:
            key.append(each if isinstance(each, int | float | str | torch.dtype) else type(each))
    return tuple(key)


def _state(module: torch.nn.Module) -> list[Any]:
    """A module's parameters and buffers, found more quickly than by `parameters()`."""
    found: list[Any] = [*module._parameters.values(), *module._buffers.values()]
    for part in module._modules.values():
        if part is not None:
            found += [id(part), len(part._forward_hooks) + len(part._forward_pre_hooks), *_state(part)]
    return found


def _distance(point: Point, call: Call) -> float:
    total = 0.0
    for (shape, dtype), tensor in zip(point.inputs, call.tensors.values(), strict=True):
        if dtype != dtype_name(tensor.dtype) or len(shape) != tensor.ndim:
            return math.inf
        total += sum(
            abs(math.log2(max(a, 0.5) / max(b, 0.5))) for a, b in zip(shape, tensor.shape, strict=True)
        )
    return total


def _subclasses(kind: type[torch.nn.Module]) -> Iterator[type[torch.nn.Module]]:
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)
