// Says which limit a refused launch passed, where CUDA only says "invalid argument".
//
// slurmbench puts this header ahead of every CUDA source, and has the linker send each launch through
// the wrapper below. Kernels need not include it.
#if defined(__CUDACC__) && !defined(SLURMBENCH_REFUSALS_CUH)
#define SLURMBENCH_REFUSALS_CUH

#include <cuda_runtime.h>
#include <stdio.h>

extern "C" {

// The reason for the last refusal. Its reader empties it.
__attribute__((weak)) char* sb_refusal(void) {
    static char text[256];
    return text;
}

// The library has a CUDA runtime of its own, so its errors are visible only through these.
__attribute__((weak)) int sb_take_cuda_error(void) { return cudaGetLastError(); }
__attribute__((weak)) const char* sb_cuda_error_text(int code) { return cudaGetErrorString(cudaError_t(code)); }

__attribute__((weak)) void sb_explain_refusal(const void* kernel, dim3 grid, dim3 block, size_t shared) {
    int device = 0;
    cudaDeviceProp gpu;
    cudaFuncAttributes built;
    if (cudaGetDevice(&device) || cudaGetDeviceProperties(&gpu, device) || cudaFuncGetAttributes(&built, kernel)) return;
    const unsigned long long threads = 1ull * block.x * block.y * block.z;
    const unsigned blocks_along[] = {grid.x, grid.y, grid.z}, threads_along[] = {block.x, block.y, block.z};
    const size_t all_shared = shared + built.sharedSizeBytes;
#define SB_REFUSE(...) return (void)snprintf(sb_refusal(), 256, __VA_ARGS__)
    if (threads > unsigned(gpu.maxThreadsPerBlock))
        SB_REFUSE("a block of %llu threads, and the GPU's limit is %d", threads, gpu.maxThreadsPerBlock);
    for (int axis = 0; axis < 3; ++axis) {
        if (threads_along[axis] < 1 || threads_along[axis] > unsigned(gpu.maxThreadsDim[axis]))
            SB_REFUSE("%u threads along a block's %c, which takes 1 to %d", threads_along[axis], "xyz"[axis],
                      gpu.maxThreadsDim[axis]);
        if (blocks_along[axis] < 1 || blocks_along[axis] > unsigned(gpu.maxGridSize[axis]))
            SB_REFUSE("%u blocks along the grid's %c, which takes 1 to %d", blocks_along[axis], "xyz"[axis],
                      gpu.maxGridSize[axis]);
    }
    if (all_shared > gpu.sharedMemPerBlockOptin)
        SB_REFUSE("%zu bytes of shared memory for a block, and the GPU's limit is %zu", all_shared,
                  gpu.sharedMemPerBlockOptin);
    if (shared > size_t(built.maxDynamicSharedSizeBytes))
        SB_REFUSE("%zu bytes of dynamic shared memory, and the kernel's limit is %d until cudaFuncSetAttribute "
                  "raises cudaFuncAttributeMaxDynamicSharedMemorySize", shared, built.maxDynamicSharedSizeBytes);
    if (threads > unsigned(built.maxThreadsPerBlock)) {
        // Registers are handed out by the warp, eight a thread at a time, and warps go in fours.
        const unsigned long long registers = (threads + 127) / 128 * 128 * ((built.numRegs + 7) / 8 * 8);
        if (registers > unsigned(gpu.regsPerBlock))
            SB_REFUSE("%llu threads of %d registers each need %llu, and the GPU's limit for a block is %d registers",
                      threads, built.numRegs, registers, gpu.regsPerBlock);
        SB_REFUSE("a block of %llu threads, and the kernel's __launch_bounds__ allow %d", threads,
                  built.maxThreadsPerBlock);
    }
#undef SB_REFUSE
}

#define SB_WRAP(launch, Kernel)                                                                                \
    cudaError_t __real_##launch(Kernel, dim3, dim3, void**, size_t, cudaStream_t);                             \
    __attribute__((weak)) cudaError_t __wrap_##launch(Kernel kernel, dim3 grid, dim3 block, void** arguments,  \
                                                      size_t shared, cudaStream_t stream) {                    \
        const cudaError_t error = __real_##launch(kernel, grid, block, arguments, shared, stream);             \
        if (error) sb_explain_refusal((const void*)kernel, grid, block, shared);                               \
        return error;                                                                                          \
    }
SB_WRAP(cudaLaunchKernel, const void*)
#if CUDART_VERSION >= 13000  // where <<< >>> calls this one
SB_WRAP(__cudaLaunchKernel, cudaKernel_t)
#endif
#undef SB_WRAP
}

#endif
