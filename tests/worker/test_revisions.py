"""`revisions`, and reruns of a part of a sweep."""

import subprocess

import pytest
from harness import FIXTURES, cli, read_sweep, write

import slurmbench
from slurmbench._store.finding import find_run

KERNEL = '#include <unistd.h>\n#include "pause.h"\nvoid twice(const float* x, float* out, int n) {\n'
KERNEL += "    usleep(PAUSE);\n    for (int i = 0; i < n; ++i) out[i] = 2 * x[i];\n}\n"
COMMITS = {
    "Begin": {"notes": "a"},
    "Add the kernel": {"src/k.cpp": KERNEL, "src/pause.h": "#define PAUSE 2000\n"},
    "Edit the notes": {"notes": "b"},
    "Break the build": {"src/pause.h": ""},
    "Pause <b>longer</b>": {"src/pause.h": "#define PAUSE 20000\n"},
}


def git(folder, *arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def config(folder, revisions):
    variants = {
        "mine": {"sources": "src/k.cpp", "launch": "twice(x, output0, size);", "revisions": revisions}
    }
    write(folder, "scale.py", (FIXTURES / "scale.py").read_text())
    whole = {"workload": "scale.py", "grid": {"size": 10}, "variants": variants}
    return write(folder, "c.yaml", whole | {"measure": {"max_time": 0.3}})


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "my repo"
    folder.mkdir()
    git(folder, "init")
    for index, (subject, files) in enumerate(COMMITS.items()):
        for name, text in files.items():
            write(folder, name, text)
        git(folder, "add", ".")
        git(folder, "commit", "-m", subject)
        git(folder, "tag", f"v{index}")
    write(folder, "src/pause.h", "#define PAUSE 30000\n")
    return folder


@pytest.mark.slow
def test_each_commit_is_measured_from_its_own_files(repository, tmp_path, monkeypatch):
    path = config(repository, ["v0..HEAD", "worktree"])
    before = {file: file.read_bytes() for file in repository.rglob("*") if file.is_file()}
    monkeypatch.chdir(tmp_path)
    slurmbench.collect(slurmbench.submit(path, local=True), wait=True)
    assert {file: file.read_bytes() for file in repository.rglob("*") if file.is_file()} == before
    rows = slurmbench.load()
    assert list(rows.revision) == [*git(repository, "log", "--reverse", "--format=%h").split(), "worktree"]
    assert list(rows.status) == ["build_failed", "ok", "ok", "build_failed", "ok", "ok"]
    assert rows.detail[0].endswith("has no src/k.cpp") and "'PAUSE' was not declared" in rows.detail[3]
    assert list(rows.samples_ms[1]) == list(rows.samples_ms[2]) and rows.fingerprint[1:].nunique() == 4
    assert rows.time_ms[1] >= 2 and rows.time_ms[4] >= 20 and rows.time_ms[5] >= 30
    assert [case.revision for case in read_sweep(path, case_ids=[rows.case_id[4]]).cases] == [
        rows.revision[4]
    ]
    assert "Pause &lt;b&gt;longer" in slurmbench.report().read_text()
    manifest = next(tmp_path.glob("results/*/manifest.json")).read_text()
    assert str(tmp_path) not in manifest and "slurmbench-revisions-" not in manifest

    slurmbench.collect(slurmbench.submit(config(repository, ["v1", "HEAD"]), local=True), wait=True)
    gate = cli(tmp_path, "compare", "c")
    assert gate.returncode == 3 and "slower" in gate.stdout


@pytest.mark.parametrize(
    ("revisions", "said"),
    [
        ("v9", "has no revision 'v9'"),
        ("v1..v9", "has no revision 'v1..v9'"),
        ("HEAD..v1", "the range HEAD..v1 has no commit"),
        ("--output=x", "has no revision"),
    ],
)
def test_an_unknown_revision(repository, revisions, said):
    with pytest.raises(slurmbench.InputError, match=said):
        read_sweep(config(repository, revisions))


def test_no_repository(tmp_path):
    write(tmp_path, "src/k.cpp", "")
    with pytest.raises(slurmbench.InputError, match=r"k\.cpp is in no git repository"):
        read_sweep(config(tmp_path, "HEAD"))


def test_only_keeps_the_baseline_and_leaves_the_bare_name(tmp_path, monkeypatch):
    variants = {
        "a": {"kernel": "torch/eager"},
        "b": {"kernel": "torch/sdpa", "where": "seq_len == 8"},
        "c": {"kernel": "cpu/naive"},
    }
    path = write(
        tmp_path,
        "sweep.yaml",
        {"grid": {"seq_len": [8, 16], "head_dim": 4}, "variants": variants, "baseline": "a"},
    )
    assert [case.variant for case in read_sweep(path, only=["b"]).cases] == ["a", "b"]
    assert [case.variant for case in read_sweep(path, only=["b"], alone=True).cases] == ["b"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("slurmbench._launch.start.launch", lambda run, local: [])
    first_part = slurmbench.submit(path, only="b", local=True)
    assert find_run("sweep").name == first_part
    whole, part = slurmbench.submit(path, local=True), slurmbench.submit(path, only="b", local=True)
    assert (find_run("sweep").name, find_run().name) == (whole, part)
