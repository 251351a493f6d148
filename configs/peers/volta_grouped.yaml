# As volta.yaml, with grouped heads. SDPA's `efficient` must be given K and V for each query head.
name: peers-volta-grouped

grid:
  - {batch: 2, heads: 16, kv_heads: 4, seq_len: 4096, head_dim: 128, mask: causal, <<: &all {dtype: float16, direction: [forward, backward]}}
  - {batch: 4, heads: 28, kv_heads: 4, seq_len: 1500, head_dim: 128, mask: none, <<: *all}
  - {batch: 4, heads: 32, kv_heads: 8, seq_len: 2048, head_dim: 64, mask: causal, <<: *all}

variants:
  efficient: {python: efficient_grouped.py:attention, params: {sharing: [repeat, expand]}, library: true}
  tensor_core: {kernel: cuda/tensor_core, flags: [-DMAX_SHORTCUT=softmax]}

measure: {max_time: 0.15}
