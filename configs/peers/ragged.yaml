# cuda/hopper on ragged batches, against FlashAttention-3 forward and PyTorch's fused kernels backward.
name: peers-ragged
workload: ragged_attention

grid:
  - {batch: 16, seq_len: 4096, heads: 16, kv_heads: 4, head_dim: 128, mask: causal, <<: &both {dtype: bfloat16, direction: [forward, backward]}}
  - {batch: 4, seq_len: 8192, heads: 16, head_dim: 128, mask: causal, <<: *both}
  - {batch: 64, seq_len: 1024, heads: 12, head_dim: 64, mask: none, <<: *both}
  - {batch: 32, seq_len: 4096, heads: 32, kv_heads: 8, head_dim: 64, mask: causal, <<: *both}
  - {batch: 16, seq_len: 8192, q_len: 512, heads: 32, kv_heads: 8, head_dim: 128, mask: causal, dtype: bfloat16}
  - {batch: 16, seq_len: 4096, heads: 8, head_dim: 256, mask: causal, dtype: bfloat16}

variants:
  fa3:
    prepare: flash_attention_3.py:ragged
    sees: [cu_seqlens_q, cu_seqlens_k]
    library: true
    where: direction == 'forward'
  varlen: {kernel: torch/varlen, where: direction == 'backward'}
  # One call for each sequence, which can win only where they are few and long.
  cudnn: {kernel: torch/sdpa, params: {backend: cudnn}, where: direction == 'backward' and batch <= 4}
  hopper: {kernel: cuda/hopper}

measure: {max_time: 0.15}
