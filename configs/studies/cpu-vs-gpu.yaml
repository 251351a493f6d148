# From what size is the GPU worth the trip? The same naive algorithm, serial, threaded and in CUDA.
# Read total_ms, which counts allocation and the copies: they decide the small sizes.
name: cpu-vs-gpu

grid:
  - {batch: 1, seq_len: 8, head_dim: 8}
  - {batch: 8, seq_len: 32, head_dim: 32}
  - {batch: 16, seq_len: 64, head_dim: 64}
  - {batch: 32, seq_len: 128, head_dim: 128}
  - {batch: 64, seq_len: 256, head_dim: 256}
  - {batch: 128, seq_len: 512, head_dim: 512}

variants:
  serial: {kernel: cpu/naive}
  openmp: {kernel: cpu/openmp}
  cuda: {kernel: cuda/naive}
baseline: serial

measure: {phases: true}
