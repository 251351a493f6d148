# cuda/hopper against compiled FlexAttention, with a sliding window.
name: peers-local

grid:
  seq_len: [4096, 8192, 16384, 32768]
  window: [128, 1024]
  head_dim: 128
  heads: 16
  mask: local
  dtype: float16

variants:
  flex: {kernel: torch/flex}
  hopper: {kernel: cuda/hopper}
baseline: flex

measure: {max_time: 0.15}
