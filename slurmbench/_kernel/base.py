"""The interface of a kernel: what it is made for, the memory that it is given, and how it is called."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from slurmbench._host.cpu import granted_cores
from slurmbench._model.errors import Failed, Unsupported
from slurmbench._model.ranks import Ranks
from slurmbench._model.section import Values
from slurmbench._model.status import Direction
from slurmbench._model.tensors import Spec
from slurmbench._workload.interface import Interface

if TYPE_CHECKING:
    import torch
    from torch import Tensor

SEES_ALL = "names every tensor, so all the work could be done outside the timing"


class Signature(Protocol):
    """What a kind may know of a problem: shapes and roles, but no values."""

    code: Interface
    point: Values
    direction: Direction
    updates: list[int]

    @property
    def input_specs(self) -> list[Spec]: ...
    @property
    def output_specs(self) -> list[Spec]: ...
    @property
    def gradients(self) -> list[int]: ...
    @property
    def numbers(self) -> dict[int, float]: ...


@dataclass(frozen=True)
class Placement:
    """The problem, device and params that a kernel is made for."""

    problem: Signature
    device: torch.device
    setting: Values = field(default_factory=dict)  # the params, as the config gives them
    ranks: Ranks = field(default_factory=Ranks)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def threads(self) -> int:
        """On the CPU the param `threads` says how many of the granted cores to use."""
        wanted = None if self.on_gpu else self.setting.get("threads")
        if wanted in (None, 0, "all"):
            return granted_cores()
        if type(wanted) is not int or wanted < 0:
            raise Failed(f"threads must be a whole number or `all`, not '{wanted}'")
        if wanted > granted_cores():
            raise Unsupported(f"{wanted} threads, but the job has {granted_cores()} cores (see slurm.cpus)")
        return wanted

    @property
    def params(self) -> Values:
        """With `threads: all` as a number."""
        counted = "threads" in self.setting and not self.on_gpu
        return self.setting | ({"threads": self.threads} if counted else {})


@dataclass(frozen=True)
class Operands:
    """The memory that a kernel is called on."""

    inputs: Sequence[Tensor]
    numbers: dict[int, float] = field(default_factory=dict)  # the inputs that are plain numbers
    output_gradients: Sequence[Tensor] = ()
    # The rest is for a kernel that does not allocate its own.
    outputs: Sequence[Tensor] = ()
    input_gradients: dict[int, Tensor] = field(default_factory=dict)
    workspace: Tensor | None = None


class Kernel(ABC):
    """A variant made ready to call on one problem."""

    checkable = True  # it gives outputs
    in_process = True  # it works on our tensors, so its memory and launches can be seen
    called_by_torch = False  # so it allocates its outputs, and should work on torch's current stream
    given_memory = False  # it is handed its outputs and workspace
    zeroed = False  # which it wants as zeros
    unified = False  # and in managed memory
    workspace_bytes = 0
    held_bytes = 0  # what it allocated for itself before the call
    sees: Sequence[int] = ()  # the inputs that its untimed step may read

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.operands = Operands(())

    @property
    def output_specs(self) -> list[Spec]:
        """The layout of each output that it is handed, and of that output's incoming gradient."""
        return self.placement.problem.output_specs

    @property
    def gradient_specs(self) -> list[Spec]:
        """For each input, the layout of the gradient that it would be handed."""
        return [spec.contiguous() for spec in self.placement.problem.input_specs]

    def bind(self, operands: Operands) -> None:
        """Comes again whenever the inputs' values change."""
        self.operands = operands

    def prepare(self) -> None:  # noqa: B027
        """The untimed step. Comes after `bind`, if it `sees` any input."""

    def reset(self) -> None:  # noqa: B027
        """Comes before each call, untimed: leaves nothing of the last one."""

    @abstractmethod
    def forward(self) -> None: ...

    def backward(self) -> None:
        raise NotImplementedError

    def outputs(self) -> Sequence[Tensor]:
        """Those of the last call."""
        return self.operands.outputs

    def updated(self, index: int) -> Tensor:
        return self.operands.inputs[index]

    def gradients(self) -> dict[str, Tensor | None]:
        """By the name of the input or weight."""
        name = self.placement.problem.code.name
        return {name(index): tensor for index, tensor in self.operands.input_gradients.items()}

    def hands_on_gradients(self) -> bool:
        """Whether autograd gives code of its own the incoming gradients, which may have any strides."""
        return False

    def printed_seconds(self) -> float | None:
        """The last call's time by its own account, if that is to count."""
        return None

    def forget_autotuning(self) -> None:  # noqa: B027
        """After this and a call, `autotuned` speaks of that call alone."""

    def autotuned(self) -> str | None:
        return None

    def compiler_report(self) -> dict[str, dict[str, int]]:
        return {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Puts the process into the state that this variant expects."""
        yield


def seen_inputs(sees: Sequence[str], problem: Signature) -> list[int]:
    seen = [problem.code.index(name, "sees") for name in sees]
    tensors = {index for index, spec in enumerate(problem.input_specs) if not spec.number}
    if seen and tensors <= set(seen):
        raise Failed(f"`sees` {SEES_ALL}")
    return seen
