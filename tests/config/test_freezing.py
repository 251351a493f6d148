"""Shards, and the copy of the sources that a run keeps."""

import random

from harness import frozen, measure_run, write

from slurmbench._model.plan import Case
from slurmbench._schedule.shards import make_shards
from slurmbench._store.finding import find_run

GRID = {"seq_len": 8, "head_dim": 4}


def test_shards_hold_every_case_once_and_keep_points_whole():
    generator = random.Random(0)
    for _ in range(50):
        sizes = generator.sample(range(1, 5000), generator.randint(1, 30))
        cases = [Case(f"{size}-{i}", "v", {}, {}, {"n": size}) for size in sizes for i in range(3)]
        jobs = generator.randint(1, 6)
        shards = make_shards(cases, jobs)
        assert len(shards) == min(jobs, len(sizes)) and all(shards)
        assert sorted(case.case_id for shard in shards for case in shard) == sorted(c.case_id for c in cases)
        assert sum(len({case.point["n"] for case in shard}) for shard in shards) == len(sizes)


def test_a_large_point_gets_a_shard_to_itself():
    cases = [Case(str(n), "v", {}, {}, {"n": n}) for n in (1, 2, 3, 4, 1000)]
    assert [[case.point["n"] for case in shard] for shard in make_shards(cases, 2)] == [[1000], [1, 2, 3, 4]]


def test_edits_after_submit_change_nothing(tmp_path):
    kernel = "from lib.ops import attend\nfrom pathlib import Path\n"
    kernel += "SCALE = float(Path(__file__).with_name('scale.txt').read_text())\n"
    kernel += "def forward(q, k, v): return attend(q, k, v) * SCALE"
    files = {
        "code/kernel.py": kernel,
        "code/lib/ops.py": "from torch.nn.functional import scaled_dot_product_attention as attend",
        "code/scale.txt": "1",
    }
    paths = [write(tmp_path, name, text) for name, text in files.items()]
    write(tmp_path, "code/unrelated.py", "")
    run = frozen(tmp_path, {"grid": GRID, "variants": {"mine": {"python": "code/kernel.py:forward"}}})
    for path in paths:
        path.write_text("broken (")
    assert [row["status"] for row in measure_run(run)] == ["ok"]
    assert set(run.plan.sources) == {"kernels/attention/workload.py", *(f"user/{name[5:]}" for name in files)}


def test_runs_are_never_overwritten_and_the_last_is_found(tmp_path, monkeypatch):
    config = {"grid": GRID, "variants": {"naive": {"kernel": "cpu/naive"}}}
    runs = [frozen(tmp_path, config | {"name": name}) for name in ("b", "b", "a")]
    monkeypatch.chdir(tmp_path)
    assert len({run.folder for run in runs}) == 3
    assert (find_run(), find_run("b"), find_run(runs[0].name)) == (runs[2], runs[1], runs[0])
