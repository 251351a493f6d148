# How large should a shared-memory tile be? A block has tile x tile threads, so under 8 it cannot
# fill a warp, and 32 is the most that CUDA allows.
name: tile-sizes

grid:
  - {batch: 32, seq_len: 128, head_dim: 128}
  - {batch: 64, seq_len: 256, head_dim: 256}

variants:
  naive: {kernel: cuda/naive}
  tiled_thread: {kernel: cuda/tiled_thread, params: {tile: [1, 4, 8, 16, 32]}}
  tiled_block: {kernel: cuda/tiled_block, params: {tile: [1, 4, 8, 16, 32]}}
baseline: naive
