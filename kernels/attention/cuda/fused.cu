// cuda/fused: one launch, and no N x N matrix.
//
// Memory falls from O(N^2) to O(N), and with 4 x 4 results a thread the products should beat the
// tiled and flash rungs. It needs many queries to fill the GPU, since a block takes 32 of them.
// fused.cuh has the block's work.
#include "fused.cuh"

using namespace attention;

template <class T>
__global__ void __launch_bounds__(fused::THREADS, 2) fused_attention(Problem p, Tiling tiling, float* partial) {
    fused::attend<T>(p, tiling[blockIdx.x], 0, p.seq_len, partial);
}

int sb_plan(sb_call* call) { return fused::plan(call); }

int sb_run(const sb_call* call) {
    const Problem p(call);
    const auto stream = static_cast<cudaStream_t>(call->stream);
    const Tiling tiling = query_tiling(p, fused::ROWS);
    return with_dtype(call, [&](auto element) {
        fused_attention<decltype(element)>
            <<<tiling.blocks(), fused::THREADS, 0, stream>>>(p, tiling, fused::partial_sums(call, p));
    });
}
