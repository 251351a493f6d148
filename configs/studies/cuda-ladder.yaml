# What does each CUDA rung buy, and how far is the top from PyTorch?
# The flash rungs are skipped where their tiles outgrow the GPU's shared memory.
name: cuda-ladder

grid:
  - {batch: 1, seq_len: 8, head_dim: 8}
  - {batch: 8, seq_len: 32, head_dim: 32}
  - {batch: 16, seq_len: 64, head_dim: 64}
  - {batch: 32, seq_len: 128, head_dim: 128}
  - {batch: 64, seq_len: 256, head_dim: 256}
  - {batch: 128, seq_len: 512, head_dim: 512}

variants:
  naive: {kernel: cuda/naive}
  transposed: {kernel: cuda/transposed}
  tiled_thread: {kernel: cuda/tiled_thread}
  tiled_block: {kernel: cuda/tiled_block}
  flash: {kernel: cuda/flash}
  flash_2d: {kernel: cuda/flash_2d}
  flash_multi: {kernel: cuda/flash_multi} # cuda/flash again, unless slurm.gres asks for more GPUs
  fused: {kernel: cuda/fused}
  eager: {kernel: torch/eager}
  tensor_core: {kernel: cuda/tensor_core, override: {dtype: float16}}
  hopper: {kernel: cuda/hopper, override: {dtype: float16}}
  sdpa_half: {kernel: torch/sdpa, override: {dtype: float16}}
baseline: naive
