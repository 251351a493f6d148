"""The function that `load_kernel` returns. At each new layout of its inputs it chooses a measured case."""

from __future__ import annotations

import itertools
import json
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily

from slurmbench._deploy.building import aside, build, check, signature_of
from slurmbench._deploy.catalog import Catalog, Measured
from slurmbench._deploy.native import NativeFunction
from slurmbench._deploy.points import Points, distance, strides_of
from slurmbench._deploy.python import PythonFunction
from slurmbench._kernel.native import NativeKernel
from slurmbench._kernel.python import PythonKernel
from slurmbench._model.errors import BuildError, Failed, Incorrect, InputError, Unsupported, WorkloadError
from slurmbench._model.section import Values
from slurmbench._model.status import Direction, Flag
from slurmbench._model.tensors import Spec
from slurmbench._model.words import label
from slurmbench._workload.interface import as_tuple
from slurmbench._workload.tensors import dtype_of, span, spec_of

MOST_ATTEMPTS = 8  # settings to build and check for one layout
Function = Callable[..., Any]
_LOADED: weakref.WeakValueDictionary[int, LoadedKernel] = weakref.WeakValueDictionary()
_HANDLES = itertools.count()


class Choice(NamedTuple):
    measured: Measured
    point: Values  # that of the caller's tensors


class LoadedKernel:
    """Call it with the workload's inputs. It returns a tensor, a tuple of them, or None."""

    def __init__(self, catalog: Catalog, cases: Sequence[Measured]) -> None:
        self._catalog, self._cases = catalog, cases
        with aside(torch.device("cpu")):
            self._points = Points(catalog.code, catalog.plan.workload)
        self._functions: dict[tuple[Any, ...], Function | str] = {}
        self._output_specs: dict[tuple[Any, ...], list[Spec]] = {}
        self._in_place = bool(catalog.plan.workload.updates)
        self._handle = next(_HANDLES)
        _LOADED[self._handle] = self

    def __repr__(self) -> str:
        names = dict.fromkeys(each.case.variant for each in self._cases)
        return f"<kernel of {self._catalog.name}: {', '.join(names)}>"

    def __call__(self, *inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._in_compiled_code(inputs)
        return self.function_for(inputs)(*inputs)

    def function_for(self, inputs: Sequence[Any]) -> Function:
        """The function for all inputs that are laid out as these are. Raises Unsupported."""
        grad = torch.is_grad_enabled()
        key = tuple(
            [
                (each.shape, each.stride(), each.dtype, each.device, grad and each.requires_grad)
                if isinstance(each, Tensor)
                else (float if type(each) is float else each)
                for each in inputs
            ]
        )
        function = self._functions.get(key)
        if function is None:
            function = self._functions[key] = self._chosen(inputs)
        if isinstance(function, str):
            raise Unsupported(function)
        return function

    def _in_compiled_code(self, inputs: tuple[Any, ...]) -> Any:
        """The call becomes one opaque operator, or a graph break if it needs a gradient or works in place."""
        if self._in_place or _needs_gradient(inputs):
            return _outside_the_graph(self, *inputs)
        tensors = [each if isinstance(each, Tensor) else None for each in inputs]
        numbers = [each for each in inputs if not isinstance(each, Tensor)]
        outputs = torch.ops.slurmbench.call(self._handle, tensors, numbers)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _chosen(self, inputs: Sequence[Any]) -> Function | str:
        """The function, or why there is none."""
        device, reasons = _device_of(inputs), []
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise Unsupported("call the kernel once on such tensors before you capture a CUDA graph")
        needs_gradient = _needs_gradient(inputs) and not self._in_place
        direction = Direction.BOTH if needs_gradient else Direction.FORWARD
        with aside(device):
            for choice in self._choices(inputs, direction)[:MOST_ATTEMPTS]:
                case = choice.measured.case
                try:
                    return self._function(choice, inputs, direction)
                except (Unsupported, Incorrect, BuildError, Failed, WorkloadError, *_OWN_ERRORS) as error:
                    reasons.append(
                        f"{case.variant}{f' ({label(case.params)})' if case.params else ''}: {error}"
                    )
        given = ", ".join(f"{spec.dtype}{list(spec.shape)}" for spec in map(spec_of, inputs))
        why = "; ".join(dict.fromkeys(reasons)) or "no point with such tensors was measured there"
        said = f"{self._catalog.name} has no kernel for {given} on {device.type}: {why}"
        return f"{said}. {self._catalog.caveat}".strip()

    def _choices(self, inputs: Sequence[Any], direction: Direction) -> list[Choice]:
        """The settings to try, each once: by the distance of their points, and then by their times."""
        given, on_cpu = list(map(spec_of, inputs)), _device_of(inputs).type == "cpu"
        ranked, fitted = [], dict[str, Values | None]()
        for place, each in enumerate(self._cases):
            specs = self._points.specs(each.point)
            if (each.device == "cpu") == on_cpu and (far := distance(specs, given)) < math.inf:
                if (key := json.dumps(each.point)) not in fitted:
                    fitted[key] = self._points.fitted(each.point, given)
                if (point := fitted[key]) is not None:
                    other_strides = strides_of(self._points.specs(point)) != strides_of(given)
                    rank = far, other_strides, each.direction is not direction, place
                    ranked.append((rank, Choice(each, point)))
        ranked.sort(key=lambda pair: pair[0])
        if ranked:
            (first_rank, first), points = ranked[0], self._points
            nearest = [choice.point for rank, choice in ranked if rank[:2] == first_rank[:2]]
            # Strides can tell points apart. Sizes that have been fitted no longer do.
            alike = [choice.point for rank, choice in ranked if rank[1] == first_rank[1]]
            for axis in first.point:
                if points.shows_in_strides(axis, first.point):
                    continue
                if not points.shows_in_shapes(axis, first.point):
                    _require_one_value(axis, alike, is_size=axis in points.sizes)
                elif not first_rank[0]:
                    _require_one_value(axis, nearest, is_size=axis in points.sizes)
        settings: dict[str, Choice] = {}
        for _, choice in ranked:
            settings.setdefault(choice.measured.case.setting, choice)
        return list(settings.values())

    def _function(self, choice: Choice, inputs: Sequence[Any], direction: Direction) -> Function:
        catalog, (measured, point), device = self._catalog, choice, _device_of(inputs)
        variant, specs = catalog.plan.variant_of(measured.case), self._points.specs(measured.point)
        needed = {index for index, each in enumerate(inputs) if getattr(each, "requires_grad", False)}
        # A kernel that was measured on contiguous tensors gets such copies.
        copies = [
            index
            for index, (spec, each) in enumerate(zip(specs, inputs, strict=True))
            if isinstance(each, Tensor) and not spec.strides and not each.is_contiguous()
        ]
        copies = [] if getattr(variant, "strides", False) else copies
        shapes = signature_of(catalog, point, inputs := _contiguous(inputs, copies), direction)
        if set(copies) & set(shapes.updates):
            raise Unsupported("a tensor that it updates in place is not contiguous")
        declared = {catalog.code.index(name, "GRADIENTS") for name in catalog.code.declared("GRADIENTS")}
        if direction is Direction.BOTH and declared and (lacking := needed - declared):
            raise Unsupported(f"the workload gives {catalog.code.name(min(lacking))} no gradient")
        if direction is Direction.BOTH and Flag.OVERWRITES in measured.flags:
            raise Unsupported("its backward pass overwrites tensors that autograd may still need")
        was_measured = (
            shapes.input_specs == specs
            and (direction is Direction.FORWARD or measured.direction is not Direction.FORWARD)
            and (device.type == "cpu" or measured.device == torch.cuda.get_device_name(device))
        )
        if not was_measured:
            check(catalog, measured, build(catalog, measured, shapes, device), inputs)
        kernel = build(catalog, measured, shapes, device)
        function: Function
        if isinstance(kernel, NativeKernel):
            function = NativeFunction(kernel)
            if device.type == "cuda" and function.ignores_stream(inputs):
                kernel = build(catalog, measured, shapes, device, ["--default-stream=per-thread"])
                assert isinstance(kernel, NativeKernel)
                function = NativeFunction(kernel, on_own_stream=True)
        else:
            assert isinstance(kernel, PythonKernel)
            function = PythonFunction(kernel)
        return (lambda *given: function(*_contiguous(given, copies))) if copies else function

    def output_specs(self, inputs: Sequence[Any]) -> list[Spec]:
        """The outputs' layouts as they are promised to torch.compile, whose tensors have no values."""
        key = tuple(
            (each.shape, each.stride(), each.dtype) if isinstance(each, Tensor) else each
            for each in inputs
            if not isinstance(each, float)
        )
        if key not in self._output_specs:
            with aside(_device_of(inputs)):
                choices = self._choices(inputs, Direction.FORWARD)
                if not choices:
                    raise Unsupported(f"{self._catalog.name} has no point with such tensors")
                signature = signature_of(self._catalog, choices[0].point, inputs, Direction.FORWARD)
            variant, specs = self._catalog.plan.variant_of(choices[0].measured.case), signature.output_specs
            if getattr(variant, "strides", False) == "all":
                first = signature.input_specs[0].dense()
                specs = [
                    replace(each, strides=first.strides) if each.shape == first.shape else each
                    for each in specs
                ]
            self._output_specs[key] = specs
        return self._output_specs[key]


# What a Python variant raises on shapes that it was not written for.
_OWN_ERRORS = (AssertionError, ValueError, RuntimeError, IndexError, ImportError, FileNotFoundError)


def _require_one_value(axis: str, points: Sequence[Values], *, is_size: bool) -> None:
    """Raises InputError if the points differ in this axis. A size that is not set agrees with any value."""
    values = list(dict.fromkeys(each[axis] for each in points if each[axis] is not None or not is_size))
    if len(values) > 1:
        raise InputError(
            f"these tensors fit points with different values of {axis}: {', '.join(map(str, values))}",
            f"Say which is meant: load_kernel(run, point={{'{axis}': {values[0]!r}}})",
        )


def laid_out(tensor: Tensor, dtype: torch.dtype, strides: tuple[int, ...]) -> Tensor:
    """The tensor with this type and these strides. It is copied only if it has others."""
    steps = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if 0 in strides or all(size == 1 or have == want for size, have, want in steps):
        return tensor.to(dtype)
    return torch.empty_strided(tensor.shape, strides, dtype=dtype, device=tensor.device).copy_(tensor)


def _contiguous(inputs: Sequence[Any], places: Sequence[int]) -> list[Any]:
    return [each.contiguous() if index in places else each for index, each in enumerate(inputs)]


def _needs_gradient(inputs: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(isinstance(each, Tensor) and each.requires_grad for each in inputs)


def _device_of(inputs: Sequence[Any]) -> torch.device:
    for each in inputs:
        if not isinstance(each, Tensor | int | float):
            raise TypeError(f"a kernel takes tensors and plain numbers, not {type(each).__name__}")
    devices = {each.device for each in inputs if isinstance(each, Tensor)}
    if len(devices) != 1:
        raise Unsupported("a kernel takes tensors that are all on one device")
    return devices.pop()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(kernel: LoadedKernel, *inputs: Any) -> Any:
    return kernel.function_for(inputs)(*inputs)


def _merged(tensors: Sequence[Tensor | None], numbers: Sequence[Any]) -> list[Any]:
    rest = iter(numbers)
    return [next(rest) if each is None else each for each in tensors]


@torch.library.custom_op(
    "slurmbench::call",
    mutates_args=(),
    schema="(int handle, Tensor?[] tensors, Scalar[] numbers) -> Tensor[]",
)
def _call(handle: int, tensors: list[Tensor | None], numbers: list[Any]) -> list[Tensor]:
    """The compiled code counts on the types and strides that it was promised."""
    inputs, kernel = _merged(tensors, numbers), _LOADED[handle]
    with torch.no_grad():
        outputs = as_tuple(kernel.function_for(inputs)(*inputs))
    promised = zip(outputs, kernel.output_specs(inputs), strict=True)
    return [laid_out(each, dtype_of(spec), spec.all_strides) for each, spec in promised]


@_call.register_fake
def _(handle: int, tensors: list[Tensor | None], numbers: list[Any]) -> list[Tensor]:
    given = _merged(tensors, [each if type(each) in (int, bool) else float(each) for each in numbers])
    layouts = [
        (list(map(int, each.shape)), list(map(int, each.stride())), each.dtype, each.device)
        if isinstance(each, Tensor)
        else each
        for each in given
    ]
    with unset_fake_temporarily(), torch.utils._python_dispatch._disable_current_modes():
        stand_ins = [
            torch.empty_strided(each[0], each[1], dtype=each[2], device=each[3])
            if isinstance(each, tuple)
            else each
            for each in layouts
        ]
        for each in stand_ins:
            if isinstance(each, Tensor):
                span(each).zero_()
        specs = _LOADED[handle].output_specs(stand_ins)
    return [
        torch.empty_strided(spec.shape, spec.all_strides, dtype=dtype_of(spec), device=_device_of(given))
        for spec in specs
    ]
