// A CUDA variant: one warp for each query, with a running softmax.
// slurmbench.h declares sb_run, and the config's `warps` arrives as the macro WARPS.
#include <math.h>
#include <slurmbench.h>

#ifndef WARPS
#define WARPS 4
#endif

constexpr int LANES = 32;
constexpr int PER_LANE = 4;  // a lane holds this many of a row's values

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

        // Weights are relative to the largest score so far, so that expf cannot overflow.
        const float next = fmaxf(largest, score), shrink = expf(largest - next), weight = expf(score - next);
        largest = next;
        total = total * shrink + weight;
        for (int i = 0; i < PER_LANE; ++i)
            if (inside(i)) sum[i] = sum[i] * shrink + weight * v[at(key, i)];
    }
    for (int i = 0; i < PER_LANE; ++i)
        if (inside(i)) out[at(query, i)] = sum[i] / total;
}

int sb_run(const sb_call* call) {
    const sb_tensor* in = call->inputs;  // q, k and v, each [batch, heads, seq_len, head_dim]
    const int heads = int(in->shape[0] * in->shape[1]), seq_len = int(in->shape[2]), head_dim = int(in->shape[3]);
    if (in->dtype != SB_FLOAT32 || strcmp(sb_text(call, "mask"), "none") != 0 || head_dim > LANES * PER_LANE)
        return sb_unsupported(call, "only float32 with no mask, and head_dim up to %d", LANES * PER_LANE);

    const dim3 grid((seq_len + WARPS - 1) / WARPS, heads), block(LANES, WARPS);
    attend<<<grid, block, 0, static_cast<cudaStream_t>(call->stream)>>>(
        static_cast<const float*>(in[0].data), static_cast<const float*>(in[1].data),
        static_cast<const float*>(in[2].data), static_cast<float*>(call->outputs[0].data), seq_len, head_dim);
    return SB_OK;
}
