// The short passes before and after the backward kernel, and the scratch that they share with it.
#pragma once

#include "backward_schedule.cuh"
#include "softmax.cuh"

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
    Statistics<QUERIES>* statistics;  // by RowBlock::index
    Piece* d_q_sums;                  // [RowBlock::index][64 queries][panel]; null if dQ is not wanted
    unsigned* tiles_taken;            // beyond each thread block's first
};

constexpr int PASS_THREADS = 256;

// A block of rows of one head.
struct RowBlock {
    Place start;
    int sequence;
    int index;      // in the scratch: by sequence, head and block, or if ragged by head, sequence and block
    bool is_spare;  // see Lengths::blocks
};

// The passes give a thread block to each block of rows, in the order in which the rows lie in memory. They go from the
// last to the first: L2 still holds what the launch before ended with, and the next launch starts with the first.
DEVICE RowBlock row_block(unsigned from_end, const Lengths& lengths, const Tensor& tensor, int size) {
    const unsigned index = lengths.blocks(size) * tensor.heads - 1 - from_end;
    if (RAGGED) {
        const int number = index / tensor.heads, sequence = lengths.sequence_of(number, size);
        const Rows rows = lengths[sequence];
        const int block = number - lengths.first_block(sequence, size), row = rows.first + block * size;
        const int head = index % tensor.heads;
        const bool is_spare = block > 0 && row >= lengths.rows;
        return {{rows.batch, head, row}, sequence, head * lengths.blocks(size) + number, is_spare};
    }
    const unsigned blocks = ceil_div(lengths.rows, size);
    const bool heads_inside = tensor.strides.head < tensor.strides.row;
    const unsigned inner_size = heads_inside ? tensor.heads : blocks;
    const unsigned middle_size = heads_inside ? blocks : tensor.heads;
    const int inner = index % inner_size, middle = index / inner_size % middle_size;
    const int sequence = index / inner_size / middle_size;
    const int head = heads_inside ? inner : middle, block = heads_inside ? middle : inner;
    return {{sequence, head, block * size}, sequence, int((sequence * tensor.heads + head) * blocks + block), false};
}

template <int QUERIES>
struct PassArguments {
    Tensor out, d_out, d_q;
    Tensor key_gradients[2], parts[2];  // of K and V
    QueryValues log_sums;
    Scratch<QUERIES> scratch;
    Tiling tiling;
    float logit_scale;
    int rounding_blocks;  // the thread blocks of the last pass that take dQ
};

// K and V of a ragged batch may go on past its last sequence. The whole grid zeroes the gradients of those rows.
DEVICE void zero_spare_rows(const Tensor& gradient, const Lengths& keys) {
    if (!gradient.data) return;
    const int used = __ldg(keys.cumulative + keys.sequences), row_chunks = gradient.row_chunks();
    const size_t chunks = size_t(keys.rows - used) * gradient.heads * row_chunks;
    const size_t threads = size_t(gridDim.x) * PASS_THREADS;
    for (size_t i = size_t(blockIdx.x) * PASS_THREADS + threadIdx.x; i < chunks; i += threads) {
        const unsigned head = i / row_chunks;
        const int column = (i - size_t(head) * row_chunks) * CHUNK;
        store_chunk(gradient.chunk({0, int(head % gradient.heads), used + int(head / gradient.heads), column}), {});
    }
}

// A thread block fills in the statistics of one block of queries, and zeroes its sums.
template <class T, int WIDTH, int QUERIES>
__global__ void __launch_bounds__(PASS_THREADS) prepare_backward(const __grid_constant__ PassArguments<QUERIES> a) {
    constexpr int ROW_THREADS = WIDTH > 128 ? WARP : WIDTH / CHUNK, ROWS_AT_ONCE = PASS_THREADS / ROW_THREADS;
    constexpr int ROUNDS = QUERIES / ROWS_AT_ONCE, SUMS = QUERIES * WIDTH / 4;
    allow_next_launch();
    if (blockIdx.x == 0 && threadIdx.x == 0) *a.scratch.tiles_taken = 0;
    if (RAGGED) {
        // So that this launch ends after the one that lists the sequences, which the next needs.
        if (blockIdx.x == gridDim.x - 1) await_previous_launch();
        for (const Tensor& gradient : a.key_gradients) zero_spare_rows(gradient, a.tiling.keys);
    }

    const RowBlock rows = row_block(blockIdx.x, a.tiling.queries, a.d_out, QUERIES);
    if (rows.is_spare) return;
    const int block = rows.index;
    const int column = threadIdx.x % ROW_THREADS * CHUNK;
    const auto query = [&](int round) { return round * ROWS_AT_ONCE + int(threadIdx.x / ROW_THREADS); };

    uint4 out[ROUNDS] = {}, d_out[ROUNDS] = {};
    float log_sums[ROUNDS] = {};
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
        const Place at = {rows.start.batch, rows.start.head, rows.start.row + query(round), column};
        if (at.row >= a.out.rows || column >= a.out.columns) continue;
        out[round] = __ldcs(a.out.chunk(at));
        d_out[round] = __ldg(a.d_out.chunk(at));
        log_sums[round] = __ldg(&a.log_sums[at]);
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
            // A query that sees no key has a sum of 0.
            statistics.log_sums[place] = fmaxf(log_sums[round], NO_OFFSET) - LOG_PROB_BOOST;
            statistics.deltas[place] = delta / PROB_BOOST;
        }
    }
}

// A thread block scales and rounds one piece of dQ. A thread takes a chunk of two rows, which four lanes held.
template <class T, int WIDTH, int QUERIES>
DEVICE void round_query_gradient(const PassArguments<QUERIES>& a, unsigned index) {
    constexpr int PANELS = WIDTH / PANEL, PIECES = QUERIES / GROUP_ROWS * PANELS;
    constexpr int ROW_CHUNKS = PANEL / CHUNK, QUADS = WARP / 4;
    static_assert(PASS_THREADS == GROUP_WARPS * QUADS * ROW_CHUNKS);
    const RowBlock rows = row_block(index / PIECES, a.tiling.queries, a.d_q, QUERIES);
    const int piece = index % PIECES, chunk = threadIdx.x % ROW_CHUNKS, quad = threadIdx.x / ROW_CHUNKS % QUADS;
    const int warp = threadIdx.x / ROW_CHUNKS / QUADS;
    Place at = rows.start;
    at.row += piece / PANELS * GROUP_ROWS + warp * WARP_ROWS + quad, at.column = piece % PANELS * PANEL + chunk * CHUNK;
    const size_t block = rows.index;
    await_previous_launch();
    if (at.row >= a.d_q.rows || at.column >= a.d_q.columns) return;

    uint32_t upper[4], lower[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float4 sum = __ldca(&a.scratch.d_q_sums[block * PIECES + piece].warps[warp][chunk][4 * quad + i]);
        upper[i] = pack<T>(sum.x * a.logit_scale, sum.y * a.logit_scale);
        lower[i] = pack<T>(sum.z * a.logit_scale, sum.w * a.logit_scale);
    }
    store_chunk(a.d_q.chunk(at), {upper[0], upper[1], upper[2], upper[3]});
    at.row += QUADS;
    if (at.row < a.d_q.rows) store_chunk(a.d_q.chunk(at), {lower[0], lower[1], lower[2], lower[3]});
}

constexpr int ADDED_ROWS = PASS_THREADS / (PANEL / CHUNK);

// A thread block adds up the parts of dK or of dV, for some rows and one panel of a head that was split.
template <class T, int WIDTH, int QUERIES>
DEVICE void add_up_parts(const PassArguments<QUERIES>& a, unsigned index) {
    constexpr int PANELS = WIDTH / PANEL;
    const Tensor &gradient = a.key_gradients[index / PANELS % 2], &parts = a.parts[index / PANELS % 2];
    const RowBlock rows = row_block(index / PANELS / 2, a.tiling.keys, gradient, ADDED_ROWS);
    const int count = a.tiling.splitting.parts_for(a.tiling.queries.length(rows.sequence));
    Place at = rows.start;
    at.row += threadIdx.x / (PANEL / CHUNK), at.column = index % PANELS * PANEL + threadIdx.x % (PANEL / CHUNK) * CHUNK;
    await_previous_launch();
    if (count == 1 || !gradient.data || at.row >= gradient.rows || at.column >= gradient.columns) return;

    float sum[CHUNK] = {};
    uint4* const to = gradient.chunk(at);
    const uint4* from = parts.chunk({at.batch, at.head * count, at.row, at.column});
#pragma unroll 2
    for (int i = 0; i < count; ++i, from += parts.strides.head / CHUNK) {
        const uint4 part = __ldcg(from);
#pragma unroll
        for (int j = 0; j < CHUNK; ++j) sum[j] += float(reinterpret_cast<const T*>(&part)[j]);
    }
    const auto pair = [&](int j) { return pack<T>(sum[j], sum[j + 1]); };
    store_chunk(to, {pair(0), pair(2), pair(4), pair(6)});
}

// The first thread blocks take dQ, and the others dK and dV.
template <class T, int WIDTH, int QUERIES>
__global__ void __launch_bounds__(PASS_THREADS, 8) finish_backward(const __grid_constant__ PassArguments<QUERIES> a) {
    if (blockIdx.x < a.rounding_blocks) round_query_gradient<T, WIDTH>(a, blockIdx.x);
    else add_up_parts<T, WIDTH>(a, blockIdx.x - a.rounding_blocks);
}

}  // namespace hopper
