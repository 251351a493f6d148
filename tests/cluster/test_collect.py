"""From journals to tables. The journals are written here, so that every figure is known."""

import json
import shutil
import socket

import pandas as pd
import pytest
from harness import frozen
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from slurmbench import SlurmbenchError
from slurmbench._collect import tables
from slurmbench._collect.results import collect
from slurmbench._launch import wait
from slurmbench._model.columns import METRIC_COLUMNS, RESULT_COLUMNS
from slurmbench._model.records import AnyRecord, Begin, Result
from slurmbench._model.slurm import Slurm
from slurmbench._schedule.grid import batches
from slurmbench._store import history, journal, launches
from slurmbench._store.run import Run
from slurmbench._store.table import results_frame

CONFIG = """
    grid: {seq_len: [16, 8], head_dim: 4}
    variants:
      base: {kernel: torch/eager}
      fast: {kernel: torch/sdpa}
      half: {kernel: torch/eager, override: {dtype: float16}}
    baseline: base
"""


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    return frozen(tmp_path_factory.mktemp("planned"), CONFIG)


@pytest.fixture
def run(planned, tmp_path):
    return Run(shutil.copytree(planned.folder, tmp_path / "jobs" / planned.name))


def name(case):
    return f"{case.variant}-{case.point['seq_len']}"


class Attempt:
    """Of a job that has since ended."""

    def __init__(
        self, run, launch=1, *, restart=0, retry=False, gpu=("V100", "GPU-1"), host="node1", slurm=None
    ):
        self.ids = {name(case): case.case_id for case in run.cases(0)}
        self.device = {"device": gpu[0], "device_id": gpu[1]}
        job_id = f"local-{launch}"
        if launch == launches.next_number(run):
            record = launches.Launch(launch, slurm, retry, socket.gethostname())
            record.jobs.append(launches.Job(job_id, [0], record, 1))
            launches.record_launch(run, record)
            launches.record_jobs(run, record)
        self.path = history.new_journal(run, 0, job_id)
        self.write("attempt", job_id=job_id, launch=launch, restart=restart, retry_failed=retry, host=host)
        self.write("machine", host=host, cpu={"name": "Xeon"}, gpu={"name": gpu[0]}, warnings=[])

    def write(self, kind, **fields):
        journal.append(self.path, TypeAdapter(AnyRecord).validate_python({"type": kind, **fields}))
        return self

    def result(self, case, time_ms=None, status="ok", **fields):
        return self.write(
            "result", case_id=self.ids[case], status=status, time_ms=time_ms, **self.device | fields
        )

    def begin(self, *cases):
        return self.write("begin", cases=[self.ids[case] for case in cases])

    def stop(self, reason):
        return self.write("stop", reason=reason, detail="")


def rows(run):
    table = pd.read_parquet(collect(run).folder / "results.parquet")
    return table.set_index(table.variant + "-" + table.seq_len.astype(str))


def metric(source, value):
    return {
        "source": source,
        "launch": 0,
        "kernel": "k",
        "metric": "m",
        "native": None,
        "value": value,
        "unit": "s",
    }


def test_every_planned_case_has_a_row_and_nothing_is_made_up(run):
    table = rows(run)
    assert list(table.index) == ["base-8", "fast-8", "half-8", "base-16", "fast-16", "half-16"]
    assert set(table.columns) == {*RESULT_COLUMNS, *run.plan.workload.axes}
    assert set(table.status) == {"lost"}
    assert table.select_dtypes("float").isna().all(axis=None)
    assert (table.dtype["half-8"], table.override["half-8"]) == ("float32", '{"dtype": "float16"}')
    assert list(pd.read_parquet(run.results / "metrics.parquet").columns) == list(METRIC_COLUMNS)


def test_speedup_needs_two_cases_that_are_ok(run):
    attempt = Attempt(run).result("base-8", 6.0).result("fast-8", 2.0, "unchecked")
    attempt.result("half-8", 1.5, flags=["noisy"]).result("base-16", status="incorrect").result(
        "fast-16", 1.0
    )
    table = rows(run)
    assert table.speedup.dropna().to_dict() == {"base-8": 1.0, "half-8": 4.0}
    assert list(table["flags"]["half-8"]) == ["noisy", "cross_problem"]


@pytest.mark.parametrize(
    ("second", "fields", "speedup", "flags"),
    [
        ({}, {}, 3.0, []),
        ({"gpu": ("V100", "GPU-2")}, {}, 3.0, ["cross_device"]),
        ({"gpu": ("A100", "GPU-2")}, {}, None, ["cross_device"]),
        ({}, {"device": "Xeon", "device_id": "node1"}, 3.0, []),
        ({"host": "node2"}, {"device": "Xeon", "device_id": "node2"}, 3.0, ["cross_device"]),
    ],
)
def test_a_speedup_that_a_resume_spreads_over_devices(run, second, fields, speedup, flags):
    Attempt(run).result("base-8", 6.0)
    Attempt(run, 2, **second).result("fast-8", 2.0, **fields)
    row = rows(run).loc["fast-8"]
    assert (None if pd.isna(row.speedup) else row.speedup, list(row["flags"])) == (speedup, flags)


@pytest.mark.parametrize("chunk", [1, 2, 1000])
def test_the_first_of_two_copies_counts_with_its_metrics_alone(run, monkeypatch, chunk):
    monkeypatch.setattr(tables, "CHUNK", chunk)
    monkeypatch.setattr(tables, "ROW_GROUP", 2 * chunk)
    old, new = Attempt(run), Attempt(run, restart=1)
    new.result("base-8", 1.0, metrics=[metric("trace", 1.0)], registers=32)
    old.result("base-8", 2.0, metrics=[metric("trace", 2.0)])
    old.result("half-16", 3.0, metrics=[metric("trace", 3.0)])
    for attempt, value in ((old, 0.25), (new, 0.5)):
        counters = {"profiler": "ncu", "achieved_occupancy": value, "metrics": [metric("ncu", value)]}
        attempt.write("profile", case_id=old.ids["base-8"], **counters)
    table = rows(run)
    assert table.time_ms.dropna().to_dict() == {"base-8": 1.0, "half-16": 3.0}
    assert list(table.loc["base-8", ["profiler", "achieved_occupancy", "registers"]]) == ["ncu", 0.25, 32]
    metrics = pd.read_parquet(run.results / "metrics.parquet").sort_values("value")
    assert list(metrics.value) == [0.25, 1.0, 3.0]
    assert list(metrics.case_id) == [old.ids[case] for case in ("base-8", "base-8", "half-16")]


def test_a_failure_stands_until_a_retry_has_a_result(run):
    Attempt(run).result("base-8", status="crashed", detail="first").result("fast-8", status="timeout")
    Attempt(run, 2, retry=True).result("base-8", status="crashed", detail="second \udcff")
    table = rows(run)
    assert (table.detail["base-8"], table.status["fast-8"]) == ("second ?", "timeout")


@pytest.mark.parametrize(
    "damage", [{"status": "fine"}, {"time_ms": "soon"}, {"type": "verdict"}, {"flags": ["odd"]}]
)
def test_a_record_that_is_not_valid_counts_as_not_run(run, damage):
    attempt = Attempt(run).result("base-8", 1.0)
    *lines, last = attempt.path.read_text().splitlines()
    attempt.path.write_text("\n".join([*lines, json.dumps(json.loads(last) | damage), ""]))
    assert collect(run).counts == {"lost": 6}


def test_the_sanitizers_verdict_holds_for_a_setting_at_every_point(run):
    attempt = Attempt(run)
    for case in attempt.ids:
        attempt.result(case, 1.0, flags=["unsanitized"], fingerprint="abc", metrics=[metric("trace", 1.0)])
    settings = {case.variant: case.setting for case in run.cases(0)}
    attempt.write("sanitized", setting=settings["base"])
    attempt.write("sanitized", setting=settings["fast"], faults="a race in k.cu:7")
    attempt.write("sanitized", setting=settings["half"], obstacle="not found")
    table = rows(run)
    for size in (8, 16):
        clean, racy, unknown = (table.loc[f"{variant}-{size}"] for variant in settings)
        assert (clean.status, list(clean["flags"])) == ("ok", [])
        assert (racy.status, racy.detail, racy.fingerprint) == ("incorrect", "a race in k.cu:7", "abc")
        assert pd.isna(racy.time_ms) and pd.isna(racy.speedup)
        assert unknown.status == "ok" and "unsanitized" in unknown["flags"]
    assert len(pd.read_parquet(run.results / "metrics.parquet")) == 4
    assert "not every kernel was sanitized: not found" in collect(run).notes[-1]


def test_a_hole_in_a_journal_costs_one_case(run):
    attempt = Attempt(run).result("base-8", 1.0)
    with attempt.path.open("ab") as file:
        file.write(bytes(100) + b'"}\n')
    attempt.result("half-8", 1.0, rel_error=float("inf"))
    assert collect(run).counts == {"ok": 2, "lost": 4}


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(texts=st.lists(st.text(max_size=5), max_size=4), cuts=st.lists(st.integers(0, 200), max_size=4))
def test_a_growing_journal_yields_each_record_once(tmp_path_factory, texts, cuts):
    path = tmp_path_factory.mktemp("journal") / "j"
    journal.append(path, *(Begin(cases=[text]) for text in texts))
    whole, reader, seen = path.read_bytes(), journal.Reader(path), []
    for cut in [*sorted(cuts), len(whole)]:
        path.write_bytes(whole[:cut])
        seen += [record.cases[0] for record in reader.new_records()]
    assert seen == texts


def test_purged_journals_do_not_erase_results(run):
    attempt = Attempt(run).result("base-8", 1.0)
    collect(run)
    attempt.path.unlink()
    with pytest.raises(SlurmbenchError, match="no longer has 1 case"):
        collect(run)
    assert pd.read_parquet(run.results / "results.parquet").time_ms.sum() == 1.0


def test_strict_fails_when_no_case_ran(run):
    attempt = Attempt(run)
    for case in attempt.ids:
        attempt.result(case, status="skipped", detail="no GPU")
    assert collect(run).shortfall == "no case ran"


def next_batches(run, restart):
    Attempt(run, restart=restart)
    past = history.History(run, 0)
    past.refresh()
    return [" ".join(map(name, batch)) for batch in batches(past)]


def test_a_cancelled_point_is_measured_together_again(run):
    Attempt(run).begin("base-16", "fast-16", "half-16").stop("signal")
    assert next_batches(run, 1) == ["base-16 fast-16 half-16", "base-8 fast-8 half-8"]


def test_a_killer_is_singled_out_and_its_variant_goes_last(run):
    Attempt(run).begin("base-16", "fast-16", "half-16")
    assert next_batches(run, 1) == ["base-16", "fast-16", "half-16", "base-8 fast-8 half-8"]
    Attempt(run, restart=2).begin("base-16").result("base-16", 1.0).begin("fast-16")
    assert next_batches(run, 3) == ["half-16", "base-8 half-8", "fast-8", "fast-16"]
    Attempt(run, restart=4).begin("fast-16")
    assert next_batches(run, 5) == ["half-16", "base-8 half-8", "fast-8"]


def test_polling_backs_off():
    waited, questions = 0, 0
    while waited < 3600:
        waited, questions = waited + wait.pause(waited, wait.ASK_PAUSE_S), questions + 1
    assert 60 < questions < 80


def test_results_name_no_path_of_the_working_folder(tmp_path):
    run = frozen(tmp_path, CONFIG)
    detail = f"cannot open '{run.sources}/user/a.h' or /mirror{tmp_path}/a.h"
    attempt = Attempt(run).result("base-8", status="crashed", detail=detail)
    attempt.write("profile", case_id=attempt.ids["base-8"], profile_detail=f"see {run.logs}/x")
    row = rows(run).loc["base-8"]
    assert row.detail == f"cannot open 'jobs/{run.name}/sources/user/a.h' or /mirror{tmp_path}/a.h"
    assert row.profile_detail == f"see jobs/{run.name}/logs/x"
    manifest = (run.results / "manifest.json").read_text()
    assert json.loads(manifest)["arguments"] == ["config.yaml"]
    assert '"/' not in manifest


@pytest.mark.parametrize(
    ("stop", "ending", "status", "said"),
    [
        (None, "OUT_OF_MEMORY", "out_of_memory", "ran out of memory (slurm.mem is 2G)"),
        (None, "NODE_FAIL", "crashed", "its node n1 failed"),
        ("time_limit", "FAILED", "timeout", "raise slurm.time"),
    ],
)
def test_a_case_that_ends_two_jobs_takes_their_cause(run, monkeypatch, stop, ending, status, said):
    monkeypatch.setenv("PATH", "")  # the endings are written down, so SLURM need not answer
    for launch in (1, 2):
        attempt = Attempt(run, launch, slurm=Slurm(mem="2G")).begin("base-8")
        if stop:
            attempt.stop(stop)
        launches.record_endings(run, {f"local-{launch}": launches.Ending(ending, None, "n1")})
        assert rows(run).status["base-8"] == ("lost", status)[launch - 1]
    assert said in rows(run).detail["base-8"]


def test_results_without_a_run_have_the_same_columns_and_a_speedup():
    results = {
        "slow": Result(case_id="a", status="ok", time_ms=3.0, samples_ms=[3.0], flags=["few_samples"]),
        "quick": Result(case_id="b", status="ok", time_ms=1.5),
        "unchecked": Result(case_id="c", status="unchecked", time_ms=1.0),
        "broken": Result.failure("d", "crashed", "no"),
    }
    table = results_frame(results, "slow")
    assert list(table.columns) == list(RESULT_COLUMNS)
    assert list(table.variant) == list(results)
    assert list(table.speedup.fillna(-1)) == [1, 2, -1, -1]
    assert list(table["flags"][0]) == ["few_samples"]
    assert results_frame(results, "broken").speedup.isna().all()
