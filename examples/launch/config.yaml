name: launch
workload: matmul
grid: {m: 512, n: 512, k: [500, 1024]}
variants:
  plain: {sources: loops.c, launch: "multiply(a, b, output0, m, n, k);"}
  tiled:
    sources: sgemm.cuh
    params: {tile: [16, 32]}
    launch: tiled<tile><<<dim3(cdiv(n, tile), cdiv(m, tile)), dim3(tile, tile)>>>(m, n, k, a, b, output0);
  split_k:
    sources: sgemm.cuh
    zeroed: true
    launch: split_k<<<dim3(cdiv(n, 128), m, 4), 128>>>(m, n, k, a, b, output0);
  cublas:
    library: true
    launch: |
      const float one = 1, zero = 0;
      cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, b, n, a, k, &zero, output0, n);
baseline: plain
