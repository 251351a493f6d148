name: triton
grid: {seq_len: [1000, 4096], head_dim: 64, heads: 8, dtype: float16}
variants:
  triton: {python: "flash.py:forward", params: {rows: [64, 128]}, device: cuda}
  sdpa: {kernel: torch/sdpa}
baseline: sdpa
