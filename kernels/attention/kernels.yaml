# The attention kernels, in ladder order. An entry takes the keys of a variant, and `params`
# gives the defaults. `limits` is what `slurmbench kernels` shows; the kernel itself enforces them.

cpu/naive: {sources: cpu/naive.cpp, summary: "Three serial loops", limits: float32}
cpu/openmp: {sources: cpu/openmp.cpp, summary: "The naive loops, threaded", limits: float32}
cpu/blocked:
  sources: cpu/blocked.cpp
  params: {tile: 64}
  summary: Blocked products, unfused softmax
  limits: float32
cpu/fused: {sources: cpu/fused.cpp, summary: "A row at a time, O(N) scratch", limits: float32}
cpu/flash:
  sources: cpu/flash.cpp
  params: {block_rows: 64, block_cols: 64}
  summary: Online softmax over blocks
  limits: float32
cpu/simd: {sources: cpu/simd.cpp, summary: "Register-blocked, vectorised flash attention", limits: float32}

cuda/naive: {sources: cuda/naive.cu, summary: "Scores, softmax and output as three launches"}
cuda/transposed: {sources: cuda/transposed.cu, summary: "K transposed first, for coalesced loads"}
cuda/tiled_thread:
  sources: cuda/tiled_thread.cu
  params: {tile: 16}
  summary: Shared-memory tiles, softmax reduced by one thread
  limits: tile up to 32
cuda/tiled_block:
  sources: cuda/tiled_block.cu
  params: {tile: 16}
  summary: Shared-memory tiles, softmax reduced by the block
  limits: tile up to 32
cuda/flash:
  sources: cuda/flash.cu
  params: {block_rows: 32, block_cols: 16, pad: 1}
  summary: 1D grid, each block loops over K and V
  limits: tiles must fit in shared memory
cuda/flash_2d:
  sources: cuda/flash_2d.cu
  params: {block_rows: 32, block_cols: 16, pad: 1}
  summary: 2D grid over Q and KV tiles, then a merge
  limits: tiles must fit in shared memory
cuda/flash_multi:
  sources: cuda/flash_multi.cu
  params: {block_rows: 32, block_cols: 16, pad: 1}
  summary: cuda/flash split over the job's GPUs
  limits: tiles must fit in shared memory
cuda/fused: {sources: cuda/fused.cu, summary: "No N x N matrix, 8 x 8 results a thread"}
cuda/block_sparse: {sources: cuda/block_sparse.cu, summary: Skips masked blocks, limits: "causal and local masks"}
cuda/tensor_core:
  sources: cuda/tensor_core.cu
  strides: all
  min_arch: 70
  tensor_cores: true
  summary: WMMA, the tuned path for V100 and later
  limits: float16, and bfloat16 from sm_80; none and causal masks; backward up to head_dim 128
cuda/decode:
  sources: cuda/decode.cu
  strides: all
  min_arch: 70
  tensor_cores: true
  summary: A few queries against a long cache, with grouped heads and split keys
  limits: float16, and bfloat16 from sm_80; head_dim up to 256
cuda/hopper:
  sources: cuda/hopper.cu
  arch: 90a
  strides: all
  tensor_cores: true
  summary: wgmma and TMA, with producer and consumer warpgroups
  limits: float16 and bfloat16; backward up to head_dim 256

torch/eager: {prepare: "pytorch.py:eager", library: true, summary: Two products around a softmax}
torch/sdpa:
  prepare: pytorch.py:sdpa
  params: {backend: auto}
  library: true
  summary: scaled_dot_product_attention
  limits: backend is auto, math, efficient, flash or cudnn
torch/flex: {prepare: "pytorch.py:flex", library: true, summary: Compiled FlexAttention, limits: "GPU; torch 2.5 or later"}
