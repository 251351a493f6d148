// cpu/naive: three serial loops, ordered so that the innermost runs along rows of B and C.
//
// A baseline that needs no GPU. Each row of C reads all of B again.
#include <slurmbench.h>

#include <algorithm>

int sb_plan(sb_call* call) {
    if (call->inputs[0].dtype == SB_FLOAT32) return SB_OK;
    return sb_unsupported(call, "needs float32, and dtype is %s", sb_text(call, "dtype"));
}

int sb_run(const sb_call* call) {
    const int64_t m = call->inputs[0].shape[0], k = call->inputs[0].shape[1], n = call->inputs[1].shape[1];
    const auto a = static_cast<const float*>(call->inputs[0].data), b = static_cast<const float*>(call->inputs[1].data);
    const auto c = static_cast<float*>(call->outputs[0].data);

    std::fill_n(c, m * n, 0.0f);
    for (int64_t row = 0; row < m; ++row)
        for (int64_t i = 0; i < k; ++i)
            for (int64_t col = 0; col < n; ++col) c[row * n + col] += a[row * k + i] * b[i * n + col];
    return SB_OK;
}
