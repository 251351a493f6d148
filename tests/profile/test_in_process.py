"""The default counters come from CUPTI, and what it cannot count is left to a profiler."""

from types import SimpleNamespace

import pytest
import torch
from test_counter_pass import for_replay, prepare
from test_repeats import trace

from slurmbench._model.records import GpuFacts
from slurmbench._model.settings import Profile
from slurmbench._profile import in_process
from slurmbench._profile.attempt import ProfilerRun
from slurmbench._profile.counters import counter_pass
from slurmbench._profile.output import Output

# As CUPTI gives them: nanoseconds, per cent, and bytes or counts a second.
VALUES = {
    "gpu__time_duration.sum": 27328.0,
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active": 78.0,
    "dram__bytes_read.sum": 8e6,
    "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum.per_second": 3e9,
    "lts__t_sector_hit_rate.pct": float("nan"),
}


def built(variant, point):
    return SimpleNamespace(case=SimpleNamespace(case_id=f"{variant}{point}", variant=variant))


def counted(monkeypatch, cases, traces, failing=()):
    """The records, and the cases that each process was given. A process ends at a `failing` variant."""
    given = []

    def attempt(start, cases, metrics, launches):
        given.append([each.case.case_id for each in cases])
        result = ProfilerRun(Output(""), "")
        for case in (each.case for each in cases):
            result.begun.append(case.case_id)
            if case.variant in failing:
                break
            result.values[case.case_id] = [VALUES] * launches[case.case_id]
        return result

    monkeypatch.setattr(in_process, "attempt_in_process", attempt)
    return list(in_process.count_in_process(None, cases, traces)), given


def test_values_get_base_units_and_the_names_of_the_traced_launches(monkeypatch):
    [record], _ = counted(monkeypatch, [built("a", 1)], {"a1": trace(("scores", 4, 2), ("output", 4, 2))})
    assert (record.profiler, record.tensor_utilization, record.dram_read_bytes) == ("cupti", 0.78, 16e6)
    assert (record.shared_store_throughput, record.l2_hit_rate) == (128 * 3e9, None)
    durations = [(row["kernel"], row["value"]) for row in record.metrics if row["metric"] == "duration"]
    assert durations == [("scores", 27.328e-6), ("output", 27.328e-6)]


def test_a_variant_that_fails_costs_one_process(monkeypatch):
    cases = [built(variant, point) for point in (1, 2) for variant in "abc"]
    traces = {each.case.case_id: trace(("k", 4, 2)) for each in cases}
    records, given = counted(monkeypatch, cases, traces, failing="b")
    assert [record.case_id for record in records] == ["a1", "c1", "a2", "c2"]
    assert len(given) == 2
    assert counted(monkeypatch, cases, traces, failing="abc") == ([], given[:1])


def test_cases_with_no_trace_or_very_many_launches_are_left_out(monkeypatch):
    traces = {"a1": trace(("k", 4, 2)), "b1": trace(*[("k", 4, 2)] * 4096)}
    assert counted(monkeypatch, [built(name, 1) for name in "abc"], traces)[1] == [["a1"]]


@pytest.mark.parametrize(
    "keys", [{"tool": "ncu"}, {"source": True}, {"metrics": "ipc"}, {"clock_control": "base"}]
)
def test_a_config_that_needs_a_profiler_gets_it(keys):
    assert in_process.applies(Profile(), 90)
    assert not in_process.applies(Profile(**keys), 90)


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUPTI works here")
def test_where_cupti_fails_the_profiler_is_asked(tmp_path, install):
    start, cases = for_replay(prepare(tmp_path, {"a": {"python": "variants.py:tensor_cores"}}, {}))
    install()
    traces = {cases[0].case.case_id: trace(("k", 4, 2))}
    [record] = counter_pass(start, cases, GpuFacts(name="GPU", arch=90), None, traces)
    assert "ncu is not installed" in record.profile_detail
