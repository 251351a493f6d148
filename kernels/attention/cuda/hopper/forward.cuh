// Chooses the forward kernel, and its tiles, for a problem.
#pragma once

#include "fused.cuh"
#include "products.cuh"

namespace hopper {

constexpr int MAX_FUSED_HEAD = 256;

// Whether a thread block has so few steps that the start and the end of its tiles matter more than its steady rate.
inline bool is_brief(const Job& job) {
    constexpr double FEW_KEYS = 256, FEW_SCORES = 32 * 128 * 128;
    const double scores = double(job.q.all_rows()) * job.k.rows / (job.is_causal() ? 2 : 1);
    return job.k.rows <= FEW_KEYS || scores / job.sm_count < FEW_SCORES;
}

template <class T>
cudaError_t run_forward(const Job& job, Workspace& workspace, bool planning) {
    const int head_dim = job.q.columns;
    // Shapes are <width, keys a block, consumer warpgroups, held columns of Q, overlapped probabilities>.
    // Up to 96 the exponentials take about as long as the products, and a third warpgroup keeps both units busy.
    if (head_dim <= 64) return run_fused<T, FusedShape<64, 128, 3, 0, 0>>(job, workspace, planning);
    if constexpr (!RAGGED) {
        if (head_dim <= 96 && is_brief(job))
            return run_fused<T, FusedShape<96, 128, 2, 0, 32>>(job, workspace, planning);
        if (head_dim <= 128 && is_brief(job))
            return run_fused<T, FusedShape<128, 128, 2, 0, 32>>(job, workspace, planning);
    }
    if (head_dim <= 96) return run_fused<T, FusedShape<96, 96, 3, 0, 0>>(job, workspace, planning);
    if (head_dim <= 128) return run_fused<T, FusedShape<128, 128, 2, 64, 16>>(job, workspace, planning);
    if (head_dim <= 192) return run_fused<T, FusedShape<192, 64, 2, 128, 16>>(job, workspace, planning);
    if (head_dim <= MAX_FUSED_HEAD) return run_fused<T, FusedShape<256, 64, 2, 128, 0>>(job, workspace, planning);
    if constexpr (RAGGED) return cudaErrorInvalidValue;
    else return run_products<T>(job, workspace, planning);
}

}  // namespace hopper
