"""Settings a minute on configs/tune.yaml, ours and Kernel Tuner's. Start with an empty build cache.

It needs a GPU, and: pip install kernel_tuner cupy
"""

from __future__ import annotations

import json
import time
from pathlib import Path

import numpy

import slurmbench
from slurmbench._config.sweep import load_sweep
from slurmbench._kinds import KINDS

ROOT = Path(__file__).resolve().parents[2]
CONFIG = ROOT / "configs/tune.yaml"
OURS, THEIRS = 128, 32  # settings


def our_rate() -> None:
    """From the first setting to the last, so without the start of the job."""
    run = slurmbench.submit(CONFIG, local=True, settings=[f"variants.tiled.tune.budget={OURS}"])
    slurmbench.collect(run, wait=True)
    records = [
        json.loads(line) for path in Path("jobs", run).glob("journals/shard-*") for line in path.open()
    ]
    seconds = max(each["spent"] for each in records if each["type"] == "tried")
    print(f"slurmbench: {OURS} settings in {seconds:.1f} s, {OURS / seconds * 60:.0f} a minute")
    print(*slurmbench.best(run), sep="\n")


def their_rate() -> None:
    """With NVRTC, its quickest back end, and its own check of each setting."""
    import kernel_tuner

    sweep = load_sweep(CONFIG, KINDS)
    variant, size = sweep.plan.variants["tiled"], int(sweep.cases[0].point["m"] or 0)
    a, b = numpy.random.default_rng(0).standard_normal((2, size, size), dtype=numpy.float32)
    right, started = a @ b, time.perf_counter()
    results, _ = kernel_tuner.tune_kernel(
        f"register_tiled<{', '.join(variant.params)}>",
        (ROOT / "kernels/matmul/cuda/register_tiled.cuh").read_text(),
        (size, size),
        [a, b, numpy.zeros_like(a), *map(numpy.int32, [size] * 3)],
        variant.params | {"block_size_x": [32, 64, 128, 256, 512]},
        restrictions=[*variant.where, "block_size_x * tm * tn == bm * bn"],
        grid_div_x=["bn"],
        grid_div_y=["bm"],
        answer=[None, None, right, None, None, None],
        atol=0.01,
        lang="cupy",
        strategy="random_sample",
        strategy_options={"max_fevals": THEIRS},
        quiet=True,
    )
    whole = time.perf_counter() - started
    seconds = (
        sum(row[key] for row in results for key in ("compile_time", "verification_time", "benchmark_time"))
        / 1e3
    )
    print(
        f"Kernel Tuner: {len(results)} settings in {seconds:.1f} s ({whole:.1f} s with its start),", end=" "
    )
    print(f"{len(results) / seconds * 60:.0f} a minute")


if __name__ == "__main__":
    our_rate()
    their_rate()
