"""The ranking on launches with known figures, and the command on stored runs."""

import json
import random
import re
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from harness import cli

from slurmbench._analysis.explain import SourceLines, choose_cases, explain_case, load_lines
from slurmbench._analysis.explain.case import CaseProfile, profile_of
from slurmbench._analysis.explain.launch import Card, KernelProfile
from slurmbench._analysis.explain.rank import rank
from slurmbench._analysis.explain.split import split_time
from slurmbench._analysis.load import load_results
from slurmbench._model.cause_counters import CAUSE_COUNTERS
from slurmbench._model.columns import COUNTERS, GEOMETRY, RESOURCES
from slurmbench._model.errors import InputError
from slurmbench._model.lines import LINE_COLUMNS

ROOT = Path(__file__).parents[2]
# configs/sweep.yaml on an H200, with a `fused` that is four times slower than `vanilla`.
SLOW_FUSED = ROOT / "tests/profile/format-1-sweep"
EXAMPLE = ROOT / "results/example"
PLANTED = ROOT / "benchmarks/causes/h200"
CARD = Card(100, 1e9, 1e12, {"float32": 1e13, "float16": 1e14})
# It moves its 100 MB once, which takes this card 100 µs.
SOUND = {
    **{"blocks": 80_000, "waves": 100, "threads_per_block": 256, "registers": 32, "theoretical_occupancy": 1},
    **{
        "blocks_by_slots": 8,
        "blocks_by_registers": 8,
        "blocks_by_shared_memory": 32,
        "shared_memory_bytes": 1e4,
    },
    **{"dram_read_bytes": 1e8, "gld_throughput": 1, "global_bytes": 1e8},
    **{"load_sectors": 1e8 / 32, "load_requests": 1e8 / 512, "local_load_sectors": 0},
    **{"instructions": 4e6, "active_lanes": 1, "float64_instructions": 0, "float64_busy": 0},
    **{"stall_memory_dependency": 0.9, "stall_sync": 0, "stall_exec_dependency": 0.02},
    **{"stall_short_scoreboard": 0, "shared_load_throughput": 0, "shared_load_bank_conflicts": 0},
    **{"reduction_sectors": 0, "atomic_unit_busy": 0, "atomic_requests": 0, "sm_efficiency": 1},
}
IN_SM = {"stall_memory_dependency": 0.1, "stall_exec_dependency": 0.8}
SHARED = IN_SM | {"stall_short_scoreboard": 0.8, "shared_load_throughput": 128 * 4e7 / 480e-6}
# What each fault changes in a launch that then takes 480 µs.
FAULTS = {
    "uncoalesced_access": {"load_sectors": 8e8 / 32, "dram_read_bytes": 4e8},
    "redundant_traffic": {
        "load_sectors": 4e8 / 32,
        "load_requests": 4e8 / 512,
        "global_bytes": 4e8,
        "dram_read_bytes": 4e8,
    },
    "narrow_accesses": {"load_requests": 1e8 / 64},
    "exposed_latency": {},
    "shared_traffic": SHARED,
    "bank_conflicts": SHARED | {"shared_load_bank_conflicts": 3.8e7},
    "spills": {"local_load_sectors": 2e7, "dram_read_bytes": 4e8},
    "too_few_blocks": {"blocks": 10, "waves": 10 / 800, "sm_efficiency": 0.1},
    "uneven_blocks": {"blocks": 800, "waves": 1, "sm_efficiency": 0.25},
    "occupancy_registers": {"blocks_by_registers": 1, "theoretical_occupancy": 0.125},
    "occupancy_shared_memory": {"blocks_by_shared_memory": 1, "theoretical_occupancy": 0.125},
    "occupancy_block_size": {"threads_per_block": 32, "theoretical_occupancy": 0.125},
    "instruction_mix": {"instructions": 1.6e8},
    "divergence": {"instructions": 1.6e8, "active_lanes": 0.05},
    "barriers": {"stall_sync": 0.8, "stall_memory_dependency": 0.15},
    "contended_atomics": {"reduction_sectors": 1e6, "atomic_unit_busy": 0.9},
    "slow_arithmetic": IN_SM | {"float64_busy": 0.9, "float64_instructions": 3e6},
}


def source_lines(*rows):
    table = pd.DataFrame([("case", "k.cu", *row, "count", "") for row in rows], columns=list(LINE_COLUMNS))
    return SourceLines(table, {"k.cu": "first\n  second\n"})


def case(microseconds, launches=1, lines=None, **figures):
    seconds = microseconds / 1e6
    kernels = [KernelProfile("k", seconds / launches, SOUND | figures, CARD)] * launches
    return CaseProfile(seconds, kernels, 0, (lines or source_lines()).of_case("case"), CARD, None, 0, 1e8)


def ranked(slow, fast, lines=None):
    return rank(slow, fast, lines or source_lines())[0]


def causes(slow, fast):
    return [each.cause for each in ranked(slow, fast)]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_comes_first_unless_the_other_has_it_too(fault):
    slow = case(480, **FAULTS[fault])
    assert causes(slow, case(110))[0] == causes(slow, None)[0] == fault
    # These are given here as shares of the time, so the longer launch has more of them.
    if fault not in ("exposed_latency", "shared_traffic", "contended_atomics", "barriers", "slow_arithmetic"):
        assert fault not in causes(slow, case(400, **FAULTS[fault]))


def test_atomics_in_shared_memory_and_broadcasts():
    sound = case(110, shared_atomics=0, l1_wavefronts=1e6)
    slow = case(480, **IN_SM, shared_atomics=2e6, l1_wavefronts=4.5e7)
    assert causes(slow, sound)[0] == "contended_atomics"
    broadcasting = case(480, load_requests=4e7, load_sectors=4e7, global_bytes=4 * 4e7)
    assert "uncoalesced_access" not in causes(broadcasting, case(110))


def test_a_last_wave_of_one_block():
    first = ranked(case(200, blocks=101, waves=1.01, sm_efficiency=0.505), case(110))[0]
    assert first.cause == "last_wave"
    assert "101 blocks leave 99 of the 100 SMs" in first.advice


def test_waits_for_earlier_results_with_no_more_work():
    assert causes(case(480, **IN_SM), case(110))[0] == "dependent_instructions"


def test_the_roof_launches_and_tensor_cores():
    assert causes(case(110), None) == ["at_roof"]
    brief = {"dram_read_bytes": 1e4, "load_sectors": 300, "instructions": 100}
    assert causes(case(400, launches=200, **brief), case(110))[0] == "launch_overhead"
    plain = case(480, tensor_utilization=0, instructions=1.6e8)
    assert causes(plain, case(110, tensor_utilization=0.5)) == ["idle_tensor_cores"]


@pytest.mark.parametrize(("synchronises", "cause"), [(True, "host_waits"), (False, "launch_overhead")])
def test_long_gaps_are_the_host_s_if_the_call_waits_for_the_gpu(synchronises, cause):
    slow = replace(case(110), seconds=310e-6, gaps=200e-6, synchronises=synchronises)
    first = ranked(slow, case(110))[0]
    assert (first.cause, first.cost_ms) == (cause, pytest.approx(0.2, rel=0.02))


def test_a_kernel_at_the_roof_of_arithmetic_is_not_told_to_move_fewer_bytes():
    hidden = {"load_sectors": 4e9 / 32, "global_bytes": 4e9, "l2_busy": 0.5, "stall_memory_dependency": 0.03}
    (cause,) = ranked(replace(case(1250, **hidden), flop_count=1e10), None)
    assert (cause.cause, cause.advice.startswith("Do fewer operations")) == ("at_roof", True)
    assert ranked(case(110), None)[0].advice.startswith("Move fewer bytes than these 100 MB")


def test_evidence_that_points_the_other_way_is_not_shown_as_support():
    slow = case(480, load_sectors=32e8 / 32, global_bytes=32e8, load_requests=32e8 / 512)
    first = ranked(slow, case(210, dram_read_bytes=2e8))[0]
    assert first.evidence.startswith("global loads and stores: 3.20 GB against 100 MB")
    assert first.evidence.endswith("; but DRAM traffic: 100 MB against 200 MB")


def test_occupancy_is_set_against_the_launch_that_has_little_of_it():
    slow = case(480, registers=236, **FAULTS["occupancy_registers"])
    product = case(20, registers=168, **FAULTS["occupancy_shared_memory"]).kernels
    library = replace(case(110), kernels=[*product, *case(90).kernels])
    first = ranked(slow, library)[0]
    assert first.evidence.startswith("registers a thread: 236 against 168")
    assert "With 128 registers a thread in place of 236" in first.advice


def test_the_line_with_most_waste_is_named():
    lines = source_lines((1, "wasted_sectors", 5.0), (2, "wasted_sectors", 9.0), (1, "time", 1.0))
    first = ranked(case(480, lines=lines, **FAULTS["uncoalesced_access"]), case(110), lines)[0]
    assert (first.file, first.line, first.code) == ("k.cu", 2, "second")
    assert "88% against 0" in first.evidence


def test_having_lines_is_no_difference_from_a_library_that_has_none():
    lines = source_lines((1, "special_instructions", 5e6), (1, "instructions", 1.6e8))
    slow = case(480, lines=lines, instructions=1.6e8)
    assert "slow_arithmetic" not in causes(slow, case(110))
    assert causes(slow, case(110, lines=source_lines((1, "instructions", 4e6))))[0] == "slow_arithmetic"


def test_spills_are_named_against_a_library_whose_own_are_unknown():
    def traced(microseconds, **figures):
        return replace(case(microseconds), kernels=[KernelProfile("k", microseconds / 1e6, figures, CARD)])

    slow = traced(480, registers=32, local_memory_bytes=400, spill_bytes=400)
    [found] = ranked(slow, traced(110, registers=128))
    assert (
        found.evidence == "local memory a thread: 400 B; spilled: 400 B; registers a thread: 32 against 128"
    )


@pytest.mark.parametrize(
    ("fault", "counters"),
    [
        ("bank_conflicts", ["shared_load_bank_conflicts"]),
        ("divergence", ["active_lanes"]),
        ("spills", ["local_load_sectors"]),
        ("exposed_latency", ["gld_throughput"]),
        ("uncoalesced_access", ["global_bytes", "load_requests"]),
    ],
)
def test_a_counter_that_the_rival_lacks_is_not_taken_for_0(fault, counters):
    assert fault not in causes(case(480, **FAULTS[fault]), case(110).limited_to(SOUND.keys() - counters))


@pytest.mark.parametrize("seed", range(100))
def test_the_parts_add_up_whatever_was_measured(seed):
    draw = random.Random(seed)

    def side(microseconds):
        faults = [FAULTS[name] for name in draw.sample(list(FAULTS), 3)]
        made = case(microseconds, draw.choice([1, 3]), **faults[0] | faults[1] | faults[2])
        kept = draw.choice([0, 0.5, 0.9, 1])
        counters = [name for name in sorted(made.measured - {*RESOURCES, *GEOMETRY}) if draw.random() < kept]
        return made.limited_to([*counters, *RESOURCES, *draw.choice([GEOMETRY, ()])])

    slow, fast = side(draw.uniform(300, 900)), draw.choice([None, side(draw.uniform(1, 250))])
    found, remainder = rank(slow, fast, source_lines())
    costs = [each.cost_ms for each in (*found, *remainder)]
    assert min(costs) > 0
    assert sum(costs) / 1e3 == pytest.approx(slow.seconds - (fast.seconds if fast else 0))
    assert sum(split_time(slow).values()) == pytest.approx(slow.seconds)
    assert all(each.name for each in remainder)
    assert not any(re.search(r"\b(nan|inf|0 (B|blocks|registers|threads))\b", each.advice) for each in found)


def answer(variant, against=None, run=EXAMPLE):
    results = load_results(run)
    return explain_case(results, load_lines(run), *choose_cases(results, variant, against, []))


@pytest.mark.parametrize("run", [EXAMPLE, SLOW_FUSED])
def test_a_stored_run_s_parts_add_up(run):
    for variant, against in (("naive", "fused"), ("sdpa_half", "vanilla_half"), ("extension", None)):
        found = answer(variant, against, run)
        assert sum(each.cost_ms for each in found.causes + found.remainder) == pytest.approx(
            found.at_stake_ms
        )
        assert sum(each.time_ms for each in found.split) == pytest.approx(found.time_ms)
        assert sum(each.against_ms or 0 for each in found.split) == pytest.approx(found.against_ms or 0)


def test_mma_trails_cublas_for_want_of_wgmma():
    first = answer("tensor_core", "vanilla_half").causes[0]
    assert first.cause == "older_tensor_instructions"
    assert "wgmma" in first.advice


def test_bulk_copies_count_as_traffic():
    """cuBLAS loads with TMA here, so the counters of loads and stores see only the softmax."""
    results = load_results(EXAMPLE)
    library = profile_of(results, load_lines(EXAMPLE), *choose_cases(results, "vanilla_half", None, []))
    assert library.total(lambda k: k.global_sectors) > 5 * library.total(lambda k: k.thread_sectors)
    assert "contended_atomics" not in [each.cause for each in answer("vanilla_half").causes]


def test_bulk_copies_that_no_counter_saw_are_not_taken_for_no_traffic():
    found = answer("tensor_core", "vanilla_half", SLOW_FUSED)  # without profile.source
    assert "redundant_traffic" not in [each.cause for each in found.causes]
    assert any(note.startswith("vanilla_half") and "traffic" in note for note in found.notes)


def test_the_command_names_the_traffic_of_fused(tmp_path):
    done = cli(tmp_path, "explain", "fused", "--against", "vanilla", "--run", str(SLOW_FUSED), "--json")
    found = json.loads(done.stdout)["causes"]
    assert found[0]["cause"] == "redundant_traffic"
    assert not any(each["cause"].startswith("occupancy") for each in found)


def test_every_planted_cause_of_a_stored_gpu_run_comes_first_on_its_line():
    score = runpy.run_path(str(ROOT / "benchmarks/causes/score.py"))
    assert score["score"](PLANTED) == len(score["PAIRS"])


def test_the_steps_of_public_tutorials_meet_the_targets():
    script = runpy.run_path(str(ROOT / "benchmarks/tutorials/score.py"))
    scores = script["score"](ROOT / "benchmarks/tutorials/h200")
    for group, steps in (("development", 20), ("held out", 11)):
        own = [each for each in scores if each.group == group]
        assert len(own) == steps and script["summary"](group, own)


def as_from_nvprof(results):
    """The run with only those of nvprof's default counters that CUPTI has too, under nvprof's names."""
    rows = results.metrics
    counted = rows[rows["source"] == "cupti"].assign(source="nvprof")
    lanes = CAUSE_COUNTERS["active_lanes"]
    counted.loc[counted["metric"] == lanes.ncu, "value"] /= 32
    names = {each.ncu: each.nvprof for each in (lanes, CAUSE_COUNTERS["instructions"])}
    counted["metric"] = counted["metric"].replace(names)
    kept = counted[counted["metric"].isin([*COUNTERS, *names.values()])]
    return replace(results, metrics=pd.concat([rows[rows["source"] == "trace"], kept]))


@pytest.mark.parametrize(
    ("before", "after", "first"),
    [
        ("sgemm3", "sgemm4", "shared_traffic"),
        ("transpose_coalesced", "transpose_padded", "bank_conflicts"),
        ("reduce0", "reduce1", "instruction_mix"),
        ("softmax1", "softmax2", "too_few_blocks"),
    ],
)
def test_nvprof_s_coarser_counters(before, after, first):
    folder = ROOT / "benchmarks/tutorials/h200"
    results = as_from_nvprof(load_results(folder))
    found = explain_case(results, load_lines(folder), *choose_cases(results, before, after, []))
    assert found.causes[0].cause == first
    assert sum(each.cost_ms for each in found.causes + found.remainder) == pytest.approx(found.at_stake_ms)
    assert any("Not seen" in note and "atomics" in note for note in found.notes)


def test_a_tuned_sgemm_is_told_to_prefetch():
    found = answer("sgemm10", "cublas", ROOT / "benchmarks/tutorials/h200")
    assert "double buffering" in found.causes[0].advice
    assert sum(each.cost_ms for each in found.causes) > 0.7 * found.at_stake_ms


def test_an_overridden_axis_is_given_once(tmp_path):
    said = cli(tmp_path, "explain", "conflicting", "--run", PLANTED).stdout
    assert said.startswith("conflicting (task=transpose) takes 85.3 µs, at n=4096.")


def test_without_counters_it_says_what_it_could_not_see():
    results = load_results(SLOW_FUSED)
    traced = results.metrics[results.metrics["source"] == "trace"]
    results = replace(results, cases=results.cases.assign(profiler=None), metrics=traced)
    answer = explain_case(results, load_lines(SLOW_FUSED), *choose_cases(results, "fused", None, []))
    assert "could not be seen: coalescing" in " ".join(answer.notes)
    assert "registers: " in answer.notes[-1]


def test_launches_that_overlap_share_the_time_as_the_profiler_saw_it():
    results = load_results(SLOW_FUSED)
    [vanilla] = choose_cases(results, "vanilla", None, [])
    apart = [each.seconds for each in profile_of(results, load_lines(SLOW_FUSED), vanilla).kernels]
    metrics = results.metrics.copy()
    metrics.loc[(metrics["source"] == "trace") & (metrics["metric"] == "duration"), "value"] = sum(apart)
    early = profile_of(replace(results, metrics=metrics), load_lines(SLOW_FUSED), vanilla)
    assert len(apart) == 3 and [each.seconds for each in early.kernels] == pytest.approx(apart, rel=0.05)


@pytest.mark.parametrize(
    ("variant", "at", "message"),
    [
        ("fuzed", [], "no variant 'fuzed'"),
        ("fused", ["seq_len"], "not AXIS=VALUE"),
        ("fused", ["seq_len=7"], "no timed case at seq_len=7"),
        ("fused", ["length=7"], "no axis or param 'length'"),
    ],
)
def test_bad_input(variant, at, message):
    with pytest.raises(InputError, match=message):
        choose_cases(load_results(SLOW_FUSED), variant, None, at)


def test_a_lucky_screening_time_is_not_the_setting_to_explain():
    results = load_results(SLOW_FUSED)
    [right] = choose_cases(results, "fused", None, [])
    row = results.cases[results.cases["case_id"] == right["case_id"]]
    lucky = row.assign(case_id="lucky", time_ms=row["time_ms"] / 2, flags=[["screened"]])
    searched = replace(results, cases=pd.concat([results.cases, lucky], ignore_index=True))
    assert choose_cases(searched, "fused", None, [])[0]["case_id"] == right["case_id"]


@pytest.mark.gpu
def test_a_planted_cause_is_found_on_its_line(tmp_path, ncu):
    shutil.copytree(ROOT / "benchmarks/causes", tmp_path, dirs_exist_ok=True)
    cli(tmp_path, "submit", "causes.yaml", "--local", "--only", "rows", "--only", "uncoalesced")
    cli(tmp_path, "collect", "--wait")
    first = json.loads(cli(tmp_path, "explain", "uncoalesced", "--against", "rows", "--json").stdout)[
        "causes"
    ][0]
    assert first["cause"] == "uncoalesced_access"
    assert "planted: uncoalesced" in first["code"]
