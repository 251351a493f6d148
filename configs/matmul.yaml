# A second workload: square matrix products. With no GPU the CUDA variants are skipped.
name: matmul
workload: matmul

grid:
  - {m: 256, n: 256, k: 256}
  - {m: 512, n: 512, k: 512}
  - {m: 1024, n: 1024, k: 1024}
  - {m: 2048, n: 2048, k: 2048}

variants:
  serial: {kernel: cpu/naive, where: m <= 1024}
  naive: {kernel: cuda/naive}
  tiled: {kernel: cuda/tiled, params: {tile: [16, 32]}}
  pytorch: {kernel: torch/matmul}
baseline: pytorch # the one variant that runs at every point on any machine
