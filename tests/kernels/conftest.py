import os
from pathlib import Path

import pytest
from catalog import VOLTA
from exercise import _problem

from slurmbench._host.gpu import visible_arch


@pytest.fixture
def cuda12(monkeypatch):
    """Makes the harness build with the CUDA 12 that $CUDA12_HOME names, and gives that folder."""
    home = os.environ.get("CUDA12_HOME")
    if not home:
        pytest.skip("needs CUDA 12.2, named by $CUDA12_HOME")
    monkeypatch.setenv("CUDA_HOME", home)
    return Path(home)


@pytest.fixture
def as_volta_ptx(request):
    """Gives the folder of a kernel's library that holds compute_70 PTX from CUDA 12."""
    if visible_arch() < VOLTA:
        pytest.skip("this GPU is older than Volta")
    if folder := os.environ.get("SLURMBENCH_TEST_PTX"):
        return lambda kernel: kernel.prebuilt(folder)
    request.getfixturevalue("cuda12")
    return lambda kernel: kernel.build_as_volta_ptx()


@pytest.fixture
def forget_problems():
    """Kept until the last test, large ones would outgrow a 16 GB GPU."""
    yield
    _problem.cache_clear()
