import os
import shutil
from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "profiler-samples"


@pytest.fixture
def samples():
    if not SAMPLES.is_dir():
        pytest.skip(f"the published profiler outputs are not in {SAMPLES}")
    return SAMPLES


def _program(name):
    home = os.environ.get("CUDA12_HOME")
    found = (home and shutil.which(name, path=f"{home}/bin")) or shutil.which(name)
    if not found:
        pytest.skip(f"{name} is neither in $CUDA12_HOME/bin nor on PATH")
    return Path(found)


@pytest.fixture(scope="session")
def nvprof():
    return _program("nvprof")


@pytest.fixture(scope="session")
def ncu():
    return _program("ncu")
