"""One module for each kind of variant: its keys, what it freezes, how it builds and how it is called.

The login side imports these, so they import torch only inside the functions that a worker calls.
"""

from __future__ import annotations

from pathlib import Path

from slurmbench._kinds.base import Kind
from slurmbench._kinds.command import CommandVariant
from slurmbench._kinds.extension import ExtensionVariant
from slurmbench._kinds.launch import LaunchVariant
from slurmbench._kinds.native import NativeVariant
from slurmbench._kinds.python import PythonVariant
from slurmbench._kinds.reference import ReferenceVariant
from slurmbench._model.plan import Plan
from slurmbench._model.variant import Variant

# A kind comes before any other whose key it also takes.
KINDS: tuple[type[Kind], ...] = (
    LaunchVariant,
    NativeVariant,
    ExtensionVariant,
    PythonVariant,
    CommandVariant,
    ReferenceVariant,
)


def typed(variant: Variant) -> Kind:
    """A variant as its own kind, which one read from a stored plan is not yet."""
    if isinstance(variant, Kind):
        return variant
    keys = variant.model_dump()
    kind = next(kind for kind in KINDS if any(map(keys.get, kind.KEYS)) or not kind.KEYS)
    return kind.model_validate(keys)


def opened(stored: Plan, sources: Path) -> Plan:
    """A stored plan with its variants typed, and its paths leading into the frozen sources."""
    return stored.with_variants(typed).with_paths(lambda path: str(sources / path))
