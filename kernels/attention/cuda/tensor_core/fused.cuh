// Flash attention for heads whose output rows fit in registers: the scores never leave the chip.
#pragma once

#include "softmax.cuh"

namespace attention::tensor_core {

// A block has WARPS_ warps of WARP_ROWS_ queries each, and takes KEYS_ keys a step.
template <int HEAD_, int WARPS_, int WARP_ROWS_, int KEYS_, Shortcut SHORTCUT_>
struct FusedTiles {
    static constexpr int HEAD = HEAD_, WARP_ROWS = WARP_ROWS_, KEYS = KEYS_;
    static constexpr Shortcut SHORTCUT = SHORTCUT_;
    static constexpr int ROWS = WARPS_ * WARP_ROWS, THREADS = WARPS_ * WARP;
    static constexpr int WARP_SCRATCH = SHORTCUT == Shortcut::registers ? 0 : FRAGMENT * padded(FRAGMENT);
    static constexpr int SHARED_BYTES = ((ROWS + 2 * KEYS) * padded(HEAD) + WARPS_ * WARP_SCRATCH) * sizeof(half);
    static_assert(SHARED_BYTES >= WARPS_ * STRIP_BYTES, "the output leaves through the same memory");
};

// Grid: (heads x row tiles, shares of the keys). With several shares, problem.out and log_sums hold
// one result for each, which merge_shares combines; with one, log_sums is null.
template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS) fused_attention(const Problem problem, const Layout layout, float* log_sums) {
    constexpr int HEAD = Tiles::HEAD, KEYS = Tiles::KEYS, STRIDE = padded(HEAD), DOWN = Tiles::WARP_ROWS / FRAGMENT;
    extern __shared__ __align__(128) unsigned char shared[];
    const int warp = threadIdx.x / WARP, seq_len = problem.seq_len, head_dim = problem.head_dim;
    T* q_tile = reinterpret_cast<T*>(shared);
    T* k_tile = q_tile + Tiles::ROWS * STRIDE;
    T* v_tile = k_tile + KEYS * STRIDE;
    T* scratch = v_tile + KEYS * STRIDE + warp * Tiles::WARP_SCRATCH;

    // Late rows go first: under a causal mask they take longest.
    const int row_tiles = ceil_div(seq_len, Tiles::ROWS), head = blockIdx.x / row_tiles;
    const int block_row = (row_tiles - 1 - blockIdx.x % row_tiles) * Tiles::ROWS;
    const int warp_row = block_row + warp * Tiles::WARP_ROWS;
    const int block_keys = problem.mask.end_key(block_row + Tiles::ROWS - 1, seq_len);
    const int share = round_up(ceil_div(block_keys, gridDim.y), KEYS);
    const int first_key = blockIdx.y * share, end_key = min(first_key + share, block_keys);
    const int seen_by_all = problem.mask.end_key(warp_row, seq_len);

    const auto fetch_rows = [&](auto& into, const void* tensor, int row, int end) {
        into.fetch(static_cast<const T*>(tensor) + head * problem.head_size() + size_t(row) * head_dim, head_dim,
                   end - row, head_dim);
    };
    Prefetch<T, Tiles::ROWS, HEAD, Tiles::THREADS> queries;
    Prefetch<T, KEYS, HEAD, Tiles::THREADS> next;  // K and V take turns in the same registers
    fetch_rows(queries, problem.q, block_row, seq_len);
    fetch_rows(next, problem.k, first_key, end_key);
    const Place place = layout.places[threadIdx.x % WARP];
    queries.commit(q_tile);
    next.commit(k_tile);

    OnlineSoftmax<DOWN> softmax(layout, place, problem.scale);
    Accumulator out[DOWN][HEAD / FRAGMENT];
    clear(out);
    for (int key = first_key; key < end_key; key += KEYS) {
        fetch_rows(next, problem.v, key, end_key);
        __syncthreads();  // K has arrived, and V's tile is free

        Accumulator scores[DOWN][KEYS / FRAGMENT];
        Left<T> left[DOWN];
        clear(scores);
#pragma unroll
        for (int depth = 0; depth < HEAD; depth += FRAGMENT) {
            load_left(left, q_tile + warp * Tiles::WARP_ROWS * STRIDE + depth, STRIDE);
            multiply_add<wmma::col_major>(scores, left, k_tile + depth, STRIDE);
        }
        if (key + KEYS > seen_by_all) softmax.hide(scores, problem, warp_row, key);
        softmax.make_room(scores, out);

        next.commit(v_tile);
        fetch_rows(next, problem.k, key + KEYS, end_key);
        __syncthreads();  // V has arrived, and K's tile is free

#pragma unroll
        for (int j = 0; j < KEYS / FRAGMENT; ++j) {
#pragma unroll
            for (int i = 0; i < DOWN; ++i) {
                softmax.exponentiate(scores[i][j], i);
                if constexpr (Tiles::SHORTCUT == Shortcut::registers)
                    convert_in_registers(left[i], scores[i][j]);
                else
                    convert_in_shared(left[i], scores[i][j], place, scratch);
            }
            multiply_add<wmma::row_major>(out, left, v_tile + j * FRAGMENT * STRIDE, STRIDE);
        }
        next.commit(k_tile);
    }
    __syncthreads();

    const size_t out_row = (size_t(blockIdx.y) * problem.heads + head) * seq_len + warp_row;
    softmax.finish(out, [&](int row, float log_sum) {
        if (log_sums && warp_row + row < seq_len) log_sums[out_row + row] = log_sum;
    });
    drain(out, shared, [&](int row, int column, const float(&values)[CHUNK]) {
        if (warp_row + row < seq_len && column < head_dim)
            store_chunk(static_cast<T*>(problem.out) + (out_row + row) * head_dim + column, values);
    });
}

// Averages the shares' results, each weighted by its sum. One thread a chunk.
template <class T>
__global__ void merge_shares(const Problem problem, const T* results, const float* log_sums, int shares) {
    const size_t rows = size_t(problem.heads) * problem.seq_len;
    const size_t first = (size_t(blockIdx.x) * blockDim.x + threadIdx.x) * CHUNK, row = first / problem.head_dim;
    if (row >= rows) return;

    float highest = NO_SCORE, total = 0, values[CHUNK] = {};
#pragma unroll 4
    for (int share = 0; share < shares; ++share) {
        const uint4 bits = *reinterpret_cast<const uint4*>(results + share * rows * problem.head_dim + first);
        const float log_sum = log_sums[share * rows + row], raised = fmaxf(highest, log_sum);
        const float keep = fast_exp2(highest - raised), weight = fast_exp2(log_sum - raised);
        highest = raised;
        total = total * keep + weight;
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) values[i] = values[i] * keep + weight * float(reinterpret_cast<const T*>(&bits)[i]);
    }
    store_chunk(static_cast<T*>(problem.out) + first, values, __fdividef(1, total));
}

}  // namespace attention::tensor_core
