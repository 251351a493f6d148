# The top kernels on the layouts that models pass, against their own time on contiguous tensors.
name: peers-layouts

grid:
  - {batch: 2, heads: 16, kv_heads: 4, seq_len: 4096, head_dim: 128, dtype: bfloat16, mask: causal, direction: [forward, backward], layout: &all [bhsd, bshd, packed]}
  - {batch: 16, heads: 12, seq_len: 1024, head_dim: 64, dtype: float16, mask: causal, direction: [forward, backward], layout: *all}
  - {batch: 8, heads: 32, kv_heads: 8, q_len: 1, seq_len: 2000, head_dim: 128, dtype: bfloat16, layout: *all}
  - {batch: 16, heads: 12, q_len: 1, seq_len: 4096, head_dim: 64, dtype: float16, layout: *all}

variants:
  hopper: {kernel: cuda/hopper, where: mask == 'causal'}
  tensor_core: {kernel: cuda/tensor_core, where: mask == 'causal'}
  decode: {kernel: cuda/decode, where: mask == 'none'}

measure: {max_time: 0.15}
