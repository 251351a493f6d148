# A first run that needs no GPU and no SLURM: slurmbench run configs/quickstart.yaml
name: quickstart

grid:
  seq_len: [128, 256, 512, 1024]
  head_dim: [32, 64]
  heads: 2

variants:
  naive: {kernel: cpu/naive}
  simd: {kernel: cpu/simd}
  vanilla: {kernel: torch/eager, device: cpu}
  sdpa: {kernel: torch/sdpa, device: cpu}
baseline: naive

measure: {max_time: 0.4}
slurm: {cpus: 2, time: 10, max_jobs: 1}
