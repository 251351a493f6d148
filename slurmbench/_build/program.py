"""Running a command variant's own build step on a copy of its folder."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from slurmbench._host import toolchain
from slurmbench._build.cache import cached, key, run_build
from slurmbench._config.schema import Variant
from slurmbench._config.variants import PLACEHOLDER
from slurmbench._host.cpu import cpu_target
from slurmbench._model.plan import Values
from slurmbench._kinds.sources import compiled_files


def fill(argv: Sequence[str], values: Values) -> list[str]:
    """Each value stays inside its argument: no shell is involved."""

    def spelt(name: str) -> str:
        value = values[name]
        return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    return [PLACEHOLDER.sub(lambda found: spelt(found[1]), word) for word in argv]


def build_program(variant: Variant, values: Values, arch: int | None) -> tuple[Path, bool]:
    """The folder in which the command runs, and whether it was cached."""
    argv = fill(variant.build or [], values | {"arch": arch})
    home, files = Path(str(variant.folder)), compiled_files(variant)
    root = Path(os.path.commonpath([home, *files]))
    nvcc = toolchain.find_nvcc()

    def build(folder: Path) -> None:
        (folder / home.relative_to(root)).mkdir(parents=True, exist_ok=True)
        for file in files:
            copy = folder / file.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)
        # -B: a binary left in the user's folder was built with other params, or for another GPU.
        variables = {"MAKEFLAGS": "-B"}
        if nvcc:
            variables["PATH"] = f"{nvcc.parent}{os.pathsep}{os.environ['PATH']}"
        if argv:
            run_build(argv, folder / home.relative_to(root), variables)

    tools = [toolchain.identity(nvcc), toolchain.identity(toolchain.find_cxx()), cpu_target()]
    places = [str(path.relative_to(root)) for path in (home, *files)]
    folder, was_cached = cached(f"command-{key(files, places, argv, arch, tools)}", build)
    return folder / home.relative_to(root), was_cached
