// A CUDA kernel as you would write it anywhere: one warp for each query, with an online softmax.
// The config's `launch` line starts it. It takes float32, no mask, and head_dim up to 128.
#include <math.h>

constexpr int LANES = 32;
constexpr int PER_LANE = 4;  // a lane holds this many of a row's values

template <int WARPS>
__global__ void attend(const float* q, const float* k, const float* v, float* out, int seq_len, int head_dim) {
    const int query = blockIdx.x * WARPS + threadIdx.y;
    if (query >= seq_len) return;
    const size_t head = size_t(blockIdx.y) * seq_len * head_dim;
    const auto at = [&](int row, int i) { return head + size_t(row) * head_dim + i * LANES + threadIdx.x; };
    const auto inside = [&](int i) { return i * LANES + int(threadIdx.x) < head_dim; };

    float scaled[PER_LANE], sum[PER_LANE] = {}, largest = -INFINITY, total = 0;
    for (int i = 0; i < PER_LANE; ++i) scaled[i] = inside(i) ? q[at(query, i)] / sqrtf(head_dim) : 0;
    for (int key = 0; key < seq_len; ++key) {
        float score = 0;
        for (int i = 0; i < PER_LANE; ++i)
            if (inside(i)) score += scaled[i] * k[at(key, i)];
        for (int step = LANES / 2; step > 0; step /= 2) score += __shfl_xor_sync(~0u, score, step);

        // Probabilities are relative to the largest score so far, so that expf cannot overflow.
        const float next = fmaxf(largest, score), shrink = expf(largest - next), prob = expf(score - next);
        largest = next;
        total = total * shrink + prob;
        for (int i = 0; i < PER_LANE; ++i)
            if (inside(i)) sum[i] = sum[i] * shrink + prob * v[at(key, i)];
    }
    for (int i = 0; i < PER_LANE; ++i)
        if (inside(i)) out[at(query, i)] = sum[i] / total;
}
