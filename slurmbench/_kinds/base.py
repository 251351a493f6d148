"""What a trial needs of a variant, whatever its kind."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from slurmbench._config.schema import Variant
from slurmbench._host.cpu import granted_cores
from slurmbench._measure.machine import Device
from slurmbench._measure.memory import Buffer
from slurmbench._measure.problem import Problem, Tensors
from slurmbench._measure.timers import HostTimer
from slurmbench._model.errors import Unsupported
from slurmbench._model.plan import Case


class Failed(Exception):
    """The case is `crashed`, and this is its detail."""


@dataclass(frozen=True)
class Setting:
    case: Case
    variant: Variant  # with absolute paths
    problem: Problem
    device: Device
    arch: int | None
    built: Path

    @property
    def threads(self) -> int:
        """On the CPU the param `threads` says how many of the granted cores to use."""
        wanted = None if self.device.is_gpu else self.case.params.get("threads")
        if wanted in (None, 0, "all"):
            return granted_cores()
        if type(wanted) is not int or wanted < 0:
            raise Failed(f"threads must be a whole number or `all`, not '{wanted}'")
        if wanted > granted_cores():
            raise Unsupported(f"{wanted} threads, but the job has {granted_cores()} cores (see slurm.cpus)")
        return wanted


class Subject(ABC):
    checkable = True  # it gives outputs
    in_process = True  # it works on our tensors, so its memory and launches can be seen
    allocates_outputs = False
    held_bytes = 0  # outputs and scratch that exist before the call
    timer: HostTimer | None = None  # if not its device's

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.buffers: dict[str, Buffer] = {}

    @abstractmethod
    def bind(self, inputs: Tensors) -> None:
        """Takes the tensors for the next calls. Comes again whenever their values change."""

    @abstractmethod
    def call(self) -> None:
        """The timed call."""

    @abstractmethod
    def outputs(self) -> Tensors:
        """Those of the last call."""

    def reset(self) -> None:
        """Comes before each call, untimed: leaves nothing of the last one."""
        for buffer in self.buffers.values():
            buffer.poison()

    def allocate(self, source: str, guarded: bool = True) -> None:  # noqa: B027
        """Makes new outputs and scratch, for a kind that is handed them."""

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Puts the process into the state that this variant expects."""
        yield
