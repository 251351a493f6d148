workload: paged_attention
grid: {seq_len: 200, head_dim: 64, heads: 2, kv_heads: 1, dtype: float16, lengths: with_empty}
variants:
  decode: {kernel: cuda/decode}
measure: {max_time: 0.05}
