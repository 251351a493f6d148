# cuda/tensor_core against SDPA's `efficient` back end, the fused one that a V100 has, on one wide
# head: the shapes of sweep.yaml.
name: volta-wide

grid:
  - {seq_len: 1024, head_dim: [128, 256, 512, 1024], dtype: float16}
  - {seq_len: 2048, head_dim: [256, 512, 1024, 2048], dtype: float16}
  - {seq_len: 4096, head_dim: [512, 1024, 2048, 4096], dtype: float16}

variants:
  efficient: {kernel: torch/sdpa, params: {backend: efficient}}
  tensor_core: {kernel: cuda/tensor_core}
baseline: efficient
