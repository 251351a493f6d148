"""The keys of a config. Docstrings on fields become the descriptions in the JSON Schema."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from slurmbench._model.section import Section, Strings, as_list
from slurmbench._model.slurm import Slurm

KINDS = ("sources", "extension", "python", "command")


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_lower)


class Measure(Section):
    max_time: float = Field(default=2, gt=0)
    """Seconds of sampling for one case, at most."""
    timeout: float = Field(default=120, gt=0)
    """Seconds for one call."""
    precision: float = Field(default=0.01, ge=0)
    """Sampling stops once the median's interval is within this share of it."""
    cache: Annotated[Literal["cold", "warm"], AnyCase] = "cold"
    """Whether the GPU's L2 is overwritten before each sample."""
    timer: Annotated[Literal["auto", "events"], AnyCase] = "auto"
    """`auto` times the GPU with CUPTI where it can."""
    phases: bool = False
    """Also time allocation and the copies to and from the GPU."""


class Profile(Section):
    tool: Annotated[Literal["none", "auto", "ncu", "nvprof"], AnyCase] = "auto"
    metrics: Strings = []
    """Portable or native names. Empty means every portable metric."""
    clock_control: Annotated[Literal["none", "base"], AnyCase] = "none"
    """`base` lets ncu lock the clocks while it profiles."""


class Variant(Section):
    kernel: str | None = None
    """A built-in kernel; `slurmbench kernels` lists them."""
    python: str | None = None
    """FILE:FUNCTION, called as function(*inputs, **params)."""
    extension: Strings = []
    """The sources of a PyTorch extension."""
    function: str = "forward"
    """The extension's function."""
    prepare: str | None = None
    """FILE:FUNCTION that runs once, untimed, and returns the callable to time."""
    sources: Strings = []
    """C++ or CUDA files with the entry point of slurmbench.h."""
    command: str | list[str] | None = None
    """A program and its arguments; {axis}, {param}, {input0} and {output0} are filled in."""
    build: str | list[str] | None = None
    """The command's build step, such as make."""
    folder: str | None = None
    """The folder in which the command is built and run; by default the config's."""
    time_pattern: str | None = None
    """A regular expression whose group is the time that the command prints."""
    time_unit: Literal["s", "ms", "us", "ns"] = "ms"
    writer: str | None = None
    """FILE:FUNCTION, writer(tensor, path), for a command's input files."""
    reader: str | None = None
    """FILE:FUNCTION, reader(path) -> array, for a command's output files."""
    params: dict[str, Any] = {}
    """Settings of the kernel. Lists are swept."""
    override: dict[str, Any] = {}
    """Axis values that change the problem for this variant. Lists are swept."""
    where: Strings = []
    """Conditions on axes and params; a case that fails one is left out."""
    flags: Strings = []
    """Compiler flags: for nvcc if there is a .cu file, else for the C++ compiler."""
    include: Strings = []
    """Include folders."""
    files: Strings = []
    """Further files or folders to freeze with the run."""
    device: Annotated[Literal["cpu", "cuda"] | None, AnyCase] = None
    devices: list[int] = []
    """The CUDA ordinals that a native kernel is given; by default all the job's GPUs."""
    memory: Annotated[Literal["explicit", "unified"], AnyCase] = "explicit"
    tolerance: float | None = Field(default=None, gt=0)
    """Replaces the dtype's default limit on rel_error."""
    min_arch: int | None = None
    """The oldest compute capability that can run it, such as 70."""
    arch: str | None = Field(default=None, pattern=r"^\d+[af]?$")
    """The only architecture that can run it, such as 90a."""
    library: bool = False
    """A library peer, to which the report compares the other variants."""
    tensor_cores: bool = False
    """Meant to use tensor cores; the report warns if they were idle."""
    summary: str = ""
    limits: str = ""

    @property
    def kind(self) -> str:
        """One of KINDS. `prepare` alone is a Python variant."""
        return next((kind for kind in KINDS if getattr(self, kind)), "python")


class Config(Section):
    name: str | None = Field(default=None, pattern=r"^\w[\w.+-]{0,79}$")
    """Names the run; by default the file's name."""
    workload: str = "attention"
    """A built-in workload, or the path of a Python file."""
    grid: Annotated[list[dict[str, Any]], BeforeValidator(as_list), Field(min_length=1)]
    """A mapping is a product; a list of mappings is their union."""
    variants: dict[str, Variant] = Field(min_length=1)
    where: Strings = []
    """Conditions on axes and params; a case that fails one is left out."""
    baseline: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    measure: Measure = Measure()
    profile: Profile = Profile(tool="none")
    slurm: Slurm = Slurm()
