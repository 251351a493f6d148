"""The `measure` and `profile` sections of a config."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from slurmbench._model.section import AnyCase, Section, Strings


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
    sanitize: bool | None = None
    """By default compute-sanitizer checks your own GPU kernels; `true` adds the built-in ones."""
    sustained: float | None = Field(default=None, gt=0)
    """Also run each case back to back for this many seconds, for its sustained time and its energy."""
    graph: bool = False
    """Also time each GPU case replayed in a CUDA graph, and check the replay's answer."""
    build_timeout: float = Field(default=1800, gt=0)
    """Seconds for one build."""


class Profile(Section):
    tool: Annotated[Literal["none", "auto", "ncu", "nvprof"], AnyCase] = "auto"
    metrics: Strings = []
    """Portable or native names. Empty means every portable metric."""
    clock_control: Annotated[Literal["none", "base"], AnyCase] = "none"
    """`base` lets ncu lock the clocks while it profiles."""
    source: bool = False
    """Also collect stalls and wasted traffic by source line. This needs ncu, and is much slower."""
