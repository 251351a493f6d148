// Attention as two matrix products, for heads too wide to fuse. It relies on no fragment layout.
//
// The softmax has no pass of its own. The epilogue of Q K^T exponentiates each strip of 64 keys against that strip's own
// maximum. P V then rescales the strips to the whole row's maximum as it loads them, and divides by the row's sum.
#pragma once

#include "tiles.cuh"

namespace attention::tensor_core {

// A block computes ROWS_ x COLUMNS_, DEPTH_ deep a step; each warp has WARP_ROWS_ of one strip. To give a small
// tile enough warps, SLICES_ of them can share each sum, taking a slice of every step's depth each (sliced-K).
template <int ROWS_, int COLUMNS_, int DEPTH_, int WARP_ROWS_, int SLICES_ = 1>
struct ProductTiles {
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, DEPTH = DEPTH_, WARP_ROWS = WARP_ROWS_, SLICES = SLICES_;
    static constexpr int STRIPS = COLUMNS / STRIP, THREADS = ROWS / WARP_ROWS * STRIPS * SLICES * WARP;
    static constexpr int LEFT = ROWS * padded(DEPTH);
    static constexpr int RIGHT = std::max(COLUMNS * padded(DEPTH), DEPTH * padded(COLUMNS));
    static constexpr int SHARED_BYTES = 2 * (LEFT + RIGHT) * sizeof(half);
    static_assert(SHARED_BYTES >= THREADS / WARP * STRIP_BYTES, "the sums leave through the same memory");

    using Sums = Accumulator[WARP_ROWS / FRAGMENT][STRIP / FRAGMENT];
    static __device__ __forceinline__ int slice() { return threadIdx.x / WARP % SLICES; }
    static __device__ __forceinline__ int warp_row() { return threadIdx.x / WARP / SLICES / STRIPS * WARP_ROWS; }
    static __device__ __forceinline__ int warp_column() { return threadIdx.x / WARP / SLICES % STRIPS * STRIP; }
};

// The probabilities' rows and keys are padded to this, which every tile's ROWS divides.
constexpr int PROB_BLOCK = 128;

struct alignas(8) StripSum {
    float offset;  // a whole number, so that scaling by 2^(difference of offsets) rounds nothing
    float total;
};

// The heads and rows whose probabilities the workspace holds at one time. Grids are (columns, rows, heads).
template <class T>
struct Slab {
    int first_head, first_row, rows, keys;
    T* probs;        // [head][row][key]
    StripSum* sums;  // [head][strip][row]

    __device__ __forceinline__ T* probs_at(int row, int key) const {
        return probs + (size_t(blockIdx.z) * rows + row) * keys + key;
    }
    __device__ __forceinline__ StripSum* sums_at(int row, int key) const {
        return sums + (size_t(blockIdx.z) * (keys / STRIP) + key / STRIP) * rows + row;
    }
};

// The main loop: sums = left x right, double-buffered in shared memory. fetch() starts the next step's loads, even past
// the end, and commit(left, right) stores what was last fetched. The caller has fetched the first step.
template <class T, class Tiles, class Order, class Fetch, class Commit>
__device__ __forceinline__ void multiply(typename Tiles::Sums& sums, void* shared, int depth, Fetch fetch, Commit commit) {
    constexpr bool TRANSPOSED = std::is_same_v<Order, wmma::col_major>;
    constexpr int DEPTH = Tiles::DEPTH, SLICES = Tiles::SLICES, SLICE = DEPTH / SLICES, BUFFER = Tiles::LEFT + Tiles::RIGHT;
    constexpr int STRIDE = padded(TRANSPOSED ? DEPTH : Tiles::COLUMNS);
    constexpr int COLUMN_STEP = TRANSPOSED ? STRIDE : 1, DEPTH_STEP = TRANSPOSED ? 1 : STRIDE;
    constexpr int DOWN = Tiles::WARP_ROWS / FRAGMENT, ACROSS = STRIP / FRAGMENT;
    T* buffers = static_cast<T*>(shared);
    const T* left_tile = buffers + Tiles::warp_row() * padded(DEPTH) + Tiles::slice() * SLICE;
    const T* right_tile = buffers + Tiles::LEFT + Tiles::warp_column() * COLUMN_STEP + Tiles::slice() * SLICE * DEPTH_STEP;

    // The operands are software-pipelined: each is reloaded, from depth k of a buffer, right after its last use.
    Left<T> left[DOWN];
    Right<T, Order> right[ACROSS];
    const auto reload_left = [&](auto i, int buffer, auto k) {
        load_fragment<padded(DEPTH), i.value * FRAGMENT, k.value * FRAGMENT>(left[i.value], left_tile + buffer);
    };
    const auto reload_right = [&](auto j, int buffer, auto k) {
        constexpr int ROW = TRANSPOSED ? j.value : k.value, COLUMN = TRANSPOSED ? k.value : j.value;
        load_fragment<STRIDE, ROW * FRAGMENT, COLUMN * FRAGMENT>(right[j.value], right_tile + buffer);
    };
    const auto multiply_and_reload = [&](int buffer, auto k) {
        unroll<ACROSS>([&](auto j) {
            unroll<DOWN>([&](auto i) {
                wmma::mma_sync(sums[i.value][j.value], left[i.value], right[j.value], sums[i.value][j.value]);
                if (j.value == ACROSS - 1) reload_left(i, buffer, k);
            });
            reload_right(j, buffer, k);
        });
    };
    const std::integral_constant<int, 0> start;

    clear(sums);
    commit(buffers, buffers + Tiles::LEFT);
    fetch();
    __syncthreads();
    unroll<DOWN>([&](auto i) { reload_left(i, 0, start); });
    unroll<ACROSS>([&](auto j) { reload_right(j, 0, start); });
#pragma unroll 1
    for (int done = 0, current = 0; done < depth; done += DEPTH, current = BUFFER - current) {
        const int other = BUFFER - current;
        commit(buffers + other, buffers + other + Tiles::LEFT);
        fetch();
        unroll<SLICE / FRAGMENT>([&](auto k) {
            if constexpr (k.value > 0) multiply_and_reload(current, k);
        });
        __syncthreads();  // the step's last products come after it, to hide the first loads from the other buffer
        multiply_and_reload(other, start);
    }
    __syncthreads();
}

template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS) probs_pass(const StridedProblem problem, const Slab<T> slab) {
    extern __shared__ __align__(128) unsigned char shared[];
    const int seq_len = problem.seq_len, head_dim = problem.head_dim;
    const int slab_row = blockIdx.y * Tiles::ROWS, block_row = slab.first_row + slab_row;
    const int block_key = blockIdx.x * Tiles::COLUMNS;
    // The second pass may use taller tiles, so skip only what a whole PROB_BLOCK of rows cannot see.
    if (block_key >= problem.mask.end_key(round_up(block_row + 1, PROB_BLOCK) - 1, seq_len)) return;

    const int head = slab.first_head + blockIdx.z;
    const T* q = problem.q.at<T>(problem.query_head(head), block_row);
    const T* k = problem.k.at<T>(problem.kv_head_for(head), block_key);
    Prefetch<T, Tiles::ROWS, Tiles::DEPTH, Tiles::THREADS> queries;
    Prefetch<T, Tiles::COLUMNS, Tiles::DEPTH, Tiles::THREADS> keys;
    auto next_q = queries.at(q, problem.q.row_stride, seq_len - block_row, head_dim);
    auto next_k = keys.at(k, problem.k.row_stride, seq_len - block_key, head_dim);
    const auto fetch = [&] {
        queries.fetch(next_q), keys.fetch(next_k);
        next_q.right(Tiles::DEPTH), next_k.right(Tiles::DEPTH);
    };
    fetch();
    typename Tiles::Sums scores;
    multiply<T, Tiles, wmma::col_major>(scores, shared, head_dim, fetch,
                                        [&](T* left, T* right) { queries.commit(left), keys.commit(right); });

    drain<Tiles::SLICES>(scores, shared, [&](int warp_row, int column, float(&values)[CHUNK]) {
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
        if (key >= slab.keys) return;  // the widest tile can pass the padding
        store_chunk(slab.probs_at(row, key), values);
        if (column == 0) *slab.sums_at(row, key) = sum;
    });
}

// The sum of two parts of a row, against the higher of their offsets.
__device__ __forceinline__ StripSum combine(StripSum a, StripSum b) {
    const float offset = fmaxf(a.offset, b.offset);
    return {offset, a.total * fast_exp2(a.offset - offset) + b.total * fast_exp2(b.offset - offset)};
}

// Sums the first `keys` keys of each row that this thread fetches. The lanes that share a row share its strips.
template <class Probs, class T>
__device__ __forceinline__ void sum_rows(StripSum (&sums)[Probs::COUNT], const Slab<T>& slab, int first_row, int keys) {
#pragma unroll
    for (int i = 0; i < Probs::COUNT; ++i) sums[i] = {NO_SCORE, 0};
#pragma unroll 4
    for (int key = Probs::column() / CHUNK * STRIP; key < keys; key += Probs::ROW_CHUNKS * STRIP) {
#pragma unroll
        for (int i = 0; i < Probs::COUNT; ++i) sums[i] = combine(sums[i], *slab.sums_at(first_row + Probs::row(i), key));
    }
#pragma unroll
    for (int mask = 1; mask < Probs::ROW_CHUNKS; mask *= 2) {
#pragma unroll
        for (StripSum& sum : sums)
            sum = combine(sum, {__shfl_xor_sync(ALL_LANES, sum.offset, mask), __shfl_xor_sync(ALL_LANES, sum.total, mask)});
    }
}

template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS) output_pass(const StridedProblem problem, const Slab<T> slab) {
    extern __shared__ __align__(128) unsigned char shared[];
    __shared__ float row_totals[Tiles::ROWS];
    const int seq_len = problem.seq_len, head_dim = problem.head_dim;
    // Late rows go first: under a causal mask they take longest.
    const int slab_row = (gridDim.y - 1 - blockIdx.y) * Tiles::ROWS, block_row = slab.first_row + slab_row;
    const int block_column = blockIdx.x * Tiles::COLUMNS;
    const int keys = problem.mask.end_key(block_row + Tiles::ROWS - 1, seq_len);

    const int head = slab.first_head + blockIdx.z;
    const T* v = problem.v.at<T>(problem.kv_head_for(head), 0) + block_column;
    using Probs = Prefetch<T, Tiles::ROWS, Tiles::DEPTH, Tiles::THREADS>;
    Probs probs;
    Prefetch<T, Tiles::DEPTH, Tiles::COLUMNS, Tiles::THREADS> values;
    float offsets[Probs::COUNT];
    auto next_p = probs.at(slab.probs_at(slab_row, 0), slab.keys, Tiles::ROWS, keys);
    auto next_v = values.at(v, problem.v.row_stride, keys, head_dim - block_column);
    const StripSum* first_sums = slab.sums_at(slab_row + Probs::row(0), 0);
    const auto fetch = [&] {
        probs.fetch(next_p), values.fetch(next_v);
        const unsigned key = keys - max(next_p.columns, 1);  // that of this thread's chunks, or the last
        const StripSum* sums = first_sums + size_t(key / STRIP) * unsigned(slab.rows);
#pragma unroll
        for (int i = 0; i < Probs::COUNT; ++i) offsets[i] = sums[i * Probs::ROW_STEP].offset;
        next_p.right(Tiles::DEPTH), next_v.down(Tiles::DEPTH);
    };
    fetch();
    StripSum row_sums[Probs::COUNT];
    sum_rows<Probs>(row_sums, slab, slab_row, keys);
#pragma unroll
    for (int i = 0; i < Probs::COUNT; ++i)
        if (Probs::column() == 0) row_totals[Probs::row(i)] = row_sums[i].total;

    typename Tiles::Sums out;
    multiply<T, Tiles, wmma::row_major>(out, shared, keys, fetch, [&](T* left, T* right) {
#pragma unroll
        for (int i = 0; i < Probs::COUNT; ++i) {
            const float factor = fast_exp2(offsets[i] - row_sums[i].offset);
            auto* pairs = reinterpret_cast<typename Pair<T>::Type*>(&probs.chunks[i]);
#pragma unroll
            for (int j = 0; j < CHUNK / 2; ++j) pairs[j] = __hmul2(pairs[j], Pair<T>::of(factor, factor));
        }
        probs.commit(left), values.commit(right);
    });

    T* corner = problem.out.at<T>(problem.query_head(head), block_row) + block_column;
    drain<Tiles::SLICES>(out, shared, [&](int warp_row, int warp_column, const float(&chunk)[CHUNK]) {
        const int row = Tiles::warp_row() + warp_row, column = Tiles::warp_column() + warp_column;
        if (block_row + row < seq_len && block_column + column < head_dim)
            store_chunk(corner + int64_t(row) * problem.out.row_stride + column, chunk, __fdividef(1, row_totals[row]));
    });
}

}  // namespace attention::tensor_core
