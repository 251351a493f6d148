#include <cuda_fp16.h>

// PACK neighbouring values, which one instruction loads or stores. The width must be a multiple of PACK.
struct alignas(2 * PACK) Pack {
    half value[PACK];
};

__global__ void block_per_row(const half* x, const half* weight, half* y, int width) {
    const Pack* row = (const Pack*)(x + size_t(blockIdx.x) * width);
    Pack* result = (Pack*)(y + size_t(blockIdx.x) * width);

    float sum = 0;
    for (int i = threadIdx.x; i < width / PACK; i += BLOCK_SIZE) {
        Pack in = row[i];
        for (int j = 0; j < PACK; ++j) sum += float(in.value[j]) * float(in.value[j]);
    }

    __shared__ float sums[BLOCK_SIZE];
    sums[threadIdx.x] = sum;
    for (int step = BLOCK_SIZE / 2; step > 0; step /= 2) {
        __syncthreads();
        if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
    }
    float scale = rsqrtf(sums[0] / width + 1e-6f);

    for (int i = threadIdx.x; i < width / PACK; i += BLOCK_SIZE) {
        Pack in = row[i], factor = ((const Pack*)weight)[i], out;
        for (int j = 0; j < PACK; ++j) out.value[j] = float(in.value[j]) * scale * float(factor.value[j]);
        result[i] = out;
    }
}
