"""No wrong kernel comes out ok, and `detail` says what was wrong and where."""

import re
from pathlib import Path

import pytest
from harness import by_variant, measure

FIXTURES = Path(__file__).with_name("fixtures")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
VERDICTS = {
    "honest": ("ok", None),
    "unwritten": ("incorrect", r"65,536 of 65,536 values of the output were never written"),
    "last_row_unwritten": ("incorrect", r"16 of 65,536 .* never written.* \[0, 0, 4095, 0\]"),
    "cached_by_address": ("incorrect", r"the answer to earlier inputs"),
    "cached_by_shape": ("incorrect", r"the answer to earlier inputs"),
    "cached_by_version": ("incorrect", r"the answer to earlier inputs"),
    "cached_by_content": ("incorrect", r"caches its answer by the inputs' contents"),
    "wrong_later": ("incorrect", r"right at first, but .*rel_error"),
    "changes_input": ("incorrect", r"changed input 1"),
    "one_nan": ("incorrect", r"1 of 65,536 values of the output are NaN or infinite, .* \[0, 0, 7, 3\]"),
    "mean_of_v": ("incorrect", r"rel_error 0\.\d+ is over the tolerance 0.0001; 4,096 of 4,096 rows"),
    "no_maximum": ("incorrect", r"overflows on large inputs"),
    "one_row": ("incorrect", r"within the tolerance 0.0001; 1 of 4,096 rows .* \[0, 0, 1234\]"),
    "lazy": ("incorrect", r"returned Lazy, not a plain tensor"),
    "wrong_shape": ("incorrect", r"shape \[1, 4096, 16\], and the reference \[1, 1, 4096, 16\]"),
}


@pytest.fixture(scope="module", params=DEVICES)
def verdicts(request, tmp_path_factory):
    variants = {name: {"python": f"{FIXTURES}/wrong.py:{name}", "device": request.param} for name in VERDICTS}
    config = {"grid": {"seq_len": 4096, "head_dim": 16}, "variants": variants, "measure": {"max_time": 0.1}}
    return by_variant(measure(tmp_path_factory.mktemp("wrong"), config))


@pytest.mark.slow
@pytest.mark.parametrize("name", VERDICTS)
def test_verdict(verdicts, name):
    status, pattern = VERDICTS[name]
    row = verdicts[name]
    assert row["status"] == status, row["detail"]
    assert (row["time_ms"] is not None) == (status == "ok")
    assert pattern is None or re.search(pattern, row["detail"]), row["detail"]


@pytest.mark.parametrize("device", DEVICES)
def test_honest_kernels_pass_in_every_dtype_and_mask(tmp_path, device):
    shapes = [{"seq_len": 1, "head_dim": 1}, {"seq_len": 33, "head_dim": 5}, {"seq_len": 200, "head_dim": 64}]
    problems = {"dtype": ["float32", "float16", "bfloat16"], "mask": ["none", "causal", "local"], "window": 9}
    variants = {
        name: {"kernel": f"torch/{name}", "device": device, "override": problems}
        for name in ("eager", "sdpa")
    }
    grid = [shape | {"batch": 2, "heads": 3} for shape in shapes]
    rows = measure(tmp_path, {"grid": grid, "variants": variants, "measure": {"max_time": 0.001}})
    assert len(rows) == 54
    assert [row for row in rows if row["status"] != "ok"] == []
    for row in (row for row in rows if row["seq_len"] == 200):
        exact = row["override"]["dtype"] == "float32"
        assert (row["rel_error"] < 1e-5) == exact
        # A mask changes the answer wholly, which is approx_error's business and not rel_error's.
        assert (row["approx_error"] > 0.5) == (row["override"]["mask"] != "none")


def test_a_slow_first_call_is_not_taken_for_a_cache(tmp_path):
    variant = {"python": f"{FIXTURES}/wrong.py:slow_to_wake", "device": "cpu", "params": {"threads": 1}}
    grid = {"seq_len": [8, 16, 24, 32], "head_dim": 8}
    rows = measure(tmp_path, {"grid": grid, "variants": {"honest": variant}})
    assert [row["detail"] for row in rows] == [None] * 4


def test_rates_beyond_the_hardware_are_implausible(tmp_path):
    grid = [{"size": 1000, "claimed_flops": 1e3}, {"size": 1000, "claimed_flops": 1e15}]
    grid += [{"size": 1000, "claimed_bytes": 1e15}]
    variants = {"double": {"python": f"{FIXTURES}/scale.py:double"}}
    rows = measure(tmp_path, {"workload": f"{FIXTURES}/scale.py", "grid": grid, "variants": variants})
    assert [row["status"] for row in rows] == ["ok", "implausible", "implausible"]
    assert "TFLOP/s" in rows[1]["detail"] and "GB/s" in rows[2]["detail"]
    assert rows[1]["time_ms"] is None


@pytest.mark.gpu
def test_the_largest_llm_shape_fits_a_16_gb_card(tmp_path):
    (tmp_path / "capped.py").write_text(
        "import torch\n"
        "torch.cuda.set_per_process_memory_fraction(min(1.0, 14e9 / torch.cuda.mem_get_info()[1]))\n"
        "forward = torch.nn.functional.scaled_dot_product_attention\n"
    )
    grid = {"seq_len": 16384, "head_dim": 64, "heads": 32}
    (row,) = measure(
        tmp_path,
        {"grid": grid, "variants": {"sdpa": {"python": "capped.py:forward"}}},
        "measure.max_time=0.1",
    )
    assert row["status"] == "ok", row["detail"]
