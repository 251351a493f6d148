# cuda/hopper against cuDNN on each kind of drawn values, in bursts and under sustained load.
name: peers-values

grid:
  - {batch: 16, heads: 8, seq_len: 2048, head_dim: 64, mask: causal, dtype: float16, values: &all [normal, peaked, rising]}
  - {batch: 4, heads: 32, seq_len: 4096, head_dim: 64, mask: none, dtype: bfloat16, values: *all}
  - {batch: 16, heads: 16, seq_len: 1024, head_dim: 128, mask: causal, dtype: bfloat16, values: *all}
  - {batch: 4, heads: 16, seq_len: 4096, head_dim: 128, mask: none, dtype: float16, values: *all}
  - {batch: 4, heads: 8, seq_len: 4096, head_dim: 256, mask: causal, dtype: float16, values: *all}

variants:
  cudnn: {kernel: torch/sdpa, params: {backend: cudnn}}
  hopper: {kernel: cuda/hopper}
baseline: cudnn

measure: {max_time: 0.15, sustained: 0.6}
