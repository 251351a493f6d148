// The backward pass: its tiles for a problem, its scratch, and its launches.
#pragma once

#include "backward_kernel.cuh"

namespace hopper {

constexpr int MAX_BACKWARD_HEAD = 256;

// Where the parts of a gradient of K or V go, if any head is split.
inline Tensor take_parts(Tensor gradient, int parts, Workspace& workspace) {
    if (parts == 1) return gradient;
    gradient.heads *= parts;
    Tensor taken = workspace.take_like(gradient);
    if (!gradient.data) taken.data = nullptr;
    return taken;
}

// Takes its scratch from `workspace`, and launches unless that only counts.
template <class T, class S>
cudaError_t run_backward_as(const Job& job, const Gradients& d, Workspace& workspace, bool planning) {
    const Splitting splitting = choose_splitting(job, S::KEYS, S::QUERIES);
    KeySchedule<S::KEYS, S::QUERIES> schedule(job, splitting);
    TileList& list = schedule.list;
    const int blocks = job.q.heads * job.queries.blocks(S::QUERIES);
    Scratch<S::QUERIES> scratch = {workspace.take<Statistics<S::QUERIES>>(blocks),
                                   workspace.take<Piece>(size_t(blocks) * S::PIECES), workspace.take<unsigned>(1)};
    const Tensor k_parts = take_parts(d.k, splitting.parts, workspace);
    const Tensor v_parts = take_parts(d.v, splitting.parts, workspace);
    if (RAGGED) list.runs = workspace.take<Run>(list.entries());
    if (planning) return cudaSuccess;

    if (!d.q.data) scratch.d_q_sums = nullptr;
    const float logit_scale = job.scale * float(M_LN2);
    const PassArguments<S::QUERIES> pass = {job.out, d.out, d.q, {d.k, d.v},
                                            {k_parts, v_parts}, job.log_sums, scratch, schedule.tiling, logit_scale,
                                            d.q.data ? blocks * S::PIECES : 0};
    BackwardArguments<S> a = {{}, {}, {}, {}, {d.k, k_parts}, {d.v, v_parts}, schedule, scratch,
                              job.scale, logit_scale};
    if (!describe(a.q, job.q, S::QUERIES) || !describe(a.d_out, d.out, S::QUERIES) ||
        !describe(a.k, job.k, GROUP_ROWS) || !describe(a.v, job.v, GROUP_ROWS))
        return cudaErrorInvalidValue;

    cudaError_t error = cudaSuccess;
    if (RAGGED)
        error = launch_listing({schedule.tiling, list, job.is_causal() ? job.sm_count : 0, scratch.tiles_taken},
                               job.stream);
    if (error != cudaSuccess) return error;
    error = launch(prepare_backward<T, S::WIDTH, S::QUERIES>, pass, blocks, PASS_THREADS, 0, job.stream,
                   RAGGED ? EARLY : IN_ORDER);
    if (error != cudaSuccess) return error;
    error = launch(attention_backward<T, S>, a, std::min(list.tiles, job.sm_count), S::THREADS, S::SHARED_BYTES,
                   job.stream, EARLY);
    const int adding_up = splitting.parts > 1 ? job.keys.blocks(ADDED_ROWS) * job.k.heads * 2 * (S::WIDTH / PANEL) : 0;
    if (error != cudaSuccess || pass.rounding_blocks + adding_up == 0) return error;
    return launch(finish_backward<T, S::WIDTH, S::QUERIES>, pass, pass.rounding_blocks + adding_up, PASS_THREADS, 0,
                  job.stream, EARLY);
}

template <class T>
cudaError_t run_backward(const Job& job, const Gradients& d, Workspace& workspace, bool planning) {
    const int head_dim = job.q.columns;
    // Shapes are <width, queries a block>. The scores get the registers that dK and dV leave.
    if (head_dim <= 64) return run_backward_as<T, BackwardShape<64, 128>>(job, d, workspace, planning);
    if (head_dim <= 128) return run_backward_as<T, BackwardShape<128, 64>>(job, d, workspace, planning);
    if (head_dim <= 192) return run_backward_as<T, BackwardShape<192, 64>>(job, d, workspace, planning);
    return run_backward_as<T, BackwardShape<MAX_BACKWARD_HEAD, 64>>(job, d, workspace, planning);
}

}  // namespace hopper
