# When does a 2D grid beat a 1D one? One head gives cuda/flash a block for every 32 queries, too few
# to fill the GPU until the sequence is long; cuda/flash_2d splits the keys as well.
name: grids

grid:
  - {seq_len: 1024, head_dim: [16, 32, 64, 128, 256]}
  - {seq_len: [256, 1024, 4096, 16384], head_dim: 64}

variants:
  naive: {kernel: cuda/naive}
  flash_1d: {kernel: cuda/flash}
  flash_2d: {kernel: cuda/flash_2d}
baseline: naive
