"""The JSON Schema, on configs as an editor's YAML parser reads them."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from slurmbench._cli.json_schema import FILE_NAME, render
from slurmbench._host.paths import CONFIGS

SHIPPED = (CONFIGS / FILE_NAME).read_text(encoding="utf-8")
SMALLEST = "grid: {seq_len: 8, head_dim: 8}\nvariants: {a: {kernel: torch/sdpa}}\n"
SITES = [*sorted(CONFIGS.glob("sites/*.yaml")), CONFIGS.parent / "examples/tutorial/site.yaml"]
SWEEPS = [
    path
    for folder in (CONFIGS, CONFIGS.parent / "examples")
    for path in sorted(folder.rglob("*.yaml"))
    if path not in SITES
]


def complaints(config):
    return [error.message for error in Draft202012Validator(json.loads(SHIPPED)).iter_errors(config)]


def test_the_shipped_schema_is_current():
    Draft202012Validator.check_schema(json.loads(SHIPPED))
    assert json.loads(SHIPPED) == json.loads(render()), "run: make schema"


@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_accepts_each_shipped_config(path):
    assert complaints(yaml.safe_load(path.read_text(encoding="utf-8"))) == []


def test_it_accepts_each_site_laid_over_a_config():
    sites = [yaml.safe_load(path.read_text(encoding="utf-8")) for path in SITES]
    assert [complaints(yaml.safe_load(SMALLEST) | site) for site in sites] == [[]] * len(sites)


@pytest.mark.parametrize(
    "line",
    [
        "slurm: {time: 60, account: 12.10, mem: 4000}",
        "slurm: {time: '200:00', modules: cuda/12.2.0, exclusive: 'yes', options: {nice: 5}}",
        "profile: {tool: NCU, metrics: achieved_occupancy}",
        "variants: {a: {sources: a.cu, arch: 90, device: CUDA, flags: [-O2]}}",
        "grid: [{seq_len: [8, 16]}, {seq_len: 32}]",
        "name: 2024",
    ],
)
def test_it_accepts_what_people_type(line):
    assert complaints(yaml.safe_load(SMALLEST) | yaml.safe_load(line)) == []


@pytest.mark.parametrize(
    "line",
    [
        "slurm: {partiton: gpu}",
        "slurm: {cpus: many}",
        "slurm: {time: [60]}",
        "measure: {max_time: 0}",
        "profile: {tool: nsys}",
        "variants: {}",
        "variants: {a: {kernal: x}}",
        "grid: 5",
    ],
)
def test_it_refuses_mistakes(line):
    assert len(complaints(yaml.safe_load(SMALLEST) | yaml.safe_load(line))) == 1
