# cuda/hopper against cuDNN, on Q, K and V from trained models.
# `python benchmarks/capture_attention.py` writes the files.
name: peers-captured

inputs:
  - &gpt2-first captured/gpt2-layer0.safetensors
  - &gpt2-middle captured/gpt2-layer4.safetensors
  - &gpt2-last captured/gpt2-layer11.safetensors
  - &smollm2-first captured/smollm2-layer2.safetensors
  - &smollm2-middle captured/smollm2-layer15.safetensors
  - &smollm2-last captured/smollm2-layer28.safetensors

grid:
  - inputs: [*gpt2-first, *gpt2-middle, *gpt2-last]
    <<: &both {batch: 8, head_dim: 64, mask: causal, dtype: [float16, bfloat16]}
    heads: 12
    seq_len: 1024
  - inputs: [*smollm2-first, *smollm2-middle, *smollm2-last]
    <<: *both
    heads: 9
    kv_heads: 3
    seq_len: 2048

variants:
  cudnn: {kernel: torch/sdpa, params: {backend: cudnn}}
  hopper: {kernel: cuda/hopper}
baseline: cudnn

measure: {max_time: 0.15, sustained: 0.6}
