"""The builds that a set of cases needs: each distinct one once, several at a time."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from slurmbench._build.cache import BuildError
from slurmbench._build.extension import build_extension
from slurmbench._build.native import build_native
from slurmbench._build.program import build_program, fill
from slurmbench._config.cases import label
from slurmbench._config.schema import Variant
from slurmbench._host.cpu import granted_cores
from slurmbench._host.gpu import visible_arch
from slurmbench._model.errors import Unsupported
from slurmbench._model.plan import Case

if TYPE_CHECKING:
    from slurmbench._config.sweep import Sweep

DEFAULT_ARCH = 70
MAX_PARALLEL = 8

Built = Future[tuple[Path, bool]]


def check_arch(variant: Variant, arch: int | None) -> None:
    """Raises Unsupported if the variant cannot run on a GPU of this compute capability, or with none."""
    if variant.device == "cuda" and arch is None:
        raise Unsupported("needs a CUDA GPU, and this job has none")
    if variant.device == "cpu" or arch is None:
        return
    if variant.min_arch and arch < variant.min_arch:
        raise Unsupported(f"needs sm_{variant.min_arch} or later, and this GPU is sm_{arch}")
    if variant.arch and int(variant.arch.rstrip("af")) != arch:
        raise Unsupported(f"needs sm_{variant.arch}, and this GPU is sm_{arch}")


class Builder:
    """Remembers failures too, so that a broken source is compiled once and not at every point."""

    def __init__(self, variants: dict[str, Variant], arch: int | None) -> None:
        self.variants, self.arch = variants, arch
        self.pool = ThreadPoolExecutor(min(MAX_PARALLEL, granted_cores()))
        self.started: dict[str, Built] = {}

    def start(self, case: Case) -> Built:
        variant = self.variants[case.variant]
        settings: object = case.params if variant.sources else None
        if variant.command:
            settings = fill(variant.build or [], case.problem | case.params | {"arch": self.arch})
        recipe = {"sources", "extension", "folder", "flags", "include", "files", "device", "arch", "min_arch"}
        name = json.dumps([variant.model_dump(include=recipe), settings])
        if name not in self.started:
            self.started[name] = self.pool.submit(self._build, variant, case)
        return self.started[name]

    def finish(self, cases: Iterable[Case]) -> None:
        """Returns once no compiler is running, as one would disturb the timings."""
        for built in [self.start(case) for case in cases]:
            built.exception()

    def _build(self, variant: Variant, case: Case) -> tuple[Path, bool]:
        check_arch(variant, self.arch)
        if variant.sources:
            return build_native(variant, case.params, self.arch)
        if variant.extension:
            return build_extension(variant, self.arch)
        if variant.command:
            return build_program(variant, case.problem | case.params, self.arch)
        return Path(), True


def build_sweep(sweep: Sweep, arch: int | None) -> Iterator[tuple[str, str, bool]]:
    """For each build: its name, what came of it, and whether that is a failure."""
    builder = Builder(sweep.plan.variants, arch or visible_arch() or DEFAULT_ARCH)
    builds: dict[Built, Case] = {}
    for case in sweep.cases:
        if sweep.plan.variants[case.variant].kind != "python":
            builds.setdefault(builder.start(case), case)
    try:
        for built, case in builds.items():
            name = case.variant + (f" ({label(case.params)})" if case.params else "")
            target = f" for sm_{builder.arch}" if sweep.plan.variants[case.variant].device == "cuda" else ""
            try:
                yield name, ("cached" if built.result()[1] else "built") + target, False
            except Unsupported as reason:
                yield name, f"skipped: {reason}", False
            except BuildError as error:
                yield name, f"failed\n{error}", True
    finally:
        builder.pool.shutdown(cancel_futures=True)
