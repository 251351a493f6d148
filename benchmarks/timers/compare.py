"""Error and cost of slurmbench, nvbench and Triton's do_bench on a kernel of known duration.

nvbench may take 15 s a row. Needs a GPU, and: pip install cuda-bench triton
"""

from __future__ import annotations

import ctypes
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from slurmbench._build.cache import cached
from slurmbench._build.native import LIBRARY
from slurmbench._config.sweep import Sweep, load_sweep
from slurmbench._job.supervisor import Supervisor
from slurmbench._kinds import KINDS, typed
from slurmbench._kinds.base import Target
from slurmbench._model.plan import Case
from slurmbench._model.records import Result

Measured = tuple[float, float]  # microseconds read, seconds spent


def launcher(sweep: Sweep, case: Case) -> Callable[[int], None]:
    major, minor = torch.cuda.get_device_capability()
    recipe = typed(sweep.plan.variant_of(case)).recipe(Target(sweep.plan, case, 10 * major + minor))
    assert recipe
    folder = cached(recipe).folder
    launch = ctypes.CDLL(str(folder / LIBRARY)).launch
    launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_double, ctypes.c_void_p, ctypes.c_int]
    data = torch.zeros(2, device="cuda")
    aside = case.params["mode"] == "side_stream"
    return lambda stream: launch(
        data.data_ptr(), data.data_ptr() + 4, case.point["microseconds"], stream, aside
    )


def ours(sweep: Sweep) -> list[Measured]:
    """The cost covers a case's checks as well as its samples."""
    found = []
    with Supervisor(sweep.plan, Path(__file__).parent) as supervisor:
        list(supervisor.measure(sweep.cases[:2]))  # builds, and loads torch's kernels
        for case in sweep.cases:
            start = time.perf_counter()
            (row,) = supervisor.measure([case])
            assert isinstance(row, Result) and row.time_ms, row
            found.append((row.time_ms * 1e3, time.perf_counter() - start))
    return found


def run_nvbench(sweep: Sweep, output: str) -> None:
    import cuda.bench as bench

    def measure(state: bench.State) -> None:
        launch = launcher(sweep, sweep.cases[state.get_int64("case")])
        state.exec(lambda each: launch(each.get_stream().addressof()), batched=False)

    bench.register(measure).add_int64_axis("case", list(range(len(sweep.cases))))
    bench.run_all_benchmarks(["nvbench", "--json", output])


def nvbench(scratch: Path) -> list[Measured]:
    """Its cold measurement with its default stopping rule, in a process of its own."""
    output = scratch / "nvbench.json"
    subprocess.run([sys.executable, __file__, str(output)], check=True, stdout=subprocess.DEVNULL)
    found = []
    for state in json.loads(output.read_text())["benchmarks"][0]["states"]:
        values = {each["tag"]: each["data"][0]["value"] for each in state["summaries"] if each.get("data")}
        found.append((float(values["nv/cold/time/gpu/median"]) * 1e6, float(values["nv/cold/walltime"])))
    return found


def do_bench(sweep: Sweep) -> list[Measured]:
    from triton import testing

    found = []
    testing.do_bench(lambda: None, warmup=1, rep=1)
    for case in sweep.cases:
        launch = launcher(sweep, case)
        start = time.perf_counter()
        milliseconds = testing.do_bench(lambda: launch(0), return_mode="median")  # noqa: B023
        found.append((milliseconds * 1e3, time.perf_counter() - start))
    return found


def main() -> None:
    one_side_stream = "where=mode == 'plain' or microseconds == 1000"
    sweep = load_sweep(Path(__file__).with_name("spin.yaml"), KINDS, settings=[one_side_stream])
    if len(sys.argv) > 1:
        run_nvbench(sweep, sys.argv[1])
        return
    columns: dict[str, list[Measured]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        tools: dict[str, Callable[[], list[Measured]]] = {
            "slurmbench": lambda: ours(sweep),
            "nvbench": lambda: nvbench(Path(scratch)),
            "do_bench": lambda: do_bench(sweep),
        }
        for name, tool in tools.items():
            columns[name] = tool()
            print(name, columns[name], file=sys.stderr, flush=True)
    print(torch.cuda.get_device_name())
    print("| Spin (us) | Stream |" + "".join(f" {name} error (us) | cost (s) |" for name in columns))
    print("|---:|---|" + "---:|---:|" * len(columns))
    for case, *results in zip(sweep.cases, *columns.values(), strict=True):
        true = case.point["microseconds"]
        cells = "".join(f" {read - true:+,.2f} | {cost:.2f} |" for read, cost in results)
        print(f"| {true:,} | {'main' if case.params['mode'] == 'plain' else 'side'} |{cells}")


if __name__ == "__main__":
    main()
