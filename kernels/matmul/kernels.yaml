# The matmul kernels. An entry takes the keys of a variant, and `params` gives the defaults.

cpu/naive: {sources: cpu/naive.cpp, summary: Three serial loops, limits: float32}
cuda/naive: {sources: cuda/naive.cu, summary: A thread for each result}
cuda/tiled:
  sources: cuda/tiled.cu
  params: {tile: 16}
  summary: Shared-memory tiles
  limits: tile up to 32
cuda/register_tiled:
  sources: cuda/register_tiled.cuh
  params: {bm: 128, bn: 128, bk: 16, tm: 8, tn: 8, lanes_n: 8, stages: 2}
  launch: |
    if (strcmp(dtype, "float32")) sb_skip("needs float32, and dtype is %s", dtype);
    register_tiled<bm, bn, bk, tm, tn, lanes_n, stages><<<dim3(cdiv(n, bn), cdiv(m, bm)), bm * bn / (tm * tn)>>>(
        (const float*)a, (const float*)b, (float*)output0, m, n, k);
  summary: Register tiles and prefetching; configs/tune.yaml searches its params
  limits: float32
torch/matmul: {python: "pytorch.py:matmul", library: true, summary: "cuBLAS, or the CPU's BLAS"}
