# cuda/tensor_core against SDPA's `efficient` back end, the fused one that a V100 has, on the shapes
# of language models: 16,384 tokens a batch, and heads x head_dim = 2048.
name: volta-llm

grid:
  - {batch: 16, heads: 32, seq_len: 1024, head_dim: 64, dtype: float16, mask: [none, causal]}
  - {batch: 4, heads: 32, seq_len: 4096, head_dim: 64, dtype: float16, mask: [none, causal]}
  - {batch: 1, heads: 32, seq_len: 16384, head_dim: 64, dtype: float16, mask: [none, causal]}
  - {batch: 16, heads: 16, seq_len: 1024, head_dim: 128, dtype: float16, mask: [none, causal]}
  - {batch: 4, heads: 16, seq_len: 4096, head_dim: 128, dtype: float16, mask: [none, causal]}
  - {batch: 1, heads: 16, seq_len: 16384, head_dim: 128, dtype: float16, mask: [none, causal]}

variants:
  efficient: {kernel: torch/sdpa, params: {backend: efficient}}
  tensor_core: {kernel: cuda/tensor_core}
baseline: efficient
