// The backward pass: its tiles for a problem, its scratch, and its three launches.
#pragma once

#include "backward_kernel.cuh"

namespace hopper {

inline int require_backward(const sb_call* call) {
    const attention::Problem p(call);
    if (p.head_dim > 128)
        return sb_unsupported(call, "its backward pass needs head_dim up to 128, not %d", p.head_dim);
    return p.q_len == p.seq_len ? SB_OK : sb_unsupported(call, "its backward pass needs q_len to equal seq_len");
}

// Takes its scratch from `workspace`, and launches unless that only counts.
template <class T, class S>
cudaError_t run_backward_as(const Job& job, const Gradients& d, Workspace& workspace, bool planning) {
    const KeySchedule<S::KEYS, S::QUERIES> schedule(job);
    const int blocks = job.q.heads * schedule.query_blocks;
    Scratch<S::QUERIES> scratch = {workspace.take<Statistics<S::QUERIES>>(blocks),
                                   workspace.take<Piece>(size_t(blocks) * S::PIECES), workspace.take<int>(1)};
    if (planning) return cudaSuccess;

    if (!d.q.data) scratch.d_q_sums = nullptr;
    const float logit_scale = job.scale * float(M_LN2);
    const PassArguments<S::QUERIES> pass = {job.out, d.out, d.q, job.log_sums, scratch, schedule.query_blocks,
                                            logit_scale};
    BackwardArguments<S> a = {{}, {}, {}, {}, d.k, d.v, schedule, scratch, job.scale, logit_scale};
    if (!describe(a.q, job.q, S::QUERIES) || !describe(a.d_out, d.out, S::QUERIES) ||
        !describe(a.k, job.k, GROUP_ROWS) || !describe(a.v, job.v, GROUP_ROWS))
        return cudaErrorInvalidValue;

    cudaError_t error =
        launch(prepare_backward<T, S::WIDTH, S::QUERIES>, pass, blocks, PASS_THREADS, 0, job.stream, IN_ORDER);
    if (error != cudaSuccess) return error;
    error = launch(attention_backward<T, S>, a, std::min(schedule.tiles, job.sm_count), S::THREADS, S::SHARED_BYTES,
                   job.stream, EARLY);
    if (error != cudaSuccess || !d.q.data) return error;
    return launch(round_query_gradient<T, S::WIDTH, S::QUERIES>, pass, blocks * S::PIECES, PASS_THREADS, 0, job.stream,
                  EARLY);
}

template <class T>
cudaError_t run_backward(const Job& job, const Gradients& d, Workspace& workspace, bool planning) {
    // Shapes are <width, queries a block>. The scores get the registers that dK and dV leave.
    if (job.q.columns <= 64) return run_backward_as<T, BackwardShape<64, 128>>(job, d, workspace, planning);
    return run_backward_as<T, BackwardShape<128, 64>>(job, d, workspace, planning);
}

}  // namespace hopper
