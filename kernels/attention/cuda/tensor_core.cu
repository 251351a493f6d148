// Tensor cores through WMMA, with float32 sums, using only what a V100 has.
//
// Gains: both products run on tensor cores, from shared tiles that 16-byte loads prefetch through
// registers. Heads up to 256 wide are fused. Wider ones leave no registers for a block's output, so
// they take two matrix products with the softmax folded into them.
// Loses: 16-bit inputs only, and no asynchronous copies or warpgroup products (see hopper.cu).
#include "tensor_core/launch.cuh"

// Lowering these two takes on one GPU the paths that others would.
#ifndef MAX_SHORTCUT
#define MAX_SHORTCUT registers
#endif
#ifndef MAX_SHARED_KB
#define MAX_SHARED_KB 96
#endif

namespace attention::tensor_core {
namespace {

// Only Volta is known to stop at Shortcut::softmax, so other builds save the time that its kernels
// take to compile. Any other GPU that stopped there would get two passes.
#if __CUDA_ARCH_LIST__ >= 750
constexpr bool VOLTA_TILES = Shortcut::MAX_SHORTCUT == Shortcut::softmax;
#else
constexpr bool VOLTA_TILES = true;
#endif

template <class T>
void attend(Queue& queue, const Problem& problem) {
    // The first that suits is used. Tiles are <head, warps, rows a warp, keys a step, shortcut>.
    if (try_fused<T, FusedTiles<64, 4, 32, 64, Shortcut::registers>>(queue, problem) ||
        try_fused<T, FusedTiles<128, 4, 32, 32, Shortcut::registers>>(queue, problem) ||
        try_fused<T, FusedTiles<256, 4, 16, 32, Shortcut::registers>>(queue, problem))
        return;
    if constexpr (std::is_same_v<T, half> && VOLTA_TILES) {
        if (try_fused<T, FusedTiles<64, 4, 32, 64, Shortcut::softmax>>(queue, problem) ||
            try_fused<T, FusedTiles<128, 8, 32, 32, Shortcut::softmax>>(queue, problem) ||
            try_fused<T, FusedTiles<256, 8, 16, 16, Shortcut::softmax>>(queue, problem))
            return;
    }
    // Tiles are <rows, columns, depth a step, rows a warp>.
    two_passes<T, ProductTiles<128, 128, 32, 64>, ProductTiles<64, 64, 64, 16>>(queue, problem);
}

// Written by sb_plan. Each element type has fragments of its own.
template <class T>
Device planned_device;

template <class T>
int inspect_device(const sb_call* call, Device& device) {
    int ordinal;
    SB_CUDA(call, cudaGetDevice(&ordinal));
    SB_CUDA(call, cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount, ordinal));
    SB_CUDA(call, cudaDeviceGetAttribute(&device.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal));
    if (const int status = find_layout<T>(call, device.layout)) return status;
    device.shared_bytes = std::min(device.shared_bytes, MAX_SHARED_KB * 1024);
    device.layout.shortcut = std::min(device.layout.shortcut, Shortcut::MAX_SHORTCUT);
    return SB_OK;
}

// Plans if given somewhere to put the workspace's size, and runs otherwise.
template <class T>
int plan_or_run(const sb_call* call, size_t* workspace_bytes) {
    const bool planning = workspace_bytes != nullptr;
    if (planning)
        if (const int status = inspect_device<T>(call, planned_device<T>)) return status;

    Queue queue = {call, planned_device<T>, planning};
    with_whole_chunks(queue, Problem(call), [&](const Problem& problem) { attend<T>(queue, problem); });
    if (queue.shared_bytes > queue.device.shared_bytes)
        return sb_unsupported(call, "needs %d bytes of shared memory a block, and this GPU has %d", queue.shared_bytes,
                              queue.device.shared_bytes);
    SB_CUDA(call, queue.error);
    if (planning) *workspace_bytes = queue.workspace_bytes;
    return SB_OK;
}

int dispatch(const sb_call* call, size_t* workspace_bytes) {
    if (strcmp(sb_text(call, "mask"), "local") == 0)
        return sb_unsupported(call, "takes the masks none and causal; cuda/block_sparse takes local");
    switch (call->inputs[0].dtype) {
        case SB_FLOAT16:
            return plan_or_run<half>(call, workspace_bytes);
        case SB_BFLOAT16:
#ifdef HAS_BFLOAT16
            return plan_or_run<nv_bfloat16>(call, workspace_bytes);
#else
            return sb_unsupported(call, "bfloat16 needs sm_80 and CUDA 11.5, or later; use float16");
#endif
        default:
            return sb_unsupported(call, "needs 16-bit inputs; add `override: {dtype: float16}`");
    }
}

}  // namespace
}  // namespace attention::tensor_core

int sb_plan(sb_call* call) { return attention::tensor_core::dispatch(call, &call->workspace_bytes); }

int sb_run(const sb_call* call) { return attention::tensor_core::dispatch(call, nullptr); }
