"""The keys that the kinds built from C++ or CUDA sources share."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from slurmbench._build.native import INCLUDE
from slurmbench._kinds import sources
from slurmbench._kinds.base import Kind, words
from slurmbench._model.section import Strings
from slurmbench._model.variant import BadKey, Holds


class Compiled(Kind):
    SANITIZABLE: ClassVar[bool] = True
    PATHS: ClassVar[dict[str, Holds]] = Kind.PATHS | {"include": Holds.FOLDER}

    flags: Strings = []
    """Compiler flags: for nvcc if there is a .cu file, else for the C++ compiler."""
    include: Strings = []
    """Include folders."""

    def with_headers(self) -> list[Path]:
        return sources.with_headers(self.paths(Holds.FILE), [*map(Path, self.include), INCLUDE])

    def compiled_files(self) -> list[Path]:
        return self.with_headers() + super().compiled_files()

    def has_cu_file(self) -> bool:
        return any(path.suffix == ".cu" for path in self.paths(Holds.FILE))

    def _checked_keys(self, key: str, suffixes: Sequence[str], *, cuda: bool) -> dict[str, Any]:
        """The changes that `checked` makes. `key` holds the sources."""
        for path in self.paths(Holds.FILE):
            if path.suffix not in suffixes:
                tip = (
                    "Headers are found through #include and `include`; with `launch`, one can be named here."
                )
                raise BadKey(key, f"{path.name} is not a C, C++ or CUDA source", tip)
        flags = [word for line in self.flags for word in words("flags", line)]
        if any(flag.startswith(("-I", "-include", "--include")) for flag in flags):
            tip = "Name folders under `include`, so that their headers are frozen with the run."
            raise BadKey("flags", "holds an include option", tip)
        if cuda and self.device == "cpu":
            raise BadKey("device", "CUDA code cannot run on the CPU")
        return {"flags": flags, "device": "cuda" if cuda else self.device}
