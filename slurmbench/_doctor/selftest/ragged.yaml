workload: ragged_attention
grid: {seq_len: 200, head_dim: 64, heads: 2, mask: causal, dtype: float16, lengths: with_empty}
variants:
  hopper: {kernel: cuda/hopper}
measure: {max_time: 0.05}
