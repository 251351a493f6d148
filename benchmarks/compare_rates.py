"""How often `slurmbench compare` calls unchanged code slower, and how often it catches 10% more work.

    python benchmarks/compare_rates.py measure DIR [--seconds 45]    runs one sweep again and again
    python benchmarks/compare_rates.py analyse DIR                   compares every pair of those runs

Each run is a process of its own. Two of the variants call PyTorch 10 times; in every second run
their source is edited to call it 11 times. The other variants never change.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd

import slurmbench
from slurmbench._analysis.compare import compare_runs
from slurmbench._analysis.load import Results, load_results

CALLS = {"plain": 10, "planted": 11}
EDITED = ("eager_loop", "sdpa_loop")
CONFIG = """\
grid: {seq_len: [32, 64, 128, 256, 512], head_dim: [32, 64], heads: 4}
variants:
  eager: {kernel: torch/eager}
  sdpa: {kernel: torch/sdpa}
  naive: {kernel: cuda/naive}
  tiled: {kernel: cuda/tiled_block}
  fused: {kernel: cuda/fused}
  eager_loop: {python: "loops.py:eager"}
  sdpa_loop: {python: "loops.py:sdpa"}
baseline: eager
measure: {max_time: 0.1}
"""
LOOPS = """\
import torch

def eager(q, k, v):
    for _ in range({calls}):
        out = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
    return out

def sdpa(q, k, v):
    for _ in range({calls}):
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    return out
"""


def measure(folder: Path, seconds: float) -> None:
    """Makes two runs, and more for as long as another would end within `seconds`."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline, earlier = time.monotonic() + seconds, len(list(folder.glob("*/manifest.json")))
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        stack.callback(os.chdir, Path.cwd())
        os.chdir(scratch)
        for number, (name, calls) in enumerate(itertools.cycle(CALLS.items()), earlier):
            start = time.monotonic()
            Path("loops.py").write_text(LOOPS.format(calls=calls))
            Path("config.yaml").write_text(f"name: {name}-{number}\n{CONFIG}")
            results = slurmbench.collect(slurmbench.submit("config.yaml", local=True), wait=True)
            shutil.copytree(results, folder / results.name)
            took = time.monotonic() - start
            print(
                results.name, dict(slurmbench.load(results)["status"].value_counts().items()), f"{took:.1f} s"
            )
            if number > earlier and time.monotonic() + took > deadline:
                return


def slowed(run: Results, variant: str) -> Results:
    """The run with every sample of one variant multiplied by 1.1."""
    cases = run.cases.copy()
    factors = [1.1 if name == variant else 1 for name in cases["variant"]]
    for column in ("time_ms", "time_low_ms", "time_high_ms", "samples_ms"):
        cells = zip(cases[column], factors, strict=True)
        cases[column] = [None if cell is None else cell * factor for cell, factor in cells]
    return replace(run, cases=cases)


def share(what: str, hits: pd.Series) -> None:
    print(f"  {what}: {hits.sum():,} of {len(hits):,} ({hits.mean():.2%})")


def analyse(folder: Path) -> None:
    runs = [load_results(manifest.parent) for manifest in sorted(folder.glob("*/manifest.json"))]
    timed = pd.concat(run.cases[run.cases["status"] == "ok"] for run in runs)
    print(f"{len(runs)} runs of {timed['case_id'].nunique()} cases on {', '.join(set(timed['device']))}")
    print(f"Times from {timed['time_ms'].min():.3g} to {timed['time_ms'].max():.3g} ms")
    steady = [name for name in timed["variant"].unique() if name not in (*EDITED, runs[0].manifest.baseline)]
    for relative in (False, True):
        tables, scaled = [], []
        for pair, (old, new) in enumerate(itertools.permutations(runs, 2)):
            before, after = (CALLS[run.folder.name.split("-")[0]] for run in (old, new))
            table = compare_runs(old, new, relative=relative).dropna(subset="ratio")
            tables.append(table.assign(pair=pair, added=table["variant"].isin(EDITED) * (after - before)))
            variant = steady[pair % len(steady)]
            table = compare_runs(old, slowed(new, variant), relative=relative)
            scaled.append(table[table["variant"] == variant])
        every = pd.concat(tables)
        same, planted = every[every["added"] == 0], every[every["added"] > 0]
        print("With --relative" if relative else "By default")
        share("unchanged cases called slower", same["regression"])
        share("unchanged cases called the same", same["verdict"] == "same")
        share("comparisons with a false regression", same.groupby("pair")["regression"].any())
        share("planted cases called slower", planted["regression"])
        share("comparisons that caught the plant", planted.groupby("pair")["regression"].any())
        share("cases called slower once their samples are scaled by 1.1", pd.concat(scaled)["regression"])
        for name, rows in (("unchanged", same), ("planted", planted)):
            least, median, most = rows["ratio"].quantile([0, 0.5, 1])
            print(f"  {name} ratios: median {median:.3f}, from {least:.3f} to {most:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["measure", "analyse"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=45)
    arguments = parser.parse_args()
    if arguments.step == "measure":
        measure(arguments.folder.resolve(), arguments.seconds)
    else:
        analyse(arguments.folder)


if __name__ == "__main__":
    main()
