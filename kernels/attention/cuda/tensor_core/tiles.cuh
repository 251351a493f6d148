// Fragments, and the two ways a tile moves: global to shared memory, and accumulators to global.
#pragma once

#include <cuda_fp16.h>
#include <mma.h>

#include <algorithm>
#include <type_traits>

// WMMA has bfloat16 only in builds for sm_80 and later. CUDA defines this macro from 11.5 on.
#if __CUDA_ARCH_LIST__ >= 800
#define HAS_BFLOAT16
#include <cuda_bf16.h>
#endif

#include "../../problem.h"

namespace attention::tensor_core {

namespace wmma = nvcuda::wmma;

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr int FRAGMENT = 16;  // a fragment's side
constexpr int CHUNK = 8;      // the elements of one 16-byte access
constexpr float LOG2_E = 1.44269504f;
// The maximum of a row with no key yet. It is finite because -inf minus -inf is NaN.
constexpr float NO_SCORE = -1e30f;

using Accumulator = wmma::fragment<wmma::accumulator, FRAGMENT, FRAGMENT, FRAGMENT, float>;
template <class T>
using Left = wmma::fragment<wmma::matrix_a, FRAGMENT, FRAGMENT, FRAGMENT, T, wmma::row_major>;
template <class T, class Order>
using Right = wmma::fragment<wmma::matrix_b, FRAGMENT, FRAGMENT, FRAGMENT, T, Order>;

HOST_DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
HOST_DEVICE constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

// One instruction, where exp2f adds three for subnormal results that a probability does not need.
__device__ __forceinline__ float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Two neighbouring elements in one register.
template <class T>
struct Pair;
template <>
struct Pair<half> {
    using Type = half2;
    static __device__ __forceinline__ Type of(float a, float b) { return __floats2half2_rn(a, b); }
};
#ifdef HAS_BFLOAT16
template <>
struct Pair<nv_bfloat16> {
    using Type = nv_bfloat162;
    static __device__ __forceinline__ Type of(float a, float b) { return __floats2bfloat162_rn(a, b); }
};
#endif

template <class T>
__device__ __forceinline__ void store_chunk(T* to, const float (&values)[CHUNK], float factor = 1) {
    uint4 bits;
    auto* pairs = reinterpret_cast<typename Pair<T>::Type*>(&bits);
#pragma unroll
    for (int i = 0; i < CHUNK; i += 2) pairs[i / 2] = Pair<T>::of(values[i] * factor, values[i + 1] * factor);
    *reinterpret_cast<uint4*>(to) = bits;
}

// A tile's row stride in shared memory: the spare chunk puts successive rows in different banks.
HOST_DEVICE constexpr int padded(int columns) { return columns + CHUNK; }

// A tile on its way to shared memory. Volta has no asynchronous copy, so the block fetches into
// registers, multiplies something else while the loads are in flight, and commits afterwards.
template <class T, int ROWS, int COLUMNS, int THREADS>
struct Prefetch {
    static constexpr int ROW_CHUNKS = COLUMNS / CHUNK, ROW_STEP = THREADS / ROW_CHUNKS, COUNT = ROWS / ROW_STEP;
    static_assert(THREADS % ROW_CHUNKS == 0 && ROWS % ROW_STEP == 0, "the threads must share the tile evenly");

    uint4 chunks[COUNT];

    static __device__ __forceinline__ int row(int chunk) { return threadIdx.x / ROW_CHUNKS + chunk * ROW_STEP; }
    static __device__ __forceinline__ int column() { return threadIdx.x % ROW_CHUNKS * CHUNK; }

    // `rows` and `columns` are what the matrix has from `corner` on; the rest of the tile is zero.
    __device__ __forceinline__ void fetch(const T* corner, int stride, int rows, int columns) {
        const T* first = corner + size_t(row(0)) * stride + column();
        const int rows_left = column() < columns ? rows - row(0) : 0;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            chunks[i] = uint4{};
            if (i * ROW_STEP < rows_left)
                chunks[i] = __ldg(reinterpret_cast<const uint4*>(first + size_t(i * ROW_STEP) * stride));
        }
    }

    __device__ __forceinline__ void commit(T* tile) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) *reinterpret_cast<uint4*>(tile + row(i) * padded(COLUMNS) + column()) = chunks[i];
    }
};

template <int DOWN, int ACROSS>
__device__ __forceinline__ void clear(Accumulator (&sums)[DOWN][ACROSS]) {
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS; ++i) wmma::fill_fragment(sums[i / ACROSS][i % ACROSS], 0.0f);
}

// sums += left x one fragment's depth of a shared tile, which is transposed if Order is col_major.
template <class Order, class T, int DOWN, int ACROSS>
__device__ __forceinline__ void multiply_add(Accumulator (&sums)[DOWN][ACROSS], const Left<T> (&left)[DOWN],
                                             const T* tile, int stride) {
    const int step = std::is_same_v<Order, wmma::col_major> ? FRAGMENT * stride : FRAGMENT;
#pragma unroll
    for (int j = 0; j < ACROSS; ++j) {
        Right<T, Order> right;
        wmma::load_matrix_sync(right, tile + j * step, stride);
#pragma unroll
        for (int i = 0; i < DOWN; ++i) wmma::mma_sync(sums[i][j], left[i], right, sums[i][j]);
    }
}

template <class T, int DOWN>
__device__ __forceinline__ void load_left(Left<T> (&left)[DOWN], const T* tile, int stride) {
#pragma unroll
    for (int i = 0; i < DOWN; ++i) wmma::load_matrix_sync(left[i], tile + i * FRAGMENT * stride, stride);
}

// Accumulators leave through shared memory, a strip of 16 x 64 at a time.
constexpr int STRIP = 64;
constexpr int STRIP_LANES = STRIP / CHUNK;
constexpr int STRIP_STRIDE = STRIP + 4;
constexpr int STRIP_BYTES = FRAGMENT * STRIP_STRIDE * sizeof(float);  // for each warp

// Calls visit(row, column, values) for every chunk of a warp's sums, whatever the fragment layout.
// The whole warp calls together, and STRIP_LANES successive lanes hold one row of a strip.
template <int DOWN, int ACROSS, class Visit>
__device__ __forceinline__ void drain(const Accumulator (&sums)[DOWN][ACROSS], void* shared, Visit visit) {
    constexpr int STRIP_FRAGMENTS = STRIP / FRAGMENT;
    static_assert(ACROSS % STRIP_FRAGMENTS == 0, "a warp's sums must be whole strips");
    float* strip = static_cast<float*>(shared) + threadIdx.x / WARP * FRAGMENT * STRIP_STRIDE;
    const int lane = threadIdx.x % WARP, column = lane % STRIP_LANES * CHUNK;
#pragma unroll
    for (int i = 0; i < DOWN; ++i) {
#pragma unroll
        for (int first = 0; first < ACROSS; first += STRIP_FRAGMENTS) {
#pragma unroll
            for (int j = 0; j < STRIP_FRAGMENTS; ++j)
                wmma::store_matrix_sync(strip + j * FRAGMENT, sums[i][first + j], STRIP_STRIDE, wmma::mem_row_major);
            __syncwarp();
#pragma unroll 1
            for (int top = 0; top < FRAGMENT; top += WARP / STRIP_LANES) {
                const int row = top + lane / STRIP_LANES;
                const float4* from = reinterpret_cast<const float4*>(strip + row * STRIP_STRIDE + column);
                const float4 low = from[0], high = from[1];
                float values[CHUNK] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
                visit(i * FRAGMENT + row, first * FRAGMENT + column, values);
            }
            __syncwarp();
        }
    }
}

}  // namespace attention::tensor_core
