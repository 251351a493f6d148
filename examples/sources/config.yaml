name: sources
grid: {seq_len: [128, 512], head_dim: [8, 64]}
variants:
  naive: {kernel: cpu/naive}
  mine:
    sources: attention.cpp
    include: include
    flags: -funroll-loops
    params: {lanes: [1, 16]}
    where: lanes <= head_dim
baseline: naive
