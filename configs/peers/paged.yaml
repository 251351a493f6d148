# cuda/decode on a paged cache with uneven lengths, against the Triton kernels of vLLM and SGLang.
# Each is tried with several numbers of splits. A peer that is not installed is skipped.
name: peers-paged
workload: paged_attention

grid:
  - {batch: 64, seq_len: 8192, heads: 32, kv_heads: 8, head_dim: 128, page_size: [16, 256], dtype: bfloat16}
  - {batch: 8, seq_len: 4096, heads: 32, kv_heads: 8, head_dim: 128, page_size: 16, dtype: bfloat16}
  - {batch: 4, seq_len: 65536, heads: 28, kv_heads: 4, head_dim: 128, page_size: 64, dtype: bfloat16}
  - {batch: 128, seq_len: 4096, heads: 32, kv_heads: 4, head_dim: 64, page_size: 32, dtype: float16}
  - {batch: 32, seq_len: 2048, heads: 16, head_dim: 128, page_size: 128, dtype: float16}
  - {batch: 48, seq_len: 1500, heads: 24, kv_heads: 8, head_dim: 128, page_size: 64, dtype: float16}

variants:
  vllm: {prepare: triton_paged.py:vllm, params: {splits: [4, 16, 64]}, library: true}
  sglang:
    prepare: triton_paged.py:sglang
    sees: [block_table, seq_lens]
    params: {splits: [8, 32, 128]}
    library: true
  decode: {kernel: cuda/decode}

measure: {max_time: 0.15}
