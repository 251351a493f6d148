"""Which of the GPU kernels that a Python variant was seen to launch are its own.

A kernel is the variant's own if the variant's files name it. That holds however it was compiled: by Triton,
CuPy or `load_inline`. It leaves out the kernels of torch, cuBLAS and `torch.compile`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from slurmbench._kinds.python import PythonVariant
from slurmbench._model.settings import Measure
from slurmbench._model.variant import Variant

_SOURCE_SUFFIXES = {".py", ".cu", ".cuh", ".cpp", ".h", ".hpp", ".ptx"}
_UNNAMED_NAMESPACE = "_GLOBAL__N"


def own_kernels(variant: Variant, launched: Collection[str], measure: Measure) -> list[str]:
    """Those of the `launched` names, which are mangled, that the sanitizer should check."""
    wanted = not variant.kernel if measure.sanitize is None else measure.sanitize
    if not launched or not wanted or not isinstance(variant, PythonVariant):
        return []
    words = set().union(*map(_words_in, source_files(variant)))
    return sorted(name for name in set(launched) if (parts := set(_name_parts(name))) and parts <= words)


def source_files(variant: Variant) -> list[Path]:
    return [file for file in variant.frozen_files() if file.suffix in _SOURCE_SUFFIXES and file.is_file()]


@functools.cache
def _words_in(file: Path) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", file.read_text(encoding="utf-8", errors="replace")))


def _name_parts(name: str) -> Iterator[str]:
    """The namespaces and the function's name: `_ZN2at6native4fillIfE...` gives at, native and fill."""
    mangled = re.match(r"_Z(N?)", name)
    if not mangled:
        yield name
        return
    rest = name[mangled.end() :]
    while length := re.match(r"L?(\d+)", rest):  # L marks a static function
        end = length.end() + int(length[1])
        part, rest = rest[length.end() : end], rest[end:]
        if not part.startswith(_UNNAMED_NAMESPACE):
            yield part
        if not mangled[1]:  # with no namespace, the types of the arguments follow
            return
