"""Building a PyTorch extension with torch's own builder.

The builder runs in a subprocess and in a new folder, so its lock file can never be a stale one.
"""

from __future__ import annotations

import importlib.metadata
import json
import re
import sys
from pathlib import Path

from slurmbench._host import toolchain
from slurmbench._build.cache import cached, key, run_build
from slurmbench._build.native import require
from slurmbench._config.schema import Variant
from slurmbench._host.cpu import cpu_target
from slurmbench._host.cpu import granted_cores
from slurmbench._kinds.sources import compiled_files

MAX_COMPILERS = 4  # each takes gigabytes for torch's headers, and login nodes limit processes
_BUILDER = """
import json, sys
from torch.utils.cpp_extension import load
try:
    load(**json.loads(sys.argv[1]), is_python_module=False)
except (OSError, RuntimeError) as error:
    sys.exit(str(error))
"""


def declared_module(variant: Variant) -> str | None:
    """The name given to PYBIND11_MODULE; None for an extension that only registers operators."""
    for file in compiled_files(variant):
        if found := re.search(rb"(?m)^\s*PYBIND11_MODULE\s*\(\s*(\w+)", file.read_bytes()):
            return found[1].decode()
    return None


def build_extension(variant: Variant, arch: int | None) -> tuple[Path, bool]:
    """The folder that holds the one .so file, and whether it was cached."""
    require(toolchain.cxx_findings(toolchain.OLDEST_GCC_FOR_TORCH))
    variables = {"MAX_JOBS": str(min(MAX_COMPILERS, granted_cores())), "CXX": str(toolchain.find_cxx())}
    tools = [
        toolchain.identity(toolchain.find_cxx()),
        importlib.metadata.version("torch"),
        sys.version_info[:2],
    ]
    host_flags, cuda_flags = ["-O3", "-fopenmp"], ["-O3", "-lineinfo"]
    link_flags = [flag for flag in variant.flags if flag.startswith(("-l", "-L")) and flag != "-lineinfo"]
    own_flags = [flag for flag in variant.flags if flag not in link_flags]
    if any(source.endswith(".cu") for source in variant.extension):
        require(toolchain.nvcc_findings(arch))
        nvcc, target = toolchain.find_nvcc(), str(variant.arch or arch)
        assert nvcc is not None
        variables["CUDA_HOME"] = str(nvcc.parent.parent)
        variables["TORCH_CUDA_ARCH_LIST"] = re.sub(r"(\d\D?)$", r".\1", target)
        tools += [toolchain.identity(nvcc), target]
        cuda_flags += own_flags
        host_flags += [flag for flag in own_flags if flag.startswith("-D")]
    else:
        host_flags += own_flags
        tools += [cpu_target()] if "-march=native" in own_flags else []
    digest = key(compiled_files(variant), host_flags, cuda_flags, link_flags, tools)

    def build(folder: Path) -> None:
        arguments = {
            "name": f"extension_{digest}",
            "sources": variant.extension,
            "extra_cflags": host_flags,
            "extra_cuda_cflags": cuda_flags,
            "extra_ldflags": ["-fopenmp", *link_flags],
            "extra_include_paths": variant.include,
            "build_directory": str(folder),
        }
        run_build([sys.executable, "-c", _BUILDER, json.dumps(arguments)], folder, variables)

    return cached(f"{Path(variant.extension[0]).stem}-{digest}", build)
