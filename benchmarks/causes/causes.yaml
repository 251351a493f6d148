# Pairs of kernels that differ by one planted cause. score.py lists the pairs, and runs this.
name: causes
workload: tasks.py
grid: {n: 4096}
measure: {max_time: 0.1, precision: 0.03, timeout: 20}
profile: {source: true}
variants:
  rows:
    sources: kernels.cuh
    launch: by_rows<<<n * n / 256, 256>>>(x, output0, n * n);
  uncoalesced:
    sources: kernels.cuh
    launch: by_columns<<<n * n / 256, 256>>>(x, output0, n);
  few_blocks:
    sources: kernels.cuh
    launch: by_rows<<<32, 256>>>(x, output0, n * n);
  much_shared:
    sources: kernels.cuh
    launch: |
      cudaFuncSetAttribute(by_rows, cudaFuncAttributeMaxDynamicSharedMemorySize, 90000);
      by_rows<<<n * n / 256, 256, 90000>>>(x, output0, n * n);
  many_registers:
    sources: kernels.cuh
    launch: with_rare_path<<<n * n / 256, 256>>>(x, output0, 0);
  fours:
    sources: kernels.cuh
    launch: by_fours<<<n * n / 1024, 256>>>((const float4*)x, (float4*)output0);
  in_registers:
    sources: kernels.cuh
    launch: buffered<false><<<n * n / 8192, 256>>>(x, output0, 0);
  local_array:
    sources: kernels.cuh
    launch: buffered<true><<<n * n / 8192, 256>>>(x, output0, 0);
  holding:
    sources: kernels.cuh
    launch: holding<1><<<n * n / 16384, 256>>>(x, output0);
  spilling:
    sources: kernels.cuh
    launch: holding<8><<<n * n / 16384, 256>>>(x, output0);
  one_launch:
    sources: kernels.cuh
    override: {n: 256}
    launch: by_rows<<<n * n / 256, 256>>>(x, output0, n * n);
  many_launches:
    sources: kernels.cuh
    override: {n: 256}
    launch: |
      for (int i = 0; i < n * n; i += n * n / 4)
          by_rows<<<n * n / 1024, 256>>>(x + i, output0 + i, n * n / 4);
  padded:
    sources: kernels.cuh
    override: {task: transpose}
    launch: transpose<1><<<dim3(n / 32, n / 32), dim3(32, 8)>>>(x, output0, n);
  conflicting:
    sources: kernels.cuh
    override: {task: transpose}
    launch: transpose<0><<<dim3(n / 32, n / 32), dim3(32, 8)>>>(x, output0, n);
  reading_once:
    sources: kernels.cuh
    override: {task: centre}
    launch: centre<1><<<n / 8, 256>>>(x, output0, n);
  rereading:
    sources: kernels.cuh
    override: {task: centre}
    launch: centre<32><<<n * 4, 256>>>(x, output0, n);
  series:
    sources: kernels.cuh
    override: {task: series, n: 2048}
    launch: series<float, false><<<n * n / 256, 256>>>(x, output0);
  in_float64:
    sources: kernels.cuh
    override: {task: series, n: 2048}
    launch: series<double, false><<<n * n / 256, 256>>>(x, output0);
  synchronising:
    sources: kernels.cuh
    override: {task: series, n: 2048}
    launch: series<float, true><<<n * n / 256, 256>>>(x, output0);
  whole_warps:
    sources: kernels.cuh
    override: {task: series, n: 2048}
    launch: in_turns<32><<<n * n / 256, 256>>>(x, output0, 4);
  diverging:
    sources: kernels.cuh
    override: {task: series, n: 2048}
    launch: in_turns<1><<<n * n / 256, 256>>>(x, output0, 4);
  fast_sines:
    sources: kernels.cuh
    override: {task: sines, n: 2048}
    tolerance: 0.01
    launch: sines<false><<<n * n / 256, 256>>>(x, output0);
  exact_sines:
    sources: kernels.cuh
    override: {task: sines, n: 2048}
    tolerance: 0.01
    launch: sines<true><<<n * n / 256, 256>>>(x, output0);
  summing_first:
    sources: kernels.cuh
    override: {task: bins, n: 2048}
    zeroed: true
    tolerance: 0.01
    launch: bins<false><<<1024, 256>>>(x, output0, n * n);
  contending:
    sources: kernels.cuh
    override: {task: bins, n: 2048}
    zeroed: true
    tolerance: 0.01
    launch: bins<true><<<1024, 256>>>(x, output0, n * n);
  tensor_cores:
    sources: kernels.cuh
    override: {task: product, n: 2048}
    launch: product<true><<<dim3(n / 64, n / 64), 256>>>(x, output0, n);
  plain_cores:
    sources: kernels.cuh
    override: {task: product, n: 2048}
    launch: product<false><<<dim3(n / 64, n / 64), 256>>>(x, output0, n);
  triton_rows: {python: "tiles.py:by_rows", device: cuda}
  triton_columns: {python: "tiles.py:by_columns", device: cuda}
baseline: rows
