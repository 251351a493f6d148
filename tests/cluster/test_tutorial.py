"""docs/tutorial.md, followed from top to bottom. Its commands and edits are read from the page.

The blocks marked `sh`, which install slurmbench and check the cluster, have tests of their own.
"""

import json
import os
import re
import shlex
import shutil

import pandas as pd
import pytest
from harness import ROOT, cli, write

PAGE = ROOT / "docs/tutorial.md"


def steps():
    """The page's commands, each as a list of words, and its edits, each as the text of a diff."""
    for language, body in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", PAGE.read_text(encoding="utf-8")):
        if language == "diff":
            yield body
        elif language == "console":
            yield from (shlex.split(line, comments=True) for line in re.findall(r"(?m)^\$ (.*)", body))


def edit(folder, diff):
    header, *lines = diff.splitlines(keepends=True)
    file = folder / header.removeprefix("--- ").strip()
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    text = file.read_text(encoding="utf-8")
    assert text.count(old) == 1, f"{file.name} must have these lines once:\n{old}"
    file.write_text(text.replace(old, new), encoding="utf-8")


def follow(folder, env=None):
    """Yields each command's words and its finished process."""
    for step in steps():
        if isinstance(step, str):
            edit(folder, step)
        else:
            assert step[0] == "slurmbench"
            yield step, cli(folder, *step[1:], env=env)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "examples/tutorial", tmp_path / "tutorial")


def statuses(folder):
    """Those of each variant, in the last run."""
    last = max(folder.glob("results/*/manifest.json"), key=lambda manifest: manifest.stat().st_mtime)
    cases = pd.read_parquet(last.with_name("results.parquet"))
    return {variant: set(rows["status"]) for variant, rows in cases.groupby("variant")}


def applied(folder):
    (file,) = folder.glob("results/RMSNorm-*/applied.json")
    return json.loads(file.read_text())


@pytest.mark.gpu
@pytest.mark.slow
def test_the_tutorial_as_written(folder):
    """It uses this machine's SLURM, which must then have a partition named gpu, or else no SLURM."""
    runs, causes = [], []
    for words, done in follow(folder):
        assert done.returncode == 0, (words, done.stdout, done.stderr)
        if words[1] == "run":
            runs.append(statuses(folder))
        elif words[1] == "explain":
            causes.append(json.loads(cli(folder, *words[1:], "--json").stdout)["causes"][0]["cause"])
    first = {"torch": {"ok"}, "naive": {"ok"}}
    mended = first | {"block": {"ok"}}
    assert runs == [
        first,
        first | {"block": {"incorrect"}},
        mended,
        mended,
        {"model": {"ok"}, "mine": {"ok"}},
    ]
    assert causes == ["uncoalesced_access", "at_roof"]
    assert applied(folder)["agrees"]
    assert [each["variant"] for each in applied(folder)["replaced"]] == ["mine"]


@pytest.mark.slurm
@pytest.mark.slow
def test_the_tutorial_without_a_gpu(folder, cluster):
    """Every command and edit, through SLURM. The CUDA kernels cannot run, so they are only built."""
    if not (cuda := os.environ.get("CUDA12_HOME")):
        pytest.skip("needs CUDA 12 in $CUDA12_HOME")
    slurm = {"partition": "cpu", "gres": "none", "cpus": 1, "max_jobs": 1}
    write(folder, "site.yaml", {"slurm": slurm, "measure": {"max_time": 0.02}})
    config = folder / "norm.yaml"
    config.write_text(config.read_text().replace("16384", "512"))  # a CPU checks large inputs slowly
    runs = []
    for words, done in follow(folder, os.environ | cluster.env | {"CUDA_VISIBLE_DEVICES": ""}):
        if words[1] == "explain":
            assert done.returncode == 2 and "has no timed case: skipped" in done.stderr
        else:
            assert done.returncode == 0, (words, done.stdout, done.stderr)
        if words[1] == "run":
            runs.append(statuses(folder))
    first = {"torch": {"ok"}, "naive": {"skipped"}}
    assert runs == [first, *[first | {"block": {"skipped"}}] * 3, {"model": {"ok"}, "mine": {"skipped"}}]
    assert applied(folder)["replaced"] == []
    for file, variant in (("norm.yaml", "naive"), ("captured/RMSNorm/config.yaml", "mine")):
        built = cli(
            folder, "build", file, "--only", variant, "--arch", 70, env=os.environ | {"CUDA_HOME": cuda}
        )
        assert built.returncode == 0 and variant in built.stdout, (built.stdout, built.stderr)
