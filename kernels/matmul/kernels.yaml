# The matmul kernels. An entry takes the keys of a variant, and `params` gives the defaults.

cpu/naive: {sources: cpu/naive.cpp, summary: Three serial loops, limits: float32}
cuda/naive: {sources: cuda/naive.cu, summary: A thread for each result}
cuda/tiled:
  sources: cuda/tiled.cu
  params: {tile: 16}
  summary: Shared-memory tiles
  limits: tile up to 32
torch/matmul: {python: "pytorch.py:matmul", library: true, summary: "cuBLAS, or the CPU's BLAS"}
