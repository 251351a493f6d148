#include <cuda_fp16.h>

__global__ void thread_per_row(const half* x, const half* weight, half* y, int rows, int width) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    x += size_t(row) * width;
    y += size_t(row) * width;

    float sum = 0;
    for (int i = 0; i < width; ++i) sum += float(x[i]) * float(x[i]);
    float scale = rsqrtf(sum / width + 1e-6f);
    for (int i = 0; i < width; ++i) y[i] = float(x[i]) * scale * float(weight[i]);
}
