"""Times the sanitizer's pass on clean and on faulty kernels, and keeps the tool's logs. It needs a GPU.

python benchmarks/sanitizer_cost.py FOLDER [--kind native|extension|triton]
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

import slurmbench
from slurmbench._config.sweep import load_sweep
from slurmbench._job.sanitizer import tool
from slurmbench._job.sanitizer.verdicts import Sanitizer
from slurmbench._job.supervisor import Supervisor
from slurmbench._kinds import KINDS, opened
from slurmbench._kinds.contents import contents_of
from slurmbench._kinds.python import PythonVariant
from slurmbench._model.protocol import BuiltCase
from slurmbench._model.records import Result
from slurmbench._model.sanitizing import PythonLaunches
from slurmbench._store.freeze import freeze
from slurmbench._store.run import Run

SMALL, LARGE = 2**10, 2**22
CLEAN = ["clean", "clean2", "clean3"]
WORKLOAD = """
import torch
AXES = {"size": int}
def inputs(point, device): return torch.randn(point["size"], device=device)
def reference(point, x): return 2 * x
"""
KERNELS = """
// Each thread doubles the value of the thread at distance FAR, and also reads the value REACH further on.
template <int FAR, bool BARRIER, int REACH> __global__ void twice(const float* x, float* y) {
    __shared__ float tile[256];
    const int i = blockIdx.x * 256 + threadIdx.x;
    ((volatile float*)tile)[threadIdx.x] = x[i];
    if (BARRIER) __syncthreads(); else if (FAR >= 32) __nanosleep(2000);
    const float further = *(volatile const float*)(x + i + REACH);
    y[i ^ FAR] = 2 * ((volatile float*)tile)[threadIdx.x ^ FAR] + (further == 1e30f);
}
"""
COPYING = """
__global__ void copying(const float* x, float* y, int size) {
    __shared__ float tile[512];
    for (int j = threadIdx.x; j < 512; j += 256) {  // the last block's second half is filled with zeros
        const int i = blockIdx.x * 256 + j;
        const unsigned to = __cvta_generic_to_shared(tile + j);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                     ::"r"(to), "l"(x + i), "r"(i < size ? 4 : 0));
    }
    asm volatile("cp.async.wait_all;");
    __syncthreads();
    y[blockIdx.x * 256 + (threadIdx.x ^ 32)] = 2 * tile[threadIdx.x ^ 32];
}
"""
EXTENSION = """
#include <torch/library.h>
#include <ATen/ops/empty_like.h>
#include "twice.cu"
template <bool BARRIER, int REACH> at::Tensor run(const at::Tensor& x) {
    at::Tensor y = at::empty_like(x);
    twice<32, BARRIER, REACH><<<x.numel() / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>());
    return y;
}
TORCH_LIBRARY(cost, m) { m.def("clean", run<true, 0>).def("race", run<false, 0>).def("stray", run<true, 1>); }
"""
TRITON = """
import torch, triton, triton.language as tl
@triton.autotune([triton.Config({"BLOCK": each}) for each in (256, 512, 1024)], key=["size"])
@triton.jit
def twice(x, y, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, i < size), i < size)
def run(x):
    y = torch.empty_like(x)
    twice[lambda given: (len(x) // given["BLOCK"] + 1,)](x, y, len(x))
    return y
"""
TEMPLATES = {
    "clean": "1, true, 0",
    "clean2": "2, true, 0",
    "clean3": "32, true, 0",
    "warp_race": "1, false, 0",
    "race": "32, false, 0",
    "stray": "1, true, 1",
}


PASSES = {
    "native": {
        "large-clean": (LARGE, CLEAN),
        "large-with-faults": (LARGE, ["clean", "warp_race", "stray"]),
        "small-with-faults": (SMALL, ["clean", "race", "cp_async"]),
    },
    "extension": {"three-with-faults": (SMALL, ["clean", "race", "stray"])},
    "triton": {"large-clean": (LARGE, CLEAN)},
}


def variants(kind: str) -> dict[str, dict[str, Any]]:
    if kind == "triton":
        return {name: {"python": f"{name}.py:run"} for name in CLEAN}
    if kind == "extension":
        names = ("clean", "race", "stray")
        return {name: {"extension": "extension.cu", "function": f"cost.{name}"} for name in names}
    launches = {
        name: f"twice<{given}><<<size / 256, 256>>>(x, output0);" for name, given in TEMPLATES.items()
    }
    found = {name: {"sources": "twice.cu", "launch": line} for name, line in launches.items()}
    return found | {
        "cp_async": {"sources": "copying.cu", "launch": "copying<<<size / 256, 256>>>(x, output0, size);"}
    }


def frozen(work: Path, kind: str) -> Run:
    files = {"workload.py": WORKLOAD, "twice.cu": KERNELS, "copying.cu": COPYING, "extension.cu": EXTENSION}
    config = {"workload": "workload.py", "grid": {"size": [SMALL, LARGE]}, "variants": variants(kind)}
    files |= {f"{name}.py": TRITON for name in CLEAN}
    for name, text in (files | {"config.yaml": yaml.safe_dump(config)}).items():
        (work / name).write_text(text, encoding="utf-8")
    sweep = load_sweep(work / "config.yaml", KINDS)
    plan = sweep.plan.model_copy(update={"shard_sizes": [len(sweep.cases)]})
    return freeze(plan, [sweep.cases], contents_of(plan), work / "jobs")


def keep_logs(source: Path, folder: Path) -> None:
    """Also prints each process's seconds: until its first call, and in each call."""
    for process in sorted(source.glob("*check*"), key=lambda each: (each / "calls.pickle").stat().st_mtime):
        shutil.copytree(process, folder / process.name, ignore=shutil.ignore_patterns("*.pickle"))
        progress = process / "progress.jsonl"
        events = [json.loads(line) for line in progress.read_text().splitlines()]
        offset = time.time() - time.monotonic() - (process / "calls.pickle").stat().st_mtime
        print(f"    {process.name}:", *(f"{each['event']} {each['at'] + offset:.2f}" for each in events))


def timed_pass(supervisor: Supervisor, cases: list[BuiltCase], folder: Path) -> None:
    supervisor.session.ceilings(on_gpu=True)  # in a job, the worker is still running from the timing
    in_python = [built.case for built in cases if isinstance(built.variant, PythonVariant)]
    launches = {
        each.case_id: PythonLaunches(tuple(each.own_kernels), each.autotuned)
        for each in (supervisor.measure(in_python) if in_python else ())
        if isinstance(each, Result)
    }
    with tempfile.TemporaryDirectory() as work:
        os.environ["SLURMBENCH_CACHE"] = work  # with no verdicts in it
        started = time.monotonic()
        verdicts = Sanitizer(supervisor.session, Path(work)).verdicts(cases, launches)
        print(f"{folder.name}: {time.monotonic() - started:.1f} s")
        keep_logs(Path(work), folder)
    for built, verdict in zip(cases, verdicts, strict=True):
        said = verdict.model_dump(include={"faults", "warp_races", "obstacle"}, exclude_defaults=True)
        print(f"    {built.case.variant}: {said or 'clean'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kind", choices=list(PASSES), default="native", help="the kind of the variants")
    options = parser.parse_args()
    print(f"slurmbench {slurmbench.__version__}, {tool.ComputeSanitizer.find()}")
    with tempfile.TemporaryDirectory() as work:
        run = frozen(Path(work), options.kind)
        with Supervisor(opened(run.plan, run.sources), run.sources) as supervisor:
            cases: dict[int, dict[str, BuiltCase]] = {SMALL: {}, LARGE: {}}
            for built in supervisor.builds.built(run.cases(0)):
                assert isinstance(built, BuiltCase), built.detail
                cases[int(str(built.case.point["size"]))][built.case.variant] = built
            for name, (size, chosen) in PASSES[options.kind].items():
                timed_pass(supervisor, [cases[size][each] for each in chosen], options.folder / name)


if __name__ == "__main__":
    main()
