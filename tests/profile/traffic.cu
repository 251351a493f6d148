// Copies its input in two launches whose traffic is known. With -DSTANDALONE it is a program.
#include <stdlib.h>

constexpr int SIDE = 32;

__global__ void plain_copy(const float* from, float* to) {
    const size_t index = size_t(blockIdx.x) * SIDE * SIDE + threadIdx.y * SIDE + threadIdx.x;
    to[index] = from[index];
}

// A warp stores and loads one column of the tile, which lies in one bank: 32 accesses, 31 of them conflicts.
__global__ void conflicted_copy(const float* from, float* to) {
    __shared__ volatile float tile[SIDE][SIDE];
    const size_t index = size_t(blockIdx.x) * SIDE * SIDE + threadIdx.y * SIDE + threadIdx.x;
    tile[threadIdx.x][threadIdx.y] = from[index];
    __syncthreads();
    to[index] = tile[threadIdx.x][threadIdx.y];
}

static void copy_twice(const float* from, float* between, float* to, size_t count, cudaStream_t stream) {
    const dim3 grid(count / (SIDE * SIDE)), block(SIDE, SIDE);
    plain_copy<<<grid, block, 0, stream>>>(from, between);
    conflicted_copy<<<grid, block, 0, stream>>>(between, to);
}

#ifdef STANDALONE
int main(int, char** arguments) {
    const size_t count = atol(arguments[1]);
    float* memory;
    cudaMalloc(&memory, 3 * count * sizeof(float));
    copy_twice(memory, memory + count, memory + 2 * count, count, nullptr);
    return cudaDeviceSynchronize();
}
#else
#include <slurmbench.h>

int sb_plan(sb_call* call) {
    call->workspace_bytes = call->inputs[0].shape[0] * sizeof(float);
    return SB_OK;
}

int sb_run(const sb_call* call) {
    copy_twice(static_cast<const float*>(call->inputs[0].data), static_cast<float*>(call->workspace),
               static_cast<float*>(call->outputs[0].data), call->inputs[0].shape[0],
               static_cast<cudaStream_t>(call->stream));
    return SB_OK;
}
#endif
