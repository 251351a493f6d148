"""The keys of a config. Docstrings on fields become the descriptions in the JSON Schema."""

from __future__ import annotations

from functools import cache
from types import GenericAlias
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, create_model

from slurmbench._model.section import Section, Strings, as_list
from slurmbench._model.settings import Measure, Profile
from slurmbench._model.slurm import Slurm
from slurmbench._model.variant import Variant


class Config(Section):
    name: str | None = Field(default=None, pattern=r"^\w[\w.+-]{0,79}$")
    """Names the run; by default the file's name."""
    workload: str = "attention"
    """A built-in workload, or the path of a Python file."""
    grid: Annotated[list[dict[str, Any]], BeforeValidator(as_list), Field(min_length=1)] = [{}]
    """A mapping is a product; a list of mappings is their union."""
    inputs: Strings = []
    """Saved tensors, by input name, in place of drawn ones: .safetensors, .pt or .npz. A list is swept."""
    variants: dict[str, Variant] = Field(min_length=1)
    where: Strings = []
    """Conditions on axes and params; a case that fails one is left out."""
    baseline: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    measure: Measure = Measure()
    profile: Profile = Profile(tool="none")
    slurm: Slurm = Slurm()


Kinds = tuple[type[Variant], ...]


@cache
def variant_model(kinds: Kinds) -> type[Variant]:
    """A variant as a config may write it: with the keys of every kind, and no others."""
    namespace = {"model_config": ConfigDict(extra="forbid"), "__module__": __name__, "__doc__": ""}
    return type("Variant", kinds, namespace)


@cache
def config_model(kinds: Kinds) -> type[Config]:
    variants: Any = GenericAlias(dict, (str, variant_model(kinds)))
    return create_model("Config", __base__=Config, variants=(variants, Field(min_length=1)))
