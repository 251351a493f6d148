"""Each toolchain that cannot work gets its cure. Scripts give the answers of compilers that are not here."""

import pytest
from harness import write

from slurmbench._host import toolchain
from slurmbench._launch.probe import denied_counters

CU126 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
CU130 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA = {"12.2.140": ("70 75 80 90", 12), "13.0.88": ("75 80 90 100", 15)}  # its targets, its newest gcc


@pytest.mark.parametrize(
    ("gcc", "cuda", "torch", "said"),
    [
        ("11.2.0", "12.2.140", CU126, None),
        ("11.2.0", "13.0.88", CU126, "nvcc 13.0.88 cannot build for sm_70: load CUDA 12"),
        ("11.2.0", "12.2.140", CU130, "install a cu126 build of torch below 2.15"),
        ("11.2.0", "12.2.140", [], "built without CUDA: install a cu126 build"),
        ("4.8.5", "12.2.140", CU126, "gcc 4 is too old: add a module of gcc 9 or later"),
        ("13.2.0", "12.2.140", CU126, "too new for nvcc 12.2.140: add a module of gcc 12 or earlier"),
    ],
)
def test_a_toolchain_for_a_v100(tmp_path, monkeypatch, gcc, cuda, torch, said):
    targets, newest = CUDA[cuda]
    answers = {
        "g++": f"echo 'g++ (GCC) {gcc}'; echo 'Copyright (C) Free Software Foundation, Inc.'",
        "nvcc": f"[ $1 = --version ] && echo 'release, V{cuda}' || printf 'compute_%s\\n' {targets}",
    }
    for name, answer in answers.items():
        write(tmp_path, f"bin/{name}", f"#!/bin/sh\n{answer}\n").chmod(0o755)
    write(tmp_path, "include/crt/host_config.h", f"#if __GNUC__ > {newest}\n")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", str(tmp_path / "bin/g++"))
    findings = [str(finding) for finding in toolchain.diagnose(70, torch)]
    assert [said in finding for finding in findings] == ([True] if said else []), findings


def test_denied_counters_come_with_their_cure():
    assert not denied_counters("ResmanDebugLevel: 1\nRmProfilingAdminOnly: 0\n")
    [finding] = denied_counters("ResmanDebugLevel: 0\nRmProfilingAdminOnly: 1\n")
    assert "NVreg_RestrictProfilingToAdminUsers=0" in finding.cure
