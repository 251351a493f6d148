# What does each CPU rung buy, in time and in peak memory? Which tile is best, and what do threads add?
# Variants that name no `threads` use all the job's cores. Needs no GPU.
name: cpu-ladder

grid: {heads: 4, seq_len: 1024, head_dim: 32}

variants:
  naive: {kernel: cpu/naive}
  openmp: {kernel: cpu/openmp}
  blocked: {kernel: cpu/blocked, params: {tile: [16, 32, 64, 128, 256]}}
  fused: {kernel: cpu/fused}
  flash: {kernel: cpu/flash, params: {block_rows: [16, 64, 256], block_cols: [16, 64, 256]}}
  simd: {kernel: cpu/simd}
  blocked_serial: {kernel: cpu/blocked, params: {threads: 1}}
  fused_serial: {kernel: cpu/fused, params: {threads: 1}}
  flash_serial: {kernel: cpu/flash, params: {threads: 1}}
  simd_serial: {kernel: cpu/simd, params: {threads: 1}}
  sdpa: {kernel: torch/sdpa, device: cpu}
baseline: naive
