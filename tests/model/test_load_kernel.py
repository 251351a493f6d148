"""load_kernel, from a results folder that has been moved away from everything else."""

import shutil

import pytest
import torch
from harness import QUICK, ROOT, write

import slurmbench

SECRET = "hf_a1B2c3D4e5F6g7H8"
WORKLOAD = """
    import torch
    AXES = {"rows": int, "columns": 8, "mode": ["double", "triple"]}
    def inputs(point, device):
        return torch.randn(point["rows"], 2 * point["columns"], device=device), 0.5
    def reference(point, x, shift):
        return x * (2 if point["mode"] == "double" else 3) + shift
"""
SOURCE = """
    void scale(const float* x, float* y, long n, double shift) {
        for (long i = 0; i < n / STEP * STEP; ++i) y[i] = 2 * x[i] + shift;
    }
    void grads(const float* dy, float* dx, long n) { for (long i = 0; i < n; ++i) dx[i] = 2 * dy[i]; }
"""
PYTHON = """
    import torch
    def forward(x, shift, point):
        import helper
        return x * helper.FACTORS[point["mode"]] + shift
    def wrong(x, shift):
        return x
"""


def results_of(folder, config, *settings):
    """The results alone: the jobs and the sources are gone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder / "project")
        results = slurmbench.collect(
            slurmbench.submit(config, settings=[QUICK, *settings], local=True), wait=True
        )
    shutil.copytree(results, folder / "moved")
    shutil.rmtree(folder / "project")
    return folder / "moved"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    files = {"work.py": WORKLOAD, "scale.cpp": SOURCE, "mine.py": PYTHON}
    files |= {
        "helper.py": "FACTORS = {'double': 2, 'triple': 3}",
        "leaky.py": f"{PYTHON}\n    TOKEN = '{SECRET}'",
    }
    files |= {
        "extra/site.yaml": "slurm: {setup: export OTHER=another_secret}",
        "extra/keys.json": '"another_secret"',
    }
    for name, text in files.items():
        write(folder / "project", name, text)
    native = {
        "sources": "scale.cpp",
        "params": {"STEP": [4]},
        "where": "mode == 'double'",
        "launch": "scale(x, output0, 2 * rows * columns, shift);",
        "backward": "grads(grad_output0, grad_x, 2 * rows * columns);",
    }
    variants = {
        "native": native,
        "python": {"python": "mine.py:forward", "files": "extra"},
        "wrong": {"python": "mine.py:wrong"},
        "leaky": {"python": "leaky.py:forward"},
    }
    config = {"workload": "work.py", "grid": {"rows": 16, "mode": ["double", "triple"]}, "variants": variants}
    config["slurm"] = {"setup": [f"export TOKEN={SECRET}", "module load python"]}
    return results_of(folder, write(folder / "project", "config.yaml", config))


def test_a_native_kernel_at_measured_and_other_shapes(run):
    kernel = slurmbench.load_kernel(run, "native")
    for x in (
        torch.randn(16, 16),
        torch.randn(3, 20),
        torch.randn(16, 16).T,
        torch.randn(257)[1:].view(16, 16),
    ):
        for shift in (0.5, -3.0):
            torch.testing.assert_close(kernel(x, shift), 2 * x + shift)
    with pytest.raises(slurmbench.Unsupported, match=r"STEP=4.*output"):  # it leaves the last two values out
        kernel(torch.randn(3, 6), 0.5)
    for x in (torch.randn(16, 16).double(), torch.randn(16, 15), torch.randn(16)):
        with pytest.raises(slurmbench.Unsupported, match="no point with such tensors"):
            kernel(x, 0.5)


def test_autograd_and_compile(run):
    kernel, x = slurmbench.load_kernel(run, "native"), torch.randn(16, 16, requires_grad=True)
    kernel(x, 1.0).square().sum().backward()
    torch.testing.assert_close(x.grad, 4 * (2 * x.detach() + 1))

    def model(x):
        return kernel(x.sin(), 1.0).cos()

    with torch.no_grad():
        found = torch.compile(model, backend="aot_eager", fullgraph=True)(x)
    torch.testing.assert_close(found, (2 * x.sin() + 1).cos())
    assert torch.compile(model, backend="eager")(x).requires_grad


def test_axes_that_the_tensors_do_not_show_must_be_named(run):
    x = torch.randn(16, 16)
    with pytest.raises(slurmbench.InputError, match="mode: "):
        slurmbench.load_kernel(run, "python")(x, 0.5)
    kernel, state = slurmbench.load_kernel(run, "python", point={"mode": "triple"}), torch.get_rng_state()
    for rows in (16, 16, 5):
        torch.testing.assert_close(kernel(x[:rows], 0.5), 3 * x[:rows] + 0.5)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(slurmbench.load_kernel(run, point={"mode": "double"})(x, 0.5), 2 * x + 0.5)


def test_only_an_ok_variant_is_loaded(run):
    with pytest.raises(slurmbench.InputError, match="no `ok` case of wrong"):
        slurmbench.load_kernel(run, "wrong")
    with pytest.raises(slurmbench.InputError, match="no variant 'nativ'"):
        slurmbench.load_kernel(run, "nativ")
    with pytest.raises(slurmbench.InputError, match="not a run of a captured operation"):
        slurmbench.apply(torch.nn.Linear(1, 1), run)


def test_no_secret_enters_the_results(run):
    content = b"".join(file.read_bytes() for file in run.rglob("*") if file.is_file())
    assert SECRET.encode() not in content and b"another_secret" not in content
    with pytest.raises(slurmbench.Unsupported, match=r"slurm.setup: user/leaky.py"):
        slurmbench.load_kernel(run, "leaky", point={"mode": "double"})(torch.randn(16, 16), 0.5)


def test_a_prepared_variant_follows_its_weights(tmp_path):
    shutil.copytree(ROOT / "examples/packed", tmp_path / "project")
    grid = "grid={m: 4, n: 8, k: 8}"
    kernel = slurmbench.load_kernel(
        results_of(tmp_path, "config.yaml", grid, "variants.dots={kernel: reference}"), "linear"
    )
    a, b = torch.randn(4, 8), torch.randn(8, 8)
    for _ in range(2):
        torch.testing.assert_close(kernel(a, b), a @ b)
        b.mul_(-2)


def test_sizes_are_fitted_and_a_window_is_kept(tmp_path):
    grid = {"seq_len": [32, 64], "head_dim": 16, "heads": 2, "mask": "local", "window": 4}
    config = write(
        tmp_path / "project", "c.yaml", {"grid": grid, "variants": {"own": {"kernel": "cpu/flash"}}}
    )
    kernel = slurmbench.load_kernel(results_of(tmp_path, config))
    q, k, v = torch.randn(3, 4, 40, 8), torch.randn(3, 2, 40, 8), torch.randn(3, 2, 40, 8)
    near = (torch.arange(40)[:, None] - torch.arange(40)).abs() < 4
    k_each, v_each = (each.repeat_interleave(2, 1) for each in (k, v))
    right = torch.nn.functional.scaled_dot_product_attention(q, k_each, v_each, near)
    torch.testing.assert_close(kernel(q, k_each, v_each), right, rtol=1e-4, atol=1e-5)
    with pytest.raises(slurmbench.Unsupported, match="needs kv_heads to equal heads"):
        kernel(q, k, v)
    with pytest.raises(slurmbench.Unsupported, match="no backward pass"):
        kernel(q.requires_grad_(), k_each, v_each)


def test_strides_tell_the_layout_and_the_scale_must_be_named(tmp_path):
    grid = {"seq_len": 16, "head_dim": 16, "heads": 2, "layout": ["bhsd", "bshd"], "scale": [None, 0.5]}
    variants = {"own": {"kernel": "torch/sdpa", "device": "cpu"}}
    run = results_of(tmp_path, write(tmp_path / "project", "c.yaml", {"grid": grid, "variants": variants}))
    packed = torch.randn(1, 24, 6, 16).transpose(1, 2).chunk(3, 1)
    with pytest.raises(slurmbench.InputError, match="values of scale"):
        slurmbench.load_kernel(run)(*packed)
    for scale in (None, 0.5):
        right = torch.nn.functional.scaled_dot_product_attention(*packed, scale=scale)
        torch.testing.assert_close(slurmbench.load_kernel(run, point={"scale": scale})(*packed), right)


@pytest.mark.gpu
def test_a_cuda_kernel_on_a_side_stream_and_in_a_graph(tmp_path):
    """Its launch line names no stream."""
    shutil.copytree(ROOT / "examples/backward", tmp_path / "project")
    settings = "grid={size: 4096, direction: both}", "measure.sanitize=false"
    kernel = slurmbench.load_kernel(results_of(tmp_path, "config.yaml", *settings), "fused")
    gate, up = (torch.randn(5000, device="cuda", requires_grad=True) for _ in range(2))

    def right():
        return torch.nn.functional.silu(gate) * up

    for mine, theirs in zip(
        *(torch.autograd.grad(y.sum(), (gate, up)) for y in (kernel(gate, up), right())), strict=True
    ):
        torch.testing.assert_close(mine, theirs)
    with torch.no_grad():
        kernel(gate, up)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**7)
            gate.mul_(2)
            torch.testing.assert_close(kernel(gate, up), right())
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            found = kernel(gate, up)
        gate.add_(1)
        graph.replay()
        torch.testing.assert_close(found, right())
