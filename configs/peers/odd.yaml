# cuda/hopper against SDPA's back ends, on lengths and widths that fill no tile, and on grouped heads.
name: peers-odd

grid:
  - {batch: [1, 64], heads: 12, seq_len: 197, head_dim: 64, dtype: float16}
  - {batch: 16, heads: 16, seq_len: 197, head_dim: [80, 256], dtype: float16}
  - {batch: [1, 16], heads: 16, seq_len: 577, head_dim: [64, 72], dtype: float16}
  - {batch: 4, heads: 8, seq_len: 2048, head_dim: [40, 160, 192], mask: [none, causal], dtype: float16}
  - {batch: 1, heads: 32, kv_heads: 8, seq_len: 2048, head_dim: [96, 128], mask: causal, dtype: bfloat16}

variants:
  cudnn: {kernel: torch/sdpa, params: {backend: cudnn}}
  flash: {kernel: torch/sdpa, params: {backend: flash}}
  efficient: {kernel: torch/sdpa, params: {backend: efficient}}
  hopper: {kernel: cuda/hopper}
baseline: cudnn

measure: {max_time: 0.15}
