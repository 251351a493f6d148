"""The records of the journals. Each is a line of JSON, told from the others by its `type`."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from slurmbench._model.plan import Case
from slurmbench._model.slurm import Slurm
from slurmbench._model.status import Flag, Status, StopReason

DETAIL_LIMIT = 4000


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    at: float = 0  # Unix time, set as it is written


class MetricRow(TypedDict):
    """A row of metrics.parquet. A plain dict, as a large run has millions of them."""

    source: str
    launch: int
    kernel: str
    metric: str
    native: str | None
    value: float | None
    unit: str


class AttemptStarted(Record):
    """Opens a shard's journal."""

    type: Literal["attempt"] = "attempt"
    job_id: str
    launch: int
    restart: int
    retry_failed: bool
    host: str


class CpuFacts(BaseModel):
    name: str
    cores: int | None = None


class GpuFacts(BaseModel):
    name: str
    uuid: str | None = None
    arch: int | None = None
    count: int | None = None
    sm_count: int | None = None
    memory_bytes: int | None = None
    l2_bytes: int | None = None
    max_clock_mhz: int | None = None


class MachineFacts(Record):
    type: Literal["machine"] = "machine"
    host: str
    versions: dict[str, str | None] = {}
    cpu: CpuFacts
    gpu: GpuFacts | None = None
    warnings: list[str] = []


class Ceilings(Record):
    """The rates that a large copy and large library products reach on a device."""

    type: Literal["ceilings"] = "ceilings"
    device: str
    bytes_per_s: float
    flops_per_s: dict[str, float]  # by dtype


class Begin(Record):
    """The cases about to be measured."""

    type: Literal["begin"] = "begin"
    cases: list[str]


class Result(Record):
    """What the timing pass found for a case. All but the last two fields are columns of its row."""

    type: Literal["result"] = "result"
    case_id: str
    status: Status
    detail: str | None = None
    flags: list[Flag] = []
    time_ms: float | None = None
    time_low_ms: float | None = None
    time_high_ms: float | None = None
    samples_ms: list[float] | None = None  # in the order taken
    timer: str | None = None  # cupti, events, host, process or printed
    wall_ms: float | None = None
    rank_times_ms: list[float] | None = None  # each rank's own median; this and the next need several ranks
    rank_devices: list[str] | None = None  # each rank's host and GPU
    bus_gb_s: float | None = None
    rel_error: float | None = None
    approx_error: float | None = None
    tolerance: float | None = None
    tflops: float | None = None
    flop_count: float | None = None
    byte_count: float | None = None  # the least traffic: by default, inputs plus outputs
    peak_memory_bytes: float | None = None
    alloc_ms: float | None = None  # this and the next four need `measure.phases`
    to_device_ms: float | None = None
    kernel_ms: float | None = None
    to_host_ms: float | None = None
    total_ms: float | None = None
    prepare_ms: float | None = None
    autotuned: str | None = None  # JSON: the config that each @triton.autotune kernel chose
    trial: float | None = None  # its place, from 1, among the settings that a search tried at its point
    sustained_ms: float | None = None
    energy_j: float | None = None
    power_w: float | None = None
    sustained_detail: str | None = None  # why one of the three above is missing
    graph_ms: float | None = None
    graph_detail: str | None = None  # why it is missing
    launch_count: float | None = None
    sm_clock_mhz: float | None = None
    cpu_threads: float | None = None
    fingerprint: str | None = None
    device: str | None = None  # the model of the GPU or CPU
    device_id: str | None = None  # the GPU's UUID, or the host for a CPU
    registers: float | None = None
    shared_memory_bytes: float | None = None
    local_memory_bytes: float | None = None
    spill_bytes: float | None = None
    theoretical_occupancy: float | None = None
    metrics: list[MetricRow] = []
    own_kernels: list[str] = []  # the mangled names of those that a Python variant gives the sanitizer

    @classmethod
    def failure(cls, case_id: str, status: Status, detail: str) -> Result:
        # A message may hold half of a surrogate pair, which no results file can store.
        return cls(
            case_id=case_id, status=status, detail=detail[:DETAIL_LIMIT].encode(errors="replace").decode()
        )

    def but(self, **changes: object) -> Result:
        return self.model_copy(update=changes)


class Counters(Record):
    """What the profiler read for a case. The portable counters are further keys."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float | None] = Field(init=False)

    type: Literal["profile"] = "profile"
    case_id: str
    profiler: str | None = None
    profile_detail: str | None = None
    metrics: list[MetricRow] = []


class Tried(Record):
    """A setting that a search is about to measure."""

    type: Literal["tried"] = "tried"
    case: Case
    trial: int
    spent: float  # seconds, by this part of the search so far


class Searched(Record):
    """A part of a search has used its budget."""

    type: Literal["searched"] = "searched"
    contest: str  # Case.contest


class Ranked(Record):
    """The end of a search: its leaders, measured again in turns. These replace their first results."""

    type: Literal["ranked"] = "ranked"
    contest: str
    cases: list[Case]
    results: list[Result]


class Sanitized(Record):
    """compute-sanitizer's verdict, which holds for the setting at every point."""

    type: Literal["sanitized"] = "sanitized"
    setting: str  # Case.setting
    faults: str = ""
    warp_races: str = ""  # races within a warp, which earn a flag and leave the time standing
    obstacle: str = ""  # why it could not finish


class Stopped(Record):
    type: Literal["stop"] = "stop"
    reason: StopReason
    detail: str = ""


class LaunchStarted(Record):
    """One `submit` or `resume`."""

    type: Literal["launch"] = "launch"
    slurm: Slurm | None = None  # None on this machine
    retry_failed: bool
    host: str


class JobStarted(Record):
    type: Literal["job"] = "job"
    job_id: str
    shards: list[int]
    pid: int | None = None  # of a local job


class JobEnded(Record):
    type: Literal["ended"] = "ended"
    job_id: str
    state: str  # SLURM's word
    exit_status: int | None = None
    node: str = ""


AnyRecord = Annotated[
    AttemptStarted
    | MachineFacts
    | Ceilings
    | Begin
    | Result
    | Counters
    | Tried
    | Searched
    | Ranked
    | Sanitized
    | Stopped
    | LaunchStarted
    | JobStarted
    | JobEnded,
    Field(discriminator="type"),
]
