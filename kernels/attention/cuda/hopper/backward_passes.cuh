// The short passes before and after the backward kernel, and the scratch that they share with it.
#pragma once

#include "backward_schedule.cuh"

namespace hopper {

// P is rounded to 16 bits at this many times its size. Otherwise the probabilities of a long sequence
// would be subnormal in float16.
constexpr int LOG_PROB_BOOST = 12;
constexpr float PROB_BOOST = 1 << LOG_PROB_BOOST;

// What the backward kernel needs to know of a block of queries.
template <int QUERIES>
struct Statistics {
    float log_sums[QUERIES];  // less LOG_PROB_BOOST
    float deltas[QUERIES];    // the sum of dO * O, over PROB_BOOST

    // Of every 16 columns of the transposed scores a thread holds four, and their statistics lie together.
    static DEVICE int place(int query) { return query / 16 * 16 + query % 8 / 2 * 4 + query % 16 / 8 * 2 + query % 2; }
};

// dQ is summed in float32, in pieces of 64 queries by 64 columns that keep the order of wgmma's accumulators.
struct Piece {
    using Rows = float4[PANEL / CHUNK][WARP];  // [chunk of columns][lane]: two columns of two rows
    Rows warps[GROUP_WARPS];
};

template <int QUERIES>
struct Scratch {
    Statistics<QUERIES>* statistics;  // [head][block]
    Piece* d_q_sums;                  // [head][64 queries][panel]; null if dQ is not wanted
    int* tiles_taken;                 // beyond each thread block's first
};

constexpr int PASS_THREADS = 256;

template <int QUERIES>
struct PassArguments {
    Tensor out, d_out, d_q;
    const float* log_sums;
    Scratch<QUERIES> scratch;
    int query_blocks;
    float logit_scale;
};

// A thread block fills in the statistics of one block of queries, and zeroes its sums.
template <class T, int WIDTH, int QUERIES>
__global__ void __launch_bounds__(PASS_THREADS) prepare_backward(const PassArguments<QUERIES> a) {
    constexpr int ROW_THREADS = WIDTH / CHUNK, ROWS_AT_ONCE = PASS_THREADS / ROW_THREADS;
    constexpr int ROUNDS = QUERIES / ROWS_AT_ONCE, SUMS = QUERIES * WIDTH / 4;
    allow_next_launch();
    if (blockIdx.x == 0 && threadIdx.x == 0) *a.scratch.tiles_taken = 0;
    // Last to first, so that L2 ends up holding what the backward kernel starts with.
    const unsigned block = gridDim.x - 1 - blockIdx.x;
    const int head = block / a.query_blocks, column = threadIdx.x % ROW_THREADS * CHUNK;
    const auto query = [&](int round) { return round * ROWS_AT_ONCE + int(threadIdx.x / ROW_THREADS); };

    uint4 out[ROUNDS] = {}, d_out[ROUNDS] = {};
    float log_sums[ROUNDS] = {};
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
        const int row = block % a.query_blocks * QUERIES + query(round);
        if (row >= a.out.rows || column >= a.out.columns) continue;
        out[round] = __ldcs(a.out.chunk({head, row, column}));
        d_out[round] = __ldg(a.d_out.chunk({head, row, column}));
        log_sums[round] = __ldg(a.log_sums + size_t(head) * a.out.rows + row);
    }
    if (a.scratch.d_q_sums) {
        float4* sums = reinterpret_cast<float4*>(a.scratch.d_q_sums) + size_t(block) * SUMS;
#pragma unroll
        for (int i = 0; i < SUMS; i += PASS_THREADS) sums[i + threadIdx.x] = {};
    }
    Statistics<QUERIES>& statistics = a.scratch.statistics[block];
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
        const T *left = reinterpret_cast<const T*>(&out[round]), *right = reinterpret_cast<const T*>(&d_out[round]);
        float delta = 0;
#pragma unroll
        for (int i = 0; i < CHUNK; ++i)
            if (column + i < a.out.columns) delta += float(left[i]) * float(right[i]);
#pragma unroll
        for (int lanes = 1; lanes < ROW_THREADS; lanes *= 2) delta += __shfl_xor_sync(ALL_LANES, delta, lanes);
        if (column == 0) {
            const int place = statistics.place(query(round));
            statistics.log_sums[place] = log_sums[round] - LOG_PROB_BOOST;
            statistics.deltas[place] = delta / PROB_BOOST;
        }
    }
}

// A thread block scales and rounds one piece of dQ. A thread takes a chunk of two rows, which four lanes held.
template <class T, int WIDTH, int QUERIES>
__global__ void __launch_bounds__(PASS_THREADS) round_query_gradient(const PassArguments<QUERIES> a) {
    constexpr int PANELS = WIDTH / PANEL, ROW_CHUNKS = PANEL / CHUNK, QUADS = WARP / 4;
    static_assert(PASS_THREADS == GROUP_WARPS * QUADS * ROW_CHUNKS);
    // Last to first, as L2 still holds the last.
    const unsigned piece = gridDim.x - 1 - blockIdx.x, head_pieces = a.query_blocks * (QUERIES / GROUP_ROWS) * PANELS;
    const int chunk = threadIdx.x % ROW_CHUNKS, quad = threadIdx.x / ROW_CHUNKS % QUADS;
    const int warp = threadIdx.x / ROW_CHUNKS / QUADS;
    const int head = piece / head_pieces, column = piece % PANELS * PANEL + chunk * CHUNK;
    const int row = piece % head_pieces / PANELS * GROUP_ROWS + warp * WARP_ROWS + quad;
    await_previous_launch();
    if (row >= a.d_q.rows || column >= a.d_q.columns) return;

    uint32_t upper[4], lower[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float4 sum = __ldca(&a.scratch.d_q_sums[piece].warps[warp][chunk][4 * quad + i]);
        upper[i] = pack<T>(sum.x * a.logit_scale, sum.y * a.logit_scale);
        lower[i] = pack<T>(sum.z * a.logit_scale, sum.w * a.logit_scale);
    }
    *a.d_q.chunk({head, row, column}) = {upper[0], upper[1], upper[2], upper[3]};
    if (row + 8 < a.d_q.rows) *a.d_q.chunk({head, row + 8, column}) = {lower[0], lower[1], lower[2], lower[3]};
}

}  // namespace hopper
