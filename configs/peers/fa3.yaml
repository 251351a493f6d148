# cuda/hopper against FlashAttention-3, on the layout that it is made for. Without it, its cases are skipped.
# For sustained load, add --set measure.sustained=1.
name: peers-fa3

grid:
  - {head_dim: 64, heads: 32, seq_len: 4096, batch: 2, mask: [none, causal], <<: &all {dtype: bfloat16, layout: bshd}}
  - {head_dim: 64, heads: 12, seq_len: 1024, batch: 16, mask: causal, <<: *all}
  - {head_dim: 96, heads: 16, seq_len: 3000, batch: 4, mask: causal, <<: *all}
  - {head_dim: 128, heads: 16, seq_len: 4096, batch: 2, mask: none, <<: *all}
  - {head_dim: 128, heads: 16, kv_heads: 4, seq_len: 8192, batch: 2, mask: causal, <<: *all}
  - {head_dim: 128, heads: 32, kv_heads: 8, seq_len: 1500, batch: 8, mask: causal, <<: *all}
  - {head_dim: 192, heads: 16, seq_len: 2048, batch: 4, mask: none, <<: *all}
  - {head_dim: 256, heads: 8, seq_len: 4096, batch: 4, mask: [none, causal], <<: *all}

variants:
  fa3: {prepare: flash_attention_3.py:dense, library: true}
  hopper: {kernel: cuda/hopper}
baseline: fa3

measure: {max_time: 0.15}
