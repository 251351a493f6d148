# cuda/hopper and cuda/tensor_core against PyTorch, on one wide head: the shapes of sweep.yaml.
name: peers-wide

grid:
  - {seq_len: 1024, head_dim: [128, 256, 512, 1024], dtype: float16}
  - {seq_len: 2048, head_dim: [256, 512, 1024, 2048], dtype: float16}
  - {seq_len: 4096, head_dim: [512, 1024, 2048, 4096], dtype: float16}

variants:
  eager: {kernel: torch/eager}
  cudnn: {kernel: torch/sdpa, params: {backend: cudnn}, where: head_dim <= 256}
  flash: {kernel: torch/sdpa, params: {backend: flash}, where: head_dim <= 256}
  efficient: {kernel: torch/sdpa, params: {backend: efficient}}  # the fused back end that a V100 has
  hopper: {kernel: cuda/hopper}
  tensor_core: {kernel: cuda/tensor_core, flags: [-DMAX_SHORTCUT=softmax]}  # a V100's path, as in volta.yaml
baseline: eager

measure: {max_time: 0.15}
