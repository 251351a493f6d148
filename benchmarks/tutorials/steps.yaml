# Steps of public optimisation tutorials. upstream.sh puts their sources beside a copy of this file.
name: tutorials
workload: tasks.py
grid: {dtype: float32}
measure: {max_time: 0.05, precision: 0.02, sanitize: false}
profile: {tool: auto}
variants:
  # siboehm/SGEMM_CUDA
  sgemm1: &sgemm
    sources: sgemm1.cuh
    zeroed: true
    launch: sgemm_naive<<<dim3(m / 32, n / 32), dim3(32, 32)>>>(m, n, n, 1, a, b, 0, output0);
  sgemm2:
    <<: *sgemm
    sources: sgemm2.cuh
    launch: sgemm_global_mem_coalesce<32><<<dim3(m / 32, n / 32), 1024>>>(m, n, n, 1, a, b, 0, output0);
  sgemm3:
    <<: *sgemm
    sources: sgemm3.cuh
    launch: sgemm_shared_mem_block<32><<<dim3(m / 32, n / 32), 1024>>>(m, n, n, 1, a, b, 0, output0);
  sgemm4:
    <<: *sgemm
    sources: sgemm4.cuh
    launch: sgemm1DBlocktiling<64, 64, 8, 8><<<dim3(n / 64, m / 64), 512>>>(m, n, n, 1, a, b, 0, output0);
  sgemm5:
    <<: *sgemm
    sources: sgemm5.cuh
    launch: sgemm2DBlocktiling<128, 128, 8, 8, 8><<<dim3(n / 128, m / 128), 256>>>(m, n, n, 1, a, b, 0, output0);
  sgemm6:
    <<: *sgemm
    sources: sgemm6.cuh
    launch: sgemmVectorize<128, 128, 8, 8, 8><<<dim3(n / 128, m / 128), 256>>>(m, n, n, 1, (float*)a, (float*)b, 0, output0);
  sgemm7:
    <<: *sgemm
    sources: sgemm7.cuh
    launch: sgemmResolveBankConflicts<128, 128, 8, 8, 8><<<dim3(n / 128, m / 128), 256>>>(m, n, n, 1, (float*)a, (float*)b, 0, output0);
  sgemm9:
    <<: *sgemm
    sources: sgemm9.cuh
    launch: sgemmAutotuned<128, 128, 16, 8, 8><<<dim3(n / 128, m / 128), 256>>>(m, n, n, 1, (float*)a, (float*)b, 0, output0);
  sgemm10:
    <<: *sgemm
    sources: sgemm10.cuh
    launch: sgemmWarptiling<128, 128, 16, 64, 64, 4, 8, 4, 128><<<dim3(n / 128, m / 128), 128>>>(m, n, n, 1, (float*)a, (float*)b, 0, output0);
  cublas: {kernel: reference, library: true}

  # NVIDIA/cuda-samples, with 2^24 values to add up
  reduce0: &reduce
    sources: reduction.cu
    override: {task: row_sums, m: 65536, n: 256}
    launch: reduce0<float><<<m, 256, 1024>>>((float*)a, output0, m * n);
  reduce1: {<<: *reduce, launch: "reduce1<float><<<m, 256, 1024>>>((float*)a, output0, m * n);"}
  reduce2: {<<: *reduce, launch: "reduce2<float><<<m, 256, 1024>>>((float*)a, output0, m * n);"}
  reduce3: &reduce_pairs
    sources: reduction.cu
    override: {task: row_sums, m: 32768, n: 512}
    launch: reduce3<float><<<m, 256, 1024>>>((float*)a, output0, m * n);
  reduce4: {<<: *reduce_pairs, launch: "reduce4<float, 256><<<m, 256, 1024>>>((float*)a, output0, m * n);"}
  reduce5: {<<: *reduce_pairs, launch: "reduce5<float, 256><<<m, 256, 1024>>>((float*)a, output0, m * n);"}
  reduce6:
    sources: reduction.cu
    override: {task: strided_sums, m: 32768, n: 512}
    launch: reduce6<float, 256, true><<<1024, 256, 1024>>>((float*)a, output0, m * n);
  transpose_naive: &transpose
    sources: transpose.cu
    override: {task: transpose, m: 4096, n: 4096}
    launch: transposeNaive<<<dim3(n / 32, m / 32), dim3(32, 16)>>>(output0, (float*)a, n, m);
  transpose_coalesced:
    <<: *transpose
    launch: transposeCoalesced<<<dim3(n / 32, m / 32), dim3(32, 16)>>>(output0, (float*)a, n, m);
  transpose_padded:
    <<: *transpose
    launch: transposeNoBankConflicts<<<dim3(n / 32, m / 32), dim3(32, 16)>>>(output0, (float*)a, n, m);

  # karpathy/llm.c
  softmax1: &softmax
    sources: softmax_forward.cu
    override: {task: softmax, m: 2048, n: 8192}
    launch: softmax_forward_kernel1<<<m / 256, 256>>>(output0, a, m, n);
  softmax2: {<<: *softmax, launch: "softmax_forward_kernel2<<<m, 256, 1024>>>(output0, a, m, n);"}
  softmax3: {<<: *softmax, launch: "softmax_forward_kernel3<<<m, 32, 128>>>(output0, a, m, n);"}
  softmax4: {<<: *softmax, launch: "softmax_forward_kernel4<<<m, 256, 32>>>(output0, a, m, n);"}
  softmax5: {<<: *softmax, launch: "softmax_forward_online_kernel1<<<m / 256, 256>>>(output0, a, m, n);"}
  softmax6: {<<: *softmax, launch: "softmax_forward_online_kernel2<<<m / 8, 256>>>(output0, a, m, n);"}
  softmax7: {<<: *softmax, launch: "softmax_forward_kernel7<<<m, 256, 64>>>(output0, a, m, n);"}
  gelu1: &gelu
    sources: gelu_forward.cu
    override: {task: gelu, m: 8192, n: 3072, dtype: bfloat16}
    launch: gelu_forward_kernel1<<<m * n / 256, 256>>>(output0, a, m * n);
  gelu2: {<<: *gelu, launch: "gelu_forward_kernel2<<<m * n / 2048, 256>>>(output0, a, m * n);"}
  layernorm1: &layernorm
    sources: layernorm_forward.cu
    override: {task: layer_norm, m: 8192, n: 768}
    scratch: 8 * m
    launch: layernorm_forward_kernel1<<<m / 256, 256>>>(output0, (float*)scratch, (float*)scratch + m, a, b, b + n, m, n);
  layernorm2:
    <<: *layernorm
    launch: |
      float *mean = (float*)scratch, *rstd = mean + m;
      mean_kernel<<<m, 256, 1024>>>(mean, a, m, n, 256);
      rstd_kernel<<<m, 256, 1024>>>(rstd, a, mean, m, n, 256);
      normalization_kernel<<<m * n / 256, 256>>>(output0, a, mean, rstd, b, b + n, 1, m, n);
  layernorm3:
    <<: *layernorm
    launch: layernorm_forward_kernel3<<<m / 8, 256>>>(output0, (float*)scratch, (float*)scratch + m, a, b, b + n, m, n);
  layernorm4:
    <<: *layernorm
    launch: layernorm_forward_kernel4<<<m / 8, 256>>>(output0, (float*)scratch, (float*)scratch + m, a, b, b + n, m, n);
  layernorm5:
    <<: *layernorm
    launch: layernorm_forward_kernel5<<<m, 256>>>(output0, (float*)scratch, (float*)scratch + m, a, b, b + n, m, n);
  layernorm6:
    <<: *layernorm
    launch: layernorm_forward_kernel6<<<m / 8, dim3(32, 8), 40 * n>>>(output0, (float*)scratch, (float*)scratch + m, a, b, b + n, m, n);
  encoder1: &encoder
    sources: encoder_forward.cu
    override: {task: embed, m: 8192, n: 768, dtype: bfloat16}
    launch: encoder_forward_kernel1<<<m / 256, 256>>>(output0, a, b, b, m / 1024, 1024, n);
  encoder2: {<<: *encoder, launch: "encoder_forward_kernel2<<<m * n / 256, 256>>>(output0, a, b, b, m / 1024, 1024, n);"}
  encoder3: {<<: *encoder, launch: "encoder_forward_kernel3<<<m * n / 2048, 256>>>(output0, a, b, b, m / 1024, 1024, n);"}
  bias2: &bias
    sources: matmul_backward_bias.cu
    override: {task: column_sums, m: 8192, n: 3072, dtype: bfloat16}
    zeroed: true
    launch: matmul_backward_bias_kernel2<<<n / 8, 256>>>(output0, a, 1, m, n);
  bias3: {<<: *bias, launch: "matmul_backward_bias_kernel3<<<n, 256>>>(output0, a, 1, m, n);"}
  bias4: {<<: *bias, launch: "matmul_backward_bias_kernel4<<<n / 32, 256, 1024>>>(output0, a, 1, m, n);"}
  bias7:
    <<: *bias
    scratch: 4 * n
    launch: |
      cudaMemsetAsync(scratch, 0, 4 * n);
      matmul_backward_bias_kernel7<<<dim3(n / 256, 88), dim3(32, 8), 1024>>>((float*)scratch, a, 1, m, n, 256);
      cast_and_add_kernel<<<n / 256, 256>>>(output0, (float*)scratch, n);

  # xlite-dev/LeetCUDA. Its products in float16 also add up in float16, so they need a wider tolerance.
  wmma1: &wmma
    sources: hgemm_wmma.cu
    override: &half {dtype: float16}
    tolerance: 0.05
    launch: hgemm_wmma_m16n16k16_naive_kernel<<<dim3(n / 16, m / 16), 32>>>((half*)a, (half*)b, output0, m, n, n);
  wmma2:
    <<: *wmma
    launch: hgemm_wmma_m16n16k16_mma4x2_kernel<<<dim3(n / 32, m / 64), 256>>>((half*)a, (half*)b, output0, m, n, n);
  wmma3:
    <<: *wmma
    launch: hgemm_wmma_m16n16k16_mma4x2_warp2x4_kernel<<<dim3(n / 128, m / 128), 256>>>((half*)a, (half*)b, output0, m, n, n);
  wmma4:
    <<: *wmma
    launch: hgemm_wmma_m16n16k16_mma4x2_warp2x4_dbuf_async_kernel<16, 16, 16, 4, 2, 2, 4, 8><<<dim3(n / 128, m / 128), 256>>>((half*)a, (half*)b, output0, m, n, n);
  cublas_half: {kernel: reference, library: true, override: *half}
  tiles1: &tiles
    sources: sgemm.cu
    launch: sgemm_naive_f32_kernel<<<dim3(n / 32, m / 32), dim3(32, 32)>>>((float*)a, (float*)b, output0, m, n, n);
  tiles2:
    <<: *tiles
    launch: sgemm_sliced_k_f32_kernel<<<dim3(n / 32, m / 32), dim3(32, 32)>>>((float*)a, (float*)b, output0, m, n, n);
  tiles3:
    <<: *tiles
    launch: sgemm_t_8x8_sliced_k_f32x4_kernel<<<dim3(n / 128, m / 128), dim3(16, 16)>>>((float*)a, (float*)b, output0, m, n, n);
  tiles4:
    <<: *tiles
    launch: sgemm_t_8x8_sliced_k_f32x4_bcf_kernel<<<dim3(n / 128, m / 128), dim3(16, 16)>>>((float*)a, (float*)b, output0, m, n, n);
  tiles5:
    <<: *tiles
    launch: sgemm_t_8x8_sliced_k_f32x4_bcf_dbuf_kernel<<<dim3(n / 128, m / 128), dim3(16, 16)>>>((float*)a, (float*)b, output0, m, n, n);
baseline: sgemm1
