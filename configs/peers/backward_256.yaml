# cuda/hopper's backward pass at head_dim 256, against SDPA's back ends.
name: peers-backward-256

grid:
  - {batch: 2, heads: 8, seq_len: 4096, mask: [none, causal], <<: &all {head_dim: 256, dtype: bfloat16, direction: backward}}
  - {batch: 8, heads: 8, seq_len: 1024, mask: causal, <<: *all}
  - {batch: 2, heads: 16, kv_heads: 8, seq_len: 3000, mask: causal, <<: *all}

variants:
  cudnn: {kernel: torch/sdpa, params: {backend: cudnn}}
  flash: {kernel: torch/sdpa, params: {backend: flash}}
  hopper: {kernel: cuda/hopper}
baseline: flash

measure: {max_time: 0.15}
