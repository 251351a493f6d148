"""Times every valid setting of configs/tune.yaml on a GPU, for replay.py.

    exhaustive.py FILE.csv

To save GPU time it goes without the worker: many settings share a library, and each gets one check against
cuBLAS and the median of three calls between CUDA events. A setting that fails has no time.
"""

from __future__ import annotations

import csv
import ctypes
import itertools
import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from slurmbench._build.cache import Recipe, cached
from slurmbench._build.native import LIBRARY, Compiler
from slurmbench._build.runner import Runner
from slurmbench._config.sweep import load_sweep
from slurmbench._host.cpu import granted_cores
from slurmbench._host.gpu import visible_arch
from slurmbench._kinds import KINDS
from slurmbench._model.plan import Case

ROOT = Path(__file__).resolve().parents[2]
KERNEL = ROOT / "kernels/matmul/cuda/register_tiled.cuh"
IN_A_LIBRARY, CALLS = 32, 3
ENTRY = """extern "C" int run{index}(float* a, float* b, float* c) {{
    register_tiled<{bm}, {bn}, {bk}, {tm}, {tn}, {lanes_n}, {stages}>
        <<<dim3({n} / {bn}, {m} / {bm}), {bm} * {bn} / ({tm} * {tn})>>>(a, b, c, {m}, {n}, {k});
    return cudaGetLastError();
}}"""


def batches() -> list[Sequence[Case]]:
    config = ROOT / "configs/tune.yaml"
    cases = load_sweep(config, KINDS, settings=["variants.tiled.tune=null"], only=["tiled"], alone=True).cases
    return [cases[start : start + IN_A_LIBRARY] for start in range(0, len(cases), IN_A_LIBRARY)]


def library(arch: int | None, cases: Sequence[Case]) -> Path:
    compiler = Compiler.find(arch, cuda=True)
    code = "\n".join(
        ENTRY.format(index=index, **each.params, **each.point) for index, each in enumerate(cases)
    )

    def build(folder: Path, runner: Runner) -> None:
        (folder / "all.cu").write_text(code)
        runner.run(compiler.command(["-include", str(KERNEL)], ["all.cu"], []), folder)

    return (
        cached(Recipe("exhaustive", [KERNEL], [compiler.identity, compiler.flags, code], build)).folder
        / LIBRARY
    )


def time_ms(call: Callable[[], int]) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(CALLS + 1)]
    call()  # keeps the GPU busy while the rest is queued
    events[0].record()
    for event in events[1:]:
        call()
        event.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in itertools.pairwise(events)))


def main(path: Path) -> None:
    groups = batches()
    m, n, k = (int(groups[0][0].point[axis] or 0) for axis in "mnk")
    a, b = torch.randn(m, k, device="cuda"), torch.randn(k, n, device="cuda")
    right, c = a @ b, torch.empty(m, n, device="cuda")
    pointers = [ctypes.c_void_p(each.data_ptr()) for each in (a, b, c)]
    with ThreadPoolExecutor(granted_cores()) as pool, path.open("w", buffering=1) as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow([*groups[0][0].params, "time_ms"])
        for cases, built in zip(groups, pool.map(partial(library, visible_arch()), groups), strict=True):
            loaded = ctypes.CDLL(str(built))
            for index, case in enumerate(cases):
                c.fill_(torch.nan)
                ms = time_ms(partial(loaded[f"run{index}"], *pointers))
                table.writerow(
                    [*case.params.values(), f"{ms:.4f}" if torch.allclose(c, right, atol=0.01) else ""]
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
