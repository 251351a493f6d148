"""What `capture` and `apply` ask of their job, and what they store."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

OPERATIONS, STEP, APPLIED = "operations.json", "step.json", "applied.json"
HOST_BOUND_IDLE_SHARE = 0.1  # if the GPU is idle for more of a step, the step waits for the host


class ScriptRequest(BaseModel):
    command: list[str]  # python, the script and its arguments
    cwd: Path
    output: Path | None = None  # for capture
    top: int = 0
    max_bytes: int = 0
    runs: list[Path] = []  # for apply: results folders


class OperationCost(BaseModel):
    """An operation's part in one step, forward and backward together."""

    name: str
    share: float  # of the time in which the device works
    time_ms: float
    calls: float
    max_speedup: float  # of the step, if the operation took no time
    config: str | None = None
    # A large module's time is that of the code between its parts. Its config runs the parts too.
    with_parts_ms: float | None = None
    random: bool = False  # it draws random numbers, so its variants are timed but cannot be checked
    reason: str | None = None  # why it has no config


class Captured(BaseModel):
    device: str
    step_ms: float
    busy_ms: float
    idle_share: float | None  # of a GPU
    operations: list[OperationCost]
    not_captured: list[OperationCost]


class Replaced(BaseModel):
    name: str
    variant: str
    run: str
    calls: float = 0  # in one step
    fallbacks: float = 0  # the calls in one step that went to the original
    before_ms: float | None = None  # of the replaced calls in one step, by the kernels' own times
    after_ms: float | None = None
    step_ms: float | None = None  # with this replacement alone
    reason: str | None = None  # why it was left out, or why calls went to the original


class Applied(BaseModel):
    script: str
    device: str
    limited_by: Literal["device", "host"]
    idle_share: float | None = None  # of the GPU, in a step with the replacements
    steps: int  # timed in each of the two states
    step_ms_before: float
    step_ms: float
    speedup: float
    speedup_low: float | None  # this and the next are its 95% interval
    speedup_high: float | None
    predicted_speedup: float | None
    peak_memory_bytes_before: int | None
    peak_memory_bytes: int | None
    agrees: bool | None  # None if the script does not repeat its own first step
    agreement: str
    replaced: list[Replaced]
    left_out: list[Replaced]


class ScriptReply(BaseModel):
    captured: Captured | None = None
    applied: Applied | None = None
    error: str | None = None
    tip: str = ""
    exit_status: int = 1
