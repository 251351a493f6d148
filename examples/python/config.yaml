name: python
grid: {seq_len: [256, 1024], head_dim: 64, mask: [none, causal]}
variants:
  chunked: {python: "chunked.py:forward", params: {rows: [64, 256]}}
  sdpa: {kernel: torch/sdpa}
baseline: sdpa
