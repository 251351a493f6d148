// Split-KV: where the tiles of queries are too few to fill the GPU, several blocks share a tile's keys.
// Each leaves a partial output with its rows' maxima and sums, and a second launch merges them.
#pragma once

#include <algorithm>

#include "matrix.cuh"

namespace attention::fused {

// Of a row's softmax: the largest score, and the sum of exp(scale * (score - max)).
struct alignas(8) RowStats {
    float max, sum;
};

// The splits' results, with the queries of all heads in one run.
struct Splits {
    int count;
    bool merged;  // or else the only split finishes the output itself
    int stride;   // head_dim, rounded up to whole vectors
    size_t queries;
    float *first_output, *other_outputs;  // not yet divided by their sums
    RowStats* all_stats;

    __device__ Matrix output(int split, size_t query, int rows) const {
        const float* all = split ? other_outputs + (split - 1) * queries * stride : first_output;
        return {all + query * stride, SB_FLOAT32, stride, rows, stride};
    }
    __device__ RowStats& stats(int split, size_t query) const { return all_stats[split * queries + query]; }
};

// How many blocks should share a tile's keys. Each split beyond the first costs a float32 output of scratch,
// so there are never more than make two waves of blocks.
template <class S>
int count_splits(const Problem& p, Mask visited, size_t sm_count) {
    const size_t tiles = query_tiling(p, S::ROWS).blocks(), wave = sm_count * S::BLOCKS_PER_SM;
    const size_t keys = std::min<size_t>(p.seq_len, size_t(S::ROWS) + visited.behind + visited.ahead);
    const int key_tiles = ceil_div(keys, S::KEYS), most = std::clamp<size_t>(2 * wave / tiles, 1, key_tiles);
    // Under a causal mask the blocks differ in length. The short ones of a second wave even that out.
    if (visited.behind != visited.ahead) return most;

    // Each wave takes as long as its longest block, with a quarter of a tile for starting and storing.
    const auto cost = [&](int count) { return ceil_div(tiles * count, wave) * (ceil_div(key_tiles, count) + 0.25); };
    int best = 1;
    for (int count = 2; count <= most; ++count) {
        // Once every SM has a block, more are not worth as much scratch as the N x N scores would take.
        if (tiles * count > sm_count && size_t(count - 1) * p.head_dim >= size_t(p.seq_len)) break;
        if (cost(count) < cost(best)) best = count;
    }
    return best;
}

// The online softmax once more, over the splits. A thread takes four elements of the output.
template <class T>
__global__ void merge_splits(Problem p, Splits splits) {
    const size_t index = (size_t(blockIdx.x) * blockDim.x + threadIdx.x) * 4, query = index / splits.stride;
    const int col = index % splits.stride;
    if (query >= splits.queries) return;

    float max = LOWEST_SCORE, sum = 0, merged[4] = {};
#pragma unroll 4
    for (int split = 0; split < splits.count; ++split) {
        const RowStats stats = splits.stats(split, query);
        const float4 partial = splits.output(split, query, 1).load<float4>(0, col);
        const float values[] = {partial.x, partial.y, partial.z, partial.w}, new_max = fmaxf(max, stats.max);
        const float rescale = expf((max - new_max) * p.scale), weight = expf((stats.max - new_max) * p.scale);
        // A split that saw no key may have written no output.
        for (int e = 0; e < 4; ++e) merged[e] = merged[e] * rescale + (stats.sum == 0 ? 0 : values[e] * weight);
        sum = sum * rescale + stats.sum * weight;
        max = new_max;
    }
    for (int e = 0; e < 4; ++e) merged[e] *= 1 / sum;
    T* out = static_cast<T*>(p.out) + query * p.head_dim + col;
    if (p.head_dim == splits.stride)
        Matrix{out, p.dtype, 4, 1, 4}.store(0, 0, {merged[0], merged[1], merged[2], merged[3]});
    else
        for (int e = 0; e < 4; ++e)
            if (col + e < p.head_dim) out[e] = T(merged[e]);
}

}  // namespace attention::fused
