"""`measure.graph` and `tune.objective`."""

import json

import pandas
import pytest
from harness import FIXTURES, QUICK, by_variant, cli, measure, write

import slurmbench
from slurmbench._analysis.findings import nearest

# It says that it took `a` ms, and keeps its caller waiting the longer, the less that is.
PROGRAM = """\
    #!/bin/sh
    sleep 0.0$((6 - 2 * $1))
    cp "$2" "$3"
    echo took $1 ms
"""
GRAPHS = """
    import torch
    def plain(x):
        return 2 * x
    def waits(x):
        return x * (2 + 0 * x.sum().item())
    def skips_the_capture(x):
        if not torch.cuda.is_current_stream_capturing():
            return 2 * x
        x.abs()
        return torch.empty_like(x)
    def refuses(x):
        if torch.cuda.is_current_stream_capturing():
            x.sum().item()
        return 2 * x
"""


@pytest.mark.slow
def test_a_search_minimises_its_objective_and_all_agree_on_the_winner(tmp_path, monkeypatch):
    write(tmp_path, "program/run.sh", PROGRAM).chmod(0o755)
    program = {"command": "./run.sh {a} {input0} {output0}", "folder": "program", "params": {"a": [1, 3]}}
    program |= {"time_pattern": r"took (\d+) ms"}
    variants = {
        objective: program | {"tune": {"budget": 2, "objective": objective}}
        for objective in ("time_ms", "wall_ms", "energy_j")
    }
    config = write(
        tmp_path,
        "c.yaml",
        {"workload": str(FIXTURES / "copying.py"), "grid": {"size": 8}, "variants": variants},
    )
    monkeypatch.chdir(tmp_path)
    results = slurmbench.collect(slurmbench.submit(config, settings=[QUICK], local=True), wait=True)
    best = {each["variant"]: each for each in json.loads((results / "best.json").read_text())}
    assert {name: each["params"]["a"] for name, each in best.items()} == {
        "time_ms": 1,
        "wall_ms": 3,
        "energy_j": 1,
    }
    assert list(best["wall_ms"]["objective"]) == ["wall_ms"] and "objective" not in best["energy_j"]
    assert slurmbench.best(results) == list(best.values())
    said = cli(tmp_path, "report").stdout
    assert (
        "wall_ms: a=3 is best" in said and "time_ms: a=1 is best" in said and "ranked them by wall_ms" in said
    )


def test_a_case_on_the_cpu_says_why_it_has_no_graph(tmp_path):
    config = {"workload": str(FIXTURES / "scale.py"), "grid": {"size": 8}, "measure": {"graph": True}}
    (row,) = measure(
        tmp_path, config | {"variants": {"own": {"kernel": "reference", "device": "cpu"}}}, QUICK
    )
    assert (row["status"], row["graph_ms"], row["graph_detail"]) == ("ok", None, "it does not run on a GPU")


@pytest.mark.gpu
def test_replays_are_timed_and_checked(tmp_path):
    write(tmp_path, "graphs.py", GRAPHS)
    write(
        tmp_path,
        "k.cu",
        "__global__ void k(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }",
    )
    variants = {name: {"python": f"graphs.py:{name}"} for name in ("plain", "waits", "skips_the_capture")}
    for name, stream in {"native": ", 0, stream", "no_stream": ""}.items():
        variants[name] = {"sources": "k.cu", "launch": f"k<<<1, size{stream}>>>(x, output0);"}
    variants["refuses"] = {"python": "graphs.py:refuses"}
    config = {"workload": str(FIXTURES / "scale.py"), "grid": {"size": 256}, "variants": variants}
    rows = by_variant(measure(tmp_path, config, QUICK, "measure.graph=true", "measure.sanitize=false"))
    said = {name: (row["status"], row["graph_ms"], row["graph_detail"]) for name, row in rows.items()}
    assert all(row["status"] == "ok" for row in rows.values()), said
    assert {name for name, row in rows.items() if row["graph_ms"]} == {"plain", "native"}, said
    assert "wrong answer" in rows["skips_the_capture"]["graph_detail"], said
    assert "cannot be captured" in rows["refuses"]["graph_detail"], said


def test_the_cost_of_the_nearest_setting_leaves_each_point_out():
    points = {0: {"n": 8, "mask": "a"}, 1: {"n": 16, "mask": "a"}, 2: {"n": 64, "mask": "a"}}
    points |= {3: {"n": 16, "mask": "b"}, 4: {"n": 512, "mask": "a"}}
    slowdowns = [(0, "small", 1), (0, "large", 3), (1, "small", 1), (1, "large", 2), (2, "small", 1.5)]
    slowdowns += [(2, "large", 1), (3, "large", 1), (4, "huge", 1)]
    rows = pandas.DataFrame(slowdowns, columns=["point", "setting", "slowdown"]).assign(outranked=False)
    costs = list(nearest._costs(rows, points))  # point 3 is another problem, and 4 never ran `large`
    assert sorted(filter(None, costs)) == [1, 1, 1.5] and costs.count(None) == 1
