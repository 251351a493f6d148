// Tensor cores through WMMA, with float32 sums, using only what a V100 has.
//
// Gains: both products run on tensor cores, from shared tiles that 16-byte loads prefetch through
// registers. Heads up to 256 wide are fused. Wider ones leave no registers for a block's output, so
// they take two matrix products with the softmax folded into them. Heads up to 128 wide have a backward pass.
// Tensors are used in their own layout, and query heads that share a head of K and V share its tiles.
// Loses: 16-bit inputs only, and no asynchronous copies or warpgroup products (see hopper.cu).
#include "tensor_core/launch.cuh"

// These two let a newer GPU run the code that an older one would. -DMAX_SHORTCUT=softmax gives a
// V100's path (layout.cuh explains the shortcuts), and MAX_SHARED_KB caps a block's shared memory.
#ifndef MAX_SHORTCUT
#define MAX_SHORTCUT registers
#endif
#ifndef MAX_SHARED_KB
#define MAX_SHARED_KB 96
#endif

namespace attention::tensor_core {
namespace {

// Fused kernels are slow to compile, so a build has them for one shortcut only: the best that its GPU should have.
// A GPU that turns out to lack it falls back on two_passes.
#if __CUDA_ARCH_LIST__ >= 750
constexpr Shortcut SHORTCUT = Shortcut::MAX_SHORTCUT;
#else
constexpr Shortcut SHORTCUT = std::min(Shortcut::softmax, Shortcut::MAX_SHORTCUT);
#endif

// Uses the first fused kernel that fits the problem and the GPU, or returns false. FusedTiles takes the largest head_dim,
// the warps in a block, the queries for each warp, and the keys in a tile.
template <class T, Shortcut S>
bool attend_fused(Queue& queue, const StridedProblem& problem, float* log_sums) {
    const auto attempt = [&](auto tiles) { return try_fused<T, decltype(tiles)>(queue, problem, log_sums); };
    // Tall tiles reuse K and V best, but here they would leave multiprocessors, or most of their own rows, idle.
    const bool few_rows = problem.group_size * problem.seq_len <= 128 || problem.rows() <= queue.device.multiprocessors * FRAGMENT;

    if (attempt(FusedTiles<64, 4, 32, 64, S>()) || (few_rows && attempt(FusedTiles<128, 4, 16, 64, S>()))) return true;
    if constexpr (S == Shortcut::registers) {
        return attempt(FusedTiles<128, 4, 32, 32, S>()) || attempt(FusedTiles<256, 4, 16, 32, S>());
    } else {
        // A V100's shared memory holds only one such block at a time, so it takes eight warps to hide latency.
        return attempt(FusedTiles<128, 8, 32, 32, S>()) || (few_rows && attempt(FusedTiles<256, 4, 16, 32, S>())) ||
               attempt(FusedTiles<256, 8, 16, 16, S>());
    }
}

template <class T>
void attend(Queue& queue, const StridedProblem& problem, float* log_sums) {
    if constexpr (SHORTCUT != Shortcut::none)
        if (attend_fused<T, SHORTCUT>(queue, problem, log_sums)) return;
    // ProductTiles takes a block's rows and columns, the depth of one step, the rows for each warp, and the slices.
    two_passes<T, ProductTiles<128, 256, 32, 64>, ProductTiles<128, 128, 64, 32>, ProductTiles<64, 128, 64, 32, 2>,
               ProductTiles<64, 64, 128, 16, 2>>(queue, problem);
}

constexpr int MAX_BACKWARD_HEAD = 128;

template <class T>
void differentiate(Queue& queue, const StridedProblem& problem, const Gradients& gradients, const float* log_sums) {
    // BackwardTiles takes the largest head_dim, the warps in a block, its keys, and the queries in a tile.
    if (problem.head_dim <= 64)
        backward_pass<T, BackwardTiles<64, 8, 128, 64>>(queue, problem, gradients, log_sums);
    else
        backward_pass<T, BackwardTiles<MAX_BACKWARD_HEAD, 8, 128, 32>>(queue, problem, gradients, log_sums);
}

// All that the forward pass leaves for the backward pass. Both take it first, so they find it at the same address.
float* take_log_sums(Queue& queue) {
    const Problem problem(queue.call);
    return wants_backward(queue.call) ? queue.take<float>(size_t(problem.heads) * problem.seq_len) : nullptr;
}

template <class T>
void queue_forward(Queue& queue) {
    float* log_sums = take_log_sums(queue);
    with_staged_forward(queue, [&](const StridedProblem& problem) { attend<T>(queue, problem, log_sums); });
}

template <class T>
void queue_backward(Queue& queue) {
    const sb_call* call = queue.call;
    const float* log_sums = take_log_sums(queue);
    const Layout layout(call);
    Staging staging(queue);
    const StridedProblem problem = stage_attention(call, staging, staging.input(Tensor::of(call->outputs[0], layout.out)));
    const auto gradient = [&](int input, Strides strides) { return staging.output(Tensor::of(call->input_gradients[input], strides)); };
    const Gradients gradients = {staging.input(Tensor::of(call->output_gradients[0], layout.out)), gradient(0, layout.d_q),
                                 gradient(1, layout.d_k), gradient(2, layout.d_v)};
    differentiate<T>(queue, problem, gradients, log_sums);
    staging.copy_outputs_back();
}

template <class T>
int plan(sb_call* call) {
    Device& device = planned_device<T>;
    if (const int status = inspect_device<T>(call, device)) return status;
    device.shared_bytes = std::min(device.shared_bytes, MAX_SHARED_KB * 1024);
    call->workspace_bytes = 0;
    if (wants_backward(call)) {
        if (const int head_dim = Problem(call).head_dim; head_dim > MAX_BACKWARD_HEAD)
            return sb_unsupported(call, "its backward pass takes head_dim up to %d, not %d", MAX_BACKWARD_HEAD, head_dim);
        // Only the fused kernels save the log-sum-exp. They need less shared memory than the backward pass.
        if (SHORTCUT == Shortcut::none || device.layout.shortcut < SHORTCUT)
            return sb_unsupported(call, "its backward pass needs a known layout of WMMA's accumulators");
        if (const int status = rehearse(call, device, queue_backward<T>)) return status;
    }
    return rehearse(call, device, queue_forward<T>);
}

}  // namespace
}  // namespace attention::tensor_core

using namespace attention::tensor_core;

int sb_plan(sb_call* call) {
    if (const int status = require_countable_rows(call)) return status;
    if (call->inputs[0].shape[2] != call->inputs[1].shape[2])
        return sb_unsupported(call, "needs q_len to equal seq_len; cuda/decode takes fewer queries");
    if (strcmp(sb_text(call, "mask"), "local") == 0)
        return sb_unsupported(call, "takes the masks none and causal; cuda/block_sparse takes local");
    return with_element_type(call, [&](auto t) { return plan<decltype(t)>(call); });
}

int sb_run(const sb_call* call) {
    return with_element_type(call, [&](auto t) { return run(call, planned_device<decltype(t)>, queue_forward<decltype(t)>); });
}

int sb_backward(const sb_call* call) {
    return with_element_type(call, [&](auto t) { return run(call, planned_device<decltype(t)>, queue_backward<decltype(t)>); });
}
