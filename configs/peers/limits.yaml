# Which unit limits each of the top kernels: the counters behind docs/peers.md. They are ncu's.
name: peers-limits

grid:
  - {batch: 2, heads: 16, seq_len: 4096, head_dim: [64, 128], dtype: float16, direction: [forward, backward]}
  - {batch: 2, heads: 16, seq_len: 4096, head_dim: 128, dtype: float16, values: peaked}
  - {batch: 2, heads: 16, seq_len: 4096, head_dim: 256, dtype: float16}
  - {heads: 32, kv_heads: 8, q_len: 1, seq_len: [4096, 131072], head_dim: 128, dtype: float16}

variants:
  hopper: {kernel: cuda/hopper, where: heads == 16}
  tensor_core:
    kernel: cuda/tensor_core
    flags: [-DMAX_SHORTCUT=softmax]
    where: heads == 16 and head_dim == 128 and values == 'normal'
  decode: {kernel: cuda/decode, where: heads == 32}

measure: {max_time: 0.05}
profile:
  tool: ncu
  metrics:
    - tensor_utilization
    - dram_read_throughput
    - sm__inst_executed_pipe_xu.avg.pct_of_peak_sustained_elapsed  # exponentials
    - l1tex__data_pipe_lsu_wavefronts.avg.pct_of_peak_sustained_elapsed  # shared memory and L1
