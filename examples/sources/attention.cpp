// The plain C entry point. A .cu file has the same two functions, and launches on call->stream.
#include <dot.h>
#include <slurmbench.h>

#include <algorithm>
#include <cmath>

int sb_plan(sb_call* call) {
    if (call->inputs[0].dtype != SB_FLOAT32 || strcmp(sb_text(call, "mask"), "none") != 0)
        return sb_unsupported(call, "needs float32 and no mask");
    call->workspace_bytes = sb_number(call, "seq_len") * sizeof(float);
    return SB_OK;
}

int sb_run(const sb_call* call) {
    const int64_t* shape = call->inputs[0].shape;
    const int64_t n = shape[2], d = shape[3];
    float* scores = static_cast<float*>(call->workspace);
    for (int64_t row = 0; row < shape[0] * shape[1] * n; ++row) {
        const float* q = static_cast<float*>(call->inputs[0].data) + row * d;
        const float* k = static_cast<float*>(call->inputs[1].data) + row / n * n * d;
        const float* v = static_cast<float*>(call->inputs[2].data) + row / n * n * d;
        float* out = static_cast<float*>(call->outputs[0].data) + row * d;

        for (int64_t j = 0; j < n; ++j) scores[j] = dot(q, k + j * d, d) / std::sqrt(float(d));
        float top = *std::max_element(scores, scores + n), sum = 0;
        for (int64_t j = 0; j < n; ++j) sum += scores[j] = std::exp(scores[j] - top);
        std::fill(out, out + d, 0.0f);
        for (int64_t j = 0; j < n; ++j)
            for (int64_t i = 0; i < d; ++i) out[i] += scores[j] / sum * v[j * d + i];
    }
    return SB_OK;
}
