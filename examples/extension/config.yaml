name: extension
grid: {seq_len: [128, 512], head_dim: 64}
variants:
  mine: {extension: rows.cpp, function: attend, prepare: "adapt.py:prepare"}
  sdpa: {kernel: torch/sdpa}
baseline: sdpa
