// Attention for 32 queries over a range of keys, by one block, at any head_dim.
//
// The keys go by 128 at a time under an online softmax. Both products stream through shared memory
// in slabs 32 deep, so the shared memory does not grow with head_dim. A warp owns four queries and
// a thread 4 x 4 results, which makes each value read from shared memory serve four multiplies.
#pragma once

#include "ladder.cuh"

namespace attention::fused {

constexpr int THREADS = 256, WARPS = THREADS / WARP;
constexpr int OWN = 4;  // a thread's results, each way
constexpr int ROWS = WARPS * OWN, WIDTH = WARP * OWN, DEPTH = WARP;

using Results = float[OWN][OWN];

struct Shared {
    alignas(16) float queries[ROWS][DEPTH];
    alignas(16) float probs[ROWS][WIDTH];
    float slab[DEPTH][WIDTH + 1];  // of K transposed, or of V; the odd stride spreads a column over the banks
};

// A thread's i-th row and j-th column within the block's ROWS x WIDTH results.
__device__ inline int own_row(int i) { return threadIdx.x / WARP * OWN + i; }
__device__ inline int own_col(int j) { return threadIdx.x % WARP + j * WARP; }

template <class T>
__device__ float element_or_zero(const Problem& p, const T* matrix, int row, int d) {
    return row < p.seq_len && d < p.head_dim ? float(matrix[size_t(row) * p.head_dim + d]) : 0.0f;
}

// results += left[:, first : first + DEPTH] x slab
template <int STRIDE>
__device__ void multiply(Results& results, const float (&left)[ROWS][STRIDE], int first, const Shared& shared) {
#pragma unroll
    for (int step = 0; step < DEPTH; ++step)
        for (int i = 0; i < OWN; ++i)
            for (int j = 0; j < OWN; ++j)
                results[i][j] += left[own_row(i)][first + step] * shared.slab[step][own_col(j)];
}

template <class T>
__device__ void add_scores(Results& scores, const Problem& p, const Head<T>& head, int query, int key, Shared& shared) {
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    for (int d = 0; d < p.head_dim; d += DEPTH) {
#pragma unroll
        for (int i = 0; i < OWN; ++i)
            shared.queries[own_row(i)][lane] = element_or_zero(p, head.q, query + own_row(i), d + lane);
#pragma unroll
        for (int col = 0; col < WIDTH; col += WARPS)
            shared.slab[lane][col + warp] = element_or_zero(p, head.k, key + col + warp, d + lane);
        __syncthreads();
        multiply(scores, shared.queries, 0, shared);
        __syncthreads();
    }
}

// Adds the weighted values of `count` keys, for the output's columns from d on.
template <class T>
__device__ void add_values(Results& sums, const Problem& p, const Head<T>& head, int key, int count, int d,
                           Shared& shared) {
    for (int first = 0; first < count; first += DEPTH) {
#pragma unroll
        for (int i = 0; i < OWN; ++i)
            for (int j = 0; j < OWN; ++j)
                shared.slab[own_row(i)][own_col(j)] =
                    element_or_zero(p, head.v, key + first + own_row(i), d + own_col(j));
        __syncthreads();
        multiply(sums, shared.probs, first, shared);
        __syncthreads();
    }
}

// A wide head's running sums fit in neither registers nor shared memory, so between blocks of keys
// they wait in `partial`, a float32 tensor shaped like the output.
template <class T>
__device__ void attend(const Problem& p, Tile tile, int first_key, int end_key, float* partial) {
    __shared__ Shared shared;
    const Head<T> head(p, tile.head);
    partial += tile.head * p.head_size();
    float peak[OWN], total[OWN] = {}, shrink[OWN];
    for (int i = 0; i < OWN; ++i) peak[i] = LOWEST_SCORE;

    for (int key = first_key; key < end_key; key += WIDTH) {
        Results scores = {};
        add_scores(scores, p, head, tile.row, key, shared);

#pragma unroll
        for (int i = 0; i < OWN; ++i) {
            float new_peak = peak[i], added = 0;
            for (int j = 0; j < OWN; ++j) {
                const bool seen = key + own_col(j) < end_key && p.mask.sees(tile.row + own_row(i), key + own_col(j));
                scores[i][j] = seen ? scores[i][j] * p.scale : -INFINITY;
                new_peak = fmaxf(new_peak, scores[i][j]);
            }
            new_peak = warp_reduce(new_peak, Max());
            for (int j = 0; j < OWN; ++j)
                added += shared.probs[own_row(i)][own_col(j)] = expf(scores[i][j] - new_peak);
            shrink[i] = expf(peak[i] - new_peak);
            total[i] = total[i] * shrink[i] + warp_reduce(added, Sum());
            peak[i] = new_peak;
        }

        for (int d = 0; d < p.head_dim; d += WIDTH) {
            Results sums = {};
            const auto for_each_sum = [&](auto visit) {
#pragma unroll
                for (int i = 0; i < OWN; ++i)
                    for (int j = 0; j < OWN; ++j)
                        if (tile.row + own_row(i) < p.seq_len && d + own_col(j) < p.head_dim)
                            visit(sums[i][j], i, size_t(tile.row + own_row(i)) * p.head_dim + d + own_col(j));
            };
            if (key > first_key) for_each_sum([&](float& sum, int i, size_t at) { sum = partial[at] * shrink[i]; });
            add_values(sums, p, head, key, min(WIDTH, end_key - key), d, shared);
            if (key + WIDTH < end_key)
                for_each_sum([&](float sum, int, size_t at) { partial[at] = sum; });
            else
                for_each_sum([&](float sum, int i, size_t at) { head.out[at] = T(sum / total[i]); });
        }
    }
}

// A float32 output holds its own running sums.
inline float* partial_sums(const sb_call* call, const Problem& p) {
    return static_cast<float*>(p.dtype == SB_FLOAT32 ? p.out : call->workspace);
}

inline int plan(sb_call* call) {
    if (const int status = require_same_shapes(call)) return status;
    const Problem p(call);
    call->workspace_bytes = p.dtype == SB_FLOAT32 ? 0 : p.heads * p.head_size() * sizeof(float);
    return require_grid(call, query_tiling(p, ROWS).blocks());
}

}  // namespace attention::fused
