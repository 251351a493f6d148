"""The manual's examples work, and it leaves out no key."""

import re
import shlex
import shutil

import pytest
import typer
from harness import ROOT, cli, read_sweep, write

import slurmbench
from slurmbench._cli import explain, jobs, models, project, reports, sweeps  # noqa: F401
from slurmbench._cli.app import app
from slurmbench._config.document import Document, parse
from slurmbench._config.schema import Config, config_model
from slurmbench._config.validation import validate
from slurmbench._kinds import KINDS
from slurmbench._model.settings import Measure, Profile
from slurmbench._model.slurm import Slurm

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
QUOTED_FILE = re.compile(r"(?:#|//) (examples/\S+)\n(.*)", re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(page, *languages):
    return [body for language, body in FENCE.findall(text(page)) if language in languages]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", text(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    prose = FENCE.sub("", text(page))
    for target in re.findall(r"\]\(([^):]+)\)", prose) + re.findall(r'<img src="([^"]+)"', prose):
        file, _, anchor = target.partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), target


@each_page
def test_commands_parse(page):
    commands = typer.main.get_command(app).commands
    for line in (line for block in blocks(page, "console", "sh") for line in block.splitlines()):
        words = shlex.split(line.removeprefix("$ "), comments=True) if "slurmbench " in line else []
        if words[:1] == ["slurmbench"] and line.startswith(("$ ", "slurmbench")):
            words = words[: words.index("--")] if "--" in words else words  # the rest is a script's
            known = {flag for param in commands[words[1]].params for flag in param.opts}
            assert {word for word in words if word.startswith("--")} <= known, line
            assert all((ROOT / word).exists() for word in words if word.startswith(("configs/", "examples/")))


@each_page
def test_yaml_and_quoted_files(page, tmp_path):
    for block in blocks(page, "python", "yaml", "cuda"):
        if quoted := QUOTED_FILE.match(block):
            assert quoted[2] == text(ROOT / quoted[1])
    for block in (block for block in blocks(page, "yaml") if not QUOTED_FILE.match(block)):
        tree = parse(block, page.name)
        if "grid" in tree and "workload" not in tree and "launch:" not in block:
            assert read_sweep(write(tmp_path, "config.yaml", block)).cases
        else:
            rest = parse("{grid: {}, variants: {any: {}}}", page.name)
            validate(config_model(KINDS), Document(rest | tree, page.name))


@pytest.mark.parametrize("section", [Config, *KINDS, Measure, Profile, Slurm])
def test_every_key_is_in_the_manual(section):
    manual = "".join(map(text, PAGES))
    keys = [key for key, field in section.model_fields.items() if field.description != "Set by slurmbench."]
    assert [key for key in keys if not re.search(rf"`(\w+\.)?{key}[`:]", manual)] == []


def test_the_readmes_variants_fit_the_starter(tmp_path):
    for file in (
        "configs/extension/attention.cpp",
        "configs/extension/softmax.cu",
        "examples/triton/flash.py",
    ):
        shutil.copy(ROOT / file, tmp_path)
    write(
        tmp_path,
        "mine.cu",
        "__global__ void attend(const float*, const float*, const float*, float*, int, int) {}",
    )
    (block,) = blocks(ROOT / "README.md", "yaml")
    sweep = read_sweep(write(tmp_path, "config.yaml", "grid: {seq_len: 8, head_dim: 8}\n" + block))
    assert [case.variant for case in sweep.cases] == ["mine", "triton", "triton", "ext"]


def test_the_readme_quotes_what_explain_says():
    (block,) = (each for each in blocks(ROOT / "README.md", "console") if "slurmbench explain" in each)
    command, *quoted = block.splitlines()
    said = cli(ROOT, *shlex.split(command)[2:]).stdout.splitlines()
    assert [line for line in quoted if line != "..." and line not in said] == []


def test_the_readmes_bench():
    (block,) = blocks(ROOT / "README.md", "python")
    names = {}
    exec(block, names)
    assert list(names["table"].status) == ["ok", "ok", "incorrect"]


@pytest.mark.slow
def test_the_python_api(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    live, block = blocks(ROOT / "docs/python-api.md", "python")
    names = {}
    exec(live, names)
    assert list(names["table"].status) == ["ok", "ok", "incorrect"]
    exec(block, names)
    assert list(names["times"].index) == [128]
    assert sorted(names["times"].dropna(axis=1)) == ["naive", "sdpa", "simd", "vanilla"]
    assert "simd" in text(names["page"])
    assert list(names["verdicts"]["ratio"]) == [1] * 4
    assert not names["verdicts"]["regression"].any()
    assert list(slurmbench.load()["case_id"]) == list(slurmbench.load("quickstart")["case_id"])
    with pytest.raises(slurmbench.InputError, match="quickstart"):
        slurmbench.load("quikstart")
