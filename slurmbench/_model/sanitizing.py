"""What the job, its worker and the program under compute-sanitizer hand to each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from slurmbench._model.protocol import BuiltCase, Start
from slurmbench._model.signature import Shapes


@dataclass(frozen=True)
class Region:
    """The memory of one tensor."""

    size: int
    offset: int = 0  # of its first byte, from an aligned address
    file: Path | None = None  # its bytes, if the kernel reads them


@dataclass
class SavedSignature(Shapes):
    """A kernel's `Signature`, with the inputs' names in place of the workload's code."""

    names: list[str]


@dataclass(frozen=True)
class SavedProblem:
    """All that a process without torch needs in order to call a native kernel."""

    signature: SavedSignature
    inputs: list[Region]
    output_gradients: list[Region]
    outputs: list[Region]
    input_gradients: dict[int, Region]

    @property
    def size(self) -> int:
        regions = (*self.inputs, *self.output_gradients, *self.outputs, *self.input_gradients.values())
        return sum(region.size for region in regions)


@dataclass(frozen=True)
class SaveProblem:
    """Asks the worker to write a case's inputs into a new folder. The reply is a SavedProblem."""

    built: BuiltCase
    folder: Path
    room: int  # bytes; a larger problem is refused

    @property
    def case_id(self) -> str:
        return self.built.case.case_id


@dataclass(frozen=True)
class PythonLaunches:
    """What a case of a Python variant launched while it was timed."""

    kernels: tuple[str, ...] = ()  # its own, by their mangled names
    autotuned: str | None = None  # as in Result


@dataclass(frozen=True)
class SanitizedCalls:
    """What the program under the sanitizer is given. A case with no saved problem is set up with torch."""

    start: Start
    cases: list[tuple[BuiltCase, SavedProblem | None]]
    call_seconds: float  # for one call
    total_seconds: float  # for all of them
    filtered: bool  # the sanitizer leaves torch's own kernels alone
    autotuned: dict[str, str] = field(default_factory=dict)  # by case, what Triton's autotuners chose
