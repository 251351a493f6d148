"""`tune`: the space, the search in a job, and what comes of it."""

import itertools
import json
import random
import runpy
import socket
import subprocess
import sys

import pytest
from harness import FIXTURES, QUICK, ROOT, cli, measure, read_sweep, verdicts, write
from hypothesis import given, settings
from hypothesis import strategies as st

import slurmbench
from slurmbench._config.space import Condition, Space
from slurmbench._launch.submit import contents_of, make_requests
from slurmbench._model.records import Result
from slurmbench._model.samples import Sample, Samples
from slurmbench._model.settings import Measure
from slurmbench._schedule.leaders import Screened, leading, with_ties
from slurmbench._schedule.screening import Screening
from slurmbench._schedule.strategy import TreeParzen
from slurmbench._store import launches
from slurmbench._store.freeze import freeze

# The program prints a time that is known, so the right winner is too: a=5, b=2. It is wrong for a=0,
# where it claims the best time of all, and fails for b=7.
PROGRAM = """\
    #!/bin/sh
    [ "$2" = 7 ] && exit 1
    [ -e "$5/stop" ] && [ "$(wc -l < "$5/calls")" -ge 60 ] && kill -USR2 "$(cat "$5/stop")" && rm "$5/stop"
    echo "$1 $2" >> "$5/calls"
    if [ "$1" = 0 ]; then head -c "$(wc -c < "$3")" /dev/zero > "$4"; echo took 1 ms; exit; fi
    cp "$3" "$4"
    echo took $((10 + ($1 - 5) * ($1 - 5) + 2 * ($2 - 2) * ($2 - 2))) ms
"""


def config(folder, tune, sizes=(8,), **keys):
    write(folder, "program/run.sh", PROGRAM).chmod(0o755)
    write(folder, "calls", "")
    program = {"command": f"./run.sh {{a}} {{b}} {{input0}} {{output0}} {folder}", "folder": "program"}
    program["time_pattern"] = r"took (\S+) ms"
    params = {"a": list(range(8)), "b": list(range(8))}
    variants = {
        "plain": program | {"params": {"a": 1, "b": 1}},
        "tuned": program | {"params": params, "tune": tune, **keys},
    }
    whole = {
        "workload": str(FIXTURES / "copying.py"),
        "grid": {"size": list(sizes)},
        "variants": variants,
        "baseline": "plain",
    }
    return write(folder, "c.yaml", whole | {"where": "a != 6", "measure": {"max_time": 0.2}})


def tuned_rows():
    rows = slurmbench.load()
    return rows[rows.variant == "tuned"].assign(setting=lambda rows: rows.params.map(json.loads))


@pytest.mark.slow
def test_a_search_finds_the_best_and_the_next_point_starts_from_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = config(tmp_path, {"budget": 30}, sizes=(8, 16))
    slurmbench.submit(path, local=True)
    done = cli(tmp_path, "collect", "--wait", "--strict")
    assert done.returncode == 0 and "Best tuned at size=8: a=5, b=2, 10 ms" in done.stdout, (
        done.stdout + done.stderr
    )
    rows = tuned_rows()
    for _, point in rows.groupby("size"):
        assert sorted(point.trial) == list(range(1, 31)) and point.params.is_unique
    for row in rows.itertuples():
        assert row.setting["a"] != 6
        assert row.status == (
            "crashed" if row.setting["b"] == 7 else "incorrect" if row.setting["a"] == 0 else "ok"
        )
    assert set(rows.status) == {"ok", "incorrect", "crashed"}
    leaders = rows[
        [
            status == "ok" and "screened" not in flags
            for status, flags in zip(rows.status, rows["flags"], strict=True)
        ]
    ]
    assert set(leaders.time_ms) == {10, 11} and set(leaders.speedup.round(2)) == {2.8, 2.55}
    assert rows[rows.time_ms > 20].samples_ms.map(len).median() < leaders.samples_ms.map(len).min()
    assert list(rows[(rows["size"] == 16) & (rows.trial == 1)].setting) == [{"a": 5, "b": 2}]

    grid = read_sweep(path, settings=["variants.tuned.tune=null"]).cases
    assert set(rows.case_id) < {case.case_id for case in grid}
    assert [case.params for case in read_sweep(path, case_ids=[rows.case_id.iloc[0]]).cases] == [
        rows.setting.iloc[0]
    ]

    (results,) = tmp_path.glob("results/*")
    best = json.loads((results / "best.json").read_text())
    assert best == slurmbench.best()
    assert [(each["variant"], each["point"], each["params"], each["time_ms"]) for each in best[:2]] == [
        ("plain", {"size": 8}, {"a": 1, "b": 1}, 28),
        ("tuned", {"size": 8}, {"a": 5, "b": 2}, 10),
    ]
    source = '#include "best.h"\n#define X(size, a, b) size * a + b +\n'
    source += '_Static_assert(BEST_TUNED(X) BEST_TUNED_A == 129, "");'
    subprocess.run(["gcc", "-fsyntax-only", f"-I{results}", "-xc", "-"], input=source, text=True, check=True)
    assert "tuned" in slurmbench.report().read_text()


@pytest.mark.slow
def test_a_search_resumes_without_repeating_a_setting_or_passing_its_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slurmbench.submit(config(tmp_path, {"budget": 20}), local=True)
    (launch,) = tmp_path.glob("jobs/*/journals/launch-1.jsonl")
    write(tmp_path, "stop", str(json.loads(launch.read_text().splitlines()[-1])["pid"]))
    slurmbench.collect(wait=True)
    before = tuned_rows()
    assert 2 < len(before) < 20 and "lost" in set(before.status)
    (results,) = tmp_path.glob("results/*")
    assert [each["unfinished"] for each in slurmbench.best() if each["variant"] == "tuned"] == [True]
    assert "#define BEST_TUNED_UNFINISHED 1" in (results / "best.h").read_text()
    assert "best so far" in cli(tmp_path, "status").stdout
    cli(tmp_path, "resume")
    slurmbench.collect(wait=True)
    after = tuned_rows()
    assert (
        sorted(after.trial) == list(range(1, 21))
        and after.params.is_unique
        and "lost" not in set(after.status)
    )
    assert (
        "unfinished" not in ((results / "best.json").read_text() + (results / "best.h").read_text()).lower()
    )
    kept = after[
        after["flags"].map(lambda flags: "screened" in flags)
        & after.case_id.isin(before.case_id[before.status == "ok"])
    ]
    assert set(kept.job_id) == {"local-1"}


@pytest.mark.slow
def test_a_search_spread_over_jobs_has_one_final(tmp_path, monkeypatch):
    """The shards run one after the other, as jobs that the queue starts at different times would."""
    monkeypatch.chdir(tmp_path)
    (request,) = make_requests(config(tmp_path, {"budget": 25, "jobs": 2}), local=False)
    run = freeze(request.plan, request.shards, contents_of(request.plan), tmp_path / "jobs")
    launch = launches.Launch(1, None, False, socket.gethostname())
    launch.jobs += [launches.Job(f"job{shard}", [shard], launch, 1) for shard in (0, 1)]
    launches.record_launch(run, launch)
    launches.record_jobs(run, launch)
    for shard, unfinished in ((0, 1), (1, 0)):
        job = [sys.executable, "-m", "slurmbench._launch.local", run.folder, f"job{shard}", "1", str(shard)]
        subprocess.run(job, cwd=run.logs, check=True, capture_output=True)
        assert sum(tuned_rows().status == "lost") == unfinished
    rows = tuned_rows()
    assert sorted(rows.trial) == list(range(1, 26)) and rows.params.is_unique
    leaders = rows[(rows.status == "ok") & rows["flags"].map(lambda flags: "screened" not in flags)]
    assert len(leaders) > 1 and set(leaders.job_id) == {"job1"} and set(rows.job_id) == {"job0", "job1"}
    assert leaders.time_ms.min() == rows.time_ms.min()


def test_a_search_that_cannot_run_here_is_one_skipped_row(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    slurmbench.collect(slurmbench.submit(config(tmp_path, {"time": 5}, device="cuda"), local=True), wait=True)
    assert list(tuned_rows().status) == ["skipped"]


@pytest.mark.parametrize(
    ("tune", "keys", "said"),
    [
        ({"budget": 0}, {}, "tune.budget: .*1"),
        ({"jobs": 2}, {}, "needs `budget`, in settings, or `time`"),
        ({"budget": 5}, {"where": "a + b > 99"}, "no setting was found that meets `where`"),
        ({"budget": 5}, {"params": {"a": 1, "b": 1}}, "there is nothing to search"),
    ],
)
def test_bad_input(tmp_path, tune, keys, said):
    with pytest.raises(slurmbench.InputError, match=said):
        read_sweep(config(tmp_path, tune, **keys))


def test_a_dry_run_gives_the_cost_and_suggests_a_search(tmp_path):
    params = {name: list(range(1, 14)) for name in ("x", "y", "z")}
    variants = {"mine": {"launch": "x + y + z;", "params": params}}
    write(
        tmp_path,
        "c.yaml",
        {"workload": "matmul", "grid": dict.fromkeys("mnk", 8), "variants": variants, "slurm": {"time": 10}},
    )
    said = cli(tmp_path, "submit", "c.yaml", "--dry-run").stdout
    assert "Up to 2,197 builds" in said and "give mine `tune:" in said
    said = cli(tmp_path, "submit", "c.yaml", "--dry-run", "--set", "variants.mine.tune={budget: 50}").stdout
    assert "1 search in 1 shard" in said and "Up to 50 builds" in said and "tune:" not in said


def test_a_billion_settings_of_which_few_are_allowed():
    params = {name: range(10) for name in "abcdefghi"}
    conditions = [Condition(f"{x} == {y}") for x, y in ("ab", "bc", "de", "ef", "gh", "hi")]
    strategy, tried = TreeParzen(Space(params, conditions, {}), seed=0), []
    for _ in range(30):
        tried.append(setting := strategy.ask(lambda each: each not in tried))
        strategy.tell(setting, 1 + sum(setting.values()))
    assert all(len({each[name] for name in group}) == 1 for each in tried for group in ("abc", "def", "ghi"))


@pytest.mark.parametrize("where", ["x == y and y == z", "x == y == z", "not (x != y or y != z) or x < 0"])
def test_one_condition_that_allows_a_thousand_of_a_billion_settings(where):
    space = Space({name: range(1000) for name in "xyz"}, [Condition(where)], {})
    strategy, tried = TreeParzen(space, seed=0), []
    for _ in range(12):
        tried.append(setting := strategy.ask(lambda each: each not in tried))
        strategy.tell(setting, 1 + setting["x"])
    assert all(each["x"] == each["y"] == each["z"] for each in tried)


def test_a_space_that_cannot_be_searched_is_refused_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr("slurmbench._config.space.MOST_STEPS", 100)
    params = {name: list(range(100)) for name in "ab"}
    with pytest.raises(slurmbench.InputError, match="in 100 tries, among 10,000 settings"):
        read_sweep(config(tmp_path, {"budget": 5}, params=params, where="a * 100 + b == 4321"))


def screening_ends(times_ms, starved):
    taken = [Sample(ms / 1e3, ms / 1e3, starved=starved) for ms in times_ms]
    return Screening(Measure(), best_ms=10).is_enough(Samples(0.01, turns=len(taken), samples=taken))


def test_screening_drops_a_setting_only_on_samples_that_were_not_disturbed():
    assert screening_ends([20, 23, 27], starved=False)
    assert screening_ends([20, 20.1, 20.1], starved=True)
    assert not screening_ends([20, 23, 27], starved=True)
    assert not screening_ends([20], starved=False)


def test_a_setting_whose_time_was_disturbed_is_measured_again():
    timed = [
        Screened(10, "best", 10, False),
        Screened(16, "one_quick_sample", 10.1, False),
        Screened(12, "slower", 11.9, False),
        Screened(25, "disturbed", 17, True),
        Screened(90, "hopeless", 80, True),
    ]
    assert leading(timed) == ["best", "one_quick_sample", "disturbed"]


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(
            [
                "a < b <= c",
                "not (a == 1 or c > b)",
                "a == 0 or b == c",
                "a < b",
                "(a + c) % 2 == 0",
                "b > 0",
                "b > 0 and 6 % b == 0",
                "c != size",
            ]
        ),
        max_size=3,
    ),
    st.integers(),
)
def test_a_walk_yields_each_allowed_setting_once(sources, seed):
    space = Space({name: range(4) for name in "abc"}, list(map(Condition, sources)), {"size": 1})
    every = [dict(zip("abc", values, strict=True)) for values in itertools.product(range(4), repeat=3)]
    assert sorted(space.walk(random.Random(seed)), key=repr) == [
        each for each in every if all(eval(source, each | {"size": 1}) for source in sources)
    ]


def test_ties_are_called_ties():
    times = {"best": (100, 1), "overlaps": (101.5, 1), "too_close": (100.3, 0), "slower": (104, 1)}
    results = [
        Result(case_id=name, status="ok", time_ms=ms, time_low_ms=ms - width, time_high_ms=ms + width)
        for name, (ms, width) in times.items()
    ]
    assert [each.case_id for each in with_ties(results) if each.flags] == ["best", "overlaps", "too_close"]
    assert [each.flags for each in with_ties(results[::3])] == [[], []]


@pytest.mark.gpu
def test_the_tunable_product_is_right_at_ragged_sizes(tmp_path):
    params = {"bm": [64, 128], "stages": [1, 2]}
    variants = {
        "tiled": {"kernel": "cuda/register_tiled", "params": params},
        "half": {"kernel": "cuda/register_tiled", "override": {"dtype": "float16"}},
    }
    grid = [dict(zip("mnk", shape, strict=True)) for shape in [(1, 1, 1), (130, 257, 33), (260, 384, 48)]]
    rows = measure(tmp_path, {"workload": "matmul", "grid": grid, "variants": variants}, QUICK)
    verdicts(rows, {"tiled": "ok", "half": "skipped: needs float32, and dtype is float16"})


def test_on_a_gpus_real_times_the_search_ends_nearer_the_best_than_random_settings_do():
    """Those end 1.1% from it, on average."""
    replay = runpy.run_path(str(ROOT / "benchmarks/search/replay.py"))
    variant = read_sweep(replay["CONFIG"]).plan.variants["tiled"]
    space = Space(variant.params, list(map(Condition, variant.where)), {})
    times = replay["read"](ROOT / "benchmarks/search/h200.csv")
    found = [replay["ours"](space, times, len(times) // 10, seed) for seed in range(3)]
    assert sum(found) / 3 < 1.005 * min(times.values())
