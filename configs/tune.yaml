# Searches the settings of a register-tiled float32 product, and sets the best beside cuBLAS.
name: tune
workload: matmul
grid: {m: 4096, n: 4096, k: 4096}

variants:
  cublas: {kernel: torch/matmul, device: cuda}
  tiled:
    kernel: cuda/register_tiled
    params:
      bm: [32, 64, 128, 256]
      bn: [32, 64, 128, 256]
      bk: [4, 8, 16, 32]
      tm: [4, 8, 16]
      tn: [4, 8, 16]
      lanes_n: [2, 4, 8, 16, 32]
      stages: [1, 2]
    where:
      - tm * tn <= 128 and 32 <= bm * bn / (tm * tn) <= 512            # registers and threads
      - bn % (lanes_n * tn) == 0 and bm % (32 / lanes_n * tm) == 0     # whole warps
      - tm * tn * bk % (4 * max(bm, bn)) == 0                          # every thread loads alike
      - 4 * stages * bk * (bm + 4 + bn) <= 48 * 1024                   # shared memory
    tune: {budget: 100}
baseline: cublas

slurm: {cpus: 8, time: 20}
