// The plain stages of the rungs that keep the N x N scores in global memory.
#pragma once

#include "ladder.cuh"

namespace attention {

constexpr int PLAIN_SIDE = 16;  // a block is a square of threads, one for each element
constexpr int SOFTMAX_THREADS = 128;

HOST_DEVICE size_t row_count(const Problem& p) { return size_t(p.heads) * p.seq_len; }
inline size_t scores_bytes(const Problem& p) { return row_count(p) * p.seq_len * sizeof(float); }

// Where a query's row of scores starts.
__device__ inline size_t score_row(const Problem& p, int head, int query) {
    return (size_t(head) * p.seq_len + query) * p.seq_len;
}

inline Tiling score_tiling(const Problem& p, int side) { return Tiling(p.heads, p.seq_len, p.seq_len, side, side); }
inline Tiling output_tiling(const Problem& p, int side) { return Tiling(p.heads, p.seq_len, p.head_dim, side, side); }

inline int plan_unfused(sb_call* call, int side) {
    if (const int status = require_same_shapes(call)) return status;
    const Problem p(call);
    call->workspace_bytes = scores_bytes(p);
    return require_grid(call, (p.seq_len > p.head_dim ? score_tiling(p, side) : output_tiling(p, side)).blocks());
}

// One thread walks each row three times. Neighbouring threads are a whole row apart in memory.
__global__ void softmax_by_thread(Problem p, float* scores) {
    const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index >= row_count(p)) return;
    float* row = scores + index * p.seq_len;

    float peak = LOWEST_SCORE, total = 0;
    for (int key = 0; key < p.seq_len; ++key) peak = fmaxf(peak, row[key]);
    for (int key = 0; key < p.seq_len; ++key) total += expf(row[key] - peak);
    for (int key = 0; key < p.seq_len; ++key) row[key] = expf(row[key] - peak) / total;
}

inline void launch_softmax_by_thread(const Problem& p, float* scores, cudaStream_t stream) {
    const size_t blocks = (row_count(p) + SOFTMAX_THREADS - 1) / SOFTMAX_THREADS;
    softmax_by_thread<<<blocks, SOFTMAX_THREADS, 0, stream>>>(p, scores);
}

// One thread for each element of the output.
template <class T>
__global__ void plain_output(Problem p, Tiling tiling, const float* probs) {
    const Tile tile = tiling[blockIdx.x];
    const int query = tile.row + threadIdx.y, d = tile.col + threadIdx.x;
    if (query >= p.seq_len || d >= p.head_dim) return;
    const Head<T> head(p, tile.head);
    const float* row = probs + score_row(p, tile.head, query);

    float sum = 0;
    for (int key = 0; key < p.seq_len; ++key) sum += row[key] * float(head.v[size_t(key) * p.head_dim + d]);
    head.out[size_t(query) * p.head_dim + d] = T(sum);
}

template <class T>
void launch_plain_output(const Problem& p, const float* probs, cudaStream_t stream) {
    const Tiling tiling = output_tiling(p, PLAIN_SIDE);
    plain_output<T><<<tiling.blocks(), dim3(PLAIN_SIDE, PLAIN_SIDE), 0, stream>>>(p, tiling, probs);
}

}  // namespace attention
