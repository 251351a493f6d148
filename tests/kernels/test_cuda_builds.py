"""Every CUDA kernel builds with CUDA 12.2, for each architecture that it claims. Needs no GPU."""

import re
import subprocess

import pytest
from catalog import CUDA

from slurmbench._build.native import LIBRARY, compiler_report

ARCHS = (52, 61, 70, 90)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", CUDA, ids=str)
def test_builds_for_its_architectures(kernel, cuda12):
    claimed = [str(arch) for arch in ARCHS if arch >= (kernel.variant.min_arch or 0)]
    *older, newest = targets = [kernel.variant.arch] if kernel.variant.arch else claimed
    flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in older]
    built = kernel.changed(flags=flags).build(int(newest.rstrip("a")))

    command = [cuda12 / "bin/cuobjdump", "--list-elf", built / LIBRARY]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"sm_(\d+)", listing)) == {target.rstrip("a") for target in targets}
    assert compiler_report(built), "the library holds no kernel"
