"""Inputs that are updated in place, seen by an untimed step, differentiated, or read from a file."""

import re
import shutil
import sys

import numpy
import pytest
import safetensors.torch
import torch
from harness import (
    DEVICES,
    FIXTURES,
    QUICK,
    ROOT,
    by_variant,
    frozen,
    functions,
    measure,
    measure_run,
    read_sweep,
    verdicts,
    write,
)

from slurmbench import InputError

STEPS = FIXTURES / "steps.py"
each_device = pytest.mark.parametrize("device", DEVICES)


@each_device
def test_in_place(tmp_path, device):
    expected = {
        "right": "ok",
        "leaves_out_the_step": "incorrect: the change to param",
        "wrong_sign": "incorrect: the change to param",
        "clears_the_gradient": "incorrect: changed input 1",
        "works_on_copies": "incorrect: ",
    }
    variants = functions(STEPS, expected, device=device)
    variants["bfloat16"] = variants["right"] | {"override": {"dtype": "bfloat16", "lr": [1e-5, 0.1]}}
    loop = (
        "for (int i = 0; i < param_size; ++i) param[i] -= lr * (momentum[i] = .9f * momentum[i] + grad[i]);"
    )
    variants["native"] = {"launch": loop}
    step = "import sys, numpy\np, g, m = (numpy.fromfile(f, 'f4') for f in sys.argv[1:])\nm = 0.9 * m + g\n"
    write(tmp_path, "program/step.py", step + "m.tofile(sys.argv[3])\n(p - 1e-5 * m).tofile(sys.argv[1])\n")
    command = [sys.executable, "step.py", "{input0}", "{input1}", "{input2}"]
    variants["program"] = {"command": command, "folder": "program", "device": "cpu"}
    rows = measure(tmp_path, {"workload": str(STEPS), "variants": variants}, QUICK)
    verdicts(rows, dict.fromkeys(variants, "ok") | expected)
    assert by_variant(rows[:1])["right"]["byte_count"] == 5 * 4 * 5000


@pytest.mark.gpu
def test_an_in_place_step_reads_as_the_kernels_own_duration(tmp_path):
    rows = measure(tmp_path, ROOT / "examples/in_place/config.yaml", "grid.size=50000000")
    fused = by_variant(rows)["fused"]
    (duration,) = (row["value"] for row in fused["metrics"] if row["metric"] == "duration")
    assert fused["launch_count"] == 1 and fused["time_ms"] == pytest.approx(duration * 1e3, rel=0.02)


@each_device
def test_an_untimed_step_sees_only_the_chosen_inputs(tmp_path, device):
    steps = """
        def packs(b):
            packed = b.T.contiguous()
            return lambda a, b: a @ packed.T
        def wants_more(a, b):
            return lambda *_: a @ b
    """
    write(tmp_path, "steps.py", steps)
    variants = {
        name: {"prepare": f"steps.py:{name}", "sees": "b", "device": device}
        for name in ("packs", "wants_more")
    }
    rows = measure(
        tmp_path, {"workload": "matmul", "grid": dict.fromkeys("mnk", 16), "variants": variants}, QUICK
    )
    verdicts(rows, {"packs": "ok", "wants_more": "crashed: missing 1 required positional argument: 'a'"})
    assert "prepared" in rows[0]["flags"] and rows[0]["prepare_ms"] > 0


@each_device
def test_backward(tmp_path, device):
    kernels = """
        import torch
        def with_backward(scale):
            class Product(torch.autograd.Function):
                @staticmethod
                def forward(context, a, b):
                    context.save_for_backward(a, b)
                    return a @ b
                @staticmethod
                def backward(context, grad):
                    a, b = context.saved_tensors
                    return grad @ b.T, scale and scale * a.T @ grad
            return Product.apply
        right, wrong_b, no_b = with_backward(1), with_backward(1.01), with_backward(None)
        def detached(a, b):
            return a.detach() @ b.detach()
    """
    write(tmp_path, "kernels.py", kernels)
    expected = {
        "right": "ok",
        "wrong_b": "incorrect: the gradient of b: rel_error 0.01",
        "no_b": "incorrect: the gradient of b is missing",
        "detached": "skipped: no backward pass",
    }
    variants = functions("kernels.py", expected, device=device) | {"old": {"kernel": "cpu/naive"}}
    loops = "for (int i = 0; i < m; ++i) for (int j = 0; j < n; ++j) for (int l = 0; l < k; ++l)"
    variants["native"] = {
        "zeroed": True,
        "launch": f"{loops} output0[i * n + j] += a[i * k + l] * b[l * n + j];",
        "backward": f"{loops} {{ float g = grad_output0[i * n + j]; "
        "grad_a[i * k + l] += g * b[l * n + j]; grad_b[l * n + j] += g * a[i * k + l]; }",
    }
    grid = {"m": 8, "n": 16, "k": 32, "direction": ["backward", "both"]}
    rows = measure(tmp_path, {"workload": "matmul", "grid": grid, "variants": variants}, QUICK)
    verdicts(rows, expected | {"old": "skipped: no backward pass", "native": "ok"})
    assert [row["flop_count"] / (2 * 8 * 16 * 32) for row in rows if row["variant"] == "right"] == [2, 3]


def test_a_gradient_may_take_either_side_of_a_kink(tmp_path):
    """Three times a float32 third is 1 in float32, and just over 1 in float64."""
    code = """
        import torch
        AXES = {"size": int}
        def inputs(point, device):
            return torch.randn(point["size"], device=device).index_fill(0, torch.tensor([7]), 1 / 3)
        def reference(point, x):
            return torch.relu(3 * x - 1)
        def right(x):
            return reference(None, x)
        def too_steep(x):
            return right(x) + 0.1 * (right(x) - right(x).detach())
    """
    write(tmp_path, "kink.py", code)
    expected = {"right": "ok", "too_steep": "incorrect: the gradient of x"}
    config = {"workload": "kink.py", "grid": {"size": 100_000, "direction": "both"}}
    config["variants"] = functions("kink.py", expected, device="cpu")
    verdicts(measure(tmp_path, config, QUICK), expected)


def test_a_gradient_may_keep_the_rounding_of_terms_that_cancel(tmp_path):
    """Flash attention takes dO . O from the rounded output. Row 1 of dQ keeps that error even where it is
    itself nearly zero, as here, where the first key draws all of that query's attention. The later rows are
    made as small as those of a long sequence.
    """
    code = """
        import torch
        from attention import AXES, reference
        def inputs(point, device):
            q, k, v = torch.randn(3, 1, point["heads"], point["seq_len"], point["head_dim"])
            q[:, :, 1] = (k[:, :, 0] - k[:, :, 1]) * 0.6
            k[:, :, 6:], v[:, :, 6:] = k[:, :, 6:] / 20, v[:, :, 6:] / 20
            return q.half(), k.half(), v.half()
        def flash(fault):
            class Flash(torch.autograd.Function):
                def forward(context, q, k, v):
                    scores = q.float() @ k.float().mT / 4
                    probs = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf).softmax(-1)
                    out = (probs @ v.float()).half()
                    context.save_for_backward(q, k, v, probs, out)
                    return out
                def backward(context, d_out):
                    q, k, v, probs, out, d_out = (each.float() for each in (*context.saved_tensors, d_out))
                    d_scores = probs * (d_out @ v.mT - (d_out * out).sum(-1, keepdim=True)) / 4
                    d_q = d_scores @ k
                    d_q[0, 0, 1, 3] += fault
                    return d_q.half(), (d_scores.mT @ q).half(), (probs.mT @ d_out).half()
            return Flash.apply
        right, one_wrong_value = flash(0), flash(0.05)
    """
    shutil.copy(ROOT / "kernels/attention/workload.py", tmp_path / "attention.py")
    write(tmp_path, "flash.py", code)
    expected = {"right": "ok", "one_wrong_value": "incorrect: the gradient of q"}
    grid = {
        "heads": 16,
        "seq_len": 512,
        "head_dim": 16,
        "mask": "causal",
        "dtype": "float16",
        "direction": "both",
    }
    config = {"workload": "flash.py", "grid": grid, "variants": functions("flash.py", expected, device="cpu")}
    verdicts(measure(tmp_path, config, QUICK), expected)


@each_device
def test_attention_backward(tmp_path, device):
    variants = {name: {"kernel": f"torch/{name}", "device": device} for name in ("eager", "sdpa")}
    grid = {"seq_len": 100, "head_dim": 32, "heads": 2, "direction": "backward", "mask": ["none", "causal"]}
    rows = measure(tmp_path, {"grid": grid | {"dtype": ["float32", "bfloat16"]}, "variants": variants}, QUICK)
    verdicts(rows, dict.fromkeys(variants, "ok"))
    assert rows[0]["flop_count"] == 10 * 2 * 100 * 100 * 32


@pytest.mark.gpu
@pytest.mark.slow
def test_the_backward_reference_of_long_attention_fits_a_32_gb_card(tmp_path):
    capped = """
        import torch
        torch.cuda.set_per_process_memory_fraction(min(1.0, 30e9 / torch.cuda.mem_get_info()[1]))
        forward = torch.nn.functional.scaled_dot_product_attention
    """
    write(tmp_path, "capped.py", capped)
    grid = {
        "seq_len": [128, 16384],
        "head_dim": 128,
        "heads": 16,
        "dtype": "float16",
        "direction": "backward",
    }
    verdicts(
        measure(tmp_path, {"grid": grid, "variants": functions("capped.py", ["forward"])}, QUICK),
        {"forward": "ok"},
    )


@each_device
def test_a_kernelbench_problem(tmp_path, device):
    solutions = """
        import torch
        class Renamed(torch.nn.Module):
            def __init__(self, features):
                super().__init__()
                self.w = torch.nn.Parameter(torch.zeros(features, features))
                self.b = torch.nn.Parameter(torch.zeros(features))
            def forward(self, x):
                return torch.relu(x @ self.w.T + self.b) + x
        class OnlyForPositives(Renamed):
            def forward(self, x):
                return super().forward(x.abs())
    """
    write(tmp_path, "solutions.py", solutions)
    variants = functions("solutions.py", ["Renamed", "OnlyForPositives"], device=device)
    variants["model"] = {
        "kernel": "reference",
        "device": device,
        "override": {"dtype": ["float32", "bfloat16"]},
    }
    variants["training"] = variants["Renamed"] | {"override": {"direction": "both"}}
    rows = measure(
        tmp_path, {"workload": str(ROOT / "examples/module/problem.py"), "variants": variants}, QUICK
    )
    verdicts(
        rows,
        dict.fromkeys(variants, "ok") | {"OnlyForPositives": "incorrect: is wrong on inputs of both signs"},
    )


@pytest.mark.gpu
@pytest.mark.slow
def test_load_inline_and_triton_autotune(tmp_path):
    pytest.importorskip("triton")
    inline = """
        from torch.utils.cpp_extension import load_inline
        CUDA = '''
        __global__ void twice(const float* x, float* out) { out[blockIdx.x] = 2 * x[blockIdx.x]; }
        torch::Tensor run(torch::Tensor x) {
            auto out = torch::empty_like(x);
            twice<<<x.numel(), 1>>>(x.data_ptr<float>(), out.data_ptr<float>());
            return out;
        }'''
        forward = load_inline("mine", "torch::Tensor run(torch::Tensor x);", CUDA, functions="run").run
    """
    tuned = """
        import torch, triton, triton.language as tl
        @triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 256)], key=["n"])
        @triton.jit
        def twice(x, out, n, BLOCK: tl.constexpr):
            i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + i, 2 * tl.load(x + i, i < n), i < n)
        def forward(x):
            out = torch.empty_like(x)
            twice[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
            return out
    """
    variants = {}
    for name, text in {"inline": inline, "tuned": tuned}.items():
        variants[name] = {"python": f"{write(tmp_path, f'{name}.py', text)}:forward"}
    config = {"workload": str(FIXTURES / "scale.py"), "grid": {"size": 1000}, "variants": variants}
    rows = measure(tmp_path, config, QUICK)
    verdicts(rows, {"inline": "ok", "tuned": "ok"})
    assert rows[0]["autotuned"] is None and re.search(r'"twice": "BLOCK: (128|256)', rows[1]["autotuned"])


SAVED = {"workload": "matmul", "grid": {"m": 2, "n": 4, "k": 3}}


def test_saved_inputs_are_swept_and_frozen(tmp_path):
    def tensors(mark):
        return {"a": torch.full((2, 3), mark), "input1": torch.randn(3, 4)}

    safetensors.torch.save_file(tensors(1.5), tmp_path / "one.safetensors")
    torch.save(tensors(2.5), tmp_path / "two.pt")
    numpy.savez(tmp_path / "three.npz", **tensors(3.5))
    write(tmp_path, "tell.py", "def tell(a, b):\n    raise ValueError(a[0, 0].item())")
    files = ["one.safetensors", "two.pt", "three.npz"]
    variants = {"torch": {"kernel": "torch/matmul"}, **functions("tell.py", ["tell"])}
    run = frozen(tmp_path, SAVED | {"inputs": files, "variants": variants}, QUICK)
    for name in files:
        (tmp_path / name).unlink()
    rows = measure_run(run)
    verdicts(rows, {"torch": "ok", "tell": "crashed"})
    told = {row["inputs"]: row["detail"].split()[1] for row in rows if row["variant"] == "tell"}
    assert told == dict(zip(files, ["1.5", "2.5", "3.5"], strict=True))
    assert len({row["fingerprint"] for row in rows}) == 6


@pytest.mark.parametrize(
    ("held", "said"),
    [
        (None, "no file .*saved.pt"),
        ({"a": torch.ones(2, 3)}, "saved.pt has no tensor 'b'; it has a"),
        (
            {"a": torch.ones(2, 3), "b": torch.ones(4, 3)},
            r"b has shape \[4, 3\] in saved.pt, and needs \[3, 4\]",
        ),
        ({"a": torch.nn.Linear(1, 1)}, "cannot be read as a .pt file of plain tensors"),
    ],
)
def test_bad_saved_inputs_are_refused_at_submit(tmp_path, held, said):
    if held:
        torch.save(held, tmp_path / "saved.pt")
    config = SAVED | {"inputs": "saved.pt", "variants": {"torch": {"kernel": "torch/matmul"}}}
    with pytest.raises(InputError, match=said):
        read_sweep(write(tmp_path, "c.yaml", config))


def test_a_workloads_declared_files_are_frozen(tmp_path):
    workload = """
        from pathlib import Path
        AXES, FILES = {"layer": int}, ["data/*.txt"]
        def inputs(point, device):
            import torch
            return torch.randn(int((Path(__file__).parent / "data" / f"{point['layer']}.txt").read_text()))
        def reference(point, x):
            return 2 * x
    """
    write(tmp_path, "layers.py", workload)
    data = write(tmp_path, "data/3.txt", "10")
    run = frozen(
        tmp_path,
        {"workload": "layers.py", "grid": {"layer": 3}, "variants": {"own": {"kernel": "reference"}}},
    )
    data.unlink()
    assert [(row["status"], row["byte_count"]) for row in measure_run(run)] == [("ok", 80)]
