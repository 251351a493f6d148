__global__ void swiglu(const float* gate, const float* up, float* out, int size) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) out[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
}

__global__ void swiglu_grads(const float* gate, const float* up, const float* grad, float* d_gate, float* d_up, int size) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    const float s = 1 / (1 + expf(-gate[i]));
    d_gate[i] = grad[i] * up[i] * s * (1 + gate[i] * (1 - s));
    d_up[i] = grad[i] * gate[i] * s;
}
