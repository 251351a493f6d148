// Chooses the forward kernel, and its tiles, for a problem.
#pragma once

#include "fused.cuh"
#include "products.cuh"

namespace hopper {

constexpr int MAX_FUSED_HEAD = 256;

template <class T>
cudaError_t run_forward(const Job& job, Workspace& workspace, bool planning) {
    const int head_dim = job.q.columns;
    // Shapes are <width, keys a block, consumer warpgroups, held columns of Q, overlapped probabilities>.
    // Up to 96 the exponentials take about as long as the products, and a third warpgroup keeps both units busy.
    if (head_dim <= 64) return run_fused<T, FusedShape<64, 128, 3, 0, 0>>(job, workspace, planning);
    if (head_dim <= 96) return run_fused<T, FusedShape<96, 96, 3, 0, 0>>(job, workspace, planning);
    if (head_dim <= 128) return run_fused<T, FusedShape<128, 128, 2, 64, 16>>(job, workspace, planning);
    if (head_dim <= 192) return run_fused<T, FusedShape<192, 64, 2, 128, 16>>(job, workspace, planning);
    if (head_dim <= MAX_FUSED_HEAD) return run_fused<T, FusedShape<256, 64, 2, 128, 0>>(job, workspace, planning);
    if constexpr (RAGGED) return cudaErrorInvalidValue;
    else return run_products<T>(job, workspace, planning);
}

}  // namespace hopper
