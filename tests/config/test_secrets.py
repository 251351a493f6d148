"""The text of `slurm.setup` stays out of results/, and other users cannot read it under jobs/."""

import json
import shlex
import socket

import pandas as pd
import pytest
import yaml
from harness import frozen, read_sweep, write

from slurmbench._collect.results import collect
from slurmbench._model.records import AttemptStarted, Result
from slurmbench._model.slurm import Slurm
from slurmbench._store import history, journal, launches
from slurmbench._store.redaction import HIDDEN, Redactor, redacted_yaml

CONFIG = "grid: {seq_len: 8, head_dim: 4}  # small\nvariants: {r: {kernel: reference}}\n"
LINE = "export TOKEN=SECRET-0123456789"


def published(run):
    """All that the results folder says, as text."""
    folder = collect(run).folder
    texts = [pd.read_parquet(path).to_csv() for path in folder.glob("*.parquet")]
    others = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".parquet"]
    return "".join(texts + [path.read_text() for path in others])


@pytest.mark.parametrize(
    "typed",
    [
        f"slurm: {{cpus: 1, setup: ['{LINE}', \"SECRET\"]}}",
        f"slurm:\n  setup: {LINE} # SECRET too\n  cpus: 1",
        f"slurm:\r\n  setup: |  # SECRET\r\n    {LINE}\r\n\r\n    é😀 SECRET\r\n  cpus: 1\r\n",
        f"slurm:\n  cpus: 1\n  'setup':\n  - >-\n    export\n    A=SECRET\n#  - {LINE}\n",
        'slurm:\n  cpus: 1\n  setup: "a\n    SECRET"\n',
        f"slurm:\n  cpus: 1\n  # setup: [{LINE}]\n",
        f"# slurm:\n#   setup:\n#     - {LINE}\nslurm: {{cpus: 1}}",
        f"name: &line {LINE}\nslurm: {{cpus: 1, setup: [*line]}}",
        f"where: &lines [{LINE}]\nslurm: {{cpus: 1, setup: *lines}}",
        f"slurm: {{<<: [{{setup: {LINE}}}], cpus: 1, setup: [other]}}",
        f"<<: {{slurm: {{cpus: 1, setup: [{LINE}]}}}}",
        f"slurm:\n  cpus: 1\n  ? setup\n  : - {LINE}\n...\n",
    ],
)
def test_setup_leaves_the_configs_text_and_the_rest_stays(typed):
    shown = redacted_yaml(CONFIG + "seed: 1\n" + typed, ("slurm", "setup"), Redactor([]))
    assert "SECRET" not in shown
    assert shown.startswith(CONFIG)
    assert yaml.safe_load(shown)["slurm"]["cpus"] == 1


def test_a_variants_own_setup_key_is_shown():
    source = "variants:\n  mine: {launch: 'k<<<1, 1>>>()', setup: 'pack<<<1, 1>>>()'}  # packs\n"
    assert redacted_yaml(source, ("slurm", "setup"), Redactor([LINE])) == source


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        (f"+ {LINE}", f"+ {HIDDEN}"),
        ("401 for 'SECRET-0123456789'", f"401 for '{HIDDEN}'"),
        ("cut short at SECRET-012345", f"cut short at {HIDDEN}"),
        ("bad password hunter22.", f"bad password {HIDDEN}."),
        ("KeyError: 'TOKEN'; true; 4 threads in /opt/tools/envs/k.cu", None),
    ],
)
def test_a_message_loses_the_lines_and_their_values(said, shown):
    setup = [LINE, "true\nexport N=4", "source /opt/tools/envs/a", "git clone https://me:hunter22@host/x"]
    assert Redactor(setup).message(said) == (shown or said)


@pytest.mark.parametrize(
    "settings",
    [
        [f"slurm.setup={LINE}"],
        ["slurm.setup=[a, b]", f" slurm.setup.1 = {LINE}", "slurm.time=5"],
        [f"slurm={{time: 5, setup: [{LINE}]}}"],
        [f"slurm=setup: {LINE}", "slurm.setup=[]"],
    ],
)
def test_the_published_command_repeats_a_setup_from_the_command_line(tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    run = frozen(tmp_path, CONFIG + "slurm: {setup: echo SECRET}", *settings)
    assert "SECRET" not in published(run)
    config, *options = json.loads((run.results / "manifest.json").read_text())["arguments"]
    again = read_sweep(tmp_path / config, settings=options[1::2])
    assert again.plan.slurm == run.plan.slurm, shlex.join(options)


def test_without_the_jobs_folder_that_command_says_what_it_lacks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sweep = read_sweep(write(tmp_path, "c.yaml", CONFIG), settings=["slurm.setup=@gone-20260101-000000"])
    assert sweep.plan.slurm.setup == []
    assert "slurm.setup lines of gone-20260101-000000 are left out" in capsys.readouterr().err


def open_to_others(run):
    files = [path for path in run.folder.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]
    assert files
    return [path.name for path in files if path.stat().st_mode & 0o077]


def test_lines_that_come_with_a_resume_are_private_and_leave_the_details(tmp_path):
    run = frozen(tmp_path, CONFIG)
    launches.record_launch(run, launches.Launch(1, Slurm(setup=[LINE]), False, socket.gethostname()))
    failure = Result.failure(run.cases(0)[0].case_id, "crashed", "SECRET-0123456789 has expired")
    started = AttemptStarted(job_id="1", launch=1, restart=0, retry_failed=False, host="node")
    journal.append(history.new_journal(run, 0, "1"), started, failure)
    assert open_to_others(run) == []
    said = published(run)
    assert f"{HIDDEN} has expired" in said and "SECRET" not in said


def test_the_plan_and_frozen_files_are_private_and_an_alias_is_not_published(tmp_path):
    write(tmp_path, "other-site.yaml", "slurm: {setup: echo SECRET}")
    variants = "variants: {p: {command: 'true', build: *line}}"
    run = frozen(tmp_path, f"grid: {{seq_len: 8, head_dim: 4}}\nslurm: {{setup: &line {LINE}}}\n{variants}")
    assert (run.sources / "user/other-site.yaml").is_file()
    assert open_to_others(run) == []
    assert "SECRET" not in published(run)
