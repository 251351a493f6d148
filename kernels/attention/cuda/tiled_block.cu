// cuda/tiled_block: cuda/tiled_thread with a whole block reducing each softmax row.
//
// The row is read in coalesced pieces, by 128 times as many threads. That should gain most where
// the softmax is a large share of the work: long rows and narrow heads.
#include "tiled.cuh"

using namespace attention;

// Every thread gets the result.
template <class Combine>
__device__ float block_reduce(float value, Combine combine) {
    constexpr int WARPS = SOFTMAX_THREADS / WARP;
    __shared__ float of_warp[WARPS];
    value = warp_reduce(value, combine);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < WARPS; ++warp) value = combine(value, of_warp[warp]);
    __syncthreads();  // the next call may overwrite of_warp
    return value;
}

__global__ void softmax_by_block(Problem p, float* scores) {
    float* row = scores + size_t(blockIdx.x) * p.seq_len;

    float peak = LOWEST_SCORE, total = 0;
    for (int key = threadIdx.x; key < p.seq_len; key += SOFTMAX_THREADS) peak = fmaxf(peak, row[key]);
    peak = block_reduce(peak, Max());
    for (int key = threadIdx.x; key < p.seq_len; key += SOFTMAX_THREADS) total += expf(row[key] - peak);
    total = block_reduce(total, Sum());
    for (int key = threadIdx.x; key < p.seq_len; key += SOFTMAX_THREADS) row[key] = expf(row[key] - peak) / total;
}

int sb_plan(sb_call* call) {
    if (const int status = plan_tiled(call)) return status;
    return require_grid(call, row_count(Problem(call)));
}

int sb_run(const sb_call* call) {
    return run_tiled(call, [](const Problem& p, float* scores, cudaStream_t stream) {
        softmax_by_block<<<row_count(p), SOFTMAX_THREADS, 0, stream>>>(p, scores);
    });
}
