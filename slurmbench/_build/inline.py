"""Puts torch's `load_inline` behind the build cache.

Left alone it builds in a folder named after the extension, which variants of one name would fight over,
under a lock that a killed job leaves behind. Run as a program, this file imports a user's module only to
fill the cache, so that the worker finds its extensions built.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from pathlib import Path
from typing import Any

from slurmbench._build.cache import cached
from slurmbench._build.extension import declared_module, load_extension, torch_recipe
from slurmbench._build.runner import Runner
from slurmbench._host.usercode import load_module
from slurmbench._model.errors import BuildError, Unsupported
from slurmbench._model.section import as_list

_NOT_PASSED_ON = ("name", "build_directory", "verbose", "is_python_module")


def cache_inline_builds(arch: str | int | None, seconds: float) -> None:
    from torch.utils import cpp_extension

    original = inspect.unwrap(cpp_extension.load_inline)

    @functools.wraps(original)
    def load_inline(*positional: Any, **keywords: Any) -> Any:
        given = inspect.signature(original).bind(*positional, **keywords).arguments
        cuda = bool(given.get("cuda_sources") or given.get("with_cuda"))
        if cuda and not arch:
            raise Unsupported("load_inline has CUDA sources, and this job has no GPU")
        arguments = {key: value for key, value in given.items() if key not in _NOT_PASSED_ON}
        recipe = torch_recipe("inline", "load_inline", arguments, (), arch if cuda else None)
        sources = [*as_list(given["cpp_sources"]), *as_list(given.get("cuda_sources") or [])]
        module = declared_module(sources) or "TORCH_EXTENSION_NAME"
        folder = cached(recipe, Runner(seconds)).folder
        return load_extension(folder, module if given.get("is_python_module", True) else None)

    cpp_extension.load_inline = load_inline


def _build_ahead(file: str, arch: str) -> None:
    cache_inline_builds(arch, float("inf"))  # the supervisor holds this process to the time limit
    # Any other failure is the worker's to report, where there is a GPU and a case to blame.
    with contextlib.suppress(Exception):
        try:
            load_module(Path(file))
        except BuildError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    _build_ahead(*sys.argv[1:])
