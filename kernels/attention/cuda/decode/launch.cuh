// The host's side of decoding, from a dense cache or from pages.
#pragma once

#include "../tensor_core/staging.cuh"
#include "attend.cuh"

namespace attention::decode {

constexpr int MAX_HEAD_DIM = 256;

// Takes the fewest rows that hold a group. At the widest, a tile has too few keys to divide among four warps.
template <int HEAD, class Action>
void with_tiles_of_width(const StridedProblem& p, Action action) {
    if constexpr (HEAD < MAX_HEAD_DIM)
        if (group_rows(p) <= 16) return action(Tiles<HEAD, 16>());
    if (group_rows(p) <= 32) return action(Tiles<HEAD, 32>());
    action(Tiles<HEAD, 64>());
}

// Calls action(tiles) with the tiles that suit the problem.
template <class Action>
void with_tiles(const StridedProblem& p, Action action) {
    if (p.head_dim <= 64) return with_tiles_of_width<64>(p, action);
    if (p.head_dim <= 128) return with_tiles_of_width<128>(p, action);
    with_tiles_of_width<MAX_HEAD_DIM>(p, action);
}

// Lines that are read once and evicted first leave the rest of the L2 cache alone, and so spare memory the writing back of
// its dirty lines. On a stream longer than this that saving fades, and the hint costs a little bandwidth.
inline size_t short_stream_bytes(const Device& device) { return size_t(4) * device.l2_bytes; }

inline Partials take_partials(Queue& queue, int rows, int splits, int head_dim) {
    const size_t parts = size_t(rows) * splits;
    return {queue.take<float>(parts * head_dim), queue.take<float>(parts), splits, head_dim};
}

// A dependent launch where the GPU has that (see merge.cuh).
template <class... Parameters, class... Arguments>
void launch_merge(Queue& queue, void (*kernel)(Parameters...), dim3 grid, Arguments... arguments) {
#if CUDART_VERSION >= 11080
    if (queue.device.arch >= DEPENDENT_LAUNCH_ARCH && !queue.rehearsal && !queue.stopped()) {
        cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
        early.val.programmaticStreamSerializationAllowed = true;
        const cudaLaunchConfig_t config = {grid, dim3(MERGE_THREADS), 0, static_cast<cudaStream_t>(queue.call->stream), &early, 1};
        queue.error = cudaLaunchKernelEx(&config, kernel, arguments...);
        return;
    }
#endif
    queue.launch(kernel, grid, MERGE_THREADS, 0, arguments...);
}

template <class T>
int plan(sb_call* call, void (*pass)(Queue&)) {
    const sb_tensor& q = call->inputs[0];
    if (const int head_dim = q.shape[q.ndim - 1]; head_dim > MAX_HEAD_DIM)
        return sb_unsupported(call, "head_dim %d is over %d", head_dim, MAX_HEAD_DIM);
    if (const int status = require_countable_rows(call)) return status;
    Device& device = planned_device<T>;
    if (const int status = inspect_device<T>(call, device)) return status;
    if (device.layout.shortcut < shortcut_for(device.arch))
        return sb_unsupported(call, "does not know the layout of this GPU's WMMA fragments");
    call->workspace_bytes = 0;
    return rehearse(call, device, pass);
}

}  // namespace attention::decode
