"""From a save to the verdict under `slurmbench watch`, beside the time of the build alone. Needs a GPU."""

from __future__ import annotations

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from slurmbench._build.cache import cached
from slurmbench._config.sweep import load_sweep
from slurmbench._host.gpu import visible_arch
from slurmbench._kinds import KINDS, typed
from slurmbench._kinds.base import Target
from slurmbench._model.tensors import Types

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/in_place"
TYPES = Types(("float32",) * 4 + ("float64",), (4,), ())
SAVES = 3


def edit(folder: Path) -> float:
    with (folder / "adamw.cu").open("a") as source:
        source.write(f"// {time.time()}\n")
    return time.perf_counter()


def main() -> None:
    """Its arguments are passed on to `watch`."""
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        folder = Path(shutil.copytree(EXAMPLE, Path(scratch, "example"))).absolute()
        command = [sys.executable, "-m", "slurmbench", "watch", "config.yaml", *sys.argv[1:]]
        waits, builds = [], []
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as watch:
            assert watch.stdout
            next(line for line in watch.stdout if line.startswith("Watching"))
            for _ in range(SAVES):
                saved = edit(folder)
                print(watch.stdout.readline(), end="")
                waits.append(time.perf_counter() - saved)
            watch.terminate()
        sweep = load_sweep(folder / "config.yaml", KINDS, only=["fused"], alone=True)
        for _ in range(SAVES):
            saved = edit(folder)
            recipe = typed(sweep.plan.variants["fused"]).recipe(
                Target(sweep.plan, sweep.cases[0], visible_arch(), TYPES)
            )
            assert recipe and not cached(recipe).was_cached
            builds.append(time.perf_counter() - saved)
    wait, build = map(statistics.median, (waits, builds))
    print(f"save to verdict: {wait:.2f} s; the build alone: {build:.2f} s")


if __name__ == "__main__":
    main()
