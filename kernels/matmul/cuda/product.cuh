// C = A B, unpacked from a call, and its launch with a thread for each element of C.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <limits.h>
#include <slurmbench.h>

struct Shape {
    int64_t m, k, n;

    explicit Shape(const sb_call* call)
        : m(call->inputs[0].shape[0]), k(call->inputs[0].shape[1]), n(call->inputs[1].shape[1]) {}

    // Blocks are squares, numbered along the grid's x alone, since y stops at 65,535.
    int64_t blocks(int side) const { return ((m + side - 1) / side) * ((n + side - 1) / side); }
    __device__ unsigned across(int side) const { return unsigned((n + side - 1) / side); }
    __device__ int64_t row(int side) const { return int64_t(blockIdx.x / across(side)) * side + threadIdx.y; }
    __device__ int64_t col(int side) const { return int64_t(blockIdx.x % across(side)) * side + threadIdx.x; }
};

template <class T>
using Kernel = void (*)(Shape, const T* a, const T* b, T* c);

template <class T>
int launch(const sb_call* call, int side, Kernel<T> kernel) {
    const Shape shape(call);
    kernel<<<shape.blocks(side), dim3(side, side), 0, static_cast<cudaStream_t>(call->stream)>>>(
        shape, static_cast<const T*>(call->inputs[0].data), static_cast<const T*>(call->inputs[1].data),
        static_cast<T*>(call->outputs[0].data));
    SB_CUDA(call, cudaGetLastError());
    return SB_OK;
}

// Launches whichever of a kernel's instances matches the dtype.
inline int launch(const sb_call* call, int side, Kernel<float> float32, Kernel<__half> float16,
                  Kernel<__nv_bfloat16> bfloat16) {
    switch (call->inputs[0].dtype) {
        case SB_FLOAT32: return launch(call, side, float32);
        case SB_FLOAT16: return launch(call, side, float16);
        case SB_BFLOAT16: return launch(call, side, bfloat16);
        default: return sb_unsupported(call, "needs float32, float16 or bfloat16");
    }
}

inline int require_grid(const sb_call* call, int side) {
    const long long blocks = Shape(call).blocks(side);
    return blocks <= INT_MAX ? SB_OK : sb_unsupported(call, "needs %lld blocks, and a grid holds %d", blocks, INT_MAX);
}
