// Kernels with one planted cause each, and their sound twins. A comment `planted: VARIANT` marks the lines
// that `explain` may name for that variant. Every matrix is n by n, and n is a multiple of 256.
#include <cuda_fp16.h>
#include <mma.h>

constexpr int STEPS = 128, SINES = 16, BINS = 32;  // as in tasks.py

__device__ inline int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void by_rows(const float* x, float* y, int count) {
    for (int i = thread_index(); i < count; i += gridDim.x * blockDim.x) y[i] = 2 * x[i];
}

__global__ void by_columns(const float* x, float* y, int n) {
    int i = thread_index() % n * n + thread_index() / n;
    y[i] = 2 * x[i];  // planted: uncoalesced
}

__global__ void by_fours(const float4* x, float4* y) {
    float4 v = x[thread_index()];
    y[thread_index()] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
}

// The branch is never taken, but every thread is given the registers that it would need.
__global__ void with_rare_path(const float* x, float* y, int rounds) {
    int i = thread_index();
    if (rounds > 0) {
        float held[192];
#pragma unroll
        for (int k = 0; k < 192; k++) held[k] = x[i + k];
#pragma unroll 1
        for (int round = 0; round < rounds; round++) {
#pragma unroll
            for (int k = 0; k < 192; k++) held[k] *= held[(k + 1) % 192];
        }
#pragma unroll
        for (int k = 0; k < 192; k++) y[i + k] = held[k];
    }
    y[i] = 2 * x[i];
}

// Registers cannot be indexed at run time, so a `shift` that the compiler does not know puts `held` in memory.
template <bool SHIFTED>
__global__ void buffered(const float* x, float* y, int shift) {
    int first = blockIdx.x * blockDim.x * 32 + threadIdx.x;
    float held[32];
#pragma unroll
    for (int k = 0; k < 32; k++) held[k] = x[first + k * 256];  // planted: local_array
#pragma unroll
    for (int k = 0; k < 32; k++) y[first + k * 256] = 2 * held[SHIFTED ? (k + shift) % 32u : k];  // planted: local_array
}

// Asking for 8 blocks on an SM leaves a thread 32 registers for its 64 values.
template <int BLOCKS>
__global__ void __launch_bounds__(256, BLOCKS) holding(const float* x, float* y) {
    int first = blockIdx.x * blockDim.x * 64 + threadIdx.x;
    float held[64];
#pragma unroll
    for (int k = 0; k < 64; k++) held[k] = x[first + k * 256];  // planted: spilling
#pragma unroll
    for (int k = 0; k < 64; k++) y[first + k * 256] = 2 * held[k];  // planted: spilling
}

template <int PADDING>
__global__ void transpose(const float* x, float* y, int n) {
    __shared__ float tile[32][32 + PADDING];
    int row = blockIdx.y * 32, column = blockIdx.x * 32, lane = threadIdx.x;
#pragma unroll
    for (int k = 0; k < 32; k += 8) tile[threadIdx.y + k][lane] = x[(row + threadIdx.y + k) * n + column + lane];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 32; k += 8)
        y[(column + threadIdx.y + k) * n + row + lane] = tile[lane][threadIdx.y + k];  // planted: conflicting
}

// A warp centres 1 / PARTS of a row, and reads the whole row for its mean.
template <int PARTS>
__global__ void centre(const float* x, float* y, int n) {
    int warp = thread_index() / 32, lane = threadIdx.x % 32, start = warp / PARTS * n;
    float sum = 0;
    for (int k = lane; k < n; k += 32) sum += x[start + k];  // planted: rereading
    for (int offset = 16; offset; offset /= 2) sum += __shfl_xor_sync(~0u, sum, offset);
    float mean = sum / n;
    start += warp % PARTS * (n / PARTS);
    for (int k = lane; k < n / PARTS; k += 32) y[start + k] = x[start + k] - mean;
}

template <class Factor, bool SYNCHRONISED>
__global__ void series(const float* x, float* y) {
    float first = x[thread_index()], v = first;
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        v = v * Factor(0.9) + first;  // planted: in_float64
        if (SYNCHRONISED) __syncthreads();  // planted: synchronising
    }
    y[thread_index()] = v;
}

// Threads take turns in groups of GROUP. With 32, a warp's threads all have the same turn.
template <int GROUP>
__global__ void in_turns(const float* x, float* y, int turns) {
    float first = x[thread_index()], v = first;
    int mine = threadIdx.x / GROUP % 4;
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
        if (turn == mine) {  // planted: diverging
#pragma unroll
            for (int step = 0; step < STEPS; step++) v = v * 0.9f + first;  // planted: diverging
        }
    }
    y[thread_index()] = v;
}

template <bool EXACT>
__global__ void sines(const float* x, float* y) {
    float v = x[thread_index()];
#pragma unroll 4
    for (int step = 0; step < SINES; step++) v = EXACT ? sinf(v) : __sinf(v);  // planted: exact_sines
    y[thread_index()] = v;
}

template <bool EACH>
__global__ void bins(const float* x, float* y, int count) {
    float sum = 0;
    for (int i = thread_index(); i < count; i += gridDim.x * blockDim.x) {
        float v = x[i];
        if (EACH) atomicAdd(&y[i % BINS], v);  // planted: contending
        sum += v;
    }
    if (!EACH) atomicAdd(&y[threadIdx.x % BINS], sum);
}

// x times x. A block of 256 threads makes 64 by 64 outputs from tiles in shared memory.
template <bool TENSOR_CORES>
__global__ void product(const __half* x, __half* y, int n) {
    using namespace nvcuda::wmma;
    __shared__ __align__(32) __half a[64][72], b[64][72];
    __shared__ __align__(32) float c[64][68];
    int top = blockIdx.y * 64, left = blockIdx.x * 64, t = threadIdx.x;
    int warp_row = t / 64 * 16, warp_column = t / 32 % 2 * 32;
    fragment<accumulator, 16, 16, 16, float> tiles[2];
    for (auto& tile : tiles) fill_fragment(tile, 0);
    float sums[4][4] = {};
    for (int depth = 0; depth < n; depth += 64) {
        for (int i = t; i < 512; i += 256) {
            int row = i / 8, column = i % 8 * 8;
            *(uint4*)&a[row][column] = *(const uint4*)&x[(top + row) * n + depth + column];
            *(uint4*)&b[row][column] = *(const uint4*)&x[(depth + row) * n + left + column];
        }
        __syncthreads();
        for (int k = 0; TENSOR_CORES && k < 64; k += 16) {
            fragment<matrix_a, 16, 16, 16, __half, row_major> from_a;
            fragment<matrix_b, 16, 16, 16, __half, row_major> from_b;
            load_matrix_sync(from_a, &a[warp_row][k], 72);
            for (int j = 0; j < 2; j++) {
                load_matrix_sync(from_b, &b[k][warp_column + 16 * j], 72);
                mma_sync(tiles[j], from_a, from_b, tiles[j]);
            }
        }
#pragma unroll 4
        for (int k = 0; !TENSOR_CORES && k < 64; k++)
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++)
                    sums[i][j] += float(a[t / 16 + 16 * i][k]) * float(b[k][t % 16 + 16 * j]);  // planted: plain_cores
        __syncthreads();
    }
    for (int j = 0; TENSOR_CORES && j < 2; j++)
        store_matrix_sync(&c[warp_row][warp_column + 16 * j], tiles[j], 68, mem_row_major);
    for (int i = 0; !TENSOR_CORES && i < 16; i++) c[t / 16 + i / 4 * 16][t % 16 + i % 4 * 16] = sums[i / 4][i % 4];
    __syncthreads();
    for (int i = t; i < 64 * 64; i += 256) y[(top + i / 64) * n + left + i % 64] = c[i / 64][i % 64];
}
