"""Where the shipped files and the build cache are."""

from __future__ import annotations

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has these folders inside the package; a checkout has them beside it.
_DATA = _PACKAGE if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent

KERNELS = _DATA / "kernels"
CONFIGS = _DATA / "configs"
IMAGE_VARIABLE = "SLURMBENCH_IMAGE"  # NAME@DIGEST, in a job that runs in a container


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slurmbench"
    return Path(os.environ.get("SLURMBENCH_CACHE") or default).absolute()
