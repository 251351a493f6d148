// Tensor cores through WMMA, with float32 sums, using only what a V100 has.
//
// Gains: both products run on tensor cores, from shared tiles that 16-byte loads prefetch through
// registers. Heads up to 256 wide are fused. Wider ones leave no registers for a block's output, so
// they take two matrix products with the softmax folded into them.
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

// The kernels for Shortcut::softmax are slow to compile, and only Volta needs them, so builds for
// later GPUs leave them out. A GPU for which no fused kernel was built falls back on two_passes.
#if __CUDA_ARCH_LIST__ >= 750
constexpr bool VOLTA_TILES = Shortcut::MAX_SHORTCUT == Shortcut::softmax;
#else
constexpr bool VOLTA_TILES = true;
#endif

template <class T>
void attend(Queue& queue, const Problem& problem) {
    // The first kernel that fits the problem and the GPU is used. FusedTiles takes the largest head_dim,
    // the warps in a block, the queries for each warp, the keys in a tile, and the shortcut that it needs.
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
    // ProductTiles takes a block's rows and columns, the depth of one tile, and the rows for each warp.
    two_passes<T, ProductTiles<128, 128, 32, 64>, ProductTiles<64, 64, 64, 16>>(queue, problem);
}

// What sb_plan learnt about the GPU, kept for sb_run. The fragments' layout depends on the element type.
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

// With `workspace_bytes` it only works out that size, for sb_plan. With null it launches the kernels.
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
    if (const int status = require_same_shapes(call)) return status;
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
