"""Time by commit within one run, and by date over many."""

import json

import pytest
from harness import cli
from inspection import all_flaws, drawn, flaws, panels, plotted, written
from synthetic import case, grid, part, results, revised, save

import slurmbench
from slurmbench._analysis import words
from slurmbench._analysis.findings import findings
from slurmbench._analysis.parts import split
from slurmbench._report import chapter
from slurmbench._report.charts.looks import Looks


def said(times, topic="history"):
    rows, options = revised(times)
    found = findings(part([*rows, case("w", 1.1)], **options))
    return [words.plain(each.text).replace(words.TIMES, "x") for each in found if each.topic == topic]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([1, 1.001, 1.2, 1.2], ["c2 (“Edit 2”) made v 1.20x slower."]),
        ([1, 1.03], ["c1 (“Edit 1”) made v 1.03x slower."]),
        (
            [1, "build_failed", 0.5],
            [
                "c2 (“Edit 2”), or the untimed revision before it, made v 2.00x faster.",
                "At c1 (“Edit 1”), v did not build.",
            ],
        ),
        (
            [1, 1.015, 1.03, 1.045],
            [
                "From its first timed revision to its last, v became 1.04x slower.",
                "No step of over 2% stands out from the noise in the 4 revisions of v.",
            ],
        ),
        (
            [*["build_failed"] * 4, 2, "build_failed", 1, 3],
            [
                "c7 (“Edit 7”) made v 3.00x slower.",
                "From its first timed revision to its last, v became 1.50x slower.",
                "c6 (“Edit 6”), or the untimed revision before it, made v 2.00x faster.",
                "At 5 revisions (c0 to c3 and c5), v did not build.",
            ],
        ),
        ([1, "incorrect", "incorrect"], ["c1 (“Edit 1”) broke v: it gave a wrong answer."]),
        ([1, "lost"], ["The change to v at c1 (“Edit 1”) was not judged: the new side is lost."]),
        (
            [1, 2, 1],
            [
                "c1 (“Edit 1”) made v 2.00x slower, but the last revision is no slower than the first.",
                "c2 (“Edit 2”) made v 2.00x faster.",
            ],
        ),
    ],
)
def test_each_commit_that_made_a_step_is_named(times, expected):
    assert said(times) == expected


def test_only_the_last_revision_is_ranked():
    assert said([1, 2], "fastest") == ["w is fastest, at 1.10 ms."]


def test_time_is_drawn_by_commit_in_the_manifest_s_order():
    rows, options = revised([1, "crashed", 1, 2], grid(n=[1, 2]))
    run = part(rows[::-1], **options)
    found = drawn(run)
    (panel,) = panels(found["revisions-v"])
    assert [name for _, name in panel.x.ticks] == ["c0", "c1", "c2", "c3"]
    assert plotted(panel) == {
        "n=1": [(0, 1), (2, 1), (3, 2)],
        "n=2": [(0, 2), (2, 2), (3, 4)],
        "a step": [(3, 2), (3, 4)],
    }
    assert "Steps:c3(“Edit3”).Withoutatime:c1(crashed)." in written(found["revisions-v"])
    assert all_flaws(found) == {}
    (table,) = [each for each in chapter.of_part(run, [], []).tables if each.name == "revisions"]
    last = {column.title: column.texts[3] for column in table.columns}
    assert last.items() >= {"revision": "c3", "step": "slower", "subject": "Edit 3"}.items()


@pytest.mark.parametrize(
    ("times", "status", "printed"),
    [
        ([1, 1, 1.03], 3, "run at c2 against run at c0"),
        ([1, 5, 1], 0, "No regression. 1 same"),
        ([1, "build_failed"], 3, "v is now build_failed"),
        ([1, "pending"], 1, "has not finished"),
        (["build_failed"] * 2, 1, "v was not judged: build_failed on both sides"),
        ([1], 2, "only one revision"),
    ],
)
def test_compare_with_one_run_is_a_gate(tmp_path, times, status, printed):
    rows, options = revised(times)
    done = cli(
        tmp_path, "compare", save(tmp_path / "run", [*rows, case("w")], **options), "--threshold", "2%"
    )
    assert (done.returncode, printed in done.stdout + done.stderr) == (status, True), (
        done.stdout + done.stderr
    )


def test_a_run_without_revisions_cannot_be_compared_alone(tmp_path):
    with pytest.raises(slurmbench.InputError, match="has no revisions"):
        slurmbench.compare(save(tmp_path / "run", [case("v")]))


def test_a_commit_that_reverts_has_the_time_of_the_one_with_its_files(tmp_path):
    rows, options = revised([1, 2, 1])
    options["revisions"]["v"][2]["same_as"] = "c0"
    (row,) = slurmbench.compare(save(tmp_path / "run", rows[:2], **options)).itertuples()
    assert (row.old_revision, row.new_revision, row.verdict, row.detail) == (
        "c0",
        "c2",
        "same",
        "the same files",
    )


def test_two_runs_are_compared_at_their_last_revisions(tmp_path):
    rows, options = revised([9, 1])
    old, new = save(tmp_path / "old", rows, **options), save(tmp_path / "new", [case("v", 2)])
    (row,) = json.loads(cli(tmp_path, "compare", old, new, "--json").stdout)["cases"]
    assert (row["ratio"], row["old_revision"], row["new_revision"]) == (2, "c1", None)


def test_runs_of_one_name_are_drawn_by_date():
    days = {
        "b": ("nightly", "02T23:30:00-05:00", 3),
        "a": ("nightly", "01T00:00:00Z", 1),
        "c": ("other", "05T00:00:00Z", 9),
    }
    parts = split(
        [
            results([case("v", time)], folder=folder, name=name, created=f"2026-01-{date}")
            for folder, (name, date, time) in days.items()
        ]
    )
    dates, matched = chapter.side_by_side(parts, Looks(parts)).charts
    (panel,) = panels(dates)
    assert (dates.name, matched.name) == ("dates-nightly", "matched")
    assert panel.x.ticks == [(0, "2026-01-01"), (1, "2026-01-03")]
    assert plotted(panel) == {"v": [(0, 1), (1, 3)]}
    assert flaws(dates) == flaws(matched) == []
