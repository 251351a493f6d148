// A program of its own, for the CPU or, built by nvcc, the GPU: attention N D Q K V OUT
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#ifdef __CUDACC__
__device__
#endif
void attend_row(const float* q, const float* k, const float* v, float* out, int n, int d) {
    float top = -INFINITY, sum = 0;
    for (int i = 0; i < d; ++i) out[i] = 0;
    for (int j = 0; j < n; ++j) {
        float score = 0;
        for (int i = 0; i < d; ++i) score += q[i] * k[j * d + i];
        score /= sqrtf(d);
        float new_top = fmaxf(top, score), shrink = expf(top - new_top), prob = expf(score - new_top);
        for (int i = 0; i < d; ++i) out[i] = out[i] * shrink + prob * v[j * d + i];
        sum = sum * shrink + prob;
        top = new_top;
    }
    for (int i = 0; i < d; ++i) out[i] /= sum;
}

#ifdef __CUDACC__
__global__ void attend(float* data, int n, int d) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < n) attend_row(data + row * d, data + n * d, data + 2 * n * d, data + (3 * n + row) * d, n, d);
}

// `data` holds Q, K, V and the output, one after another. Returns milliseconds.
float run(std::vector<float>& data, int n, int d) {
    float *on_gpu, milliseconds;
    cudaEvent_t start, end;
    cudaEventCreate(&start), cudaEventCreate(&end);
    cudaMalloc(&on_gpu, data.size() * sizeof(float));
    cudaMemcpy(on_gpu, data.data(), data.size() * sizeof(float), cudaMemcpyHostToDevice);
    attend<<<1, 1>>>(on_gpu, 0, d);  // loads the kernel, outside the timing
    cudaEventRecord(start);
    attend<<<(n + 31) / 32, 32>>>(on_gpu, n, d);
    cudaEventRecord(end);
    if (cudaMemcpy(data.data(), on_gpu, data.size() * sizeof(float), cudaMemcpyDeviceToHost)) exit(1);
    cudaEventElapsedTime(&milliseconds, start, end);
    return milliseconds;
}
#else
float run(std::vector<float>& data, int n, int d) {
    auto start = std::chrono::steady_clock::now();
    for (int row = 0; row < n; ++row)
        attend_row(&data[row * d], &data[n * d], &data[2 * n * d], &data[(3 * n + row) * d], n, d);
    return std::chrono::duration<float, std::milli>(std::chrono::steady_clock::now() - start).count();
}
#endif

int main(int count, char** arguments) {
    if (count != 7) return 2;
    int n = atoi(arguments[1]), d = atoi(arguments[2]);
    size_t size = size_t(n) * d;
    std::vector<float> data(4 * size);
    for (int i = 0; i < 3; ++i) {
        FILE* file = fopen(arguments[3 + i], "rb");
        if (!file || fread(&data[i * size], sizeof(float), size, file) != size) return 1;
        fclose(file);
    }
    printf("took %f ms\n", run(data, n, d));
    FILE* file = fopen(arguments[6], "wb");
    return !file || fwrite(&data[3 * size], sizeof(float), size, file) != size || fclose(file);
}
