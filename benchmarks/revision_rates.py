"""How often `compare RUN --threshold 2%` is wrong about revisions. Needs a GPU, and git.

It commits a kernel, ten edits of a comment, and one that adds 3% to its work, and measures them at 100
sizes. Each revision is then compared with the first, at each size alone. Given a results folder, it only
counts the verdicts there.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import slurmbench
from slurmbench._analysis.compare import compare_runs
from slurmbench._analysis.load import load_results

UNCHANGED, SIZES = 10, [2**20 + 20_000 * step for step in range(100)]
KERNEL = """// {comment}
__global__ void work(const float* x, float* out, int size) {{
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i >= size) return;
    float decay = x[i];
    _Pragma("unroll 10") for (int round = 0; round < {rounds}; ++round) decay *= 0.5f;
    out[i] = x[i] + decay;
}}
"""
WORKLOAD = """import torch
AXES = {"size": int}
def inputs(point, device): return torch.randn(point["size"], device=device)
def reference(point, x): return x
"""
CONFIG = f"""name: revisions
workload: identity.py
grid: {{size: {SIZES}}}
variants:
  work:
    sources: work.cu
    launch: work<<<cdiv(size, 256), 256>>>(x, output0, size);
    revisions: first..HEAD
slurm: {{max_jobs: 1}}
"""


def measure(folder: Path) -> Path:
    def git(*arguments: str) -> None:
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)

    git("init")
    (folder / "identity.py").write_text(WORKLOAD)
    (folder / "c.yaml").write_text(CONFIG)
    for index, rounds in enumerate([2000] * (1 + UNCHANGED) + [2060]):
        (folder / "work.cu").write_text(KERNEL.format(comment=index, rounds=rounds))
        git("add", ".")
        git("commit", "-m", f"{rounds} rounds")
        git("tag", "first" if index == 0 else f"r{index}")
    return slurmbench.collect(slurmbench.submit(folder / "c.yaml", local=True), wait=True)


def count(folder: Path) -> None:
    results = load_results(folder)
    first, *later = results.manifest.revisions["work"]
    verdicts: dict[str, Counter[str]] = {"unchanged": Counter(), "3% more work": Counter()}
    for revision in later:
        manifest = results.manifest.model_copy(update={"revisions": {"work": [first, revision]}})
        pairs = results.cases[results.cases["revision"].isin([first.name, revision.name])]
        for _, pair in pairs.groupby("size"):
            two = replace(results, cases=pair.reset_index(drop=True), manifest=manifest)
            kind = "unchanged" if revision.subject == first.subject else "3% more work"
            verdicts[kind].update(compare_runs(two, threshold=0.02)["verdict"])
    times = results.cases["time_ms"] * 1e3
    print(f"{results.cases['device'].iloc[0]}, kernels of {times.min():.0f} to {times.max():.0f} us")
    for kind, counted in verdicts.items():
        print(f"{kind}: {dict(counted)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        count(Path(sys.argv[1]) if len(sys.argv) > 1 else measure(Path(scratch)))
