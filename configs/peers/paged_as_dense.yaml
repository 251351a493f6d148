# cuda/decode on dense caches with as many bytes as those of paged.yaml: seq_len is their mean length.
name: peers-paged-as-dense

grid:
  - {batch: 64, seq_len: 1181, heads: 32, kv_heads: 8, head_dim: 128, dtype: bfloat16, q_len: 1}
  - {batch: 8, seq_len: 1321, heads: 32, kv_heads: 8, head_dim: 128, dtype: bfloat16, q_len: 1}
  - {batch: 4, seq_len: 28929, heads: 28, kv_heads: 4, head_dim: 128, dtype: bfloat16, q_len: 1}
  - {batch: 128, seq_len: 468, heads: 32, kv_heads: 4, head_dim: 64, dtype: float16, q_len: 1}
  - {batch: 32, seq_len: 380, heads: 16, head_dim: 128, dtype: float16, q_len: 1}
  - {batch: 48, seq_len: 240, heads: 24, kv_heads: 8, head_dim: 128, dtype: float16, q_len: 1}

variants:
  decode: {kernel: cuda/decode}

measure: {max_time: 0.15}
