"""`launch`: a kernel's file as it is."""

import os

import pytest
from harness import FIXTURES, QUICK, ROOT, by_variant, cli, measure, read_sweep, verdicts, write

import slurmbench
from slurmbench import InputError

SCALE = {"workload": str(FIXTURES / "scale.py"), "grid": {"size": 1000}}
LOOPS = """
    #include <cstdio>
    #define UNROLL 2
    const int STEP = 1;
    template <const int BM, class T> void scale(const T* x, T* out, int n) {
        for (int i = 0; i < n; ++i) out[i] = BM * x[i];
    }
    void by_macro(const float* x, float* out, int n) {
        for (int i = 0; i < n; i += STEP) out[i] = UNROLL * x[i];
    }
    void add(const float* x, float* out, int n) { for (int i = 0; i < n; ++i) out[i] += x[i]; }
    void not_linked();
    int main() { not_linked(); }
"""
KERNELS = """
    #include <cstdio>
    template <const int BM> __global__ void scale(const float* x, float* out, int n) {
        const int i = blockIdx.x * BM + threadIdx.x;
        if (i < n) out[i] = 2 * x[i];
    }
    __global__ void add(const float* x, float* out) { atomicAdd(out + blockIdx.x, x[blockIdx.x]); }
    __global__ void hungry(const float* x, float* out) {
        float kept[160];
        _Pragma("unroll") for (int i = 0; i < 160; ++i) kept[i] = ((volatile const float*)x)[i];
        _Pragma("unroll") for (int i = 0; i < 160; ++i) ((volatile float*)out)[i] = kept[159 - i];
    }
    int main() { printf("its own"); }
"""


def test_on_the_cpu(tmp_path):
    write(tmp_path, "loops.h", LOOPS)
    twice = "add(x, output0, size); add(input0, output0, size);"
    through_scratch = "scale<1>(x, (float*)scratch, size); scale<2>((float*)scratch, output0, size);"
    variants = {
        "template": {"params": {"BM": 2}, "launch": "scale<BM>(x, output0, size);"},
        "template_3": {"params": {"bm": 3}, "launch": "scale<bm>(x, output0, size);"},
        "macro": {"params": {"unroll": 2}, "launch": "by_macro(x, output0, size)"},
        "macro_3": {"params": {"unroll": 3}, "launch": "by_macro(x, output0, size)"},
        "constant_2": {"params": {"step": 2}, "launch": "by_macro(x, output0, size)"},
        "accumulates": {"launch": twice},
        "zeroed": {"launch": twice, "zeroed": True},
        "scratch": {"launch": through_scratch, "scratch": "4 * size"},
        "short_scratch": {"launch": through_scratch, "scratch": "4 * size - 8"},
    }
    rows = measure(
        tmp_path, SCALE | {"variants": {k: v | {"sources": "loops.h"} for k, v in variants.items()}}, QUICK
    )
    wrong = {
        **dict.fromkeys(["template_3", "macro_3"], "incorrect: rel_error 0.5"),
        "constant_2": "incorrect: 500 of 1,000 values of the output were never written",
        "accumulates": "incorrect: ask for those with `zeroed: true`",
        "short_scratch": "incorrect: wrote past the end of the workspace",
    }
    verdicts(rows, dict.fromkeys(variants, "ok") | wrong)
    assert by_variant(rows)["scratch"]["peak_memory_bytes"] == 8000


def test_strided_inputs_go_only_to_a_kernel_that_takes_them(tmp_path):
    loop = """for (int i = 0; i < 48; ++i) for (int j = 0; j < 64; ++j)
        output0[i * 64 + j] = 2 * x[i * x_strides[0] + j * x_strides[1]];"""
    variants = {"silent": {"launch": loop}, "willing": {"launch": loop, "strides": True}}
    config = {"workload": str(FIXTURES / "assorted.py"), "grid": {"op": "transposed"}, "variants": variants}
    verdicts(measure(tmp_path, config, QUICK), {"silent": r"skipped: strides \[1, 48\]", "willing": "ok"})


def test_a_compile_error_points_at_the_configs_line(tmp_path):
    config = """\
        workload: matmul
        grid: {m: 2, n: 2, k: 2}
        variants:
          mine:
            launch: |
              int fine = m;
              missing(a, b);
    """
    write(tmp_path, "c.yaml", config)
    done = cli(tmp_path, "build", "c.yaml")
    assert done.returncode == 1 and "c.yaml:7: error: 'missing' was not declared" in done.stdout


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"params": {"tyle": 8}}, "neither the sources nor `launch` use tyle"),
        ({"setup": "pack();"}, "`setup` and `sees` go together"),
        ({"setup": "pack();", "sees": "b"}, "needs `scratch`"),
        ({"setup": "pack();", "sees": "w", "scratch": 8}, "'w' is not an input of matmul"),
        (
            {"setup": "pack();", "sees": ["a", "b"], "scratch": 8},
            "all the work could be done outside the timing",
        ),
        ({"python": "x.py:f"}, "has both launch and python"),
    ],
)
def test_bad_keys_are_refused_at_submit(tmp_path, keys, said):
    config = {
        "workload": "matmul",
        "grid": dict.fromkeys("mnk", 2),
        "variants": {"v": {"launch": "f();", **keys}},
    }
    with pytest.raises(InputError, match=said):
        read_sweep(write(tmp_path, "c.yaml", config))


@pytest.mark.slow
def test_builds_for_a_v100(tmp_path):
    home = os.environ.get("CUDA12_HOME") or pytest.skip("needs CUDA 12 in $CUDA12_HOME")
    done = cli(
        tmp_path, "build", ROOT / "examples/backward/config.yaml", env=os.environ | {"CUDA_HOME": home}
    )
    assert done.stdout.startswith("fused: built for sm_") or done.stdout.startswith("fused: cached for sm_")


@pytest.mark.gpu
def test_on_the_gpu(tmp_path):
    write(tmp_path, "kernels.cuh", KERNELS)
    variants = {
        "template": {
            "params": {"BM": [64, 128]},
            "launch": "scale<BM><<<cdiv(size, BM), BM, 0, stream>>>(x, output0, size);",
        },
        "atomics": {
            "zeroed": True,
            "launch": "for (int i = 0; i < 2; ++i) add<<<size, 1>>>(x, output0);",
        },
        "threads": {"launch": "scale<2048><<<1, 2048>>>(x, output0, size);"},
        "shared": {"launch": "scale<64><<<16, 64, 1 << 20>>>(x, output0, size);"},
        "registers": {"launch": "hungry<<<1, 1024>>>(x, output0);"},
    }
    config = SCALE | {"variants": {k: v | {"sources": "kernels.cuh"} for k, v in variants.items()}}
    refused = {
        name: f"crashed: the GPU refused a launch: .*{name}" for name in ("threads", "shared", "registers")
    }
    verdicts(measure(tmp_path, config, QUICK), {"template": "ok", "atomics": "ok"} | refused)


@pytest.mark.gpu
@pytest.mark.slow
def test_the_sanitizer_names_the_lines_of_a_race_and_of_a_stray_read(tmp_path, monkeypatch):
    source = """\
        template <int BARRIER, int REACH> __global__ void swap(const float* x, float* out, int n) {
            __shared__ float tile[64];
            const int i = blockIdx.x * 64 + threadIdx.x;
            tile[threadIdx.x] = x[i];
            if (BARRIER) __syncthreads(); else __nanosleep(20000);
            out[i ^ 32] = 2 * tile[threadIdx.x ^ 32];
            if (i == n - 1 && x[i + REACH] == 1e30f) out[0] = 0;
        }
    """
    write(tmp_path, "swap.cu", source)
    variants = {
        name: {"sources": "swap.cu", "launch": f"swap<{arguments}><<<size / 64, 64>>>(x, output0, size);"}
        for name, arguments in {"clean": "1, 0", "race": "0, 0", "stray": "1, 8"}.items()
    }
    config = SCALE | {"grid": {"size": [1024, 128]}, "variants": variants, "measure": {"sanitize": True}}
    monkeypatch.chdir(tmp_path)
    slurmbench.collect(slurmbench.submit(write(tmp_path, "c.yaml", config), local=True), wait=True)
    rows = slurmbench.load().fillna({"detail": ""}).assign(point=None).to_dict("records")
    expected = {
        "clean": "ok",
        "race": "incorrect: racecheck, at size=128: a race between .*swap.cu:[46].*swap.cu:[46]",
        "stray": "incorrect: memcheck, at size=128: Invalid __global__ read .*swap.cu:7",
    }
    verdicts(rows, expected)
    assert not any("unsanitized" in row["flags"] for row in rows)
