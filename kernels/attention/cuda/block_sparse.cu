// cuda/block_sparse: cuda/fused, visiting only the keys that some query of the block sees.
//
// A causal mask halves the work, which halves the time once there are more blocks than the GPU
// runs at once. With a local mask the time should grow with N x window, not N^2.
#include "fused.cuh"

using namespace attention;

template <class T>
__global__ void __launch_bounds__(fused::THREADS, 2) block_sparse_attention(Problem p, Tiling tiling, float* partial) {
    // Last queries first: under a causal mask they see the most keys, and the short blocks fill in after them.
    const Tile tile = tiling[gridDim.x - 1 - blockIdx.x];
    const int last_query = min(tile.row + fused::ROWS, p.seq_len) - 1;
    fused::attend<T>(p, tile, p.mask.first_key(tile.row), p.mask.end_key(last_query, p.seq_len), partial);
}

int sb_plan(sb_call* call) {
    if (strcmp(sb_text(call, "mask"), "none") == 0)
        return sb_unsupported(call, "mask is none, so there are no blocks to skip: use causal or local, or cuda/fused");
    return fused::plan(call);
}

int sb_run(const sb_call* call) {
    const Problem p(call);
    const auto stream = static_cast<cudaStream_t>(call->stream);
    const Tiling tiling = query_tiling(p, fused::ROWS);
    return with_dtype(call, [&](auto element) {
        block_sparse_attention<decltype(element)>
            <<<tiling.blocks(), fused::THREADS, 0, stream>>>(p, tiling, fused::partial_sums(call, p));
    });
}
