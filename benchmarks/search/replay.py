"""How near to the best a search comes on a tenth of the settings, ours and each of Kernel Tuner's.

replay.py FILE.csv    the times of all the settings of configs/tune.yaml, from exhaustive.py; h200.csv is one

It looks each time up, and needs no GPU. For the comparison: pip install kernel_tuner
"""

from __future__ import annotations

import contextlib
import csv
import io
import json
import random
import statistics
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy

from slurmbench._config.space import Condition, Space
from slurmbench._config.sweep import load_sweep
from slurmbench._kinds import KINDS
from slurmbench._model.section import Values
from slurmbench._schedule.strategy import TreeParzen

Times = dict[tuple[int, ...], float | None]  # in ms, by setting; None if it was not ok

CONFIG = Path(__file__).resolve().parents[2] / "configs/tune.yaml"
SEEDS, NEAR = range(10), 1.03
AHEAD = 9  # a job with 8 cores has this many settings in the compiler, chosen without each other's times
THEIRS = (
    *("random_sample", "genetic_algorithm", "greedy_ils", "greedy_mls", "simulated_annealing"),
    *("dual_annealing", "pso", "firefly_algorithm", "diff_evo", "basinhopping", "bayes_opt"),
)


def read(path: Path) -> Times:
    with path.open() as file:
        _, *rows = csv.reader(file)
    return {tuple(map(int, setting)): float(ms) if ms else None for *setting, ms in rows}


def ours(space: Space, times: Times, budget: int, seed: int) -> float:
    strategy = TreeParzen(space, seed)
    taken: set[tuple[object, ...]] = set()
    building: deque[Values] = deque()
    found: list[float | None] = []
    while len(found) < budget:
        while len(building) < AHEAD and len(taken) < budget:
            setting = strategy.ask(lambda each: tuple(each.values()) not in taken)
            assert setting
            taken.add(tuple(setting.values()))
            building.append(setting)
        setting = building.popleft()
        found.append(times[tuple(int(value or 0) for value in setting.values())])
        strategy.tell(setting, found[-1])
    return min(filter(None, found))


def theirs(strategy: str, space: Space, times: Times, budget: int, seed: int) -> float:
    """In Kernel Tuner's own simulation mode, where it knows each time before it chooses the next setting."""
    import kernel_tuner

    names = list(space.params)
    cache = {
        ",".join(map(str, setting)): dict(zip(names, setting, strict=True))
        | ({"time": ms} if ms else {"__error__": "RuntimeFailedConfig"})
        for setting, ms in times.items()
    }
    header = {"device_name": "replay", "kernel_name": "k", "problem_size": [1], "objective": "time"}
    random.seed(seed)
    numpy.random.seed(seed)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file, contextlib.redirect_stdout(io.StringIO()):
        json.dump(header | {"tune_params_keys": names, "tune_params": space.params, "cache": cache}, file)
        file.flush()
        results, _ = kernel_tuner.tune_kernel(
            *("k", "__global__ void k() {}", 1, [], space.params),
            restrictions=[condition.source for condition in space.conditions],
            cache=file.name,
            simulation_mode=True,
            strategy=strategy,
            strategy_options={"max_fevals": budget},
            quiet=True,
        )
    tried = dict.fromkeys(tuple(row[name] for name in names) for row in results)
    return min(filter(None, [times[setting] for setting in tried][:budget]))


def main(path: Path) -> None:
    variant, times = load_sweep(CONFIG, KINDS).plan.variants["tiled"], read(path)
    space = Space(variant.params, list(map(Condition, variant.where)), {})
    best, budget = min(filter(None, times.values())), len(times) // 10
    near = sum(ms <= best * NEAR for ms in times.values() if ms)
    print(f"{len(times)} settings, {near} within {NEAR - 1:.0%} of the best, {best} ms; a budget of {budget}")
    searches: dict[str, Callable[[Space, Times, int, int], float]] = {"slurmbench": ours}
    searches |= {name: partial(theirs, name) for name in THEIRS}
    for name, search in searches.items():
        found = [search(space, times, budget, seed) / best for seed in SEEDS]
        hits, loss = sum(ratio <= NEAR for ratio in found), statistics.mean(found) - 1
        print(f"{name:20} near in {hits:2} of {len(SEEDS)} seeds, {loss:5.1%} slower on average")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
