// What cuda/fused and cuda/block_sparse share: the kernel, its plan and its launches. Its parts are in fused/:
//
//   attend.cuh    a block's loop over the keys, and the online softmax
//   product.cuh   the register-tiled product, for both Q x K^T and P x V
//   split_kv.cuh  how many blocks share a tile's keys, and the merge of their results
//   matrix.cuh    vector loads and stores, in any dtype
#pragma once

#include "fused/attend.cuh"

namespace attention::fused {

// Calls use(Shape()). A wide head takes fewer queries a block, so that it needs fewer of its costly splits.
template <class Use>
void with_shape(int head_dim, Use use) {
    if (head_dim <= 64) return use(Shape<64, 128, 64>());
    if (head_dim <= 128) return use(Shape<64, 128, 128>());
    use(Shape<32, 256, 256>());
}

// `visited` is the band of keys to go through, which covers the problem's mask.
template <class S>
__global__ void __launch_bounds__(THREADS, S::BLOCKS_PER_SM)
    fused_attention(Problem p, Mask visited, Tiling tiling, Splits splits) {
    // Last queries first: under a causal mask they see the most keys, and the short blocks fill in after them.
    const int block = gridDim.x - 1 - blockIdx.x;
    const Tile tile = tiling[block / splits.count];
    const int split = block % splits.count, last_query = min(tile.row + S::ROWS, p.seq_len) - 1;
    const int first = visited.first_key(tile.row), end = visited.end_key(last_query, p.seq_len);
    const int key_tiles = ceil_div(end - first, S::KEYS);
    const auto start_of = [&](int split) { return min(end, first + key_tiles * split / splits.count * S::KEYS); };
    attend<S>(p, tile, start_of(split), start_of(split + 1), splits, split);
}

// Vector loads need rows of whole vectors, so other rows are first copied, with zeros after them.
template <class T>
__global__ void pad_rows(const void* from, void* to, size_t rows, int cols, int stride) {
    const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x, row = index / stride;
    const int col = index % stride;
    if (row < rows) static_cast<T*>(to)[index] = col < cols ? static_cast<const T*>(from)[row * cols + col] : T(0.0f);
}

// How a problem is split, and where its scratch lies.
struct Plan {
    size_t blocks, workspace_bytes = 0;
    Splits splits;
    void* padded[3];  // Q, K and V

    template <class S>
    void make(S, const sb_call* call, const Problem& p, Mask visited, int sm_count) {
        splits.stride = ceil_div(p.head_dim, 4) * 4;
        splits.queries = size_t(p.heads) * p.seq_len;
        splits.count = count_splits<S>(p, visited, sm_count);
        blocks = query_tiling(p, S::ROWS).blocks() * splits.count;

        const size_t elements = splits.queries * splits.stride;
        const auto take = [&](bool needed, size_t bytes) {
            const uintptr_t start = reinterpret_cast<uintptr_t>(call->workspace) + workspace_bytes;
            if (needed) workspace_bytes += (bytes + 15) / 16 * 16;
            return reinterpret_cast<void*>(start);
        };
        const bool aligned = splits.stride == p.head_dim;
        splits.merged = splits.count > 1 || !aligned;
        // A float32 output holds the first partial output itself.
        const bool in_place = p.dtype == SB_FLOAT32 && aligned;
        splits.first_output = (float*)(in_place ? p.out : take(splits.merged || S::WIDE, elements * sizeof(float)));
        splits.other_outputs = (float*)take(splits.merged, (splits.count - 1) * elements * sizeof(float));
        splits.all_stats = (RowStats*)take(splits.merged, splits.count * splits.queries * sizeof(RowStats));
        for (void*& copy : padded) copy = take(!aligned, elements * element_bytes(p));
    }
};

inline int make_plan(const sb_call* call, Mask visited, Plan& plan) {
    int sm_count;
    SB_CUDA(call, cudaDeviceGetAttribute(&sm_count, cudaDevAttrMultiProcessorCount, call->devices[0]));
    const Problem p(call);
    with_shape(p.head_dim, [&](auto shape) { plan.make(shape, call, p, visited, sm_count); });
    return SB_OK;
}

inline int plan(sb_call* call, Mask visited) {
    Plan plan;
    if (const int status = require_same_shapes(call)) return status;
    if (const int status = make_plan(call, visited, plan)) return status;
    call->workspace_bytes = plan.workspace_bytes;
    return require_grid(call, plan.blocks);
}

inline int run(const sb_call* call, Mask visited) {
    Plan plan;
    if (const int status = make_plan(call, visited, plan)) return status;
    const auto stream = static_cast<cudaStream_t>(call->stream);
    const Problem p(call);
    const Splits& splits = plan.splits;
    const size_t elements = splits.queries * splits.stride;
    const auto blocks_for = [](size_t threads) { return unsigned((threads + 255) / 256); };

    return with_dtype(call, [&](auto element) {
        using T = decltype(element);
        Problem aligned = p;
        if (splits.stride != p.head_dim) {
            for (int i = 0; i < 3; ++i)
                pad_rows<T><<<blocks_for(elements), 256, 0, stream>>>(call->inputs[i].data, plan.padded[i],
                                                                      splits.queries, p.head_dim, splits.stride);
            aligned.q = plan.padded[0], aligned.k = plan.padded[1], aligned.v = plan.padded[2];
            aligned.head_dim = splits.stride;
        }
        with_shape(p.head_dim, [&](auto shape) {
            using S = decltype(shape);
            fused_attention<S><<<plan.blocks, THREADS, 0, stream>>>(aligned, visited, query_tiling(p, S::ROWS), splits);
        });
        if (splits.merged) merge_splits<T><<<blocks_for(elements / 4), 256, 0, stream>>>(p, splits);
    });
}

}  // namespace attention::fused
