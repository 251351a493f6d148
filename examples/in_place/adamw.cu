__global__ void adamw(float* param, const float* grad, float* m, float* v, float lr, int size) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    const float g = grad[i], mean = 0.9f * m[i] + 0.1f * g, square = 0.999f * v[i] + 0.001f * g * g;
    m[i] = mean, v[i] = square;
    param[i] = param[i] * (1 - lr * 0.01f) - lr * mean / (sqrtf(square) + 1e-8f);
}
