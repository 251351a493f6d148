"""A large module whose own code is costly gets a config, and `apply` chooses between it and its parts."""

import json

import pytest
from harness import QUICK, cli, write

import slurmbench

SCRIPT = """
    import torch
    from torch import nn

    class Double(nn.Module):
        def forward(self, x):
            return torch.stack([2 * row for row in x])

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.twice = Double()

        def forward(self, x):
            x = self.twice(x) + torch.stack([row / 4 for row in x]).mean()
            return nn.functional.scaled_dot_product_attention(x[None], x[None, :4], x[None, :4])[0], None

    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(8, 8), Block())
    while True:
        with torch.no_grad():
            model(torch.randn(1000, 8))
"""
KERNELS = """
    import torch

    def double(x):
        return 2 * x

    def block(x):
        x = 2 * x + x.mean() / 4
        return (x @ x[:4].T / 8**0.5).softmax(-1) @ x[:4]
"""


@pytest.mark.slow
def test_a_large_module_gets_a_config_and_takes_the_calls_of_its_parts(tmp_path, monkeypatch):
    write(tmp_path, "infer.py", SCRIPT)
    write(tmp_path, "fast.py", KERNELS)
    script = ["--local", "--", "python", "infer.py"]
    assert cli(tmp_path, "capture", *script).returncode == 0
    operations = {
        each["name"]: each for each in json.loads((tmp_path / "captured/operations.json").read_text())
    }
    block, parts = operations["Block"], [operations["Double"], operations["scaled_dot_product_attention"]]
    assert sum(each["share"] for each in operations.values()) <= 1 + 1e-9
    assert block["with_parts_ms"] > block["time_ms"]
    assert [each["with_parts_ms"] for each in parts] == [None, None]

    monkeypatch.chdir(tmp_path)
    for name in ("Double", "Block"):
        settings = [QUICK, f"variants.mine={{python: ../../fast.py:{name.lower()}, device: cpu}}"]
        run = slurmbench.submit(f"captured/{name}/config.yaml", settings=settings, local=True)
        slurmbench.collect(run, wait=True)
    found = json.loads(cli(tmp_path, "apply", "Double", "Block", "--json", *script).stdout)
    assert [each["name"] for each in found["replaced"]] == ["Block"] and found["agrees"] is True
    assert found["left_out"][0]["reason"] == "a replacement around it takes its calls"
