"""The pass that runs cases under a profiler."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas
import pytest
from harness import frozen, supervisor_of, write

import slurmbench
from slurmbench._host.gpu import visible_arch
from slurmbench._host.process import spawn
from slurmbench._host.toolchain import find_cuda_tool
from slurmbench._model.columns import COUNTERS
from slurmbench._model.protocol import Replay
from slurmbench._model.records import GpuFacts
from slurmbench._profile.attempt import ProfilerRun, _watch, attempt
from slurmbench._profile.counters import _settle, counter_pass
from slurmbench._profile.output import Output
from slurmbench._profile.readings import KernelLaunch, Reading
from slurmbench._profile.records import with_counters
from slurmbench._profile.tools import Profiler

FLOATS = 2**23
WORKLOAD = """
    AXES = {"count": int}

    def inputs(point, device):
        import torch
        return (torch.randn(point["count"], device=device),)

    def reference(point, x):
        return x
"""
VARIANTS = """
    import os
    import torch

    calls = 0

    def tensor_cores(x):
        square = x[: 2048 * 2048].view(2048, 2048).half()
        return square @ square

    def crashes_when_profiled(x):
        global calls
        calls += 1
        if calls == 2:
            os.abort()
        return x + 0

    graphs = {}

    def in_a_graph(x):
        if x.data_ptr() not in graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                graphs[x.data_ptr()] = graph, x.neg().neg()
        graph, y = graphs[x.data_ptr()]
        graph.replay()
        return y + 0

    def fails(x):
        raise ValueError("no luck")
"""
ON_V100 = 70


def prepare(folder, variants, profile):
    shutil.copy(Path(__file__).with_name("traffic.cu"), folder)
    write(folder, "copying.py", WORKLOAD)
    write(folder, "variants.py", VARIANTS)
    config = {"workload": "copying.py", "grid": {"count": FLOATS}, "variants": variants, "profile": profile}
    return frozen(folder, config)


def for_replay(run):
    with supervisor_of(run) as supervisor:
        return supervisor.start, list(supervisor.builds.built(run.cases(0)))


def records_by_variant(run, arch):
    names = {case.case_id: case.variant for case in run.cases(0)}
    records = [each.model_dump() for each in counter_pass(*for_replay(run), GpuFacts(name="GPU", arch=arch))]
    assert len({record["case_id"] for record in records}) == len(records)
    return {names[record["case_id"]]: record for record in records}


@pytest.mark.parametrize(
    ("waiting", "each", "taken"), [(144, 0.5, 144), (144, 0.9, 144), (144, 2, 46), (7, 1000, 1)]
)
def test_a_profiler_stops_in_time_unless_only_a_few_cases_are_left(waiting, each, taken):
    replay = Replay(None, [None] * waiting, seconds=90)
    assert next((n for n in range(waiting) if replay.defers(n, n * each)), waiting) == taken


@pytest.mark.parametrize(("deferred", "settled"), [("b", ["a"]), (None, ["a", "b"])])
def test_a_case_that_there_was_no_time_for_has_not_failed(deferred, settled):
    result = ProfilerRun(Output(""), "", begun=["a"], done={"a"}, deferred=deferred)
    cases = [SimpleNamespace(case_id=name) for name in "abc"]
    assert list(_settle(None, result, Profiler("ncu", Path("ncu")), cases, whole_program=False)) == settled


@pytest.fixture
def small_run(tmp_path):
    call = {"python": "variants.py:tensor_cores"}
    return prepare(tmp_path, dict.fromkeys("abcde", call), {"tool": "nvprof"})


def test_cases_on_the_cpu_are_not_profiled(tmp_path, monkeypatch):
    variants = {"eager": {"kernel": "torch/eager", "device": "cpu"}}
    write(tmp_path, "c.yaml", {"grid": {"seq_len": 8, "head_dim": 8}, "variants": variants, "profile": {}})
    monkeypatch.chdir(tmp_path)
    slurmbench.collect(slurmbench.submit("c.yaml", local=True), wait=True)
    (row,) = slurmbench.load().itertuples()
    assert row.status == "ok" and pandas.isna(row.profiler) and pandas.isna(row.profile_detail)


def test_without_a_profiler_each_gpu_case_says_what_to_ask_for(small_run, install):
    install()
    records = records_by_variant(small_run, ON_V100)
    assert list(records) == list("abcde")
    for record in records.values():
        assert record["profiler"] is None
        assert "nvprof is not installed" in record["profile_detail"]
        assert "administrator" in record["profile_detail"]
        assert not COUNTERS.keys() & record.keys()


def test_a_profiler_that_cannot_start_is_given_up_on(small_run, nvprof, install):
    """Where the tests run, nvprof has no driver or no GPU that it supports."""
    if (visible_arch() or 75) < 75:
        pytest.skip("nvprof supports this GPU")
    install(nvprof)
    records = records_by_variant(small_run, ON_V100)
    assert [record["profiler"] for record in records.values()] == [None] * 5
    assert records["e"]["profile_detail"].startswith(
        ("nvprof cannot run the cases", "nvprof does not support")
    )


def test_a_commands_build_is_not_under_the_profiler(tmp_path):
    """`env` stands where the profiler would, and marks all that runs under it."""
    seen = tmp_path / "seen"
    write(tmp_path, "note.sh", f'#!/bin/sh\necho "$1:$PROFILED" >>"{seen}"\nexit $2\n').chmod(0o755)
    variant = {
        "build": "./note.sh build 0",
        "command": "./note.sh run 3",
        "files": "note.sh",
        "device": "cpu",
    }
    run = prepare(tmp_path, {"program": variant}, {})
    profiler = SimpleNamespace(command=lambda *_, **__: ["env", "PROFILED=yes"], reports=None)
    start, cases = for_replay(run)
    result = attempt(start, profiler, cases, whole_program=True)
    assert seen.read_text().split() == ["build:", "run:yes"]
    assert result.ending and not result.done


def test_the_time_limit_is_for_each_case(tmp_path, monkeypatch):
    monkeypatch.setattr("slurmbench._profile.attempt.START_SECONDS", 60)
    progress = write(tmp_path, "progress", "")
    script = "import sys, time; print(file=open(sys.argv[1], 'a'), flush=True); time.sleep(600)"
    with spawn([sys.executable, "-c", script, progress]) as process:
        assert "took over 0.1 s" in _watch(process, progress, 0.1)
    with pytest.raises(ProcessLookupError):
        os.kill(process.pid, 0)


@pytest.mark.parametrize(("printed", "stored"), [(0.5, 0.5), (1.02, 1), (2.5833, None)])
def test_a_share_is_never_over_one(printed, stored):
    launch = KernelLaunch("kernel", [Reading("l2_hit_rate", "lts__t_sector_hit_rate.pct", printed, "share")])
    record = with_counters("case", [launch], Profiler("ncu", Path("ncu"), counters=["l2_hit_rate"]), [])
    record = record.model_dump()
    assert record["l2_hit_rate"] == record["metrics"][0]["value"] == stored
    assert bool(record["profile_detail"]) == (stored is None)


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    if not (find_cuda_tool("ncu") and visible_arch() >= 70):
        pytest.skip("needs ncu and a GPU with tensor cores")
    nvcc = [str(find_cuda_tool("nvcc")), f"-arch=sm_{visible_arch()}"]
    folder = tmp_path_factory.mktemp("counters")
    write(folder, "start.sh", '#!/bin/sh\n./traffic "$1"\n').chmod(0o755)
    program = {
        "build": [*nvcc, "-DSTANDALONE", "traffic.cu", "-o", "traffic"],
        "files": ["traffic.cu", "start.sh"],
    }
    variants = {
        "before": {"sources": "traffic.cu"},
        "crash": {"python": "variants.py:crashes_when_profiled"},
        "tensor": {"python": "variants.py:tensor_cores"},
        "after": {"sources": "traffic.cu"},
        "error": {"python": "variants.py:fails"},
        "program": program | {"command": ["./traffic", "{count}"]},
        "script": program | {"command": ["./start.sh", "{count}"]},
    }
    profile = {"metrics": [*COUNTERS, "launch__grid_size", "ipc"]}
    run = prepare(folder, variants, profile)
    records = records_by_variant(run, visible_arch())
    if "ERR_NVGPUCTRPERM" in (records["before"]["profile_detail"] or ""):
        pytest.skip("this user may not read GPU counters")
    return records


def values(record, metric):
    return [row["value"] for row in record["metrics"] if row["metric"] == metric]


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["before", "after", "program", "script"])
def test_known_traffic(on_gpu, variant):
    record = on_gpu[variant]
    assert record["profiler"] == "ncu", record["profile_detail"]
    kernels = {row["launch"]: row["kernel"].partition("(")[0] for row in record["metrics"]}
    assert kernels == {0: "plain_copy", 1: "conflicted_copy"}
    assert None not in [record[name] for name in COUNTERS]

    seconds, size, warps = sum(values(record, "duration")), 4 * FLOATS, FLOATS // 32
    assert record["gld_throughput"] * seconds == pytest.approx(2 * size, rel=0.01)
    assert record["gst_throughput"] * seconds == pytest.approx(2 * size, rel=0.01)
    assert record["dram_read_bytes"] == pytest.approx(2 * size, rel=0.02)
    assert record["dram_read_throughput"] * seconds == pytest.approx(2 * size, rel=0.02)
    for kind in ("load", "store"):
        assert record[f"shared_{kind}_bank_conflicts"] == pytest.approx(31 * warps, rel=0.02)
        assert record[f"shared_{kind}_throughput"] * seconds == pytest.approx(32 * 128 * warps, rel=0.02)
    assert record["tensor_utilization"] == 0
    assert 0.5 < record["achieved_occupancy"] <= 1
    assert 0.5 < record["sm_efficiency"] <= 1
    assert values(record, "stall_memory_dependency")[0] > 0.5
    assert values(record, "launch__grid_size") == [FLOATS / 1024] * 2
    assert record["profile_detail"] == "ipc is a metric of nvprof, not of ncu"


@pytest.mark.gpu
def test_tensor_cores_show(on_gpu):
    assert max(values(on_gpu["tensor"], "tensor_utilization")) > 0.3
    assert on_gpu["tensor"]["tensor_utilization"] > 0.1


@pytest.mark.gpu
def test_a_failure_costs_only_its_own_case(on_gpu):
    assert [name for name, record in on_gpu.items() if not record["profiler"]] == ["crash", "error"]
    assert "under the profiler" in on_gpu["crash"]["profile_detail"]
    assert "no luck" in on_gpu["error"]["profile_detail"]


@pytest.mark.gpu
def test_cupti_counts_known_traffic_and_a_graph_gets_counters_too(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("traffic.cu"), tmp_path)
    write(tmp_path, "copying.py", WORKLOAD)
    write(tmp_path, "variants.py", VARIANTS)
    variants = {
        "known": {"sources": "traffic.cu"},
        "graph": {"python": "variants.py:in_a_graph", "device": "cuda"},
    }
    config = {"workload": "copying.py", "grid": {"count": FLOATS}, "variants": variants, "profile": {}}
    write(tmp_path, "c.yaml", config | {"measure": {"max_time": 0.1, "sanitize": False}})
    monkeypatch.chdir(tmp_path)
    slurmbench.collect(slurmbench.submit("c.yaml", local=True), wait=True)
    rows = slurmbench.load().set_index("variant")
    known, size = rows.loc["known"], 4 * FLOATS
    assert known.profiler == "cupti", known.profile_detail
    assert known[list(COUNTERS)].notna().all()
    assert size * 0.98 < known.dram_read_bytes < 2 * size * 1.02  # the second copy may find its input in L2
    assert known.shared_load_bank_conflicts == pytest.approx(31 * FLOATS // 32, rel=0.02)
    assert rows.dram_read_bytes["graph"] > size * 0.98, rows.profile_detail["graph"]
