__global__ void transpose(const float* b, float* columns, int k, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < k * n) columns[i % n * k + i / n] = b[i];
}

// One warp for each result, reading a row of `a` and a packed column side by side.
__global__ void dots(const float* a, const float* columns, float* c, int n, int k) {
    float sum = 0;
    for (int i = threadIdx.x; i < k; i += 32) sum += a[blockIdx.y * k + i] * columns[blockIdx.x * k + i];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x == 0) c[blockIdx.y * n + blockIdx.x] = sum;
}
