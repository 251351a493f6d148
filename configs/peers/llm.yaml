# cuda/hopper against cuDNN, on the shapes of language models: 16,384 tokens a batch, and heads x head_dim = 2048.
name: peers-llm

grid:
  - {head_dim: 64, heads: 32, seq_len: 1024, batch: 16, mask: [none, causal], dtype: bfloat16}
  - {head_dim: 64, heads: 32, seq_len: 4096, batch: 4, mask: [none, causal], dtype: bfloat16}
  - {head_dim: 64, heads: 32, seq_len: 16384, batch: 1, mask: [none, causal], dtype: bfloat16}
  - {head_dim: 128, heads: 16, seq_len: 1024, batch: 16, mask: [none, causal], dtype: bfloat16}
  - {head_dim: 128, heads: 16, seq_len: 4096, batch: 4, mask: [none, causal], dtype: bfloat16}
  - {head_dim: 128, heads: 16, seq_len: 16384, batch: 1, mask: [none, causal], dtype: bfloat16}
  - {head_dim: 256, heads: 8, seq_len: 1024, batch: 16, mask: [none, causal], dtype: bfloat16}
  - {head_dim: 256, heads: 8, seq_len: 4096, batch: 4, mask: [none, causal], dtype: bfloat16}
  - {head_dim: 256, heads: 8, seq_len: 16384, batch: 1, mask: [none, causal], dtype: bfloat16}

variants:
  cudnn: {kernel: torch/sdpa, params: {backend: cudnn}}
  hopper: {kernel: cuda/hopper}
baseline: cudnn

measure: {max_time: 0.15}
