// A float32 product with register tiling, made to be tuned: configs/tune.yaml searches its params.
//
// A block computes BM x BN results, from tiles of A and B that are BK deep. Each thread keeps TM x TN of them
// in registers, as squares of 4 x 4, so that every value read from shared memory is used several times and
// a warp's 16-byte reads lie side by side. A warp's lanes are LANES_N across and 32 / LANES_N down.
// The next tiles are loaded into registers while the present ones are multiplied. With STAGES = 2 they
// also have shared memory of their own, which saves a barrier.
#pragma once

// Four values of a row from `col` on, with zeros beyond the matrix.
template <bool WHOLE>
__device__ __forceinline__ float4 load4(const float* __restrict__ matrix, int rows, int cols, int row, int col) {
    const float* at = matrix + size_t(row) * cols + col;
    if (WHOLE) return *reinterpret_cast<const float4*>(at);
    const int inside = row < rows ? cols - col : 0;
    return {inside > 0 ? at[0] : 0, inside > 1 ? at[1] : 0, inside > 2 ? at[2] : 0, inside > 3 ? at[3] : 0};
}

template <int BM, int BN, int BK, int TM, int TN, int LANES_N, int STAGES>
__global__ void __launch_bounds__(BM * BN / (TM * TN))
    register_tiled(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
    constexpr int THREADS = BM * BN / (TM * TN), LANES_M = 32 / LANES_N, WARPS_N = BN / (LANES_N * TN);
    constexpr int A_LOADS = BM * BK / 4 / THREADS, B_LOADS = BK * BN / 4 / THREADS;
    static_assert(BM % (LANES_M * TM) == 0 && BN % (LANES_N * TN) == 0, "the warps must fill the block's tile");
    static_assert(A_LOADS * THREADS * 4 == BM * BK && B_LOADS * THREADS * 4 == BK * BN, "all threads load alike");
    // A's tile is stored transposed, and padded so that those stores meet in fewer banks.
    __shared__ alignas(16) float a_tile[STAGES][BK][BM + 4], b_tile[STAGES][BK][BN];

    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, top = blockIdx.y * BM, left = blockIdx.x * BN;
    const int row = warp / WARPS_N * LANES_M * TM + lane / LANES_N * 4;
    const int col = warp % WARPS_N * LANES_N * TN + lane % LANES_N * 4;
    const bool whole = top + BM <= m && left + BN <= n && k % BK == 0 && n % 4 == 0;
    float4 a_next[A_LOADS], b_next[B_LOADS];
    float sums[TM][TN] = {};

    const auto fetch = [&](int depth) {
#pragma unroll
        for (int i = 0; i < A_LOADS; ++i) {
            const int at = (threadIdx.x + i * THREADS) * 4, r = top + at / BK, d = depth + at % BK;
            a_next[i] = whole ? load4<true>(a, m, k, r, d) : load4<false>(a, m, k, r, d);
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; ++i) {
            const int at = (threadIdx.x + i * THREADS) * 4, d = depth + at / BN, x = left + at % BN;
            b_next[i] = whole ? load4<true>(b, k, n, d, x) : load4<false>(b, k, n, d, x);
        }
    };

    fetch(0);
    for (int depth = 0, stage = 0; depth < k; depth += BK, stage = (stage + 1) % STAGES) {
        if (STAGES == 1) __syncthreads();
#pragma unroll
        for (int i = 0; i < A_LOADS; ++i) {
            const int at = (threadIdx.x + i * THREADS) * 4;
            const float values[] = {a_next[i].x, a_next[i].y, a_next[i].z, a_next[i].w};
#pragma unroll
            for (int j = 0; j < 4; ++j) a_tile[stage][at % BK + j][at / BK] = values[j];
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; ++i) reinterpret_cast<float4*>(b_tile[stage])[threadIdx.x + i * THREADS] = b_next[i];
        __syncthreads();
        if (depth + BK < k) fetch(depth + BK);
#pragma unroll
        for (int d = 0; d < BK; ++d) {
            alignas(16) float a_part[TM], b_part[TN];
#pragma unroll
            for (int i = 0; i < TM; i += 4)
                reinterpret_cast<float4&>(a_part[i]) = reinterpret_cast<float4&>(a_tile[stage][d][row + i * LANES_M]);
#pragma unroll
            for (int j = 0; j < TN; j += 4)
                reinterpret_cast<float4&>(b_part[j]) = reinterpret_cast<float4&>(b_tile[stage][d][col + j * LANES_N]);
#pragma unroll
            for (int i = 0; i < TM; ++i)
#pragma unroll
                for (int j = 0; j < TN; ++j) sums[i][j] += a_part[i] * b_part[j];
        }
    }

#pragma unroll
    for (int i = 0; i < TM; ++i)
#pragma unroll
        for (int j = 0; j < TN; j += 4) {
            const int y = top + row + i / 4 * 4 * LANES_M + i % 4, x = left + col + j * LANES_N;
            float* out = c + size_t(y) * n + x;
            if (whole) {
                *reinterpret_cast<float4*>(out) = {sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]};
            } else if (y < m) {
#pragma unroll
                for (int e = 0; e < 4; ++e)
                    if (x + e < n) out[e] = sums[i][j + e];
            }
        }
}
