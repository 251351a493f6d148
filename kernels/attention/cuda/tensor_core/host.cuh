// The host's side of a pass: the GPU's limits, the workspace and the launches. cuda/decode uses it too.
#pragma once

#include "layout.cuh"

namespace attention::tensor_core {

struct Device {
    int multiprocessors, shared_bytes, l2_bytes;
    int arch;  // of the code that runs: compute_70 PTX takes Volta's path on any GPU
    FragmentLayout layout;
};

// What sb_plan learnt about the GPU, for each element type, as the fragments' layout depends on it.
template <class T>
static Device planned_device;

template <class T>
int inspect_device(const sb_call* call, Device& device) {
    int ordinal;
    cudaFuncAttributes compiled;
    SB_CUDA(call, cudaGetDevice(&ordinal));
    SB_CUDA(call, cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount, ordinal));
    SB_CUDA(call, cudaDeviceGetAttribute(&device.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal));
    SB_CUDA(call, cudaDeviceGetAttribute(&device.l2_bytes, cudaDevAttrL2CacheSize, ordinal));
    SB_CUDA(call, cudaFuncGetAttributes(&compiled, probe_layout<T>));
    device.arch = compiled.ptxVersion;
    return find_layout<T>(call, device.layout);
}

// Calls action(T()) with the inputs' element type.
template <class Action>
int with_element_type(const sb_call* call, Action action) {
    switch (call->inputs[0].dtype) {
        case SB_FLOAT16:
            return action(half());
        case SB_BFLOAT16:
#ifdef HAS_BFLOAT16
            return action(nv_bfloat16());
#else
            return sb_unsupported(call, "bfloat16 needs sm_80 and CUDA 11.5, or later; use float16");
#endif
        default:
            return sb_unsupported(call, "needs 16-bit inputs; add `override: {dtype: float16}`");
    }
}

// Hands out the workspace and launches kernels. sb_plan takes the same steps as a dry run, or rehearsal, which counts the
// bytes and sets the kernels' attributes but launches nothing. So planning and running cannot disagree.
struct Queue {
    const sb_call* call;
    Device device;
    bool rehearsal;
    size_t workspace_bytes = 0;
    int shared_bytes = 0;  // the most that a kernel has asked for
    cudaError_t error = cudaSuccess;
    bool misaligned = false;  // a tensor is, so nothing more is launched

    bool stopped() const { return error != cudaSuccess || misaligned; }

    template <class T>
    T* take(size_t count) {
        constexpr size_t ALIGNMENT = 256;
        const size_t start = workspace_bytes;
        workspace_bytes += (count * sizeof(T) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        return rehearsal ? nullptr : reinterpret_cast<T*>(static_cast<char*>(call->workspace) + start);
    }

    template <class... Parameters, class... Arguments>
    void launch(void (*kernel)(Parameters...), dim3 grid, int threads, int shared, Arguments... arguments) {
        shared_bytes = std::max(shared_bytes, shared);
        if (stopped() || shared > device.shared_bytes) return;
        if (rehearsal) {
            error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
        } else {
            kernel<<<grid, threads, shared, static_cast<cudaStream_t>(call->stream)>>>(arguments...);
            error = cudaGetLastError();
        }
    }

    template <class Kernel, class... Arguments>
    void launch_each(Kernel kernel, size_t count, Arguments... arguments) {
        launch(kernel, unsigned((count + PLAIN_THREADS - 1) / PLAIN_THREADS), PLAIN_THREADS, 0, arguments...);
    }
};

// Takes the steps of one pass without launching anything, and makes the workspace large enough for them.
inline int rehearse(sb_call* call, const Device& device, void (*pass)(Queue&)) {
    Queue queue = {call, device, true};
    pass(queue);
    if (queue.shared_bytes > device.shared_bytes)
        return sb_unsupported(call, "needs %d bytes of shared memory a block, and this GPU has %d", queue.shared_bytes,
                              device.shared_bytes);
    SB_CUDA(call, queue.error);
    call->workspace_bytes = std::max(call->workspace_bytes, queue.workspace_bytes);
    return SB_OK;
}

inline int run(const sb_call* call, const Device& device, void (*pass)(Queue&)) {
    Queue queue = {call, device, false};
    pass(queue);
    SB_CUDA(call, queue.error);
    return queue.misaligned ? sb_unsupported(call, "needs tensors that start at a multiple of 16 bytes") : SB_OK;
}

}  // namespace attention::tensor_core
