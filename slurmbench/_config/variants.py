"""Resolving a variant: its built-in declaration, its files, its params and its device."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from slurmbench._config.document import Document
from slurmbench._config.schema import KINDS, Variant
from slurmbench._config.values import axis_value, scalar
from slurmbench._config.workloads import declared_kernels
from slurmbench._host.usercode import split_reference
from slurmbench._model.errors import suggest
from slurmbench._model.plan import Workload
from slurmbench._model.section import as_list

PATH_LISTS = ("sources", "extension", "include", "files")
REFERENCES = ("python", "prepare", "writer", "reader")  # FILE:FUNCTION
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
NATIVE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")

_COMPILED = ("sources", "extension")
_ONLY_FOR = {
    "function": ("extension",),
    "prepare": ("extension", "python"),
    "flags": _COMPILED,
    "include": _COMPILED,
    "devices": ("sources",),
    "memory": ("sources",),
} | dict.fromkeys(("build", "folder", "time_pattern", "time_unit", "writer", "reader"), ("command",))

Key = Sequence[str | int]


def with_paths(variant: Variant, convert: Callable[[str, str], str]) -> Variant:
    """A copy in which each path is replaced by convert(key, path)."""
    changes: dict[str, Any] = {}
    for key in PATH_LISTS:
        if getattr(variant, key):
            changes[key] = [convert(key, path) for path in getattr(variant, key)]
    for key in REFERENCES:
        if getattr(variant, key):
            file, function = split_reference(getattr(variant, key))
            changes[key] = f"{convert(key, file)}:{function}"
    if variant.folder:
        changes["folder"] = convert("folder", variant.folder)
    return variant.model_copy(update=changes)


def swept(document: Document, at: Key, values: Any, convert: Callable[[Any], Any]) -> list[Any]:
    """A value or list of values, typed, without repeats."""
    if values == []:
        raise document.error(at, "is an empty list")
    typed = {}
    for index, value in enumerate(as_list(values)):
        try:
            found = convert(value)
        except ValueError as error:
            raise document.error((*at, index), str(error)) from None
        typed[repr(found)] = found
    return list(typed.values())


def swept_axes(document: Document, at: Key, mapping: dict[str, Any], workload: Workload) -> dict[str, Any]:
    typed = {}
    for name, values in mapping.items():
        if name not in workload.axes:
            tip = "A colon needs a space after it." if ":" in name else suggest(name, workload.axes)
            raise document.error((*at, name), f"not an axis of {workload.name}", tip)
        axis = workload.axes[name]
        typed[str(name)] = swept(document, (*at, name), values, lambda value: axis_value(axis, value))  # noqa: B023
    return typed


class Resolver:
    def __init__(self, document: Document, folder: Path, workload: Workload) -> None:
        self.document, self.folder, self.workload = document, folder, workload
        self.kernels, self.declarations = declared_kernels(Path(workload.path))

    def resolve(self, name: str, given: Variant) -> Variant:
        """Paths become absolute, and params and overrides become lists of typed values."""
        at = ("variants", name)
        if not name.strip() or not name.isprintable():
            raise self.document.error(at, "a variant needs a name of one line")
        kinds = [kind for kind in ("kernel", *KINDS) if getattr(given, kind)]
        if len(kinds) > 1 or not (kinds or given.prepare):
            found = f"has both {' and '.join(kinds)}" if kinds else "says nothing to run"
            raise self.document.error(at, found, f"Give one of: kernel, {', '.join(KINDS)}.")
        variant = self._typed(self.document, at, given, self.folder)
        if given.kernel:
            variant = self._over_declaration(at, variant)
        for key, owners in _ONLY_FOR.items():
            if key in given.model_fields_set and variant.kind not in owners:
                raise self.document.error((*at, key), f"applies only to {' and '.join(owners)} variants")
        if variant.kind == "command":
            self._check_command(at, variant)
        return variant.model_copy(update={"device": self._device(at, variant)})

    def _typed(self, document: Document, at: Key, given: Variant, folder: Path) -> Variant:
        def locate(key: str, path: str) -> str:
            if key in REFERENCES and not (path and split_reference(getattr(given, key))[1].isidentifier()):
                raise document.error((*at, key), f"expected FILE:FUNCTION, not '{getattr(given, key)}'")
            found = (folder / Path(path).expanduser()).resolve()
            wants_folder = key in ("include", "folder")
            if not (
                found.exists() if key == "files" else found.is_dir() if wants_folder else found.is_file()
            ):
                beside = [entry.name for entry in found.parent.iterdir()] if found.parent.is_dir() else []
                near = suggest(found.name, beside)
                tip = near if near.startswith("Did") else "Paths are relative to the config file."
                raise document.error((*at, key), f"no {'folder' if wants_folder else 'file'} {found}", tip)
            if key in _COMPILED and found.suffix not in NATIVE_SUFFIXES:
                tip = "Headers are found through #include and `include`."
                raise document.error((*at, key), f"{found.name} is not a C, C++ or CUDA source", tip)
            return str(found)

        def words(key: str, line: str) -> list[str]:
            try:
                return shlex.split(line)
            except ValueError as error:
                raise document.error((*at, key), str(error).lower()) from None

        changes: dict[str, Any] = {}
        for key in ("command", "build"):
            if isinstance(getattr(given, key), str):
                changes[key] = words(key, getattr(given, key))
        if given.command and not given.folder:
            changes["folder"] = "."
        if given.flags:
            changes["flags"] = [word for line in given.flags for word in words("flags", line)]
            if any(flag.startswith(("-I", "-include", "--include")) for flag in changes["flags"]):
                tip = "Name folders under `include`, so that their headers are frozen with the run."
                raise document.error((*at, "flags"), "holds an include option", tip)
        params = {}
        for name, values in given.params.items():
            if not name.isidentifier():
                tip = "A colon needs a space after it." if ":" in name else ""
                raise document.error((*at, "params", name), "needs a name of letters, digits and _", tip)
            if name in self.workload.axes:
                raise document.error((*at, "params", name), "is an axis", "Put it under `override`.")
            params[str(name)] = swept(document, (*at, "params", name), values, scalar)
        changes["params"] = params
        changes["override"] = swept_axes(document, (*at, "override"), given.override, self.workload)
        return with_paths(given.model_copy(update=changes), locate)

    def _over_declaration(self, at: Key, variant: Variant) -> Variant:
        name = {known.lower(): known for known in self.kernels}.get(str(variant.kernel).lower())
        if name is None or self.declarations is None:
            message = f"{self.workload.name} has no kernel '{variant.kernel}'"
            raise self.document.error((*at, "kernel"), message, suggest(str(variant.kernel), self.kernels))
        declared = self._typed(self.declarations, [name], self.kernels[name], Path(self.workload.path).parent)
        valid = [*declared.params, *([] if _has_cuda_source(declared) else ["threads"])]
        for param in variant.params:
            if param not in valid:
                message = f"not a param of {name}"
                raise self.document.error((*at, "params", param), message, suggest(param, valid))
        changes = {key: getattr(variant, key) for key in variant.model_fields_set}
        changes |= {key: getattr(declared, key) | getattr(variant, key) for key in ("params", "override")}
        changes |= {
            key: getattr(declared, key) + getattr(variant, key) for key in ("flags", "include", "where")
        }
        return declared.model_copy(update=changes | {"kernel": name})

    def _check_command(self, at: Key, variant: Variant) -> None:
        valid = [*self.workload.axes, *variant.params, "arch"]
        for key in ("command", "build"):
            for name in PLACEHOLDER.findall(" ".join(getattr(variant, key) or ())):
                if name not in valid and not (key == "command" and re.fullmatch(r"(in|out)put\d+", name)):
                    tip = suggest(name, [*valid, "input0", "output0"])
                    raise self.document.error((*at, key), f"nothing fills {{{name}}}", tip)
        try:
            groups = re.compile(variant.time_pattern or "()").groups
        except re.error as error:
            raise self.document.error((*at, "time_pattern"), str(error)) from None
        if groups != 1:
            message = "needs exactly one group, around the number"
            raise self.document.error((*at, "time_pattern"), message, r"For example: 'took (\S+) ms'")

    def _device(self, at: Key, variant: Variant) -> str | None:
        device = variant.device
        if _has_cuda_source(variant):
            if device == "cpu":
                raise self.document.error((*at, "device"), "a .cu file cannot run on the CPU")
            device = "cuda"
        elif variant.kind == "sources":
            if variant.kernel and device == "cuda":
                raise self.document.error((*at, "device"), f"{variant.kernel} runs on the CPU")
            device = device or "cpu"
        elif variant.folder and not device and any(Path(variant.folder).glob("*.cu")):
            device = "cuda"
        if device != "cuda" and (variant.memory == "unified" or variant.devices):
            raise self.document.error(at, "`memory` and `devices` apply only to CUDA kernels")
        return device


def _has_cuda_source(variant: Variant) -> bool:
    return any(path.endswith(".cu") for path in (*variant.sources, *variant.extension))
