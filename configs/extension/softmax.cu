// Scales each row and takes its softmax in place, one warp to a row.
#include <cuda_runtime.h>

constexpr int WARP = 32, ROWS_PER_BLOCK = 4;

__global__ void softmax_rows(float* scores, long rows, int columns, float scale) {
    long index = long(blockIdx.x) * ROWS_PER_BLOCK + threadIdx.y;
    if (index >= rows) return;
    float* row = scores + index * columns;

    float top = -INFINITY;
    for (int j = threadIdx.x; j < columns; j += WARP) top = fmaxf(top, row[j]);
    for (int step = WARP / 2; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));

    float sum = 0;
    for (int j = threadIdx.x; j < columns; j += WARP) sum += expf((row[j] - top) * scale);
    for (int step = WARP / 2; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);

    for (int j = threadIdx.x; j < columns; j += WARP) row[j] = expf((row[j] - top) * scale) / sum;
}

void scaled_softmax(float* scores, long rows, int columns, float scale, cudaStream_t stream) {
    unsigned blocks = (rows + ROWS_PER_BLOCK - 1) / ROWS_PER_BLOCK;
    softmax_rows<<<blocks, dim3(WARP, ROWS_PER_BLOCK), 0, stream>>>(scores, rows, columns, scale);
}
