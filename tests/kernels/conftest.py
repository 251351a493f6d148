import os
from pathlib import Path

import pytest


@pytest.fixture
def cuda12(monkeypatch):
    """Makes the harness build with the CUDA 12 that $CUDA12_HOME names, and gives that folder."""
    home = os.environ.get("CUDA12_HOME")
    if not home:
        pytest.skip("needs CUDA 12.2, named by $CUDA12_HOME")
    monkeypatch.setenv("CUDA_HOME", home)
    return Path(home)
