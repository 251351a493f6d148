// The block of the three flash rungs: BLOCK_ROWS queries and their running output stay in shared
// memory while K and V go by, BLOCK_COLS keys at a time, under an online softmax.
//
// Neighbouring threads take neighbouring queries, so they read shared memory a row apart. When a
// row's length is a multiple of 32 they all hit one bank; PAD floats after each row spread them out.
#pragma once

#include "ladder.cuh"

namespace attention::flash {

static_assert(BLOCK_ROWS >= 1 && BLOCK_COLS >= 1, "block_rows and block_cols must be at least 1");
static_assert(PAD >= 0, "pad must not be negative");
constexpr int THREADS = 256;
constexpr int SCORE_STRIDE = BLOCK_COLS + PAD;

inline size_t shared_bytes(const Problem& p) {
    const size_t rows = BLOCK_ROWS, stride = size_t(p.head_dim) + PAD;
    return ((2 * rows + BLOCK_COLS) * stride + rows * SCORE_STRIDE + 3 * rows) * sizeof(float);
}

// The layout of those bytes.
struct Shared {
    int stride;
    float *queries, *sums;         // [BLOCK_ROWS, stride]
    float* keys_or_values;         // [BLOCK_COLS, stride]
    float* scores;                 // [BLOCK_ROWS, SCORE_STRIDE]
    float *peak, *total, *shrink;  // [BLOCK_ROWS]

    __device__ explicit Shared(const Problem& p) : stride(p.head_dim + PAD) {
        extern __shared__ float memory[];
        queries = memory;
        sums = queries + BLOCK_ROWS * stride;
        keys_or_values = sums + BLOCK_ROWS * stride;
        scores = keys_or_values + BLOCK_COLS * stride;
        peak = scores + BLOCK_ROWS * SCORE_STRIDE;
        total = peak + BLOCK_ROWS;
        shrink = total + BLOCK_ROWS;
    }
};

// Spreads visit(row, d) over the block, a warp to a row.
template <class Visit>
__device__ void for_each_element(const Problem& p, int rows, Visit visit) {
    for (int row = threadIdx.x / WARP; row < rows; row += THREADS / WARP)
        for (int d = threadIdx.x % WARP; d < p.head_dim; d += WARP) visit(row, d);
}

// Copies `rows` rows from `first` on, with zeros past the end of the sequence.
template <class T>
__device__ void load_rows(const Problem& p, float* tile, const T* matrix, int first, int rows) {
    for_each_element(p, rows, [&](int row, int d) {
        const bool inside = first + row < p.seq_len;
        tile[row * (p.head_dim + PAD) + d] = inside ? float(matrix[size_t(first + row) * p.head_dim + d]) : 0.0f;
    });
}

__device__ inline void compute_scores(const Problem& p, const Shared& s, int query, int key) {
    for (int index = threadIdx.x; index < BLOCK_ROWS * BLOCK_COLS; index += THREADS) {
        const int row = index % BLOCK_ROWS, col = index / BLOCK_ROWS;
        float sum = 0;
        for (int d = 0; d < p.head_dim; ++d)
            sum += s.queries[row * s.stride + d] * s.keys_or_values[col * s.stride + d];
        const bool seen = key + col < p.seq_len && p.mask.sees(query + row, key + col);
        s.scores[row * SCORE_STRIDE + col] = seen ? sum * p.scale : -INFINITY;
    }
}

// Turns scores into probabilities. When a row's maximum rises, all that it has summed so far must shrink.
__device__ inline void update_softmax(const Shared& s) {
    for (int row = threadIdx.x; row < BLOCK_ROWS; row += THREADS) {
        float* scores = s.scores + row * SCORE_STRIDE;
        float peak = s.peak[row], added = 0;
        for (int col = 0; col < BLOCK_COLS; ++col) peak = fmaxf(peak, scores[col]);
        for (int col = 0; col < BLOCK_COLS; ++col) added += scores[col] = expf(scores[col] - peak);
        s.shrink[row] = expf(s.peak[row] - peak);
        s.total[row] = s.total[row] * s.shrink[row] + added;
        s.peak[row] = peak;
    }
}

__device__ inline void add_values(const Problem& p, const Shared& s) {
    for_each_element(p, BLOCK_ROWS, [&](int row, int d) {
        float sum = s.sums[row * s.stride + d] * s.shrink[row];
        for (int col = 0; col < BLOCK_COLS; ++col)
            sum += s.scores[row * SCORE_STRIDE + col] * s.keys_or_values[col * s.stride + d];
        s.sums[row * s.stride + d] = sum;
    });
}

// Leaves each query's peak, total and unnormalised sums over a range of whole key tiles in `s`.
template <class T>
__device__ void attend(const Problem& p, const Shared& s, Tile tile, int first_key, int end_key) {
    const Head<T> head(p, tile.head);
    load_rows(p, s.queries, head.q, tile.row, BLOCK_ROWS);
    for_each_element(p, BLOCK_ROWS, [&](int row, int d) { s.sums[row * s.stride + d] = 0; });
    for (int row = threadIdx.x; row < BLOCK_ROWS; row += THREADS) s.peak[row] = LOWEST_SCORE, s.total[row] = 0;

    for (int key = first_key; key < end_key; key += BLOCK_COLS) {
        load_rows(p, s.keys_or_values, head.k, key, BLOCK_COLS);
        __syncthreads();
        compute_scores(p, s, tile.row, key);
        __syncthreads();
        load_rows(p, s.keys_or_values, head.v, key, BLOCK_COLS);
        update_softmax(s);
        __syncthreads();
        add_values(p, s);
        __syncthreads();
    }
}

// Each block takes one tile of queries, counted from first_tile, through all the keys.
template <class T>
__global__ void __launch_bounds__(THREADS) flash_attention(Problem p, Tiling tiling, int first_tile) {
    const Shared s(p);
    const Tile tile = tiling[first_tile + blockIdx.x];
    attend<T>(p, s, tile, 0, p.seq_len);

    T* out = Head<T>(p, tile.head).out + size_t(tile.row) * p.head_dim;
    for_each_element(p, min(BLOCK_ROWS, p.seq_len - tile.row), [&](int row, int d) {
        out[row * p.head_dim + d] = T(s.sums[row * s.stride + d] / s.total[row]);
    });
}

template <class Kernel, class... Arguments>
void launch(Kernel kernel, dim3 grid, cudaStream_t stream, const Problem& p, Arguments... arguments) {
    // A kernel gets over 48 KB only by asking.
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(shared_bytes(p)));
    kernel<<<grid, THREADS, shared_bytes(p), stream>>>(p, arguments...);
}

inline int plan(sb_call* call) {
    if (const int status = require_same_shapes(call)) return status;
    const Problem p(call);
    int limit;
    SB_CUDA(call, cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, call->devices[0]));
    if (shared_bytes(p) > size_t(limit))
        return sb_unsupported(call,
                              "%d x %d blocks at head_dim %d need %zu bytes of shared memory, and this GPU has %d",
                              BLOCK_ROWS, BLOCK_COLS, p.head_dim, shared_bytes(p), limit);
    return require_grid(call, query_tiling(p, BLOCK_ROWS).blocks());
}

}  // namespace attention::flash
