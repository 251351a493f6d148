"""What `submit` freezes: the resolved config, and the cases of each shard."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from slurmbench._config.schema import Measure, Profile, Variant
from slurmbench._model.columns import FORMAT_VERSION
from slurmbench._model.slurm import Slurm

Values = dict[str, Any]


@dataclass(frozen=True)
class Case:
    case_id: str
    variant: str
    params: Values
    override: Values
    point: Values  # every axis, defaults filled in

    @property
    def problem(self) -> Values:
        return self.point | self.override


class Axis(BaseModel):
    type: str  # int, float, str or bool
    required: bool = False
    default: Any = None
    choices: list[Any] | None = None


class Workload(BaseModel):
    name: str
    path: str
    axes: dict[str, Axis]
    validates: bool = False


class Plan(BaseModel):
    """In a stored plan, the paths of the workload and variants are relative to the run's sources."""

    format: int = FORMAT_VERSION
    slurmbench: str
    name: str
    created: str  # ISO 8601, with the time zone
    arguments: list[str]  # `slurmbench run` followed by these repeats the run
    config_text: str
    site: str | None
    git_commit: str | None
    workload: Workload
    variants: dict[str, Variant]  # in the config's order, built-in declarations merged in
    baseline: str | None
    seed: int
    measure: Measure
    profile: Profile
    slurm: Slurm
    shard_sizes: list[int] = []
    sources: dict[str, str] = {}  # frozen file -> SHA-256

    @property
    def needs_cuda(self) -> bool:
        return any(variant.device == "cuda" for variant in self.variants.values())
