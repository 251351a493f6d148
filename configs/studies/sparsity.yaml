# What does a mask save, and what does it cost? rel_error says whether a kernel got its own mask
# right, and approx_error how far that is from dense attention. Random inputs spread attention over
# all the keys, the worst case for a mask.
# Local time grows with seq_len and dense time with its square, so local overtakes the tensor cores.
name: sparsity

grid: {seq_len: [2048, 8192, 32768], head_dim: 128, dtype: float16}

variants:
  dense: {kernel: cuda/fused}
  tensor_core: {kernel: cuda/tensor_core}
  causal: {kernel: cuda/block_sparse, override: {mask: causal}}
  local: {kernel: cuda/block_sparse, override: {mask: local, window: [32, 128, 512, 2048]}}
baseline: dense
