workload: rmsnorm.py
grid: {rows: [256, 16384], width: 1024}
variants:
  torch: {kernel: reference}
  naive:
    sources: naive.cu
    launch: thread_per_row<<<cdiv(rows, 128), 128>>>(x, weight, output0, rows, width);
baseline: torch
