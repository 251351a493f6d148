"""Causes and costliest lines, in the findings and in each variant's view."""

import json
import shlex
import shutil

import pytest
from harness import ROOT, cli
from playwright.sync_api import expect
from synthetic import case, counted, grid, part, random_run, save, save_lines

from slurmbench._analysis import words
from slurmbench._analysis.diagnoses import diagnose
from slurmbench._analysis.excerpts import LONGEST_LINE, costliest_lines
from slurmbench._analysis.explain import choose_cases, load_lines
from slurmbench._analysis.findings import findings
from slurmbench._analysis.load import load_results
from slurmbench._analysis.parts import make_part
from slurmbench._report import build, reasons

MARKUP = '<img src="x" onerror="document.title=1"></script>&amp; {{ 7 * 7 }}'
CODE = """\
#include "common.cuh"

__global__ void by_columns(const float* x, float* y, int n) {
    int row = thread_index() % n;
    int column = thread_index() / n;
    float value = x[row * n + column];
    value *= 2;
    // One.
    // Two.
    // Three.
    // Four.
    // Five.
    // Six.
    y[column * n + row] = value;
}
"""
# It moves its 400 MB once, which takes the test GPU 100 µs.
SOUND = {
    **{"blocks": 132_000, "waves": 125, "registers": 32, "theoretical_occupancy": 1},
    **{"dram_read_bytes": 4e8, "gld_throughput": 1, "stall_memory_dependency": 0.5},
    **{"sass_global_sectors": 4e8 / 32, "sass_wasted_sectors": 0},
}
STRIDED = {"sass_global_sectors": 16e8 / 32, "sass_wasted_sectors": 12e8 / 32, "stall_memory_dependency": 0.9}
STRIDED["dram_read_bytes"] = 16e8


def strided_run(folder, name="columns", file="copy.cu", code=CODE):
    """`name` wastes three sectors in four on line 6. `odd` is slow for no reason that was counted."""
    columns = {"profiler": "ncu", "byte_count": 4e8}
    rows = [case(each, time, **columns) for each, time in (("rows", 0.11), (name, 0.44), ("odd", 0.33))]
    sound, strided, odd = rows
    metrics = [*counted(sound, **SOUND), *counted(strided, **SOUND | STRIDED), *counted(odd, **SOUND)]
    save(folder, rows, metrics=metrics, baseline="rows")
    lines = {
        4: {"time": 1, "stall_wait": 1},
        6: {"time": 9, "stall_lg_throttle": 9, "global_sectors": 14e8 / 32, "wasted_sectors": 12e8 / 32},
        7: {"time": 70, "stall_long_scoreboard": 69, "stall_wait": 1},
        14: {"time": 20, "stall_drain": 20, "global_sectors": 2e8 / 32},
    }
    save_lines(folder, {(strided["case_id"], file, line): lines[line] for line in lines}, {file: code})
    return folder


def diagnosed(folder):
    run = make_part(load_results(folder))
    return run, diagnose(run, load_lines(folder))


def why(run, diagnoses):
    return [words.plain(each.text) for each in findings(run, diagnoses) if each.topic == "why"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Of a folder that was moved and renamed, with no source file anywhere."""
    root = tmp_path_factory.mktemp("results")
    return build.build([shutil.move(strided_run(root / "run"), root / "my copy")], []).page


def test_findings_name_the_cause_and_its_line_or_say_that_there_is_none(tmp_path):
    assert why(*diagnosed(strided_run(tmp_path / "run"))) == [
        f"odd is 3.00{words.TIMES} slower than rows. Nothing that was measured explains that.",
        f"columns is 4.00{words.TIMES} slower than rows. The likeliest cause is uncoalesced access, at "
        "copy.cu:6 (sectors fetched needlessly: 75% against 0%; waiting for global memory: 395 µs "
        "against 54.3 µs).",
        "Bound by the roof: rows (91% of the measured ceiling).",
        "Bound by uncoalesced access: columns (62% of its time, by estimate).",
        "What was measured does not explain most of the time of odd.",
    ]


def test_fused_trails_vanilla_by_its_traffic_and_not_by_the_occupancy_that_both_have():
    run, diagnoses = diagnosed(ROOT / "tests/profile/format-1-sweep")
    (fused,) = [each for each in diagnoses if each.case["variant"] == "fused"]
    assert fused.rival["variant"] == "vanilla"
    assert fused.gap.causes[0].cause == "redundant_traffic"
    assert fused.main_limit.cause == "redundant_traffic"
    sentences = [text for text in why(run, diagnoses) if "fused" in text]
    assert ["redundant traffic" in text and "occupancy" not in text for text in sentences] == [True, True]


def test_the_rival_is_a_faster_baseline_or_else_the_fastest_on_the_same_problem(tmp_path):
    times = {"base": 4, "slow": 8, "good": 2, "best": 1, "close": 1.02}
    rows = [case(name, time) for name, time in times.items()] + [case("half", 0.1, override={"bits": 16})]
    rows = [row | {"point": {"n": 1, "bits": 32}} for row in rows]
    found = diagnose(part(rows, baseline="base"), load_lines(tmp_path))
    assert {each.case["variant"]: each.rival["variant"] for each in found if each.gap} == {
        "slow": "base",
        "base": "best",
        "good": "best",
    }


def test_a_sweep_of_overrides_crowds_out_no_other_variant(tmp_path):
    rows = [case("swept", n, override={"n": n}) for n in range(2, 8)] + [case("plain", 100)]
    run = part(rows)
    found = diagnose(run, load_lines(tmp_path), 3)
    assert [each.case["series"] for each in found] == ["swept [n=2]", "plain", "swept [n=3]"]
    assert why(run, found)[-1].startswith("The report has no room to explain swept [n=4], ")


def test_excerpts_have_the_costly_lines_in_their_code(tmp_path):
    lines = load_lines(strided_run(tmp_path / "run"))
    first, second = costliest_lines(lines, case("columns")["case_id"], 100)
    assert [(line.number, line.costly, line.stall_share, line.waits_for) for line in first.lines] == [
        (4, False, 0.01, "earlier instructions"),
        (5, False, 0, ""),
        (6, True, 0.09, "the memory queue"),
        (7, True, 0.7, "global memory"),
        (8, False, 0, ""),
        (9, False, 0, ""),
    ]
    assert (first.lines[2].text, first.lines[2].wasted_bytes) == ("float value = x[row * n + column];", 12e8)
    assert [line.number for line in second.lines] == [12, 13, 14, 15]
    assert costliest_lines(lines, case("rows")["case_id"], 100) == []


def test_a_line_s_share_is_of_the_whole_call_with_its_library_kernels(tmp_path):
    row = case("mine", 1, profiler="ncu")
    save(tmp_path, [row], metrics=counted(row, **SOUND))
    save_lines(tmp_path, {(row["case_id"], "k.cu", 1): {"time": 5e-5}}, {"k.cu": "x = y;"})
    _, (diagnosis,) = diagnosed(tmp_path)
    assert diagnosis.excerpts[0].lines[0].stall_share == pytest.approx(0.05)


@pytest.mark.parametrize(("code", "length"), [("", 0), ("short\n", 0), (("x" * 9999 + "\n") * 20, 1)])
def test_a_source_that_is_missing_short_or_generated_keeps_its_figures(tmp_path, code, length):
    lines = load_lines(strided_run(tmp_path / "run", code=code))
    found = costliest_lines(lines, case("columns")["case_id"], 100)
    costly = [line for excerpt in found for line in excerpt.lines if line.costly]
    assert [(line.number, line.stall_share) for line in costly] == [(6, 0.09), (7, 0.7), (14, 0.2)]
    assert {len(line.text) for line in costly} == {length * (LONGEST_LINE + 1)}


def swept_run():
    """An axis that is unset at the largest point, and a rival that is faster still on another problem."""
    rows = []
    for point in grid(n=[1], window=[None, 4], dtype=["float32"]):
        flops = {"flop_count": 1 if point["window"] else 2}
        rows.append(case("mine", 9 if point["window"] else 8, point, **flops))
        for dtype, time in (("float32", 2), ("float16", 1)):
            rows.append(case("theirs", time, point, override={"dtype": dtype}, **flops))
    return rows, {}


@pytest.mark.parametrize("seed", [None, *range(12)])
def test_the_command_means_the_cases_that_the_page_shows(tmp_path, seed):
    rows, options = swept_run() if seed is None else random_run(seed)
    run = part(rows, **options)
    for each in diagnose(run, load_lines(tmp_path), 4):
        _, _, variant, *rest = shlex.split(reasons.section(run, each, "").command)
        given = list(zip(rest[::2], rest[1::2], strict=True))
        at = [value for option, value in given if option == "--at"]
        chosen = choose_cases(run.results, variant, dict(given).get("--against"), at)
        for meant, shown in zip(chosen, (each.case, each.rival), strict=False):
            (found,) = run.cases[run.cases["case_id"] == meant["case_id"]].itertuples()
            assert (found.series, found.problem) == (shown["series"], shown["problem"])
            # Points that differ only in what an override replaces are the same problem.
            assert found.point == shown["point"] or shown["override"] != "{}"


def test_the_command_names_results_below_the_working_folder_by_their_relative_path(monkeypatch):
    monkeypatch.chdir(ROOT)
    run = make_part(load_results(ROOT / "results/example"))
    assert reasons.command(run, "fused") == "slurmbench explain fused --run results/example"


@pytest.mark.slow
def test_a_view_has_each_cause_with_both_values_its_line_and_a_cure(visit, report):
    page = visit(report, "variant-columns")
    gap = page.locator(".gap:visible")
    assert gap.locator("h4").inner_text() == f"Why it is 4.00{words.TIMES} slower than rows"
    assert gap.locator("summary").all_inner_texts() == ["Uncoalesced access about 329 µs, 100% of the gap"]
    assert gap.locator("thead th").all_inner_texts() == ["columns", "rows"]
    assert gap.locator("tbody tr").first.inner_text() == "sectors fetched needlessly\t75%\t0%"
    assert gap.locator("pre").inner_text() == "copy.cu:6\nfloat value = x[row * n + column];"
    expect(gap).to_contain_text(
        "Try: It has no use for 75% of the sectors that it asks for. Let neighbouring"
    )
    expect(page.locator(".limits:visible summary").first).to_contain_text("62% of the time")
    assert page.locator(".costly:visible .number").all_inner_texts() == ["6", "7", "14"]
    gap.get_by_role("link", name="copy.cu:6").click()
    expect(page.locator(":target > *")).to_have_text(
        ["6", "float value = x[row * n + column];", "9.0%", "the memory queue", "1.20 GB uncoalesced"]
    )
    expect(page.locator(":target")).to_be_in_viewport()


@pytest.mark.slow
def test_a_finding_leads_to_a_view_that_admits_what_is_not_explained(visit, report):
    page = visit(report)
    page.get_by_role("link", name="All findings").click()
    page.locator("li:visible", has_text="Nothing that was measured explains").get_by_role("link").click()
    expect(page.locator("#variant-odd .gap .doubt")).to_be_visible()
    expect(page.locator("#variant-odd .gap")).to_contain_text("The counters do not explain most of the gap.")
    assert page.locator("#variant-odd .gap li").count() == 0


@pytest.mark.slow
def test_the_command_works_as_printed(visit, report, tmp_path):
    _, *arguments = shlex.split(visit(report, "variant-columns").inner_text(".command:visible"))
    answer = json.loads(cli(tmp_path, *arguments, "--json").stdout)
    assert (answer["against"], answer["time_ms"], answer["causes"][0]["line"]) == ("rows", 0.44, 6)


@pytest.mark.slow
def test_a_variant_that_there_is_no_room_for_gets_its_command(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "MOST_DIAGNOSES", 2)
    monkeypatch.chdir(tmp_path)
    page = visit(build.build([strided_run(tmp_path / "run")], []).page, "variant-columns")
    assert page.inner_text("#variant-columns > .notice").endswith("slurmbench explain columns --run run")
    assert page.locator(".reasons").count() == 2


@pytest.mark.slow
def test_source_stays_text_and_fits_a_phone_and_paper(visit, tmp_path):
    line = MARKUP + "_" * 120
    folder = strided_run(tmp_path / "run", "=v<b>", MARKUP, f"\x1b[31m{line}\n" * 20)
    page = visit(build.build([folder], []).page, width=360)
    page.locator(".tabs").get_by_role("link", name="Variants").click()
    page.get_by_role("link", name="=v<b>", exact=True).click()
    expect(page.locator(".costly:visible code")).to_have_text([line] * 3)
    assert page.locator(".gap:visible pre").inner_text() == f"{MARKUP}:6\n{line}"
    assert page.locator(".gap:visible thead th").all_inner_texts() == ["=v<b>", "rows"]
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    cut = "all => all.filter(each => !each.checkVisibility() || each.scrollWidth > each.clientWidth + 1)"
    assert page.locator(".reasons :is(pre, table), .excerpt").evaluate_all(cut) == []
    summary = (folder / "report/tables/summary.csv").read_text().splitlines()
    assert summary[0].endswith(",bound by")
    assert summary[-1].startswith("'=v<b>,")
    assert summary[-1].endswith(",uncoalesced access")
