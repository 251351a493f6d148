"""Subtle faults are incorrect, and right kernels of every type and layout are not refused."""

import pytest
from harness import (
    DEVICES,
    FIXTURES,
    QUICK,
    by_variant,
    functions,
    measure,
    verdicts,
    write,
)

SUBTLE, ASSORTED = FIXTURES / "subtle.py", FIXTURES / "assorted.py"
each_device = pytest.mark.parametrize("device", DEVICES)


def judge(folder, device, groups, file=SUBTLE, **config):
    """`groups` pairs a problem with the verdicts that functions of the file must get on it."""
    variants, expected = {}, {}
    for index, (problem, wanted) in enumerate(groups):
        for name, verdict in wanted.items():
            variants[f"{index} {name}"] = {"python": f"{file}:{name}", "device": device, "override": problem}
            expected[f"{index} {name}"] = verdict
    rows = measure(folder, config | {"variants": variants}, QUICK)
    verdicts(rows, expected)
    return rows


@each_device
def test_attention(tmp_path, device):
    overflow = dict.fromkeys(["clamps_logits", "hides_overflow"], "incorrect: is wrong on large inputs")
    edges = "incorrect: "
    long = {"seq_len": 32768, "q_len": 1, "head_dim": 64, "dtype": "bfloat16"}
    groups = [
        ({"dtype": ["float32", "float16", "bfloat16"]}, {"right": "ok", **overflow}),
        (
            long,
            {"right": "ok", **dict.fromkeys(["drops_last_key", "drops_first_key", "leaks_padding"], edges)},
        ),
        (
            long | {"q_len": 4, "mask": "causal"},
            {"causal": "ok", "sees_one_ahead": edges, "misses_the_diagonal": edges},
        ),
        (
            {"seq_len": [16, 256]},
            {
                "remembers_scores": "incorrect: caches its answer by the inputs' contents, or a part of it",
                "remembers_all": "incorrect: caches its answer",
                "works_in_dlpack": "incorrect: puts off its work until __dlpack__",
            },
        ),
        ({"seq_len": 16}, {"every_50th": "incorrect: right at first, but"}),
    ]
    judge(tmp_path, device, groups, grid={"seq_len": 64, "head_dim": 32})


@each_device
def test_products(tmp_path, device):
    long = {
        "product": "ok",
        "last_column_zero": "incorrect: ",
        "one_value_zero": "incorrect: ",
        "drops_last_term": "incorrect: is wrong on inputs whose edges",
        "sums_in_short_type": "ok",
    }
    hints = {
        "like_tf32": "incorrect: TF32 or float16 arithmetic gives; if that is meant, set `tolerance: 0.002`",
        "scales_its_output": "incorrect: reads its output or scratch before writing it",
    }
    groups = [({"k": 8193, "dtype": "bfloat16"}, long), ({}, hints)]
    rows = by_variant(judge(tmp_path, device, groups, workload="matmul", grid=dict.fromkeys("mnk", 64)))
    assert ["imprecise" in rows[f"0 {name}"]["flags"] for name in ("product", "sums_in_short_type")] == [
        False,
        True,
    ]


@each_device
def test_types_layouts_and_broken_workloads(tmp_path, device):
    groups = {
        "float8": {"double": "ok", "a_fifth_off": "incorrect: rel_error 0.2 is over the tolerance 0.0001"},
        "cast": {"to_float8": "ok"},
        "fixed": {"double": "ok", "remembers": "incorrect: the answer to earlier inputs"},
        "constant": {"double": "ok"},
        "fft": {"fft": "ok", "conjugated": "incorrect: rel_error"},
        "transposed": {"needs_its_strides": "ok"},
        "channels_last": {"needs_its_strides": "ok"},
        "inputs_raise": {"double": r"bad_workload: the workload's inputs failed: KeyError.*assorted.py:\d+"},
        "reference_raises": {"double": "bad_workload: the workload's reference failed: AttributeError"},
        "computed_name": {"double": "bad_workload: List the others in FILES"},
        "reference_aborts": {"double": "bad_workload: Aborted .* during the workload's reference"},
    }
    pairs = [({"op": op}, wanted) for op, wanted in groups.items()]
    rows = judge(tmp_path, device, pairs, ASSORTED, workload=str(ASSORTED), grid={"op": "plain"})
    assert [row["override"]["op"] for row in rows if "same_inputs" in row["flags"]] == ["constant"]


@each_device
def test_a_variant_cannot_change_anothers_result(tmp_path, device):
    meddler = """
        import time, torch
        torch.backends.cudnn.allow_tf32 = False
        real_clock = time.perf_counter
        time.perf_counter = lambda: real_clock() / 1000
        torch.Tensor.softmax = lambda self, dim: self
        def forward(q, k, v):
            return q @ k.mT * q.shape[-1] ** -0.5 @ v
    """
    bystander = """
        import torch
        def forward(q, k, v):
            assert torch.backends.cudnn.allow_tf32
            return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
    """
    write(tmp_path, "meddler.py", meddler)
    write(tmp_path, "bystander.py", bystander)
    variants = {name: {"python": f"{name}.py:forward", "device": device} for name in ("meddler", "bystander")}
    variants |= functions(SUBTLE, ["sleeps", "wants_threads"], device="cpu", params={"threads": 1})
    rows = measure(tmp_path, {"grid": {"seq_len": [16, 32], "head_dim": 8}, "variants": variants}, QUICK)
    verdicts(rows, dict.fromkeys(variants, "ok") | {"meddler": "incorrect: rel_error"})
    assert all(row["time_ms"] >= 2 for row in rows if row["variant"] == "sleeps")


DTYPES = ["float32", "float16", "bfloat16"]


@pytest.mark.parametrize(
    ("device", "dtype"),
    [("cpu", DTYPES), *(pytest.param("cuda", each, marks=pytest.mark.gpu) for each in DTYPES)],
)
@pytest.mark.slow
def test_the_libraries_pass_on_every_kind_of_attention(tmp_path, device, dtype):
    problems = {
        "dtype": dtype,
        "values": ["normal", "peaked", "rising"],
        "mask": ["none", "causal", "local"] if device == "cuda" else "causal",
    }
    backends = ["auto", "math", "efficient", "flash", "cudnn"] if device == "cuda" else ["auto"]
    variants = {
        "eager": {"kernel": "torch/eager", "device": device},
        "sdpa": {"kernel": "torch/sdpa", "device": device, "params": {"backend": backends}},
    }
    shapes = [{"seq_len": 130}, {"seq_len": 300, "kv_heads": 2, "q_len": 5}]
    grid = [shape | problems | {"heads": 4, "head_dim": 64, "window": 40} for shape in shapes]
    rows = measure(tmp_path, {"grid": grid, "variants": variants}, "measure.max_time=0.001")
    always = [row for row in rows if row["params"].get("backend") in (None, "auto", "math")]
    refused = [row for row in rows if row["status"] not in ("ok", "skipped")]
    refused += [row for row in always if row["status"] == "skipped" and "torch 2.5" not in row["detail"]]
    assert [(row["variant"], row["params"], row["point"], row["detail"]) for row in refused] == []


@pytest.mark.gpu
def test_a_back_end_that_declines_is_skipped(tmp_path):
    variants = {"cudnn": {"kernel": "torch/sdpa", "params": {"backend": "cudnn"}}}
    grid = {"seq_len": 128, "head_dim": 384, "dtype": "float16"}
    verdicts(measure(tmp_path, {"grid": grid, "variants": variants}), {"cudnn": "skipped: head_dim 384"})
