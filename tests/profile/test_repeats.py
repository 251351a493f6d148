"""A launch that a case repeats many times is replayed once."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import write

import slurmbench
from slurmbench import SlurmbenchError
from slurmbench._profile import counters
from slurmbench._profile.attempt import ProfilerRun
from slurmbench._profile.output import Output
from slurmbench._profile.readings import KernelLaunch
from slurmbench._profile.repeats import BLOCK, GRID, CallTrace
from slurmbench._profile.tools import Profiler


def trace(*launches):
    """Each launch is a kernel's name, its blocks and its microseconds."""
    rows = []
    for index, (kernel, blocks, microseconds) in enumerate(launches):
        figures = {"blocks": blocks, "threads_per_block": 128, "shared_memory_bytes": 0}
        rows += [
            {"source": "trace", "launch": index, "kernel": kernel, "metric": metric, "value": value}
            for metric, value in (figures | {"duration": microseconds / 1e6}).items()
        ]
    return CallTrace(rows)


def replayed(kernel, blocks, read):
    launch = KernelLaunch(kernel, ranges="slurmbench_long:")
    for name, value in {GRID: blocks, BLOCK: 128, "dram_read_bytes": read}.items():
        launch.add(name, value, "")
    return launch


def test_the_counts_of_a_replayed_launch_are_taken_once_for_each_repeat():
    result = ProfilerRun(Output(""), "", begun=["long"], done={"long"})
    result.launches = [replayed("add", 4, 10), replayed("mul", 4, 1000), replayed("add", 8, 5)]
    launched = trace(*[("add", 4, 2), ("mul", 4, 3)] * 100, ("add", 8, 2))
    profiler = Profiler("ncu", Path("ncu"), counters=["dram_read_bytes"], repeats=launched)
    cases = [SimpleNamespace(case_id="long")]
    [record] = counters._settle(None, result, profiler, cases, whole_program=False).values()
    assert record.dram_read_bytes == 100 * 10 + 100 * 1000 + 5
    assert [row["kernel"] for row in record.metrics[::3]] == ["add", "mul"] * 100 + ["add"]


def test_launches_that_do_not_match_the_trace_give_no_counters():
    with pytest.raises(SlurmbenchError, match="do not match"):
        trace(*[("add", 4, 2), ("mul", 4, 3)] * 100).spread([replayed("add", 4, 10)])


def test_launches_whose_work_grows_are_no_repeats():
    assert trace(("scan", 4, 3), *[("scan", 4, 1.5)] * 300).repeats_itself
    assert not trace(*[("scan", 4, step) for step in range(1, 300)]).repeats_itself
    assert not trace(*[("scan", blocks, 2) for blocks in range(1, 300)]).repeats_itself


def test_ncu_accepts_the_filter(ncu, tmp_path):
    profiler = Profiler("ncu", ncu, natives=[GRID, BLOCK], repeats=trace(("add", 4, 2)))
    command = profiler.command(tmp_path, whole_program=False, cold=True, clock_control="none")
    subprocess.run([*command, "/bin/true"], capture_output=True)
    assert (tmp_path / "ncu.log").exists()  # ncu checks every option before it opens its log


@pytest.mark.gpu
def test_thousands_of_launches_get_counters(tmp_path, monkeypatch):
    workload = """
        import torch
        AXES = {}
        def inputs(point, device): return torch.randn(2**16, device=device)
        def reference(point, x): return x
        def flips(x, pairs):
            for _ in range(pairs):
                x = torch.neg(x) * -1.0
            return x
        def few(x): return flips(x, 2)
        def many(x): return flips(x, 2048)
    """
    write(tmp_path, "w.py", workload)
    variants = {name: {"python": f"w.py:{name}", "device": "cuda"} for name in ("many", "few")}
    keys = {"measure": {"max_time": 0.1, "sanitize": False}, "profile": {"tool": "ncu"}}
    write(tmp_path, "c.yaml", {"workload": "w.py", "variants": variants, **keys})
    monkeypatch.chdir(tmp_path)
    slurmbench.collect(slurmbench.submit("c.yaml", local=True), wait=True)
    rows = slurmbench.load().set_index("variant")
    assert "2 of its 4,096 launches were replayed" in rows.profile_detail["many"]
    assert rows.dram_read_bytes["many"] == pytest.approx(1024 * rows.dram_read_bytes["few"], rel=0.25)
