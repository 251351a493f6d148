"""What every kind of variant provides."""

from __future__ import annotations

import contextlib
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

from pydantic import ConfigDict

from slurmbench._build.cache import Recipe, contents, digest
from slurmbench._config.interface import Interface, input_index
from slurmbench._host.cpu import granted_cores
from slurmbench._kinds import sources
from slurmbench._model.errors import Failed, Unsupported, suggest
from slurmbench._model.plan import Case, Plan, Workload
from slurmbench._model.section import Values
from slurmbench._model.status import Direction
from slurmbench._model.tensors import Spec, Types
from slurmbench._model.variant import BadKey, Holds, Variant

if TYPE_CHECKING:
    import torch
    from torch import Tensor


# The keys that choose or describe a variant's cases, and change nothing in any one of them.
_DESCRIPTIVE = {
    "kernel",
    "params",
    "override",
    "where",
    "library",
    "tensor_cores",
    "summary",
    "limits",
    "typed_at",
    "tune",
    "revisions",
}
SEES_ALL = "names every tensor, so all the work could be done outside the timing"


@dataclass(frozen=True)
class Target:
    """What a build is for."""

    plan: Plan
    case: Case
    arch: int | None
    types: Types | None = None  # given if the kind needs them

    @property
    def variant(self) -> Variant:
        return self.plan.variant_of(self.case)


class Task(Protocol):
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
class Setting:
    """All that a case's subject is made from."""

    plan: Plan
    case: Case
    task: Task
    device: torch.device
    arch: int | None
    built: Path

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def threads(self) -> int:
        """On the CPU the param `threads` says how many of the granted cores to use."""
        wanted = None if self.on_gpu else self.case.params.get("threads")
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
        counted = "threads" in self.case.params and not self.on_gpu
        return self.case.params | ({"threads": self.threads} if counted else {})


@dataclass(frozen=True)
class Operands:
    """The memory that a subject is called on."""

    inputs: Sequence[Tensor]
    numbers: dict[int, float] = field(default_factory=dict)  # the inputs that are plain numbers
    output_gradients: Sequence[Tensor] = ()
    # The rest is for a subject that does not allocate its own.
    outputs: Sequence[Tensor] = ()
    input_gradients: dict[int, Tensor] = field(default_factory=dict)
    workspace: Tensor | None = None


class Subject(ABC):
    """A variant made ready to call on one problem."""

    checkable = True  # it gives outputs
    in_process = True  # it works on our tensors, so its memory and launches can be seen
    given_memory = False  # it is handed its outputs and workspace
    zeroed = False  # which it wants as zeros
    unified = False  # and in managed memory
    workspace_bytes = 0
    held_bytes = 0  # what it allocated for itself before the call
    sees: Sequence[int] = ()  # the inputs that its untimed step may read

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.operands = Operands(())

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
        name = self.setting.task.code.name
        return {name(index): tensor for index, tensor in self.operands.input_gradients.items()}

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


class Kind(Variant):
    # A plan of format 1 gives each variant the keys of every kind.
    model_config = ConfigDict(extra="ignore")

    NEEDS_TYPES: ClassVar[bool] = False  # its build depends on the types of the problem's tensors
    SANITIZABLE: ClassVar[bool] = False
    BUILD_SECONDS: ClassVar[float] = 0  # roughly, on one core
    OWN_PROCESS: ClassVar[bool] = False  # it runs as a program of its own

    def frozen_files(self) -> list[Path]:
        modules = [file for each in self.paths(Holds.FUNCTION) for file in sources.python_files(each)]
        return self.compiled_files() + modules

    def compiled_files(self) -> list[Path]:
        """What a build may read, as far as can be told without the compiler."""
        return sources.expanded(map(Path, self.files))

    def digest(self) -> str:
        placeless = self.with_paths(
            lambda key, path: "" if self.PATHS[key] is Holds.FOLDER else Path(path).name
        )
        keys = placeless.model_dump(exclude=_DESCRIPTIVE, exclude_defaults=True)
        return digest(keys, contents(self.frozen_files()))

    def build_values(self, target: Target) -> object:
        """What makes the builds of two of its cases differ."""
        return None

    def recipe(self, target: Target) -> Recipe | None:
        """None if there is nothing to build. Raises BuildError."""
        return None

    def reworded(self, message: str) -> str:
        """The compiler's message, with its places as the user knows them."""
        return message

    def load(self, setting: Setting) -> Subject:
        raise NotImplementedError

    def require_arch(self, arch: int | None) -> None:
        """Raises Unsupported if it cannot run on a GPU of this compute capability, or with none."""
        if self.device == "cuda" and arch is None:
            raise Unsupported("needs a CUDA GPU, and this job has none")
        if self.device == "cpu" or arch is None:
            return
        if self.min_arch and arch < self.min_arch:
            raise Unsupported(f"needs sm_{self.min_arch} or later, and this GPU is sm_{arch}")
        if self.arch and int(self.arch.rstrip("af")) != arch:
            raise Unsupported(f"needs sm_{self.arch}, and this GPU is sm_{arch}")


def words(key: str, line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise BadKey(key, str(error).lower()) from None


def check_sees(sees: list[str], workload: Workload) -> None:
    names = workload.input_names
    for name in sees:
        index = input_index(name, names)
        if index is None:
            raise BadKey("sees", f"'{name}' is not an input of {workload.name}", suggest(name, names))
        if index in [input_index(each, names) for each in workload.updates]:
            raise BadKey("sees", f"'{name}' changes with every call, so it cannot be prepared once")
    if sees and names and len({input_index(name, names) for name in sees}) >= len(names):
        raise BadKey("sees", SEES_ALL)


def seen_inputs(sees: list[str], task: Task) -> list[int]:
    seen = [task.code.index(name, "sees") for name in sees]
    tensors = {index for index, spec in enumerate(task.input_specs) if not spec.number}
    if seen and tensors <= set(seen):
        raise Failed(f"`sees` {SEES_ALL}")
    return seen
