"""The configs behind docs/peers.md."""

import importlib.util
import statistics
from pathlib import Path

import pytest
import torch
from exercise import attention, paged
from harness import QUICK, ROOT, measure, read_sweep, verdicts

from slurmbench._workload.loading import load_workload

PEERS = ROOT / "configs/peers"


@pytest.mark.slow
def test_every_config_loads_and_the_page_names_it():
    page = (ROOT / "docs/peers.md").read_text(encoding="utf-8")
    for path in PEERS.glob("*.yaml"):
        assert f"`{path.stem}`" in page or path.name in page, path.name
        assert path.stem == "captured" or read_sweep(path).cases  # its inputs are not shipped


@pytest.mark.parametrize(
    ("config", "grid", "modules"),
    [
        ("fa3", attention((1, 1, 8, 8), "bfloat16"), ["flash_attn_interface", "fa3_fwd_interface"]),
        ("paged", paged((1, 1, 8, 8)), ["vllm", "sglang"]),
    ],
)
def test_a_peer_that_is_not_installed_is_skipped(tmp_path, config, grid, modules):
    if torch.cuda.is_available() or any(map(importlib.util.find_spec, modules)):
        pytest.skip("needs a machine with neither a GPU nor these peers")
    point = ", ".join(f"{axis}: {value}" for axis, value in grid.items() if value)
    rows = measure(tmp_path, PEERS / f"{config}.yaml", f"grid={{{point}}}", QUICK)
    peers = {row["variant"] for row in rows} - {"hopper", "decode"}
    assert peers
    verdicts(
        [row for row in rows if row["variant"] in peers], dict.fromkeys(peers, "skipped: is not installed")
    )


def test_the_dense_caches_are_as_large_as_the_paged_ones():
    def sizes(config):
        sweep = read_sweep(PEERS / config)
        cases = [case for case in sweep.cases if case.variant == "decode"]
        return [case.point for case in cases], load_workload(Path(sweep.plan.workload.path)).module

    (dense, _), (pages, workload) = sizes("paged_as_dense.yaml"), sizes("paged.yaml")
    means = {(each["batch"], round(statistics.mean(workload.batches.key_lengths(each)))) for each in pages}
    assert {(each["batch"], each["seq_len"]) for each in dense} == means
