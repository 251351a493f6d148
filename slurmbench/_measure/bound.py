"""A kernel bound to its memory: loading inputs, restoring them between calls, and reading the outputs."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter

import torch
from torch import Tensor

from slurmbench._kernel.base import Kernel, Operands
from slurmbench._measure import driver, memory
from slurmbench._measure.memory import Buffer
from slurmbench._model.errors import Incorrect
from slurmbench._model.status import Direction
from slurmbench._model.tensors import POISON, Spec
from slurmbench._workload.input_set import InputSet, Outputs
from slurmbench._workload.problem import Problem
from slurmbench._workload.tensors import as_tensor, spec_of, storage_bytes

SETUP_TIMEOUTS = 10  # imports and `prepare` may compile, so they get this many times the timeout
WORKSPACE = "the workspace"


class Overrun(Incorrect):
    """It wrote outside its memory, so nothing else in this process can be trusted."""


class ChangedInput(Incorrect):
    """It wrote to a tensor that it should only read."""

    def __init__(self, index: int, name: str) -> None:
        super().__init__(f"changed {name}")
        self.index = index


class InputBuffers:
    """The tensors that kernels read. They keep their addresses while their values change."""

    def __init__(self, problem: Problem, device: torch.device, source: str, guarded: bool = True) -> None:
        self.device, self.source, self.guarded = device, source, guarded
        self.values = [Buffer(spec, device, source, guarded) for spec in problem.input_specs]
        self.grad_outputs = [
            Buffer(spec_of(each), device, source, guarded) for each in problem.output_gradients
        ]

    def for_outputs(self, specs: Sequence[Spec]) -> InputBuffers:
        """The same buffers, but that an output which is not contiguous has its gradient in its own layout."""
        if not any(spec.strides for spec in specs):
            return self
        own = copy.copy(self)
        own.grad_outputs = [
            Buffer(spec, self.device, self.source, self.guarded) if spec.strides else shared
            for shared, spec in zip(self.grad_outputs, specs, strict=False)
        ]
        return own

    def contents(self, inputs: InputSet) -> list[tuple[str, Buffer, Tensor]]:
        """Each buffer, with its name and what it should hold. The inputs come first."""
        values = enumerate(zip(self.values, inputs.inputs, strict=True))
        gradients = enumerate(zip(self.grad_outputs, inputs.output_gradients, strict=True))
        return [(f"input {index}", buffer, as_tensor(each)) for index, (buffer, each) in values] + [
            (f"the gradient of output {index}", buffer, buffer.laid_out(each))
            for index, (buffer, each) in gradients
        ]


def _timed_part(kernel: Kernel, direction: Direction) -> Callable[[], None]:
    def both() -> None:
        kernel.forward()
        kernel.backward()

    return {Direction.FORWARD: kernel.forward, Direction.BACKWARD: kernel.backward}.get(direction, both)


class BoundKernel:
    def __init__(
        self, kernel: Kernel, problem: Problem, inputs: InputBuffers, timeout: float, guarded: bool = True
    ) -> None:
        self.kernel, self.problem = kernel, problem
        self.inputs = inputs.for_outputs(kernel.output_specs) if kernel.given_memory else inputs
        self.heartbeat, self.timeout = problem.heartbeat, timeout
        self.fill = 0 if kernel.zeroed else POISON
        self.prepare_seconds: list[float] = []
        self.loaded: InputSet | None = None
        self.overwritten: set[int] = set()  # which of the buffers' contents its backward pass overwrites
        self._on_gpu = inputs.device.type == "cuda"
        self._l2_policy = driver.take_l2_policy() if self._on_gpu else None
        self._active = contextlib.ExitStack()
        self.call = _timed_part(kernel, problem.direction)
        wanted: dict[str, Spec] = {}
        if kernel.given_memory:
            wanted |= {f"output {index}": spec for index, spec in enumerate(kernel.output_specs)}
            wanted |= {f"the gradient of input {i}": kernel.gradient_specs[i] for i in problem.gradients}
            wanted |= {WORKSPACE: Spec((kernel.workspace_bytes,), "uint8")} if kernel.workspace_bytes else {}
        self.buffers = {
            name: Buffer(spec, inputs.device, inputs.source, guarded) for name, spec in wanted.items()
        }
        self.given_bytes = sum(map(storage_bytes, wanted.values()))

    def load(self, inputs: InputSet, output_gradients: list[Tensor] | None = None) -> None:
        for _, buffer, values in self.inputs.contents(inputs):
            buffer.load(values)
        self.bind(inputs, output_gradients)

    def bind(self, inputs: InputSet, output_gradients: list[Tensor] | None = None) -> None:
        """Hands the kernel its memory, which holds these inputs, and runs its untimed step if they are new.

        `output_gradients` are passed as they are, in place of the buffers.
        """
        own, kernel = {name: buffer.tensor for name, buffer in self.buffers.items()}, self.kernel
        operands = Operands(
            [buffer.tensor for buffer in self.inputs.values],
            inputs.numbers,
            [each.to(self.inputs.device) for each in output_gradients or ()]
            or [buffer.tensor for buffer in self.inputs.grad_outputs],
            [tensor for name, tensor in own.items() if name.startswith("output")],
            {i: own[f"the gradient of input {i}"] for i in self.problem.gradients if own},
            own.get(WORKSPACE),
        )
        kernel.bind(operands)
        if kernel.sees and inputs is not self.loaded:
            self.heartbeat("the untimed step", SETUP_TIMEOUTS * self.timeout)
            for buffer in self.buffers.values():
                buffer.fill(self.fill)
            started = self._idle()
            with self.active():
                kernel.prepare()
            self.prepare_seconds.append(self._idle() - started)
        self.loaded = inputs

    def release(self) -> None:
        """Lets go of the last call's outputs and inputs, so that the reference has their memory."""
        self.kernel.reset()
        self.loaded = None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Puts the process into the kernel's own state, which must reach no other kernel."""
        if self._l2_policy:
            driver.set_l2_policy(self._l2_policy)
        try:
            with self.kernel.active():
                yield
        finally:
            if self._on_gpu:
                self._l2_policy = driver.take_l2_policy()

    def _idle(self) -> float:
        if self._on_gpu:
            torch.cuda.synchronize()
        return perf_counter()

    @contextlib.contextmanager
    def given(self, inputs: InputSet, output_gradients: list[Tensor] | None = None) -> Iterator[None]:
        """Inside, the kernel can be called on these values. Afterwards it must have kept to its memory."""
        self.heartbeat("the checks")
        self.load(inputs, output_gradients)
        with self._active:
            self._active.enter_context(self.active())
            yield
        self.heartbeat("the checks")
        if not self.kernel.in_process:
            return
        with self.problem.ranks.wrong_together():
            for index, name in self._changed(inputs).items():
                if self.problem.direction is Direction.FORWARD:
                    raise ChangedInput(index, name)
                self.overwritten.add(index)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Within `given`: for the harness's own work, which the variant's switches must not reach."""
        self._active.close()
        self.heartbeat("the checks")
        yield
        self._active.enter_context(self.active())

    def _changed(self, inputs: InputSet) -> dict[int, str]:
        """The names of the buffers that no longer hold these inputs, by their place. Raises Overrun."""
        contents = self.inputs.contents(inputs)
        for name, buffer in (*self.buffers.items(), *((name, buffer) for name, buffer, _ in contents)):
            if side := buffer.breach():
                raise Overrun(f"wrote {side} of {name}")
        return {
            index: name
            for index, (name, buffer, values) in enumerate(contents)
            if index not in self.problem.updates and not buffer.holds(values)
        }

    def require_forward_pass_to_keep_inputs(self) -> None:
        """After a call that overwrote some. The forward pass may only use one to hold what it returns."""
        returned = {each.untyped_storage().data_ptr() for each in self.outputs().tensors()}
        with self.given(self.problem.first):
            self._restore()
            self.kernel.forward()
        for index, name in self._changed(self.problem.first).items():
            buffer = self.inputs.contents(self.problem.first)[index][1]
            if buffer.whole.untyped_storage().data_ptr() not in returned:
                raise ChangedInput(index, f"{name} in its forward pass")

    def reset(self) -> None:
        """Comes before each call, untimed, and before the cache is flushed."""
        self._restore()
        if self.problem.direction is Direction.BACKWARD:
            self.kernel.forward()

    def _restore(self) -> None:
        assert self.loaded
        self.heartbeat("a call", self.timeout)
        if changing := {*self.problem.updates, *self.overwritten}:
            contents = self.inputs.contents(self.loaded)
            for _, buffer, values in (contents[index] for index in changing):
                buffer.load(values)
        for name, buffer in self.buffers.items():
            if name != WORKSPACE or not self.kernel.sees:  # else it holds the untimed step's work
                buffer.fill(self.fill)
        self.kernel.reset()

    def filled_allocations(self) -> contextlib.AbstractContextManager[None]:
        """For a kernel that allocates its outputs: inside, they start as those of any other kind do."""
        self.kernel.reset()
        if self.kernel.in_process and not self.kernel.given_memory:
            return memory.filled_allocations(self.inputs.device, self.fill)
        return contextlib.nullcontext()

    def outputs(self) -> Outputs:
        """Those of the last call."""
        kernel, problem = self.kernel, self.problem
        updates = {problem.code.name(index): kernel.updated(index) for index in problem.updates}
        return Outputs(kernel.outputs(), updates, kernel.gradients())
