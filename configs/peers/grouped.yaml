# cuda/hopper's backward pass against cuDNN's, with 2 to 16 query heads to each head of K and V.
name: peers-grouped

grid:
  - {batch: 2, heads: 16, kv_heads: 4, seq_len: 8192, head_dim: 128, mask: causal, <<: &all {dtype: bfloat16, layout: bshd, direction: backward}}
  - {batch: 2, heads: 28, kv_heads: 4, seq_len: 3000, head_dim: 128, mask: [none, causal], <<: *all}
  - {batch: 4, heads: 16, kv_heads: 8, seq_len: 2048, head_dim: 128, mask: causal, <<: *all}
  - {batch: 1, heads: 32, kv_heads: 2, seq_len: 4096, head_dim: 128, mask: causal, <<: *all}
  - {batch: 4, heads: 32, kv_heads: 8, seq_len: 2048, head_dim: 64, mask: causal, <<: *all}
  - {batch: 8, heads: 9, kv_heads: 3, seq_len: 1500, head_dim: 64, mask: causal, <<: *all}
  - {batch: 16, heads: 16, kv_heads: 2, seq_len: 577, head_dim: 64, mask: none, <<: *all}

variants:
  cudnn: {kernel: torch/sdpa, params: {backend: cudnn}}
  hopper: {kernel: cuda/hopper}
baseline: cudnn

measure: {max_time: 0.15}
