"""Every CUDA kernel builds with CUDA 12.2, for V100 if it can, and for the oldest GPU that it claims."""

import re
import subprocess

import pytest
from catalog import CUDA

from slurmbench._build.native import LIBRARY, compiler_report

ARCHS = (52, 70)


def dumped(cuda12, option, built):
    command = [cuda12 / "bin/cuobjdump", option, built / LIBRARY]
    environment = {"PATH": str(cuda12 / "bin")}  # it calls nvdisasm
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [each for each in CUDA if not each.variant.tensor_cores], ids=str)
def test_builds_for_maxwell_and_volta(kernel, cuda12):
    flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in ARCHS[:-1]]
    built = kernel.changed(flags=flags).build(ARCHS[-1])
    assert set(map(int, re.findall(r"sm_(\d+)", dumped(cuda12, "--list-elf", built)))) == set(ARCHS)
    assert compiler_report(built), "the library holds no kernel"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "arch"),
    [(each, 70 if each.runs_on(70) else 90) for each in CUDA if each.variant.tensor_cores],
    ids=str,
)
def test_builds_with_tensor_instructions(kernel, arch, cuda12):
    """One architecture at a time, as in a job: the host code of these kernels depends on it."""
    sass = dumped(cuda12, "--dump-sass", kernel.build(arch))
    assert set(re.findall(r"code for sm_(\d+)", sass)) == {str(arch)}
    assert re.search(r"\bHG?MMA\.", sass)
