"""What the supervisor and its worker say to each other. Each request gets one reply, after any Steps."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from slurmbench._model.plan import Case, Plan
from slurmbench._model.ranks import Seat
from slurmbench._model.records import Result
from slurmbench._model.samples import Samples
from slurmbench._model.variant import Variant

# Begins a line of the worker's output that says whose output follows.
OUTPUT_MARK = b"\x1eslurmbench case "
# The worker reports its calls at most this often, and the supervisor allows that much more time.
BEAT_SECONDS = 0.25


@dataclass(frozen=True)
class Start:
    """The first request. The reply is the machine's facts."""

    plan: Plan  # with absolute paths
    root: Path  # the folder of the user's code, whose lines an error should name
    context: bool = True  # whether to take a CUDA context, where there is a GPU
    cwd: Path = field(default_factory=Path.cwd)  # a worker may be started before its run's folder exists
    seat: Seat | None = None  # in a run with ranks


@dataclass(frozen=True)
class BuiltCase:
    case: Case
    variant: Variant  # with absolute paths
    folder: Path
    fingerprint: str


@dataclass(frozen=True)
class Describe:
    """Asks for the Types of a case's problem."""

    case: Case

    @property
    def case_id(self) -> str:
        return self.case.case_id


@dataclass(frozen=True)
class FindCeilings:
    """Asks for the Ceilings of the GPU or the CPU; None if they are of no use or cannot be had."""

    on_gpu: bool


@dataclass(frozen=True)
class Open:
    """Sets a case up and runs its first checks. The reply is Opened."""

    built: BuiltCase

    @property
    def case_id(self) -> str:
        return self.built.case.case_id


@dataclass(frozen=True)
class Opened:
    samples: Samples
    full: bool  # the open cases now hold as much memory as they may


@dataclass(frozen=True)
class Turn:
    """Asks for a few samples of an open case. The reply is Samples."""

    case_id: str
    calls: int


@dataclass(frozen=True)
class Finish:
    """Runs an open case's last checks, and closes it. The reply is its Result."""

    case_id: str
    samples: Samples
    checked_calls: int  # how many are wanted in all, to show a rare fault
    brief: bool  # leave out the sustained load


@dataclass(frozen=True)
class Forget:
    """Frees the inputs and references. The reply is None."""


@dataclass(frozen=True)
class Failure:
    """The reply to any request that ended its case."""

    result: Result
    poisoned: bool = False  # the worker can no longer be trusted
    memory_fault: bool = False
    try_alone: bool = False  # another case may have caused it, by a stray write
    secondary: bool = False  # another rank's fault caused it


@dataclass(frozen=True)
class Step:
    """Tells the supervisor what to blame if the worker dies now, and how long to wait for it."""

    case_id: str | None
    doing: str
    limit: float | None = None
    in_workload: bool = False


@dataclass(frozen=True)
class Replay:
    """What the replay program is given, pickled in its folder's FILE. It writes to PROGRESS there."""

    FILE: ClassVar[str] = "replay"
    PROGRESS: ClassVar[str] = "progress.jsonl"

    start: Start
    cases: list[BuiltCase]
    seconds: float = math.inf  # after about this long, the remaining cases are left to another process
    # For CUPTI: the metrics, each with its other names, and the number of launches by case_id.
    metrics: list[list[str]] = field(default_factory=list)
    launches: dict[str, int] = field(default_factory=dict)

    def defers(self, taken: int, elapsed: float) -> bool:
        """Whether to stop after so many cases. A short remainder is not worth a process of its own."""
        left = len(self.cases) - taken
        return taken > 0 and elapsed > self.seconds and left * elapsed / taken > self.seconds / 2


Request = Describe | FindCeilings | Open | Turn | Finish | Forget
