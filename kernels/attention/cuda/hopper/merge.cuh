// Joins the outputs of thread blocks that each saw a part of the keys.
#pragma once

#include "schedule.cuh"
#include "softmax.cuh"

namespace hopper {

constexpr int MERGE_THREADS = 128;

struct MergeArguments {
    const uint4* parts;     // [split][row][chunk], each normalised by its own sum
    const float* log_sums;  // [split][row]
    Tensor out;
    float* out_log_sums;  // may be null
    int splits, rows, row_chunks;
};

template <class T>
__global__ void __launch_bounds__(MERGE_THREADS) merge_splits(const MergeArguments a) {
    const int index = blockIdx.x * MERGE_THREADS + threadIdx.x, chunks = a.rows * a.row_chunks;
    const int row = index / a.row_chunks;
    uint4* to = a.out.chunk(a.out.row_number(row)) + index % a.row_chunks;
    await_previous_launch();
    if (index >= chunks) return;

    float offset = NO_OFFSET, sum = 0, out[CHUNK] = {};
#pragma unroll 8
    for (int split = 0; split < a.splits; ++split) {
        const uint4 part = __ldcg(&a.parts[split * chunks + index]);
        const float log_sum = __ldcg(&a.log_sums[split * a.rows + row]), raised = fmaxf(offset, log_sum);
        const float fade = fast_exp2(offset - raised), weight = fast_exp2(log_sum - raised);
        offset = raised;
        sum = sum * fade + weight;
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) out[i] = out[i] * fade + weight * float(reinterpret_cast<const T*>(&part)[i]);
    }
    if (a.out_log_sums && index % a.row_chunks == 0) a.out_log_sums[row] = offset + __log2f(sum);
    const float inverse = __fdividef(1, sum);
    const auto pair = [&](int i) { return pack<T>(out[i] * inverse, out[i + 1] * inverse); };
    store_chunk(to, {pair(0), pair(2), pair(4), pair(6)});
}

}  // namespace hopper
