"""A native kernel as a function that allocates its outputs, uses the caller's stream and joins autograd."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from slurmbench._kernel.base import Operands
from slurmbench._kernel.native import NativeKernel
from slurmbench._model.errors import Unsupported
from slurmbench._model.status import Direction
from slurmbench._model.tensors import POISON, Spec
from slurmbench._workload.tensors import copied, dtype_of, same_bytes, span

ALIGNMENT = 16  # bytes; a kernel that was measured on aligned tensors may use vector loads
PER_THREAD_STREAM = 2  # cudaStreamPerThread
BUSY_CYCLES = 20_000_000  # some milliseconds, in which a kernel on another stream would finish


class _Layout(NamedTuple):
    """A Spec in torch's own terms, so that a call need not convert it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, spec: Spec) -> _Layout:
        return cls(spec.shape, spec.all_strides, dtype_of(spec))

    def fits(self, tensor: Tensor) -> bool:
        steps = zip(self.shape, self.strides, tensor.stride(), strict=True)
        return all(size == 1 or wanted == found for size, wanted, found in steps)


class NativeFunction:
    """For inputs of one layout. Everything that does not depend on their addresses is worked out once.

    `on_own_stream` is for a kernel that launches on the default stream, and was built so that this is the
    thread's own. Unlike the process's, that one can be chained to the caller's, in a CUDA graph too.
    """

    def __init__(self, kernel: NativeKernel, *, on_own_stream: bool = False) -> None:
        self.on_own_stream = on_own_stream
        shapes, self.kernel, self.device = kernel.placement.problem, kernel, kernel.placement.device
        self.call, self.updates, self.gradients = kernel.arguments, shapes.updates, shapes.gradients
        self.differentiates = shapes.direction is not Direction.FORWARD
        self.numbers, self.on_gpu = dict(shapes.numbers), kernel.placement.on_gpu
        self.inputs = [self.call.inputs[index] for index in range(len(shapes.input_specs))]
        self.outputs = [self.call.outputs[index] for index in range(len(shapes.output_specs))]
        self.output_layouts = list(map(_Layout.of, kernel.output_specs))
        self.gradient_layouts = {index: _Layout.of(kernel.gradient_specs[index]) for index in self.gradients}
        size = kernel.workspace_bytes
        self.workspace_layout = _Layout.of(Spec((size,), "uint8")) if size else None
        self.own_threads = "threads" in kernel.placement.setting
        self.lock = threading.Lock()  # the arguments are one struct, and ctypes lets other threads run
        self.seen: list[tuple[Tensor, int]] = []
        self.prepared: Tensor | None = None
        self.number_tensors: dict[int, Tensor] = {}

    def __call__(self, *inputs: Any) -> Any:
        if self.differentiates:
            outputs = _WithBackward.apply(self, *inputs)  # type: ignore[no-untyped-call]
        else:
            outputs = self.forward(inputs, self.new_outputs())[0]
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def new_outputs(self) -> list[Tensor]:
        return list(map(self._new, self.output_layouts))

    def _new(self, layout: _Layout) -> Tensor:
        tensor = torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device=self.device)
        return tensor.zero_() if self.kernel.zeroed else tensor

    def forward(self, inputs: Sequence[Any], outputs: list[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        """The outputs and the workspace."""
        with self.lock:
            workspace = self._prepared(inputs) if self.kernel.sees else self._new_workspace()
            held = self._point_at(inputs, outputs, workspace)
            self._run(self.kernel.forward)
        del held
        for index in self.updates:
            if not inputs[index].is_inference():
                torch.autograd.graph.increment_version(inputs[index])
        return outputs, workspace

    def backward(
        self, inputs: Sequence[Any], outputs: Sequence[Tensor], workspace: Tensor | None, incoming: Any
    ) -> dict[int, Tensor]:
        incoming = [
            _aligned(each) if layout.fits(each) else self._new(layout).copy_(each)
            for each, layout in zip(incoming, self.output_layouts, strict=True)
        ]
        found = {index: self._new(layout) for index, layout in self.gradient_layouts.items()}
        with self.lock:
            held = self._point_at(inputs, outputs, workspace)
            for index, tensor in enumerate(incoming):
                self.call.output_gradients[index].data = tensor.data_ptr()
            for index, tensor in found.items():
                self.call.input_gradients[index].data = tensor.data_ptr()
            self._run(self.kernel.backward)
        del held
        return found

    def _new_workspace(self) -> Tensor | None:
        return self._new(self.workspace_layout) if self.workspace_layout else None

    def _prepared(self, inputs: Sequence[Any]) -> Tensor | None:
        """The untimed step comes again whenever a tensor that it sees is another, or has changed."""
        if not is_unchanged(self.seen, [inputs[index] for index in self.kernel.sees]):
            self.prepared, self.seen = self._new_workspace(), []
            tensors = [
                _aligned(each) if isinstance(each, Tensor) else torch.as_tensor(each) for each in inputs
            ]
            self.kernel.bind(Operands(tensors, self.numbers, workspace=self.prepared))
            self._run(self.kernel.prepare)
            self.seen = versions([inputs[index] for index in self.kernel.sees])
        return self.prepared

    def _point_at(
        self, inputs: Sequence[Any], outputs: Sequence[Tensor], workspace: Tensor | None
    ) -> list[Any]:
        """Returns the copies that it made, which must live until the kernel is queued."""
        held = []
        for index, value in enumerate(inputs):
            address = (self._number(index, value) if index in self.numbers else value).data_ptr()
            if address % ALIGNMENT:
                if index in self.updates:
                    raise Unsupported(f"input {index} is updated in place, and is not aligned")
                held.append(_aligned(value))
                address = held[-1].data_ptr()
            self.inputs[index].data = address
        for index, tensor in enumerate(outputs):
            self.outputs[index].data = tensor.data_ptr()
        self.call.workspace = None if workspace is None else workspace.data_ptr()
        return held

    def _number(self, index: int, value: float) -> Tensor:
        """A plain number reaches a kernel by its name, and also as a tensor of one value."""
        if index not in self.number_tensors or value != self.numbers[index]:
            self.numbers[index] = value
            dtype = dtype_of(self.kernel.placement.problem.input_specs[index])
            self.number_tensors[index] = torch.full((), value, dtype=dtype, device=self.device)
            self.kernel._set_values(self.numbers)
        return self.number_tensors[index]

    def _run(self, entry: Callable[[], None]) -> None:
        if not self.on_gpu:
            if not self.own_threads:
                return entry()
            with self.kernel.active():
                return entry()
        if torch.cuda.current_device() != self.device.index:
            with torch.cuda.device(self.device):
                return self._run(entry)
        stream = torch._C._cuda_getCurrentRawStream(self.device.index)
        self.call.stream = stream
        if not (stream and self.on_own_stream):
            return entry()
        callers, own = torch.cuda.current_stream(), torch.cuda.ExternalStream(PER_THREAD_STREAM)
        own.wait_stream(callers)
        self.call.stream = PER_THREAD_STREAM
        entry()
        return callers.wait_stream(own)

    def ignores_stream(self, example: Sequence[Any]) -> bool:
        """On a busy stream, the tensors that it writes are reset. If it did not wait, its work is lost."""
        inputs = [copied(each.detach()) if i in self.updates else each for i, each in enumerate(example)]
        self.forward(inputs, self.new_outputs())  # the first launch loads the code, which waits for the GPU
        outputs = self.new_outputs()
        written = [*outputs, *(span(inputs[index]) for index in self.updates)]
        for each in outputs if not self.kernel.zeroed else ():
            span(each).view(torch.uint8).fill_(POISON)
        before = [each.clone() for each in written]
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            self._new_workspace()  # so that the allocator has one for this stream
            torch.cuda._sleep(BUSY_CYCLES)
            for tensor, values in zip(written, before, strict=True):
                tensor.copy_(values)
            self.forward(inputs, outputs)
            torch.cuda.synchronize()
        return all(same_bytes(span(a), span(b)) for a, b in zip(written, before, strict=True))


def _aligned(tensor: Tensor) -> Tensor:
    if not tensor.data_ptr() % ALIGNMENT:
        return tensor
    return span(tensor.detach()).clone().as_strided(tensor.shape, tensor.stride())


def versions(tensors: Sequence[Tensor]) -> list[tuple[Tensor, int]]:
    """For `is_unchanged`. It keeps the tensors, so that no other can take their addresses."""
    return [(each.detach(), -1 if each.is_inference() else each._version) for each in tensors]


def is_unchanged(seen: Sequence[tuple[Tensor, int]], tensors: Sequence[Tensor]) -> bool:
    """A tensor from inference mode keeps no count of its changes, so it never counts as unchanged."""
    return bool(seen) and all(
        not now.is_inference() and now.data_ptr() == then.data_ptr() and now._version == version
        for (then, version), now in zip(seen, tensors, strict=True)
    )


class _WithBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: NativeFunction, *inputs: Any) -> tuple[Tensor, ...]:
        outputs, ctx.workspace = function.forward(inputs, function.new_outputs())
        ctx.function, ctx.numbers = function, {index: inputs[index] for index in function.numbers}
        ctx.save_for_backward(*(each if isinstance(each, Tensor) else None for each in inputs), *outputs)
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = ctx.saved_tensors, len(ctx.function.inputs)
        inputs = [ctx.numbers.get(index, each) for index, each in enumerate(saved[:count])]
        found = ctx.function.backward(inputs, saved[count:], ctx.workspace, incoming)
        return None, *(found.get(index) for index in range(count))
