// Attention as two matrix products, for heads too wide to fuse. It relies on no fragment layout.
//
// The softmax has no pass of its own. The first product exponentiates each strip of a row against
// that strip's maximum; the second scales the strips to the row's maximum as it loads them.
#pragma once

#include "tiles.cuh"

namespace attention::tensor_core {

// A block computes ROWS_ x COLUMNS_, DEPTH_ deep a step; each warp has WARP_ROWS_ of one strip.
template <int ROWS_, int COLUMNS_, int DEPTH_, int WARP_ROWS_>
struct ProductTiles {
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, DEPTH = DEPTH_, WARP_ROWS = WARP_ROWS_;
    static constexpr int STRIPS = COLUMNS / STRIP, THREADS = ROWS / WARP_ROWS * STRIPS * WARP;
    static constexpr int LEFT = ROWS * padded(DEPTH);
    static constexpr int RIGHT = std::max(COLUMNS * padded(DEPTH), DEPTH * padded(COLUMNS));
    static constexpr int SHARED_BYTES = 2 * (LEFT + RIGHT) * sizeof(half);
    static_assert(SHARED_BYTES >= THREADS / WARP * STRIP_BYTES, "the sums leave through the same memory");
    static_assert(STRIP % DEPTH == 0, "a step's probs must lie in one strip");

    using Sums = Accumulator[WARP_ROWS / FRAGMENT][STRIP / FRAGMENT];
    static __device__ __forceinline__ int warp_row() { return threadIdx.x / WARP / STRIPS * WARP_ROWS; }
    static __device__ __forceinline__ int warp_column() { return threadIdx.x / WARP % STRIPS * STRIP; }
};

// The probabilities' rows and keys are padded to this, which every tile's side divides.
constexpr int PROB_BLOCK = 128;

struct alignas(8) StripSum {
    float offset;  // a whole number, so that scaling by 2^(difference of offsets) rounds nothing
    float total;
};

// The heads and rows whose probabilities the workspace holds at one time. Grids are (columns, rows, heads).
template <class T>
struct Slab {
    int first_head, first_row, rows, keys;
    T* probs;      // [head][row][key]
    StripSum* sums;  // [head][strip][row]

    __device__ __forceinline__ T* probs_at(int row, int key) const {
        return probs + (size_t(blockIdx.z) * rows + row) * keys + key;
    }
    __device__ __forceinline__ StripSum* sums_at(int row, int key) const {
        return sums + (size_t(blockIdx.z) * (keys / STRIP) + key / STRIP) * rows + row;
    }
};

// sums = left x right, through two shared buffers. fetch(depth) starts a step's loads, and must
// accept depths past the end; commit(left, right) stores what was last fetched.
template <class T, class Tiles, class Order, class Fetch, class Commit>
__device__ __forceinline__ void multiply(typename Tiles::Sums& sums, void* shared, int depth, Fetch fetch, Commit commit) {
    constexpr bool TRANSPOSED = std::is_same_v<Order, wmma::col_major>;
    constexpr int DEPTH = Tiles::DEPTH, BUFFER = Tiles::LEFT + Tiles::RIGHT;
    constexpr int STRIDE = padded(TRANSPOSED ? DEPTH : Tiles::COLUMNS);
    constexpr int COLUMN_STEP = TRANSPOSED ? STRIDE : 1, DEPTH_STEP = TRANSPOSED ? 1 : STRIDE;
    T* buffers = static_cast<T*>(shared);

    clear(sums);
    fetch(0);
    commit(buffers, buffers + Tiles::LEFT);
    fetch(DEPTH);
    __syncthreads();
#pragma unroll 1
    for (int done = 0, current = 0; done < depth; done += DEPTH, current = BUFFER - current) {
        T* other = buffers + BUFFER - current;
        commit(other, other + Tiles::LEFT);
        fetch(done + 2 * DEPTH);
        const T* left_tile = buffers + current + Tiles::warp_row() * padded(DEPTH);
        const T* right_tile = buffers + current + Tiles::LEFT + Tiles::warp_column() * COLUMN_STEP;
#pragma unroll
        for (int k = 0; k < DEPTH; k += FRAGMENT) {
            Left<T> left[Tiles::WARP_ROWS / FRAGMENT];
            load_left(left, left_tile + k, padded(DEPTH));
            multiply_add<Order>(sums, left, right_tile + k * DEPTH_STEP, STRIDE);
        }
        __syncthreads();
    }
}

template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS) probs_pass(const Problem problem, const Slab<T> slab) {
    extern __shared__ __align__(128) unsigned char shared[];
    const int seq_len = problem.seq_len, head_dim = problem.head_dim;
    const int slab_row = blockIdx.y * Tiles::ROWS, block_row = slab.first_row + slab_row;
    const int block_key = blockIdx.x * Tiles::COLUMNS;
    // The second pass may use taller tiles, so skip only what a whole PROB_BLOCK of rows cannot see.
    if (block_key >= problem.mask.end_key(round_up(block_row + 1, PROB_BLOCK) - 1, seq_len)) return;

    const size_t head_start = (slab.first_head + blockIdx.z) * problem.head_size();
    const T* q = static_cast<const T*>(problem.q) + head_start + size_t(block_row) * head_dim;
    const T* k = static_cast<const T*>(problem.k) + head_start + size_t(block_key) * head_dim;
    Prefetch<T, Tiles::ROWS, Tiles::DEPTH, Tiles::THREADS> queries;
    Prefetch<T, Tiles::COLUMNS, Tiles::DEPTH, Tiles::THREADS> keys;
    typename Tiles::Sums scores;
    multiply<T, Tiles, wmma::col_major>(
        scores, shared, head_dim,
        [&](int depth) {
            queries.fetch(q + depth, head_dim, seq_len - block_row, head_dim - depth);
            keys.fetch(k + depth, head_dim, seq_len - block_key, head_dim - depth);
        },
        [&](T* left, T* right) { queries.commit(left), keys.commit(right); });

    drain(scores, shared, [&](int warp_row, int column, float(&values)[CHUNK]) {
        const int row = slab_row + Tiles::warp_row() + warp_row, key = block_key + Tiles::warp_column() + column;
        const int visible = problem.mask.end_key(slab.first_row + row, seq_len) - key;
        StripSum sum = {NO_SCORE, 0};
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) {
            values[i] = i < visible ? values[i] * (problem.scale * LOG2_E) : -INFINITY;
            sum.offset = fmaxf(sum.offset, values[i]);
        }
#pragma unroll
        for (int mask = 1; mask < STRIP_LANES; mask *= 2)
            sum.offset = fmaxf(sum.offset, __shfl_xor_sync(ALL_LANES, sum.offset, mask));
        sum.offset = ceilf(sum.offset);
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) sum.total += values[i] = fast_exp2(values[i] - sum.offset);
#pragma unroll
        for (int mask = 1; mask < STRIP_LANES; mask *= 2) sum.total += __shfl_xor_sync(ALL_LANES, sum.total, mask);
        store_chunk(slab.probs_at(row, key), values);
        if (column == 0) *slab.sums_at(row, key) = sum;
    });
}

// One row's sum over its first `keys` keys, against the highest of their strips' offsets.
template <class T>
__device__ __forceinline__ StripSum sum_row(const Slab<T>& slab, int row, int keys) {
    StripSum whole = {NO_SCORE, 0};
#pragma unroll 8
    for (int strip = 0; strip < ceil_div(keys, STRIP); ++strip) {
        const StripSum part = slab.sums_at(row, 0)[size_t(strip) * slab.rows];
        const float raised = fmaxf(whole.offset, part.offset);
        whole = {raised, whole.total * fast_exp2(whole.offset - raised) + part.total * fast_exp2(part.offset - raised)};
    }
    return whole;
}

template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS) output_pass(const Problem problem, const Slab<T> slab) {
    extern __shared__ __align__(128) unsigned char shared[];
    __shared__ StripSum row_sums[Tiles::ROWS];
    const int seq_len = problem.seq_len, head_dim = problem.head_dim;
    // Late rows go first: under a causal mask they take longest.
    const int slab_row = (gridDim.y - 1 - blockIdx.y) * Tiles::ROWS, block_row = slab.first_row + slab_row;
    const int block_column = blockIdx.x * Tiles::COLUMNS;
    const int keys = problem.mask.end_key(block_row + Tiles::ROWS - 1, seq_len);
    static_assert(Tiles::THREADS >= Tiles::ROWS, "a thread sums each row");
    if (threadIdx.x < Tiles::ROWS) row_sums[threadIdx.x] = sum_row(slab, slab_row + threadIdx.x, keys);
    __syncthreads();

    const size_t corner = (slab.first_head + blockIdx.z) * problem.head_size() + block_column;
    const T* v = static_cast<const T*>(problem.v) + corner;
    using Probs = Prefetch<T, Tiles::ROWS, Tiles::DEPTH, Tiles::THREADS>;
    Probs probs;
    Prefetch<T, Tiles::DEPTH, Tiles::COLUMNS, Tiles::THREADS> values;
    float offsets[Probs::COUNT];
    typename Tiles::Sums out;
    multiply<T, Tiles, wmma::row_major>(
        out, shared, keys,
        [&](int key) {
            probs.fetch(slab.probs_at(slab_row, key), slab.keys, Tiles::ROWS, keys - key);
            values.fetch(v + size_t(key) * head_dim, head_dim, keys - key, head_dim - block_column);
            const StripSum* sums = slab.sums_at(slab_row + Probs::row(0), min(key, keys - 1));
#pragma unroll
            for (int i = 0; i < Probs::COUNT; ++i) offsets[i] = __ldg(&sums[i * Probs::ROW_STEP].offset);
        },
        [&](T* left, T* right) {
#pragma unroll
            for (int i = 0; i < Probs::COUNT; ++i) {
                const float factor = fast_exp2(offsets[i] - row_sums[Probs::row(i)].offset);
                auto* pairs = reinterpret_cast<typename Pair<T>::Type*>(&probs.chunks[i]);
#pragma unroll
                for (int j = 0; j < CHUNK / 2; ++j) pairs[j] = __hmul2(pairs[j], Pair<T>::of(factor, factor));
            }
            probs.commit(left), values.commit(right);
        });

    drain(out, shared, [&](int warp_row, int warp_column, const float(&chunk)[CHUNK]) {
        const int row = Tiles::warp_row() + warp_row, column = Tiles::warp_column() + warp_column;
        if (block_row + row < seq_len && block_column + column < head_dim)
            store_chunk(static_cast<T*>(problem.out) + corner + size_t(block_row + row) * head_dim + column, chunk,
                        __fdividef(1, row_sums[row].total));
    });
}

}  // namespace attention::tensor_core
