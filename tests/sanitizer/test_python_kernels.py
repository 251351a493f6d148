"""Python variants that launch kernels of their own go to the sanitizer by default."""

import pytest
from harness import FIXTURES, functions, read_sweep, verdicts, write

import slurmbench
from slurmbench._kinds.own_kernels import own_kernels
from slurmbench._model.settings import Measure

SCALE = {"workload": str(FIXTURES / "scale.py")}
OWN = ["twice_kernel", "_Z7in_cudaIfEvPT_4Pair", "_ZL6hiddenPf", "_ZN4mine12_GLOBAL__N_16nestedEPf"]
OF_LIBRARIES = [
    "_ZN2at6native13reduce_kernelILi512ELi1EEEvT1_",
    "_ZN8internal5gemvx6kernelIiffEENSt9enable_ifIbvE4typeET11_",
    "nvjet_tst_128x64_64x8_2x1_v_bz_NNT",
    "triton_poi_fused_mul_0",
]


def test_a_launched_kernel_is_the_variants_own_if_its_files_name_it(tmp_path):
    write(tmp_path, "helper.py", 'CUDA = "in_cuda hidden namespace mine { nested } reduce_kernel kernel"\n')
    write(tmp_path, "k.py", "import helper\ndef twice_kernel(): ...\ndef twice(x): return 2 * x\n")
    config = SCALE | {"grid": {"size": 4}, "variants": functions("k.py", ["twice"])}
    (variant,) = read_sweep(write(tmp_path, "config.yaml", config)).plan.variants.values()
    assert own_kernels(variant, OWN + OF_LIBRARIES + OWN, Measure()) == sorted(OWN)
    assert own_kernels(variant, OWN, Measure(sanitize=False)) == []
    built_in = variant.model_copy(update={"kernel": "torch/twice"})
    assert own_kernels(built_in, OWN, Measure()) == []
    assert own_kernels(built_in, OWN, Measure(sanitize=True)) == sorted(OWN)


def rows_of(tmp_path, monkeypatch, source, names, size):
    write(tmp_path, "k.py", source)
    config = SCALE | {"grid": {"size": size}, "variants": functions("k.py", names, device="cuda")}
    config |= {"measure": {"max_time": 0.01}, "profile": {"tool": "none"}}
    monkeypatch.chdir(tmp_path)
    slurmbench.collect(slurmbench.submit(write(tmp_path, "c.yaml", config), local=True), wait=True)
    rows = slurmbench.load().fillna({"detail": ""}).assign(point=None).to_dict("records")
    assert not any("unsanitized" in row["flags"] for row in rows), [row["detail"] for row in rows]
    return rows


@pytest.mark.gpu
@pytest.mark.slow
def test_a_stray_read_in_triton(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    source = """\
        import torch, triton, triton.language as tl
        @triton.autotune([triton.Config({"BLOCK": each}) for each in (128, 256)], key=["n"])
        @triton.jit
        def twice(x, y, n, REACH: tl.constexpr, BLOCK: tl.constexpr):
            i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(y + i, 2 * tl.load(x + i, i < n + REACH), i < n)
        @triton.jit
        def staged(x, y, n):  # its masked loads become asynchronous copies that fill with zeros
            for start in tl.range(0, n, 512, num_stages=3):
                i = start + tl.arange(0, 512)
                tl.store(y + i, 2 * tl.load(x + i, i < n, other=0), i < n)
        def clean(x, reach=0):
            y = torch.empty_like(x)
            twice[lambda given: (triton.cdiv(len(x), given["BLOCK"]),)](x, y, len(x), reach)
            return y
        def pipelined(x):
            y = torch.empty_like(x)
            assert "cp.async" in staged[(1,)](x, y, len(x)).asm["ptx"] or BEFORE_AMPERE
            return y
        def stray(x):
            return clean(x, 1)
        def in_torch(x):
            return 2 * x
        BEFORE_AMPERE = torch.cuda.get_device_capability() < (8, 0)
    """
    expected = dict.fromkeys(["clean", "pipelined", "in_torch"], "ok")
    expected["stray"] = "incorrect: memcheck, at size=2000: Invalid __global__ read .*k.py:6"
    verdicts(rows_of(tmp_path, monkeypatch, source, expected, [4000, 2000]), expected)


@pytest.mark.gpu
@pytest.mark.slow
def test_a_stray_write_and_a_race_in_cupy(tmp_path, monkeypatch):
    pytest.importorskip("cupy")
    source = '''\
        import cupy
        twice = cupy.RawKernel("""extern "C" __global__ void twice(const float* x, float* y, int n, int m) {
            const int i = blockIdx.x * 128 + threadIdx.x;
            if (i < m) y[i] = i < n ? 2 * x[i] : 0;
        }""", "twice")
        swap = cupy.RawKernel("""extern "C" __global__ void swap(const float* x, float* y, int barrier) {
            __shared__ float tile[64];
            const int i = blockIdx.x * 64 + threadIdx.x;
            ((volatile float*)tile)[threadIdx.x] = x[i];
            if (barrier) __syncthreads(); else __nanosleep(20000);
            y[i ^ 32] = 2 * ((volatile float*)tile)[threadIdx.x ^ 32];
        }""", "swap")
        def synchronised(x, barrier=1):
            x = cupy.from_dlpack(x)
            y = cupy.empty_like(x)
            swap((x.size // 64,), (64,), (x, y, cupy.int32(barrier)))
            return y
        def race(x):
            return synchronised(x, 0)
        def stray(x):
            x = cupy.from_dlpack(x)
            y = cupy.empty_like(x)
            twice((x.size // 128 + 1,), (128,), (x, y, cupy.int32(x.size), cupy.int32(x.size + 1)))
            return y
    '''
    expected = {
        "synchronised": "ok",
        "race": "incorrect: racecheck, at size=960: a race between .*swap",
        "stray": "incorrect: memcheck, at size=960: Invalid __global__ write",
    }
    verdicts(rows_of(tmp_path, monkeypatch, source, expected, 960), expected)
