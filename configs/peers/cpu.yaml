# cpu/simd against PyTorch on the same threads: all the cores that the job is given.
name: peers-cpu

grid:
  - {heads: 4, seq_len: 1024, head_dim: 32}
  - {heads: 8, seq_len: 2048, head_dim: 64}
  - {heads: 4, seq_len: 4096, head_dim: 128}
  - {batch: 32, seq_len: 128, head_dim: 128}
  - {batch: 64, seq_len: 256, head_dim: 256}
  # These fill no vector or block.
  - {batch: 8, heads: 12, seq_len: 197, head_dim: 64}
  - {heads: 16, seq_len: 577, head_dim: [40, 80], mask: [none, causal]}
  - {heads: 3, seq_len: 1500, head_dim: 100, mask: [none, causal]}
  - {batch: 16, heads: 8, seq_len: 77, head_dim: 72, mask: [none, causal]}

variants:
  sdpa: {kernel: torch/sdpa, device: cpu}
  eager: {kernel: torch/eager, device: cpu}
  simd: {kernel: cpu/simd}
baseline: sdpa

measure: {max_time: 0.5}
