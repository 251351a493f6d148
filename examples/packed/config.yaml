name: packed
workload: matmul
grid: {m: 4, n: 1024, k: 1024}
variants:
  torch: {kernel: torch/matmul}
  linear: {prepare: "packing.py:transposed", sees: b}
  dots:
    sources: dots.cu
    sees: b
    scratch: 4 * k * n
    setup: transpose<<<cdiv(k * n, 256), 256>>>(b, (float*)scratch, k, n);
    launch: dots<<<dim3(n, m), 32>>>(a, (float*)scratch, output0, n, k);
baseline: torch
