"""The slurm section, and the script made from it. None of this needs SLURM."""

import shlex

import pytest
from harness import cli, write
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from slurmbench._launch.script import Executor
from slurmbench._model.slurm import Slurm, minutes


def script(folder, needs_cuda=False, **section):
    executor = Executor(Slurm(**section), needs_cuda=needs_cuda, name="run", logs=folder, workdir=folder)
    return executor.script(2)


def flags(text):
    return [line.removeprefix("#SBATCH ") for line in text.splitlines() if line.startswith("#SBATCH")]


@pytest.mark.parametrize(
    ("time", "expected"),
    {"90": 90, "200:00": 200, "0:01": 1, "1:30:00": 90, "2-12": 3600, "1-0:5": 1445, "UNLIMITED": 0}.items(),
)
def test_time_is_read_as_sbatch_reads_it(time, expected):
    assert minutes(time) == expected


@pytest.mark.parametrize(
    ("typed", "sent"),
    {"50G": "50G", "50 gb": "50G", "50GiB": "50G", "1.5G": "1536M", "4000": "4000M", "0": "0"}.items(),
)
def test_memory_is_sent_in_a_form_that_sbatch_takes(typed, sent):
    assert Slurm(mem=typed).mem == Slurm(mem=sent).mem == sent


@pytest.mark.parametrize(
    ("section", "said"),
    [
        ({"time": "2.5"}, "not a time limit"),
        ({"time": "2h"}, "not a time limit"),
        ({"mem": "50"}, "Did you mean 50G"),
        ({"mem": "lots"}, "not an amount"),
        ({"gres": "1"}, "not a resource"),
        ({"gpus": "0"}, "gres: none"),
        ({"gres": "gpu:1", "gpus": "1"}, "Keep one"),
        ({"gres": "gpu:1", "options": {"gpus-per-node": "0"}}, "Keep one"),
        ({"mem": "1G", "options": {"mem_per_cpu": "1G"}}, "Keep one"),
        ({"partition": "gpu\n#SBATCH --hold"}, "line break"),
        ({"modules": ["gcc; touch x"]}, "not a module"),
        ({"modules": ["--force"]}, "not a module"),
        ({"options": {"nice\ntouch x": "1"}}, "not the long name"),
        ({"options": {"comment": "a\nb"}}, "line break"),
        ({"options": {"wrap": "touch x"}}, "slurmbench's own"),
        ({"options": {"wra": "touch x"}}, "slurmbench's own"),
        ({"options": {"cpus-per-task": "2"}}, "slurm.cpus"),
        ({"options": {"mail-type": "END", "mail_type": "FAIL"}}, "twice"),
    ],
)
def test_mistakes_are_refused(section, said):
    with pytest.raises(ValidationError, match=said):
        Slurm(**section)


@pytest.mark.parametrize(
    ("section", "needs_cuda", "asked"),
    [
        ({}, True, ["--gres=gpu:V100:1"]),
        ({}, False, []),
        ({"gres": "None"}, True, []),
        ({"gres": "gpu:A100:2"}, False, ["--gres=gpu:A100:2"]),
        ({"gpus": "1"}, True, ["--gpus=1"]),
        ({"options": {"gpus_per_node": "1"}}, True, ["--gpus-per-node=1"]),
    ],
)
def test_the_gpu_request(tmp_path, section, needs_cuda, asked):
    assert [
        flag for flag in flags(script(tmp_path, needs_cuda, **section)) if flag.startswith("--g")
    ] == asked
    assert Slurm(**section).asks_for_gpu(needs_cuda) == bool(asked)


def test_flags_and_the_sites_exported_defaults(tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "exported")
    monkeypatch.setenv("SBATCH_PARTITION", "exported")
    found = flags(script(tmp_path, partition="mine", options={"contiguous": None, "hold": "false"}))
    assert {"--account=exported", "--partition=mine", "--contiguous", "--requeue"} <= set(found)
    assert not [flag for flag in found if "hold" in flag or "wckey" in flag or "exclusive" in flag]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    key=st.sampled_from(["partition", "account", "qos", "constraint", "gres", "gpus", "time", "mem"]),
    text=st.text("a1 '\"#$();`\\\n\r\t\u2028=-:", min_size=1, max_size=8),
)
def test_no_value_adds_a_line_or_a_word(tmp_path_factory, key, text):
    folder = tmp_path_factory.getbasetemp()
    plain = script(folder)
    for section in ({key: text}, {"options": {"comment": text}}, {"options": {text: "1"}}):
        try:
            made = script(folder, **section)
        except ValidationError:
            continue
        short_notice = {"#SBATCH --signal=USR2@10"}  # comes with a short time
        added = set(made.splitlines()) - set(plain.splitlines()) - short_notice
        assert len(added) <= 1
        assert all(
            line.startswith("#SBATCH --") and len(shlex.split(line[8:], comments=True)) == 1 for line in added
        )


def test_a_dry_run_needs_no_slurm_and_writes_nothing(tmp_path):
    write(tmp_path, "s.yaml", "grid: {seq_len: 8, head_dim: 4}\nvariants: {n: {kernel: cuda/naive}}")
    done = cli(tmp_path, "submit", "s.yaml", "--dry-run", "--set", "slurm.time=200:00", env={"PATH": ""})
    assert {"--gres=gpu:V100:1", "--time=200:00"} <= set(flags(done.stdout)), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["s.yaml"]
