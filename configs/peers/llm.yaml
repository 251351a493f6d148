# cuda/hopper and cuda/tensor_core against SDPA's back ends, on the shapes of language models:
# 16,384 tokens a batch, and heads x head_dim = 2048.
name: peers-llm

grid:
  - {head_dim: 64, heads: 32, seq_len: 1024, batch: 16, mask: [none, causal], dtype: [float16, bfloat16]}
  - {head_dim: 64, heads: 32, seq_len: 4096, batch: 4, mask: [none, causal], dtype: [float16, bfloat16]}
  - {head_dim: 64, heads: 32, seq_len: 16384, batch: 1, mask: [none, causal], dtype: [float16, bfloat16]}
  - {head_dim: 128, heads: 16, seq_len: 1024, batch: 16, mask: [none, causal], dtype: [float16, bfloat16]}
  - {head_dim: 128, heads: 16, seq_len: 4096, batch: 4, mask: [none, causal], dtype: [float16, bfloat16]}
  - {head_dim: 128, heads: 16, seq_len: 16384, batch: 1, mask: [none, causal], dtype: [float16, bfloat16]}
  - {head_dim: 256, heads: 8, seq_len: 1024, batch: 16, mask: [none, causal], dtype: [float16, bfloat16]}
  - {head_dim: 256, heads: 8, seq_len: 4096, batch: 4, mask: [none, causal], dtype: [float16, bfloat16]}
  - {head_dim: 256, heads: 8, seq_len: 16384, batch: 1, mask: [none, causal], dtype: [float16, bfloat16]}

variants:
  cudnn: {kernel: torch/sdpa, params: {backend: cudnn}}
  flash: {kernel: torch/sdpa, params: {backend: flash}}
  efficient: {kernel: torch/sdpa, params: {backend: efficient}}  # the fused back end that a V100 has
  hopper: {kernel: cuda/hopper}
  tensor_core: {kernel: cuda/tensor_core}
baseline: cudnn
