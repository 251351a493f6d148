# Where does the time go: allocation, the copies or the kernel? And does unified memory, which
# moves pages when they are touched, beat explicit copies? Read total_ms and its parts.
name: phases

grid:
  - {batch: 8, seq_len: 32, head_dim: 32}
  - {batch: 32, seq_len: 128, head_dim: 128}
  - {batch: 64, seq_len: 256, head_dim: 256}

variants:
  explicit: {kernel: cuda/tiled_block}
  unified: {kernel: cuda/tiled_block, memory: unified}
baseline: explicit

measure: {phases: true}
