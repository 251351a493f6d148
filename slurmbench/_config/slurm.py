"""The `slurm` section of a config."""

from __future__ import annotations

from pydantic import Field

from slurmbench._config.base import Section, Strings

DEFAULT_GRES = "gpu:V100:1"


class Slurm(Section):
    partition: str | None = None
    account: str | None = None
    gres: str | None = None
    """gpu:V100:1 if a variant needs CUDA; `none` asks for no GPU."""
    gpus: str | None = None
    """For sites that want --gpus in place of --gres."""
    qos: str | None = None
    constraint: str | None = None
    exclusive: bool = False
    cpus: int = Field(4, ge=1)
    time: str = "60"
    """As sbatch reads it: 200:00 is 200 minutes."""
    mem: str | None = None
    max_jobs: int = Field(4, ge=1)
    """Shards at most."""
    max_requeues: int = Field(3, ge=0)
    """How often a job carries on by itself after a time limit or preemption."""
    modules: Strings = []
    setup: Strings = []
    """Shell lines that run before the worker."""
    options: dict[str, str] = {}
    """Any other sbatch option, without its dashes."""
