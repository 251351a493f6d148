# cuda/decode against SDPA's back ends: a few new queries of 32 heads, against caches of 8 MiB to 2 GiB.
name: peers-decode

grid:
  - {batch: 1, seq_len: [4096, 32768], kv_heads: [8, 32], q_len: 1, heads: 32, head_dim: 128, dtype: bfloat16}
  - {batch: 1, seq_len: 131072, kv_heads: 8, q_len: 1, heads: 32, head_dim: 128, dtype: bfloat16}
  - {batch: 8, seq_len: [2000, 8192], kv_heads: 8, q_len: [1, 8], heads: 32, head_dim: 128, dtype: bfloat16}
  - {batch: 128, seq_len: 1024, kv_heads: [8, 32], q_len: 1, heads: 32, head_dim: 128, dtype: bfloat16}
  - {batch: [1, 16], seq_len: 8192, kv_heads: 4, q_len: [1, 4], heads: 32, head_dim: 64, dtype: float16}

variants:
  cudnn: {kernel: torch/sdpa, params: {backend: cudnn}}
  flash: {kernel: torch/sdpa, params: {backend: flash}}
  decode: {kernel: cuda/decode}
baseline: cudnn

measure: {max_time: 0.15}
