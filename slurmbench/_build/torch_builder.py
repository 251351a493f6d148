"""Run as a program in a build's folder: calls torch's builder with the arguments.json that is there.

    python -m slurmbench._build.torch_builder load|load_inline ARCH

torch 2.13 builds as C++20, where an early nvcc 12 trips over some headers. Each known fault has a few lines
that show it, and its way around is taken only by a toolchain that fails on those lines and passes with it.
"""

from __future__ import annotations

import inspect
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from slurmbench._host.toolchain import torch_cure


class Workaround(NamedTuple):
    trial: str
    flags: tuple[str, ...]


WORKAROUNDS = (
    # CUDA's own headers need the conversions that torch turns off.
    Workaround(
        "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n",
        ("-U__CUDA_NO_HALF_CONVERSIONS__", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"),
    ),
    # gcc 12 announces a feature of C++20 that std::variant then uses and nvcc lacks. This is gcc 11's value.
    Workaround(
        "#include <variant>\nstruct Owner { Owner(int); ~Owner(); };\n"
        "void make() { std::variant<Owner, int> one(std::in_place_index<0>, 1); }\n",
        ("-Xcompiler=-U__cpp_concepts", "-Xcompiler=-D__cpp_concepts=201907L"),
    ),
)


def needed_flags(nvcc: list[str]) -> list[str]:
    """`nvcc` is the program with torch's flags."""

    def passes(trial: str, *flags: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "trial.cu").write_text(trial, encoding="utf-8")
            command = [*nvcc, *flags, "-ptx", "trial.cu"]
            return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0

    if passes("".join(each.trial for each in WORKAROUNDS)):
        return []
    needed = (each for each in WORKAROUNDS if not passes(each.trial) and passes(each.trial, *each.flags))
    return [flag for each in needed for flag in each.flags]


def main(builder: str, arch: str) -> None:
    from torch.utils import cpp_extension

    arguments = json.loads(Path("arguments.json").read_text(encoding="utf-8"))
    if arch and cpp_extension.CUDA_HOME is None:  # a CPU build ignores the variable, then asks for it
        cure = torch_cure(int(arch.rstrip("af")))
        sys.exit(f"this torch was built without CUDA, so it cannot build a CUDA extension: {cure}")
    if arch and "-std=c++20" in inspect.getsource(cpp_extension):
        nvcc = [f"{cpp_extension.CUDA_HOME}/bin/nvcc", "-ccbin", os.environ["CC"], "-std=c++20"]
        arguments["extra_cuda_cflags"][:0] = needed_flags(nvcc + cpp_extension.COMMON_NVCC_FLAGS)
    try:
        getattr(cpp_extension, builder)(**arguments)
    except (OSError, RuntimeError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
