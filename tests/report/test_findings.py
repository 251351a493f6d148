"""The sentences, on data whose truth is known."""

import re

import pytest
from synthetic import CPU, PEAK_FLOPS, case, grid, job, part, random_run

from slurmbench._analysis import ranking, words
from slurmbench._analysis.findings import findings
from slurmbench._analysis.leaderboard import boards
from slurmbench._model.status import FAILURES
from slurmbench._report import first_screen

SIZES = [64, 128, 256, 512]


def said(rows, topic=None, **options):
    found = findings(part(rows, **options))
    return [words.plain(each.sentence) for each in found if topic in (None, each.topic)]


def line(variant, time, flops=None, **columns):
    """A case at each size; `time` and `flops` are functions of it."""
    return [
        case(variant, time(n), {"n": n}, **columns, **({"flop_count": flops(n)} if flops else {}))
        for n in SIZES
    ]


def test_the_winner_is_named_with_where_it_wins():
    rows = line("flat", lambda n: 100) + line("linear", lambda n: n)
    assert said(rows, "fastest") == [
        "flat is fastest at 3 of 4 points (n ≥ 128).",
        "linear is fastest at n=64.",
    ]


@pytest.mark.parametrize(
    ("other", "spread", "expected"),
    [
        (1.008, 0.0001, "a and b tie, at 1.00 ms."),  # tight intervals, but within 1%
        (1.05, 0.1, "a and b tie, at 1.00 ms."),
        (1.05, 0.002, "a is fastest, at 1.00 ms."),
    ],
)
def test_ties(other, spread, expected):
    assert said([case("a", 1, spread=spread), case("b", other, spread=spread)], "fastest") == [expected]


def test_times_far_apart_never_tie_however_noisy():
    busy = {"device": CPU, "flags": ["busy_cpu"]}
    rows = [case("a", samples_ms=[1, 1, 900], **busy), case("b", samples_ms=[2, 340, 400], **busy)]
    (text,) = said(rows, "fastest")
    assert text.startswith("a is fastest, at 1.00 ms. The times are too noisy to be sure of the order")
    assert said(rows, "margin", baseline="b")[0].startswith(f"a is 340{words.TIMES} faster than b (by noisy")
    settings = [
        case("v", samples_ms=row["samples_ms"], params={"tile": index}) for index, row in enumerate(rows)
    ]
    assert said(settings, "params")[0].startswith("v: tile=0 is best.")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("wall_ms", "wall_ms: a is 1.29x faster than b in bursts, but its caller waits 2.40x as long."),
        (
            "sustained_ms",
            "sustained time: a is 1.29x faster than b in bursts, but takes 2.40x as long back to back.",
        ),
        ("energy_j", "energy: a is 1.29x faster than b in bursts, but uses 2.40x the energy."),
    ],
)
def test_a_winner_that_loses_by_another_cost(column, expected):
    def costs(a, b):
        return said([case("a", 1, **{column: a}), case("b", 1.29, **{column: b})], "cost")

    assert costs(4.8, 2)[0] == "The winner differs by " + expected.replace("x ", f"{words.TIMES} ")
    assert not any(
        "differs" in text for pair in ((1, 1.29), (1.02, 1.01), (None, 1)) for text in costs(*pair)
    )


@pytest.mark.parametrize(
    ("energies", "expected"),
    [((1, 2), "a uses the least energy."), ((1.08, 1), "b and a tie for the least energy.")],
)
def test_who_uses_the_least_energy_and_that_the_winner_holds(energies, expected):
    rows = [
        case(name, time, energy_j=energy) for name, time, energy in zip("ab", (1, 2), energies, strict=True)
    ]
    holds = "The winner holds: the fastest in bursts is also best or tied by energy."
    assert said(rows, "cost") == [f"{expected} {holds}"]


def test_points_where_the_winner_differs_are_counted_whoever_wins():
    small, large = grid(n=[1, 2])
    rows = [
        *(case("a", 1, small, energy_j=2), case("b", 2, small, energy_j=1)),
        *(case("a", 2, large, energy_j=1), case("b", 1, large, energy_j=3)),
    ]
    sentence, *_ = said(rows, "cost")
    assert sentence.startswith("The winner differs by energy at 2 of 2 points: at n=2, b is 2.00")


def test_a_tenth_of_a_microsecond_decides_nothing_on_a_gpu():
    assert said([case("a", 0.0044), case("b", 0.0045)], "fastest") == ["a and b tie, at 4.40 µs."]


@pytest.mark.parametrize(
    ("speedups", "text"),
    [
        ([2, 2.001], "2.00x faster"),
        ([2, 30], "2.00 to 30.0x faster"),
        ([0.5, 0.25], "2.00 to 4.00x slower"),
        ([0.5, 3], "from 2.00x slower to 3.00x faster"),
        ([0.999, 3], "up to 3.00x faster"),
    ],
)
def test_a_range_of_speedups(speedups, text):
    assert words.span(speedups) == text.replace("x", words.TIMES)


def test_one_sample_does_not_win_by_a_little():
    rows = [case("a", samples_ms=[1.0]), case("b", samples_ms=[1.08])]
    assert said(rows, "fastest") == ["a and b tie, at 1.00 ms."]


@pytest.mark.parametrize("status", [*FAILURES, "unchecked"])
def test_only_an_ok_case_ranks(status):
    cheat = case("cheat", 0.001) | {"status": status}
    rows = [cheat, case("slow", 4), case("fast", 2)]
    assert said(rows, "fastest", baseline="slow") == ["fast is fastest, at 2.00 ms."]
    assert said(rows, "margin", baseline="slow") == [f"fast is 2.00{words.TIMES} faster than slow."]
    assert any("1 case of cheat" in text for text in said(rows, "right"))


def test_a_speedup_over_the_baseline_stands_beside_the_library():
    rows = [case("naive", 240), case("mine", 10), case("torch", 1), case("slow_torch", 5)]
    libraries = {name: {"library": True} for name in ("torch", "slow_torch")}
    (text,) = said(rows, "margin", baseline="naive", variants=libraries)
    assert text == f"mine is 24.0{words.TIMES} faster than naive, and 10.0{words.TIMES} slower than torch."


def test_a_tie_with_the_baseline_is_no_speedup():
    assert said([case("old", 1), case("new", 0.997)], "margin", baseline="old") == ["new is level with old."]


def test_another_problem_is_neither_a_winner_nor_a_peer():
    point = {"n": 1, "dtype": "float32"}
    rows = [
        case("naive", 8, point),
        case("torch", 2, point),
        case("half", 1, point, override={"dtype": "float16"}),
    ]
    options = {"baseline": "naive", "variants": {"torch": {"library": True}}}
    assert said(rows, "fastest", **options) == [
        "float32: torch is fastest, at 2.00 ms.",
        "half has no rival on the same problem.",
    ]
    margin = said(rows, "margin", **options)[-1]
    assert margin == f"float16: half is 8.00{words.TIMES} faster than naive (on another problem)."


def test_copies_can_change_the_winner():
    rows = [case("cpu", 4, device=CPU, total_ms=4), case("gpu", 1, total_ms=8)]
    assert said(rows, "fastest") == [
        "gpu is fastest, at 1.00 ms.",
        "With allocation and copies, cpu is fastest, at 4.00 ms.",
    ]
    margin = said(rows, "margin", baseline="cpu")[-1]
    assert margin == f"With allocation and copies, gpu is 2.00{words.TIMES} slower than cpu."
    assert "leave out the copies" in said([case("cpu", 4, device=CPU), case("gpu", 1)], "fastest")[-1]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ((3, 1, 2), f"v: tile=16 is best. The worst, tile=8, takes 3.00{words.TIMES} as long."),
        (
            (3, 1, 1.001),
            f"v: tile=16 and tile=32 tie for best. The worst, tile=8, takes 3.00{words.TIMES} as long.",
        ),
        ((1, 1, 1), "v: all 3 settings tie."),
    ],
)
def test_best_params(times, expected):
    rows = [
        case("v", time, params={"tile": tile, "pad": 1})
        for tile, time in zip((8, 16, 32), times, strict=True)
    ]
    assert said(rows, "params") == [expected]


def test_growth_and_a_measured_crossing():
    rows = line("square", lambda n: n * n / 200) + line("linear", lambda n: n)
    assert said(rows, "scaling") == [
        "From n = 128 to 512, time grows as n to the power 1.0 for linear; 2.0 for square.",
        "linear overtakes square between n = 128 and 256.",
    ]


def test_a_crossing_beyond_the_data_is_marked():
    rows = line("square", lambda n: n * n / 1000, lambda n: n * n) + line("linear", lambda n: n, lambda n: n)
    assert said(rows, "scaling")[1:] == [
        "Extrapolated, not measured: linear would overtake square near n = 1000."
    ]


@pytest.mark.parametrize(
    "chaser",
    [
        line("far", lambda n: 10 * n, lambda n: n),  # would cross at 20 times the largest size
        line("filling", lambda n: n, lambda n: n * n),  # the same work, on a device not yet full
        line("level", lambda n: n * n / 1000 * (1.004 if n < 200 else 0.996), lambda n: n * n),
    ],
    ids=lambda rows: rows[0]["variant"],
)
def test_no_crossing_is_invented(chaser):
    rows = line("square", lambda n: n * n / 1000, lambda n: n * n) + chaser
    assert not any("overtake" in text for text in said(rows))


def test_a_stray_point_is_named_and_a_flat_start_is_not():
    assert said(line("v", lambda n: n * (3 if n == 128 else 1)), "warning") == [
        f"v is off its trend at n=128: 3.00{words.TIMES} slower than its neighbours along n suggest."
    ]
    assert said(line("v", lambda n: max(1, (n / 256) ** 3)), "warning") == []


def rate(share):
    """The count that takes 1 ms at this share of the peak."""
    return share * PEAK_FLOPS / 1e3


def test_a_kernel_on_a_cpu_is_set_against_its_peak():
    rows = [case(name, time, device=CPU, flop_count=rate(0.9)) for name, time in (("v", 3), ("w", 1))]
    assert said(rows, "why", jobs=[job(gpu=None)]) == [
        "Against the CPU's measured peak: w (90% of it) and v (30%)."
    ]


def test_a_cpu_ceiling_that_is_beaten_explains_nothing():
    rows = [case("v", 1, device=CPU, flop_count=rate(3)), case("w", 4, device=CPU, flop_count=rate(3))]
    assert said(rows, "why", jobs=[job(gpu=None)]) == []
    assert said(rows, "warning", jobs=[job(gpu=None)]) == [
        f"1 case of v ran at up to 3.00{words.TIMES} the measured peak, so that is no true ceiling."
    ]


def test_times_from_busy_cores_are_doubted_where_they_are_used():
    columns = {"device": CPU, "flop_count": rate(0.9)}
    rows = [case("v", 1, **columns), case("w", 21, flags=["busy_cpu"], **columns)]
    options = {"jobs": [job(gpu=None)]}
    assert all("busy device" in said(rows, topic, **options)[0] for topic in ("fastest", "margin"))
    first = first_screen.sentences(findings(part(rows, **options)))
    assert ["busy device" in each.text for each in first] == [True, False, False]
    assert said(rows, "why", **options) == []
    assert said(rows, "warning", **options) == [
        "1 case of w was timed while the cores were busy with other work."
    ]


@pytest.mark.parametrize(("busy", "warned"), [(0, True), (0.015, True), (0.097, False), (None, False)])
def test_idle_tensor_cores(busy, warned):
    rows = [case(name, tensor_utilization=busy) for name in ("claims", "plain")]
    warnings = said(rows, "warning", variants={"claims": {"tensor_cores": True}})
    assert [text.startswith("claims is declared to use tensor cores") for text in warnings] == [True] * warned


@pytest.mark.parametrize("flag", ["fragile", "overwrites", "ignores_stream", "warp_race"])
def test_a_hazard_keeps_its_time_and_gets_a_finding_with_what_was_seen(flag):
    rows = [case("mine", 1, flags=[flag], detail="k.cu:12 and\nk.cu:14"), case("other", 2)]
    assert said(rows, "fastest") == ["mine is fastest, at 1.00 ms."]
    (text,) = [text for text in said(rows, "right") if text.startswith("mine ")]
    assert text.endswith(f"({flag}, in 1 case). Detail: k.cu:12 and k.cu:14.")


def test_an_unchecked_case_says_why():
    rows = [case("v", status="unchecked", detail="the reference is random: write `check`")]
    assert said(rows, "right") == [
        "1 case of v could not be checked: timed, but not ranked. "
        "Detail: the reference is random: write `check`."
    ]


def test_a_workload_s_own_check_is_not_called_a_match_with_the_reference():
    assert said([case("v", rel_error=None, tolerance=None)], "right") == ["The case passes the checks."]


def test_an_approximation_is_no_error():
    point = {"n": 1, "mask": "none"}
    rows = [case("dense", 2, point), case("local", 1, point, override={"mask": "local"}, approx_error=2.5)]
    assert said(rows, "right") == [
        "All 2 cases match the float64 reference; rel_error is at most 1.0e-6 (limit 1.0e-4).",
        "Overrides change the answer. Its error against the grid's own problem is up to 2.5 (mask=local).",
    ]


def test_the_ranking_is_over_the_slowest_without_a_baseline_and_blames_the_right_setting():
    rows = [case(name, time * n, {"n": n}) for name, time in (("slow", 8), ("mid", 2)) for n in (1, 2)]
    rows += [case("v", time, {"n": n}, params={"tile": 8}) for n, time in ((1, 2), (2, 1))]
    rows += [case("v", point={"n": n}, params={"tile": 16}, status="incorrect") for n in (1, 2)]
    (board,) = boards(part(rows))
    assert board.reference == "slow"
    assert [(e.name, round(e.speedup, 6), e.spread, e.standing, e.verdict) for e in board.entries] == [
        ("v (tile=8)", 8, "4.00 to 16.0", "fastest at 1, tied at 1", "ok; other settings: incorrect"),
        ("mid", 4, "", "tied at 1", "ok"),
        ("slow", 1, "", "", "ok"),
    ]


def test_summary_speedups_are_geometric_means_at_the_best_params():
    rows = [case("base", 8, point) for point in grid(n=[1, 2])]
    for n, tile, time in [(1, 8, 4), (1, 16, 5), (2, 8, 3), (2, 16, 1)]:
        rows.append(case("v", time, {"n": n}, params={"tile": tile}))
    run = part(rows, baseline="base")
    best = ranking.summary(run.cases, run.standings).iloc[0]
    assert (best["series"], best["wins"], best["speedup"]) == ("v", 2, pytest.approx(4))


@pytest.mark.parametrize("seed", [*range(20), 56, 168])
def test_any_run_gives_whole_sentences_and_true_winners(seed):
    rows, options = random_run(seed)
    for text in said(rows, **options):
        assert not re.search(r"\b(nan|inf|None)\b|\(\)| \.|  ", text)
    run = part(rows, **options)
    cases = run.cases
    assert {entry.variant for board in boards(run) for entry in board.entries} == set(cases["variant"])
    for winner in ranking.standings(cases).query("outcome == 'win'").itertuples():
        rivals = cases[(cases["status"] == "ok") & (cases["where"] == winner.where)]
        rivals = rivals[(rivals["problem"] == winner.problem) & (rivals["series"] != winner.series)]
        assert winner.status == "ok"
        assert rivals["time_ms"].min() > 1.01 * winner.time_ms


@pytest.mark.parametrize(("arch", "busy", "warned"), [(70, None, True), (70, 0.4, False), (90, None, False)])
def test_triton_uses_no_tensor_cores_on_a_v100(arch, busy, warned):
    jobs = [job()]
    jobs[0]["gpu"]["arch"] = arch
    rows = [case(name, tensor_utilization=busy) for name in ("mine", "cuda")]
    warnings = said(rows, "warning", variants={"mine": {"triton": True}}, jobs=jobs)
    assert [text.split(":")[0] for text in warnings] == [
        "mine is written in Triton, and current Triton uses no tensor cores on sm_70"
    ] * warned
