name: in_place
workload: adamw.py
grid: {size: 1000000}
variants:
  torch: {kernel: reference}
  fused: {sources: adamw.cu, launch: "adamw<<<cdiv(size, 256), 256>>>(param, grad, m, v, lr, size);"}
baseline: torch
