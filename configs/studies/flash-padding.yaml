# What do bank conflicts cost cuda/flash? A block of 15 keys gives the scores an odd stride, and
# `pad: 1` gives Q one. Together they make the scores' stride 16 again.
# The counters need a profiler and the permission to use it; the timings do not.
name: flash-padding

grid: {heads: 32, seq_len: 2048, head_dim: 32} # every block shape fits in 48 KB

variants:
  flash: {kernel: cuda/flash, params: {block_rows: [32, 128], block_cols: [15, 16], pad: [0, 1]}}

profile:
  tool: auto
  metrics:
    - achieved_occupancy
    - sm_efficiency
    - gld_throughput
    - gst_throughput
    - shared_load_throughput
    - shared_store_throughput
    - shared_load_bank_conflicts
