// Two products as a course would write them. Nothing here knows of slurmbench.

template <int TILE>
__global__ void tiled(int m, int n, int k, const float* a, const float* b, float* c) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, col = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < k; start += TILE) {
        a_tile[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
        b_tile[y][x] = col < n && start + y < k ? b[(start + y) * n + col] : 0;
        __syncthreads();
        for (int i = 0; i < TILE; ++i) sum += a_tile[y][i] * b_tile[i][x];
        __syncthreads();
    }
    if (row < m && col < n) c[row * n + col] = sum;
}

// The blocks along z each add a part of the sum, so c must start as zeros.
__global__ void split_k(int m, int n, int k, const float* a, const float* b, float* c) {
    const int row = blockIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (col >= n) return;
    float sum = 0;
    for (int i = blockIdx.z; i < k; i += gridDim.z) sum += a[row * k + i] * b[i * n + col];
    atomicAdd(&c[row * n + col], sum);
}
