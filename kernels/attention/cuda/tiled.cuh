// The two products through TILE x TILE tiles of shared memory, a thread for each result.
#pragma once

#include "unfused.cuh"

namespace attention {

static_assert(TILE >= 1, "tile must be at least 1");
constexpr int MAX_TILE = 32;                       // a block holds 1,024 threads
constexpr int SIDE = TILE <= MAX_TILE ? TILE : 1;  // too large a tile still builds, so that it can decline

template <class T>
__device__ float element_or_zero(const T* matrix, int rows, int cols, int row, int col) {
    return row < rows && col < cols ? float(matrix[size_t(row) * cols + col]) : 0.0f;
}

template <class T>
__global__ void __launch_bounds__(SIDE * SIDE) tiled_scores(Problem p, Tiling tiling, float* scores) {
    // Threads read k down a column; the odd stride spreads that over the banks.
    __shared__ float q[SIDE][SIDE], k[SIDE][SIDE | 1];
    const Tile tile = tiling[blockIdx.x];
    const Head<T> head(p, tile.head);
    const int x = threadIdx.x, y = threadIdx.y;

    float sum = 0;
    for (int d = 0; d < p.head_dim; d += SIDE) {
        q[y][x] = element_or_zero(head.q, p.seq_len, p.head_dim, tile.row + y, d + x);
        k[y][x] = element_or_zero(head.k, p.seq_len, p.head_dim, tile.col + y, d + x);
        __syncthreads();
        for (int i = 0; i < SIDE; ++i) sum += q[y][i] * k[x][i];
        __syncthreads();
    }
    const int query = tile.row + y, key = tile.col + x;
    if (query < p.seq_len && key < p.seq_len)
        scores[score_row(p, tile.head, query) + key] = p.mask.sees(query, key) ? sum * p.scale : -INFINITY;
}

template <class T>
__global__ void __launch_bounds__(SIDE * SIDE) tiled_output(Problem p, Tiling tiling, const float* probs) {
    __shared__ float w[SIDE][SIDE], v[SIDE][SIDE];
    const Tile tile = tiling[blockIdx.x];
    const Head<T> head(p, tile.head);
    const int x = threadIdx.x, y = threadIdx.y, query = tile.row + y, d = tile.col + x;
    probs += score_row(p, tile.head, 0);

    float sum = 0;
    for (int key = 0; key < p.seq_len; key += SIDE) {
        w[y][x] = element_or_zero(probs, p.seq_len, p.seq_len, query, key + x);
        v[y][x] = element_or_zero(head.v, p.seq_len, p.head_dim, key + y, d);
        __syncthreads();
        for (int i = 0; i < SIDE; ++i) sum += w[y][i] * v[i][x];
        __syncthreads();
    }
    if (query < p.seq_len && d < p.head_dim) head.out[size_t(query) * p.head_dim + d] = T(sum);
}

inline int plan_tiled(sb_call* call) {
    if (TILE > MAX_TILE)
        return sb_unsupported(call, "tile %d needs %lld threads in a block, and the limit is %d", TILE,
                              1LL * TILE * TILE, MAX_TILE * MAX_TILE);
    return plan_unfused(call, SIDE);
}

// The two products, with launch_softmax(problem, scores, stream) between them.
template <class Softmax>
int run_tiled(const sb_call* call, Softmax launch_softmax) {
    const Problem p(call);
    const auto stream = static_cast<cudaStream_t>(call->stream);
    const auto scores = static_cast<float*>(call->workspace);
    const Tiling score_tiles = score_tiling(p, SIDE), output_tiles = output_tiling(p, SIDE);
    return with_dtype(call, [&](auto element) {
        using T = decltype(element);
        tiled_scores<T><<<score_tiles.blocks(), dim3(SIDE, SIDE), 0, stream>>>(p, score_tiles, scores);
        launch_softmax(p, scores, stream);
        tiled_output<T><<<output_tiles.blocks(), dim3(SIDE, SIDE), 0, stream>>>(p, output_tiles, scores);
    });
}

}  // namespace attention
