# Up to how many new queries is a kernel made for decoding ahead of one made for long prompts?
name: decoding

grid: {batch: 4, heads: 32, kv_heads: 8, seq_len: 8192, head_dim: 128, dtype: float16, mask: causal, q_len: [1, 4, 16, 64, 256]}

variants:
  decode: {kernel: cuda/decode}
  hopper: {kernel: cuda/hopper}
  sdpa: {kernel: torch/sdpa}
baseline: sdpa
