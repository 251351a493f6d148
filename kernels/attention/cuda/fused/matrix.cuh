// A window on a row-major matrix in global memory, read and written in vectors of four elements.
//
// The dtype is a value, not a template parameter. A branch for each batch of vectors costs
// little, and the kernels are compiled once instead of three times.
#pragma once

#include "../ladder.cuh"

namespace attention::fused {

template <class To, class From>
__device__ To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

struct Matrix {
    const void* data;
    int dtype, stride, rows, cols;  // stride and cols are multiples of four

    __device__ char* address(size_t row, int col) const {
        const int bytes = dtype == SB_FLOAT32 ? 4 : 2;
        return (char*)data + row * unsigned(stride * bytes) + col * bytes;
    }

    // The part below and to the right of an element.
    __device__ Matrix from(int row, int col) const {
        return {address(row, col), dtype, stride, rows - row, cols - col};
    }

    // Gives zeros beyond the window.
    template <class Vector>
    __device__ Vector load(int row, int col) const {
        return row < rows && col < cols ? *reinterpret_cast<const Vector*>(address(row, col)) : Vector{};
    }

    // Loads the first vector of every `step`-th row. 16-bit elements stay packed in x and y until
    // `unpack`, since touching them would wait for the load.
    template <int N>
    __device__ void prefetch(float4 (&vectors)[N], int step) const {
        if (dtype == SB_FLOAT32 && (N - 1) * step < rows && cols > 0)  // the usual case, with one bounds check
            for (int i = 0; i < N; ++i) vectors[i] = *reinterpret_cast<const float4*>(address(i * step, 0));
        else if (dtype == SB_FLOAT32)
            for (int i = 0; i < N; ++i) vectors[i] = load<float4>(i * step, 0);
        else
            for (int i = 0; i < N; ++i) {
                const float2 packed = load<float2>(i * step, 0);
                vectors[i] = {packed.x, packed.y};
            }
    }

    template <int N>
    __device__ void unpack(float4 (&vectors)[N]) const {
        if (dtype == SB_FLOAT32) return;
        if (dtype == SB_FLOAT16)
            for (float4& vector : vectors) vector = widen<__half2>(vector);
        else
            for (float4& vector : vectors) vector = widen<__nv_bfloat162>(vector);
    }

    __device__ void store(int row, int col, float4 vector) const {
        if (row >= rows || col >= cols) return;
        if (dtype == SB_FLOAT32)
            *reinterpret_cast<float4*>(address(row, col)) = vector;
        else
            *reinterpret_cast<float2*>(address(row, col)) = {narrow(vector.x, vector.y), narrow(vector.z, vector.w)};
    }

    template <class Pair>
    __device__ static float4 widen(float4 packed) {
        const Pair low = bit_cast<Pair>(packed.x), high = bit_cast<Pair>(packed.y);
        return {float(low.x), float(low.y), float(high.x), float(high.y)};
    }

    __device__ float narrow(float x, float y) const {
        if (dtype == SB_FLOAT16) return bit_cast<float>(__floats2half2_rn(x, y));
        return bit_cast<float>(__floats2bfloat162_rn(x, y));
    }
};

}  // namespace attention::fused
