"""Laying a site file and --set options over a config."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from slurmbench._config.document import Document, parse, read_text, text
from slurmbench._config.validation import validate
from slurmbench._model.errors import InputError
from slurmbench._model.section import Section
from slurmbench._model.settings import Measure, Profile
from slurmbench._model.slurm import Slurm

# Two ways to ask for a GPU; a later layer that uses one replaces the other.
_RIVALS = {"gres": "gpus", "gpus": "gres"}


class Site(Section):
    slurm: Slurm
    measure: Measure | None = None
    profile: Profile | None = None


def read_document(path: Path) -> Document:
    return Document(parse(read_text(path), str(path)), str(path))


def load_site(path: Path) -> Slurm:
    return validate(Site, read_document(Path(path))).slurm


def apply_site(document: Document, path: Path) -> None:
    site = read_document(path)
    validate(Site, site)
    _merge(document.tree, site.tree)


def _merge(base: dict[Any, Any], layer: dict[Any, Any]) -> None:
    for key, value in layer.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            _merge(base[key], value)
        elif value is not None:
            _put(base, key, value)


def _put(mapping: dict[Any, Any], key: str, value: Any) -> None:
    if key in _RIVALS and value is not None:
        mapping.pop(_RIVALS[key], None)
    mapping[key] = value


def apply_setting(document: Document, setting: str) -> None:
    """`a.b=value`. In a list, a number picks an item and a name goes to every item."""
    where = f"--set {setting}"
    dotted, equals, value = setting.partition("=")
    if not equals or not dotted.strip():
        raise InputError(f"{where}: expected KEY=VALUE", "For example: --set slurm.time=30")
    _set(document.tree, dotted.strip(), value, where)


def _set(node: Any, dotted: str, value: str, where: str) -> None:
    key, _, rest = dotted.partition(".")
    if isinstance(node, list) and key.isdecimal():
        if int(key) >= len(node):
            raise InputError(f"{where}: the list has {len(node)} items, numbered from 0")
        if rest:
            _set(node[int(key)], rest, value, where)
        else:
            node[int(key)] = parse(value, where, numbered=False)
    elif isinstance(node, list):
        for item in node:
            _set(item, dotted, value, where)
    elif not isinstance(node, dict):
        raise InputError(f"{where}: '{node}' is a value, with no key '{key}' in it")
    else:
        # A variant's name may hold dots of its own.
        key = max((name for name in node if f"{dotted}.".startswith(f"{name}.")), key=len, default=key)
        rest = dotted[len(key) + 1 :]
        if not rest:
            _put(node, text(key, where), parse(value, where, numbered=False))
            return
        if node.get(key) is None:
            node[text(key, where)] = {}
        _set(node[key], rest, value, where)
