name: real_inputs
inputs: [layer0.safetensors, layer6.safetensors]  # python capture.py writes them
grid: {heads: 12, seq_len: 1024, head_dim: 64, mask: causal, dtype: float16}
variants:
  sdpa: {kernel: torch/sdpa}
  tensor_core: {kernel: cuda/tensor_core}
baseline: sdpa
