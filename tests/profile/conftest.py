import os
import shutil
from pathlib import Path

import pytest
from harness import NOT_SHIPPED, SHARED

SAMPLES = SHARED / "profiler-samples"


@pytest.fixture
def samples():
    if not SHARED.is_dir():
        pytest.skip(f"{NOT_SHIPPED}: the published profiler outputs are not in {SAMPLES}")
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


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Makes these the only profilers that can be found."""

    def only(*programs):
        monkeypatch.setattr("slurmbench._host.toolchain.DEFAULT_CUDA_HOME", str(tmp_path))
        monkeypatch.delenv("CUDA_HOME", raising=False)
        monkeypatch.delenv("CUDA_PATH", raising=False)
        monkeypatch.setattr(os, "get_exec_path", lambda env=None: [str(tmp_path)])
        for program in programs:
            (tmp_path / program.name).write_text(f'#!/bin/sh\nexec "{program}" "$@"\n')
            (tmp_path / program.name).chmod(0o755)

    return only
