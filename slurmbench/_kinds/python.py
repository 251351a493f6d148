"""`python` and `prepare`: a Python function or a torch module."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from slurmbench._build.cache import Recipe
from slurmbench._build.inline import cache_inline_builds
from slurmbench._build.runner import Runner
from slurmbench._host.usercode import attribute, imports_of
from slurmbench._kernel.base import Kernel, Placement
from slurmbench._kinds.base import Kind, Target, check_sees
from slurmbench._kinds.python_params import require_read
from slurmbench._model.section import Strings
from slurmbench._model.settings import Measure
from slurmbench._model.variant import BadKey, Holds, Origin, split_reference


class Prepared(Kind):
    """The keys of the kinds that are called from Python."""

    PATHS: ClassVar[dict[str, Holds]] = Kind.PATHS | {"prepare": Holds.FUNCTION}

    prepare: str | None = None
    """FILE:FUNCTION that runs untimed, and returns the callable to time."""
    sees: Strings = []
    """The inputs that the untimed step may read, such as weights to pack."""

    def _check_sees(self, origin: Origin) -> None:
        if self.sees and not self.prepare:
            raise BadKey("sees", "needs `prepare`, the untimed step that is given those inputs")
        check_sees(self.sees, origin.workload)

    def _mentions(self, pattern: bytes, under: Sequence[Path] = (Path("/"),)) -> bool:
        files = (file for each in self.imports().values() for file in each.files if file.suffix == ".py")
        return any(
            re.search(pattern, file.read_bytes()) for file in files if any(map(file.is_relative_to, under))
        )

    def builds_inline(self) -> bool:
        return self._mentions(rb"\bload_inline\b")

    def _kernel(self, target: Target, placement: Placement, offers: dict[str, Callable[[], Any]]) -> Kernel:
        from slurmbench._kernel import isolation
        from slurmbench._kernel.python import PythonCode, PythonKernel

        if self.builds_inline():
            cache_inline_builds(self.arch or target.arch, target.plan.measure.build_timeout)
        prepare = functools.partial(load_function, self.prepare) if self.prepare else None
        code = PythonCode(offers, prepare, self.sees, self.paths(Holds.FUNCTION), self.frozen_files())
        kernel = PythonKernel(placement, code)
        if target.in_sweep:
            isolation.compile_each_case()
        if placement.setting:
            with kernel.active():
                require_read((prepare or offers["function"])(), target, placement)
        return kernel


class PythonVariant(Prepared):
    KEYS: ClassVar[tuple[str, ...]] = ("python", "prepare")
    PATHS: ClassVar[dict[str, Holds]] = {"python": Holds.FUNCTION} | Prepared.PATHS

    python: str | None = None
    """FILE:FUNCTION, called as function(*inputs, **params); or FILE:CLASS, a torch module."""
    triton: SkipJsonSchema[bool] = Field(default=False, description="Set by slurmbench.")

    def checked(self, origin: Origin) -> PythonVariant:
        self._check_sees(origin)
        # A package elsewhere may hold CUDA code that this variant never uses.
        nearby = [entry.parent for entry in self.paths(Holds.FUNCTION)]
        has_cuda = self.builds_inline() and self._mentions(rb"__global__", nearby)
        device = self.device or ("cuda" if has_cuda else None)
        triton = self._mentions(rb"(?m)^\s*(import|from) triton\b")
        return self.model_copy(update={"triton": triton, "device": device})

    def is_sanitized(self, measure: Measure) -> bool:
        """On request, even if it was not seen to launch kernels of its own: see `own_kernels`."""
        return self.triton and measure.sanitize is True

    def recipe(self, target: Target) -> Recipe | None:
        if not self.builds_inline():
            return None
        arch = str(self.arch or target.arch or "")

        def build(folder: Path, runner: Runner) -> None:
            for file in self.paths(Holds.FUNCTION):
                argv = [sys.executable, "-B", "-m", "slurmbench._build.inline", str(file), arch]
                runner.run(argv, folder, {"CUDA_VISIBLE_DEVICES": ""})

        return Recipe("import", self.frozen_files(), [arch, sys.executable], build)

    def load(self, target: Target, built: Path, placement: Placement) -> Kernel:
        if not self.python:
            return self._kernel(target, placement, {})
        file, name = split_reference(self.python)

        def module() -> Any:
            return import_apart(Path(file))

        return self._kernel(
            target,
            placement,
            {"module": module, "function": lambda: attribute(module(), name, Path(file).name)},
        )


def import_apart(path: Path) -> Any:
    from slurmbench._kernel import isolation

    return isolation.imported(path)[0]


def load_function(reference: str) -> Callable[..., Any]:
    """The function of a FILE:FUNCTION. Whatever it imports when it is called is its own file's."""
    file, name = split_reference(reference)
    found = attribute(import_apart(Path(file)), name, Path(file).name)

    @functools.wraps(found, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        with imports_of([Path(file)]):
            return found(*arguments, **keywords)

    return call
