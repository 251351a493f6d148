// What the plain CUDA rungs share: the dtypes, the grid and warp reductions.
// Tensors may hold float32, float16 or bfloat16; the arithmetic is always float32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <float.h>
#include <limits.h>

#include "../problem.h"

namespace attention {

constexpr int WARP = 32;

// Where a running maximum starts. With -inf, a wholly masked block would give exp(-inf + inf) = NaN.
constexpr float LOWEST_SCORE = -FLT_MAX;

HOST_DEVICE int ceil_div(int count, int size) { return (count + size - 1) / size; }

inline size_t element_bytes(const Problem& p) { return p.dtype == SB_FLOAT32 ? sizeof(float) : sizeof(__half); }

// Calls launch(T()) with the tensors' element type.
template <class Launch>
int with_dtype(const sb_call* call, Launch launch) {
    switch (call->inputs[0].dtype) {
        case SB_FLOAT32: launch(float()); break;
        case SB_FLOAT16: launch(__half()); break;
        case SB_BFLOAT16: launch(__nv_bfloat16()); break;
        default: return sb_unsupported(call, "needs float32, float16 or bfloat16");
    }
    SB_CUDA(call, cudaGetLastError());
    return SB_OK;
}

// One head's [seq_len, head_dim] matrices.
template <class T>
struct Head {
    const T *q, *k, *v;
    T* out;

    __device__ Head(const Problem& p, int head) {
        const size_t offset = head * p.head_size();
        q = static_cast<const T*>(p.q) + offset;
        k = static_cast<const T*>(p.k) + offset;
        v = static_cast<const T*>(p.v) + offset;
        out = static_cast<T*>(p.out) + offset;
    }
};

struct Tile {
    int head, row, col;  // of its first element
};

// A block for each tile of each head's [rows, cols] matrix. The blocks are numbered along the
// grid's x alone, since y and z stop at 65,535.
struct Tiling {
    int heads, tile_rows, tile_cols, down, across;

    Tiling(int heads, int rows, int cols, int tile_rows, int tile_cols)
        : heads(heads), tile_rows(tile_rows), tile_cols(tile_cols),
          down(ceil_div(rows, tile_rows)), across(ceil_div(cols, tile_cols)) {}

    size_t blocks() const { return size_t(heads) * down * across; }

    HOST_DEVICE Tile operator[](int block) const {
        return {block / across / down, block / across % down * tile_rows, block % across * tile_cols};
    }
};

// A block for every `rows` queries of each head.
inline Tiling query_tiling(const Problem& p, int rows) { return Tiling(p.heads, p.seq_len, 1, rows, 1); }

inline int require_grid(const sb_call* call, size_t blocks) {
    if (blocks <= INT_MAX) return SB_OK;
    return sb_unsupported(call, "needs %zu blocks, and a grid holds %d", blocks, INT_MAX);
}

struct Max {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct Sum {
    __device__ float operator()(float a, float b) const { return a + b; }
};

// Every lane gets the result.
template <class Combine>
__device__ float warp_reduce(float value, Combine combine) {
    for (int step = WARP / 2; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

}  // namespace attention
