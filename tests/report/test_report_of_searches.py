"""What the report and `compare` say of a search."""

import random

import pytest
from inspection import all_flaws, drawn, panels, plotted
from synthetic import case, grid, part, results, searched

from slurmbench._analysis import words
from slurmbench._analysis.compare import compare_runs
from slurmbench._analysis.findings import findings
from slurmbench._report import chapter

TUNED = {"variants": {"v": {"tune": {"budget": 40}}}}


def said(run, topic):
    return [
        words.plain(each.sentence).replace(words.TIMES, "x") for each in findings(run) if each.topic == topic
    ]


def table(run, name):
    (found,) = [each for each in chapter.of_part(run, [], []).tables if each.name == name]
    return {column.title: column.texts for column in found.columns}


def one_param(outcomes, point=None, leaders=2):
    return searched("v", point, grid(tile=range(len(outcomes))), lambda tile: outcomes[tile], leaders)


def test_a_much_slower_trial_does_not_flatten_the_others():
    (panel,) = panels(drawn(part(one_param([3, 4, 31, 2]), **TUNED))["search-v"])
    assert plotted(panel)["a trial"] == [(1, 3), (2, 4), (4, 2)]
    assert panel.title == "1 much slower trial not drawn"


def test_the_best_time_is_drawn_against_trials():
    run = part(one_param(["crashed", 5, 7, 2, "incorrect", 3]), **TUNED)
    (panel,) = panels(drawn(run)["search-v"])
    assert dict(plotted(panel)["best so far"]) == {2: 5, 3: 5, 4: 2, 5: 2, 6: 2}
    assert plotted(panel)["best or tied"] == [(4, 2)]
    assert panel.title == "2 of 6 trials failed"
    assert said(run, "params")[-1].startswith("v: the search made 6 trials, and found its best at trial 4.")


def test_a_lucky_screened_time_does_not_win_and_tied_leaders_tie():
    rows = [
        case("v", time, params={"tile": trial}, trial=trial, flags=[flag], spread=0.04)
        for trial, (time, flag) in enumerate([(0.9, "screened"), (1, "tied"), (1.03, "tied")], 1)
    ]
    run = part([*rows, case("w", 2)], **TUNED)
    assert said(run, "fastest") == ["v (tile=2) is fastest, at 1.00 ms."]
    assert said(run, "params")[0] == "v: tile=2 and tile=3 tie for best."
    assert table(run, "summary")["variant"] == ["v (tile=2)", "v (tile=3)", "w"]
    assert (table(run, "best")["best setting"], table(run, "best")["ties"]) == (["tile=2"], ["1"])
    assert said(run, "warning") == []


def test_failed_settings_are_summarised():
    run = part(one_param([1, 2, *["build_failed"] * 30, *["incorrect"] * 8]), **TUNED)
    failures = table(run, "failures")
    assert failures["variant"] == [
        "8 trials, such as v (tile=32)",
        "30 trials, such as v (tile=2)",
    ]
    (trial,) = run.cases.loc[run.cases["setting"] == "tile=32", "case_id"]
    assert failures["command"][0].endswith(f"""--set 'variants.v.params={{"tile": 32}}' --case {trial}""")
    assert table(run, "cases-v")["status"] == ["ok", "ok"]
    assert said(run, "params")[-1].endswith("30 did not build and 8 gave a wrong answer.")
    assert said(run, "right")[0].endswith("That leaves out 38 failed trials of searches.")
    assert panels(drawn(run)["tuning-tile"])[0].title == "38 trials failed"


def test_a_rejected_trial_s_error_is_not_the_variant_s():
    rows = [*one_param([1, "incorrect"], {"n": 1}), *one_param([1, 2], {"n": 2})]
    rows[1]["rel_error"] = 0.5
    assert table(part(rows, **TUNED), "summary")["rel_error"] == ["1.0e-6"]


def test_a_search_that_found_nothing_says_so():
    run = part(one_param(["crashed"] * 3), **TUNED)
    assert said(run, "right") == ["No setting that the search of v tried is ok."]
    assert table(run, "cases-v")["status"] == ["crashed"]
    assert drawn(run) == {}


def test_the_params_that_mattered_are_told_from_those_that_did_not():
    rng = random.Random(0)
    tried = rng.sample(grid(big=[1, 2, 3], small=[0, 1], idle=range(4), spare=range(4)), 40)
    rows = searched("v", None, tried, lambda big, small, **_: big * 1.2**small * rng.uniform(0.995, 1.005))
    run = part(rows, **TUNED)
    found = drawn(run)
    (panel,) = panels(found["params-v"])
    assert [name for _, name in panel.y.ticks][:2] == ["big", "small"]
    assert [trace.x[0] for trace in panel.traces] == pytest.approx([200, 20, 0, 0], abs=1)
    assert "depends on big (2.99x) and small (1.20x), but not clearly on" in said(run, "params")[1]
    assert all_flaws(found) == {}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("values", [2, 4])
def test_a_kernel_that_ignores_its_params_does_not_depend_on_them(seed, values):
    rng = random.Random(seed)
    rows = searched("v", None, grid(a=range(values), b=range(values)), lambda **_: rng.uniform(0.96, 1.04))
    assert said(part(rows, **TUNED), "params")[1] == "v: no param has a clear effect of its own."


def test_a_time_in_proportion_to_a_param_is_clear_though_no_value_was_tried_twice():
    rng = random.Random(0)
    tried = [{"work": work, "idle": rng.randrange(50)} for work in rng.sample(range(1, 200), 12)]
    rows = searched("v", None, tried, lambda work, idle: work * rng.uniform(0.98, 1.02))
    text = said(part(rows, **TUNED), "params")[1]
    assert "time depends on work (" in text and "but not clearly on idle." in text


def test_one_setting_for_all_points_against_the_best_for_each():
    run = part(one_param([1, 1.1, 4], {"n": 1}, 3) + one_param([8, 2.6, 2], {"n": 2}, 3), **TUNED)
    assert said(run, "params")[1] == (
        "v: one setting for all points, tile=1, would take 1.20x the best time on average, "
        "and at most 1.30x (at n=2)."
    )
    best = table(run, "best")
    assert (best["best setting"], best["its time over the best"]) == (["tile=0", "tile=2"], ["1.10", "1.30"])
    assert [trace.x[0] for trace in panels(drawn(run)["one-setting-v"])[0].traces] == pytest.approx([10, 30])


def test_no_cost_is_made_up_if_no_setting_was_tried_everywhere():
    rows = [
        case("v", 1 + tile % 2, {"n": tile // 2}, params={"tile": tile}, trial=1 + tile % 2)
        for tile in range(4)
    ]
    run = part(rows, **TUNED)
    assert "no setting was tried at every point" in said(run, "params")[1]
    assert "one-setting-v" not in drawn(run)


@pytest.mark.parametrize(
    ("new", "verdicts"),
    [
        ([1, 2, 30], ["same", "same", "screened"]),
        ([1.5, 2, 3], ["slower", "same", "screened"]),
        ([1, 2], ["same", "same", "removed"]),
        (["incorrect", 2, 3], ["broken", "same", "screened"]),
    ],
)
def test_compare_judges_the_settings_that_both_timed_in_full(new, verdicts):
    runs = (results(one_param(times), folder=name, **TUNED) for name, times in (("a", [1, 2, 3]), ("b", new)))
    assert compare_runs(*runs)["verdict"].tolist() == verdicts


def test_a_search_that_no_longer_finds_anything_is_a_regression():
    new = searched("v", None, grid(tile=[8, 9]), lambda tile: "incorrect")
    found = compare_runs(results(one_param([1, 2]), folder="a", **TUNED), results(new, folder="b", **TUNED))
    assert found.loc[found["regression"], ["label", "verdict"]].values.tolist() == [
        ["v (tile=0, then tile=8)", "broken"]
    ]


def test_a_search_that_ends_on_other_and_slower_settings_is_a_regression():
    new = searched("v", None, grid(tile=[8, 9]), lambda tile: tile)
    found = compare_runs(results(one_param([1, 2]), folder="a", **TUNED), results(new, folder="b", **TUNED))
    assert found.loc[found["regression"], "ratio"].tolist() == [8]


def test_two_points_with_different_winners_name_the_settings_of_best_json():
    times = {1: {8: 1.005, 16: 1, 32: 3}, 2: {16: 3, 32: 2}}
    rows = [
        case("v", time, {"n": n}, params={"tile": tile}) for n in times for tile, time in times[n].items()
    ]
    text = said(part(rows), "params")[0]
    assert text.startswith("v: tile=16 is best or tied at n=1; tile=32 is best or tied at n=2.")
