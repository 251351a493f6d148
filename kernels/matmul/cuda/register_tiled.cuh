// A float32 product with register tiling, made to be tuned: configs/tune.yaml searches its params.
//
// A block computes BM x BN results, from tiles of A and B that are BK deep. Each thread keeps TM x TN of them
// in registers, as squares of 4 x 4, so that every value read from shared memory is used several times and
// a warp's 16-byte reads lie side by side. A warp's lanes are LANES_N across and 32 / LANES_N down.
// Both levels are prefetched: the next tiles from global memory, and the next step's fragments from shared
// memory. With STAGES = 2 the next tiles also have shared memory of their own, which saves a barrier.
#pragma once

// The first `count` of four values, and zeros for the rest.
__device__ __forceinline__ float4 load_some(const float* at, int count) {
    return {count > 0 ? at[0] : 0, count > 1 ? at[1] : 0, count > 2 ? at[2] : 0, count > 3 ? at[3] : 0};
}

// Where a thread's sums, fragments and prefetched values leave room for the rest in 128 registers, the
// compiler is held to that, so that an SM runs 512 threads.
template <int BM, int BN, int BK, int TM, int TN>
struct Occupancy {
    static constexpr int THREADS = BM * BN / (TM * TN), VALUES = TM * TN + 2 * (TM + TN) + (BM + BN) * BK / THREADS;
    static constexpr int BLOCKS = VALUES <= 112 && THREADS <= 512 ? 512 / THREADS : 1;
};

template <int BM, int BN, int BK, int TM, int TN, int LANES_N, int STAGES>
__global__ void __launch_bounds__(BM * BN / (TM * TN), (Occupancy<BM, BN, BK, TM, TN>::BLOCKS))
    register_tiled(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
    constexpr int THREADS = BM * BN / (TM * TN), LANES_M = 32 / LANES_N, WARPS_N = BN / (LANES_N * TN);
    constexpr int A_LOADS = BM * BK / 4 / THREADS, B_LOADS = BK * BN / 4 / THREADS, SPAN = THREADS * 4;
    static_assert(BM % (LANES_M * TM) == 0 && BN % (LANES_N * TN) == 0, "the warps must fill the block's tile");
    static_assert(A_LOADS * THREADS * 4 == BM * BK && B_LOADS * THREADS * 4 == BK * BN, "all threads load alike");
    static_assert(SPAN % BK == 0 && (SPAN % BN == 0 || BN % SPAN == 0), "a thread's loads must be evenly spaced");
    // A's tile is stored transposed, and padded so that those stores meet in fewer banks.
    __shared__ alignas(16) float a_tile[STAGES][BK][BM + 4], b_tile[STAGES][BK][BN];

    const int thread = threadIdx.x, warp = thread / 32, lane = thread % 32;
    const int row = warp / WARPS_N * LANES_M * TM + lane / LANES_N * 4;
    const int col = warp % WARPS_N * LANES_N * TN + lane % LANES_N * 4;
    const int top = blockIdx.y * BM, left = blockIdx.x * BN;
    const bool whole = top + BM <= m && left + BN <= n && k % BK == 0 && n % 4 == 0;

    // A thread's first load from each tile. Its others follow every SPAN values.
    const int a_row = thread * 4 / BK, a_col = thread * 4 % BK, b_row = thread * 4 / BN, b_col = thread * 4 % BN;
    a += size_t(top + a_row) * k + a_col;
    b += size_t(b_row) * n + left + b_col;
    float4 a_next[A_LOADS], b_next[B_LOADS];
    alignas(16) float a_part[2][TM], b_part[2][TN];
    float sums[TM][TN] = {};

    const auto fetch = [&](int depth) {
        const auto a_at = [&](int i) { return a + size_t(i * SPAN / BK) * k; };
        const auto b_at = [&](int i) { return b + size_t(i * SPAN / BN) * n + i * SPAN % BN; };
        if (whole) {
#pragma unroll
            for (int i = 0; i < A_LOADS; ++i) a_next[i] = *reinterpret_cast<const float4*>(a_at(i));
#pragma unroll
            for (int i = 0; i < B_LOADS; ++i) b_next[i] = *reinterpret_cast<const float4*>(b_at(i));
        } else {
#pragma unroll
            for (int i = 0; i < A_LOADS; ++i)
                a_next[i] = load_some(a_at(i), i * SPAN / BK < m - top - a_row ? k - depth - a_col : 0);
#pragma unroll
            for (int i = 0; i < B_LOADS; ++i)
                b_next[i] = load_some(b_at(i), i * SPAN / BN < k - depth - b_row ? n - left - b_col - i * SPAN % BN : 0);
        }
        a += BK, b += size_t(BK) * n;
    };
    const auto store = [&](int stage) {
#pragma unroll
        for (int i = 0; i < A_LOADS; ++i) {
            const float values[] = {a_next[i].x, a_next[i].y, a_next[i].z, a_next[i].w};
#pragma unroll
            for (int j = 0; j < 4; ++j) a_tile[stage][a_col + j][a_row + i * SPAN / BK] = values[j];
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; ++i) reinterpret_cast<float4*>(b_tile[stage])[thread + i * THREADS] = b_next[i];
    };
    const auto read_fragments = [&](int stage, int d) {
#pragma unroll
        for (int i = 0; i < TM; i += 4)
            reinterpret_cast<float4&>(a_part[d % 2][i]) = reinterpret_cast<float4&>(a_tile[stage][d][row + i * LANES_M]);
#pragma unroll
        for (int j = 0; j < TN; j += 4)
            reinterpret_cast<float4&>(b_part[d % 2][j]) = reinterpret_cast<float4&>(b_tile[stage][d][col + j * LANES_N]);
    };

    fetch(0);
    store(0);
    __syncthreads();
    read_fragments(0, 0);
    for (int depth = 0, stage = 0; depth < k; depth += BK) {
        if (depth + BK < k) fetch(depth + BK);
#pragma unroll
        for (int d = 0; d < BK; ++d) {
            // The tiles change before the last step, whose multiplies then hide the first read of the new ones.
            if (d == BK - 1) {
                if (STAGES == 1) __syncthreads();
                stage = (stage + 1) % STAGES;
                store(stage);
                __syncthreads();
            }
            read_fragments(stage, (d + 1) % BK);
#pragma unroll
            for (int i = 0; i < TM; ++i)
#pragma unroll
                for (int j = 0; j < TN; ++j) sums[i][j] += a_part[d % 2][i] * b_part[d % 2][j];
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
