// One block's work: attention for a tile of queries over a range of keys, under an online softmax.
#pragma once

#include "product.cuh"
#include "split_kv.cuh"

namespace attention::fused {

// Calls visit(i, j) for each of a thread's results, or for the first of every STEP.
template <int STEP = 1, int N, class Visit>
__device__ __forceinline__ void for_each(const float (&)[THREAD_ROWS][N], Visit visit) {
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; ++i)
#pragma unroll
        for (int j = 0; j < N; j += STEP) visit(i, j);
}

// Lives in shared memory, where thread r looks after row r.
template <class S>
struct OnlineSoftmax {
    alignas(16) float max[S::ROWS], sum[S::ROWS];
    alignas(16) float rescale[S::ROWS];  // what the last update asks of the output so far
    alignas(16) float by_thread[S::ACROSS][S::ROWS + 8];

    __device__ void reset() {
        if (threadIdx.x < S::ROWS) max[threadIdx.x] = LOWEST_SCORE, sum[threadIdx.x] = 0;
    }

    // Reduces each row of the block's scores, and calls use(row, result) in the row's thread.
    template <class Combine, class Use>
    __device__ __forceinline__ void reduce_rows(const typename S::Scores& scores, Combine combine, Use use) {
        float own[THREAD_ROWS] = {};
        for_each(scores, [&](int i, int j) { own[i] = j ? combine(own[i], scores[i][j]) : scores[i][j]; });
        for (int i = 0; i < THREAD_ROWS; i += 4)
            four(by_thread[S::across()][S::row(i)]) = {own[i], own[i + 1], own[i + 2], own[i + 3]};
        __syncthreads();
        if (const int row = threadIdx.x; row < S::ROWS) {
            float all = by_thread[0][row];
#pragma unroll
            for (int t = 1; t < S::ACROSS; ++t) all = combine(all, by_thread[t][row]);
            use(row, all);
        }
        __syncthreads();
    }

    // Turns scores into probabilities that are not yet divided by their sum.
    __device__ __forceinline__ void update(typename S::Scores& scores, float scale) {
        const float to_base_2 = scale * 1.44269504f;
        reduce_rows(scores, Max(), [&](int row, float tile_max) {
            const float new_max = fmaxf(max[row], tile_max);
            rescale[row] = exp2f((max[row] - new_max) * to_base_2);
            max[row] = new_max;
        });
        for_each(scores, [&](int i, int j) { scores[i][j] = exp2f((scores[i][j] - max[S::row(i)]) * to_base_2); });
        reduce_rows(scores, Sum(), [&](int row, float tile_sum) { sum[row] = sum[row] * rescale[row] + tile_sum; });
    }
};

// Sets the scores that the mask hides, and those beyond the tile's `keys`, to minus infinity.
template <class S>
__device__ __forceinline__ void apply_mask(typename S::Scores& scores, Mask mask, int query, int key, int keys) {
    // Every mask is a band, so a tile is wholly visible if its far corners are.
    if (keys == S::KEYS && mask.sees(query, key + keys - 1) && mask.sees(query + S::ROWS - 1, key)) return;
    const int ahead = key + S::col(0) - (query + S::row(0)), keys_left = keys - S::col(0);
    for_each(scores, [&](int i, int j) {
        const bool seen = (S::col_offset(j) < keys_left) & mask.sees(0, ahead + S::col_offset(j) - S::row_offset(i));
        scores[i][j] = seen ? scores[i][j] : -INFINITY;
    });
}

template <class S>
__device__ __forceinline__ void load_output(typename S::Output& output, Matrix matrix) {
    const Matrix own = matrix.from(S::row(0), S::col(0));
    for_each<4>(output, [&](int i, int j) {
        spread(own.load<float4>(S::row_offset(i), S::col_offset(j)), &output[i][j]);
    });
}

template <class S>
__device__ __forceinline__ void store_output(const typename S::Output& output, Matrix matrix) {
    const Matrix own = matrix.from(S::row(0), S::col(0));
    for_each<4>(output, [&](int i, int j) {
        const float* x = &output[i][j];
        own.store(S::row_offset(i), S::col_offset(j), {x[0], x[1], x[2], x[3]});
    });
}

// A WIDE head's output does not fit in registers, so between tiles of keys it waits in the split's partial output.
template <class S>
__device__ __forceinline__ void attend(const Problem& p, Tile tile, int first_key, int end_key,
                                       const Splits& splits, int split) {
    __shared__ Stage<S> stages[2];
    __shared__ OnlineSoftmax<S> softmax;
    const size_t head_start = size_t(tile.head) * p.seq_len, first_query = head_start + tile.row;
    const int rows = min(S::ROWS, p.seq_len - tile.row), d = p.head_dim;
    const auto window = [&](const void* tensor, int row, int count) {
        return Matrix{Matrix{tensor, p.dtype, d}.address(head_start + row, 0), p.dtype, d, count, d};
    };
    typename S::Output output = {};
    const auto put_output = [&](int col, bool last_keys) {
        const bool finished = last_keys && !splits.merged;
        if (finished) for_each(output, [&](int i, int j) { output[i][j] *= __fdividef(1, softmax.sum[S::row(i)]); });
        const Matrix to = finished ? window(p.out, tile.row, rows) : splits.output(split, first_query, rows);
        store_output<S>(output, to.from(0, col));
    };

    softmax.reset();
    for (int key = first_key; key < end_key; key += S::KEYS) {
        const int keys = min(S::KEYS, end_key - key);
        typename S::Scores scores = {};
        GlobalOperand<S::ROWS, true> q(window(p.q, tile.row, rows));
        GlobalOperand<S::KEYS, true> k(window(p.k, key, keys));
        add_product<S>(scores, q, k, d, stages);

        GlobalOperand<S::COLS, false> v(window(p.v, key, keys));  // its first slab loads during the softmax
        apply_mask<S>(scores, p.mask, tile.row, key, keys);
        softmax.update(scores, p.scale);

        RegisterOperand<S> probabilities{scores};
        for (int col = 0; col < (S::WIDE ? d : 1); col += S::COLS) {
            const int rows_so_far = key > first_key ? rows : 0;  // the others read as zeros
            if (S::WIDE) load_output<S>(output, splits.output(split, first_query, rows_so_far).from(0, col));
            for_each(output, [&](int i, int j) { output[i][j] *= softmax.rescale[S::row(i)]; });
            add_product<S>(output, probabilities, v, keys, stages);
            if (S::WIDE) {
                v = decltype(v)(window(p.v, key, keys).from(0, col + S::COLS));
                put_output(col, key + keys == end_key);
            }
        }
    }
    if (!S::WIDE) put_output(0, true);
    if (const int row = threadIdx.x; splits.merged && row < rows)
        splits.stats(split, first_query + row) = {softmax.max[row], softmax.sum[row]};
}

}  // namespace attention::fused
