import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sanitized
import torch
from catalog import CUDA, FOR_VOLTA, VOLTA, build_all_here, find
from exercise import MASKS, attention, check, points, problem, subject
from harness import measure

from slurmbench._host.cpu import granted_cores
from slurmbench._host.gpu import visible_arch
from slurmbench._host.toolchain import find_cuda_tool
from slurmbench._model.errors import Unsupported

pytestmark = pytest.mark.gpu

ATTENTION = [each for each in CUDA if each.workload == "attention"]
TAKERS = {
    "kv_heads": ("cuda/decode", "cuda/hopper", "cuda/tensor_core"),
    "q_len": ("cuda/decode", "cuda/hopper"),
}
ODD_SETTINGS = [
    find("cuda/tiled_thread").changed({"tile": 1}),
    find("cuda/tiled_block").changed({"tile": 7}),
    find("cuda/tiled_block").changed({"tile": 32}),
    find("cuda/tiled", "matmul").changed({"tile": 7}),
    find("cuda/flash").changed({"block_rows": 128, "block_cols": 15, "pad": 0}),
    find("cuda/flash_2d").changed({"block_rows": 5, "block_cols": 3, "pad": 2}),
    # Naming one GPU several times takes the same copies, streams and events as several GPUs would.
    find("cuda/flash_multi").changed(devices=[0, 0]),
    find("cuda/flash_multi").changed(devices=[0] * 5),
]


def flash_fits(params, head_dim):
    rows, cols, pad = params["block_rows"], params["block_cols"], params["pad"]
    floats = (2 * rows + cols) * (head_dim + pad) + rows * (cols + pad + 3)
    return 4 * floats <= torch.cuda.get_device_properties(0).shared_memory_per_block_optin


def limits(kernel, arch=None):
    """Says of a point whether the kernel's declared limits rule it out."""

    def declines(point):
        if kernel.variant.tensor_cores and point["dtype"] == "float32":
            return True
        if kernel.variant.tensor_cores and point["dtype"] == "bfloat16" and (arch or visible_arch()) < 80:
            return True
        if kernel.name == "cuda/tensor_core":
            return point["mask"] == "local"
        if kernel.name == "cuda/decode" or kernel.workload == "ragged_attention":
            return point["head_dim"] > 256
        if kernel.name.startswith("cuda/flash"):
            return not flash_fits(kernel.all_params, point["head_dim"])
        return kernel.name == "cuda/block_sparse" and point["mask"] == "none"

    return declines


@pytest.mark.parametrize("kernel", CUDA + ODD_SETTINGS, ids=str)
def test_right_or_rightly_skipped_at_ragged_sizes(kernel):
    check(kernel, kernel.build_here(), points(kernel.workload), limits(kernel))


@pytest.mark.parametrize("kernel", ATTENTION, ids=str)
def test_a_wide_head_and_more_heads_than_a_grids_y_holds(kernel):
    shapes = [(1, 1, 130, 4096), (35_000, 2, 3, 8)]
    check(
        kernel,
        kernel.build_here(),
        points("attention", shapes, ["float32", "float16"], MASKS[:2]),
        limits(kernel),
    )


@pytest.mark.parametrize(
    ("kernel", "axis"),
    [(each, axis) for axis, takers in TAKERS.items() for each in ATTENTION if each.name not in takers],
    ids=str,
)
def test_grouped_heads_and_short_queries_are_skipped(kernel, axis):
    point = attention((1, 2, 8, 8), "float16", "causal") | {axis: 1}
    with pytest.raises(Unsupported, match=f"needs {axis} to equal"):
        subject(kernel, kernel.build_here(), problem(kernel, point))


@pytest.mark.parametrize("name", ["cuda/fused", "cuda/block_sparse"])
def test_the_fused_rung_on_each_of_its_paths(name, forget_problems):
    """Each of its three tiles, with the keys split and whole, and a head that is wider than the widest."""
    shapes = [(1, heads, 700, d) for heads in (1, 70) for d in (64, 100, 256)] + [
        (1, 2, 1100, 520),
        (40, 1, 600, 516),
    ]
    posed = points("attention", shapes, ["float32"], (*MASKS[:2], ("local", 128)))
    posed += points("attention", shapes[2:4] + shapes[-1:], ["float16"], MASKS[1:2])
    check(find(name), find(name).build_here(), posed, limits(find(name)))


@pytest.mark.parametrize("kernel", FOR_VOLTA, ids=str)
def test_right_as_volta_ptx_from_cuda_12(kernel, as_volta_ptx):
    several = kernel.changed(devices=[0, 0]) if kernel.name == "cuda/flash_multi" else kernel
    check(several, as_volta_ptx(kernel), points(kernel.workload), limits(kernel, VOLTA))


@pytest.mark.parametrize(
    ("kernel", "shape", "reason"),
    [
        (
            find("cuda/tiled_block").changed({"tile": 128}),
            (1, 1, 8, 8),
            "tile 128 needs 16384 threads.* 1024",
        ),
        (find("cuda/tiled_thread").changed({"tile": 1}), (1, 1, 46_341, 1), "needs 2147488281 blocks"),
        (find("cuda/flash"), (1, 1, 8, 4096), r"head_dim 4096 need 1313600 bytes of shared memory.* has \d+"),
    ],
    ids=["threads", "blocks", "shared-memory"],
)
def test_a_skip_gives_the_figures(kernel, shape, reason):
    with pytest.raises(Unsupported, match=reason):
        subject(kernel, kernel.build_here(), problem(kernel, attention(shape)))


@pytest.mark.parametrize("name", ["cuda/naive", "cuda/tiled_block"])
def test_scores_beyond_32_bit_indices(name):
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB of free GPU memory")
    check(find(name), find(name).build_here(), [attention((1, 1, 66_000, 2), mask="local", window=37)])
    torch.cuda.empty_cache()


def test_flash_multi_and_unified_memory_through_the_worker(tmp_path):
    config = """
        grid: {heads: 3, seq_len: 1000, head_dim: 33}
        variants:
          twice: {kernel: cuda/flash_multi, devices: [0, 0]}
          unified: {kernel: cuda/flash_multi, devices: [0, 0], memory: unified}
        measure: {max_time: 0.05, phases: true}
    """
    rows = measure(tmp_path, config)
    assert [(row["status"], row["detail"]) for row in rows] == [("ok", None)] * 2
    assert all(row["launch_count"] >= 2 and row["total_ms"] > row["kernel_ms"] for row in rows)


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_clean_under_compute_sanitizer(tool):
    sanitizer = find_cuda_tool("compute-sanitizer") or pytest.skip("needs compute-sanitizer")
    kernels = sanitized.kernels(visible_arch())
    build_all_here(kernels)  # now, so that no compiler runs under the sanitizer
    command = [sanitizer, "--tool", tool, "--error-exitcode", "1", sys.executable, sanitized.__file__]
    # With torch's cache off each tensor is an allocation of its own, whose bounds the tool knows.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    names = [str(kernel) for kernel in kernels]
    lanes = min(len(names), max(1, granted_cores() // 2))  # racecheck's time goes on the host

    def check_lane(lane):
        mine = names[lane::lanes]
        done = subprocess.run([*command, *mine], env=environment, capture_output=True, text=True)
        said = done.stdout[-6000:] + done.stderr[-2000:]
        assert done.returncode == 0, said
        assert re.search(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards", done.stdout), said
        assert set(re.findall(r"(?m)^ran (\S+)", done.stdout)) == set(mine)

    with ThreadPoolExecutor(lanes) as pool:
        list(pool.map(check_lane, range(lanes)))
