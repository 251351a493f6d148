// Joins partial results, each of which saw some of the keys.
#pragma once

#include "../tensor_core/tiles.cuh"

namespace attention::decode {

using namespace tensor_core;

// One row of a partial result: its output, and log2 of the sum by which that was divided.
struct Partial {
    float *values, *log_sum;
};

// A chunk of a row's output: the average of the partial results, each weighted by its sum.
struct Merged {
    static constexpr int BATCH = 4;  // the partial results that a thread loads at once

    float highest = NO_SCORE, total = 0, values[CHUNK] = {};

    __device__ __forceinline__ void raise(float to) {
        const float fade = fast_exp2(highest - to);
        highest = to, total *= fade;
#pragma unroll
        for (float& value : values) value *= fade;
    }

    // Takes in find(first), find(first + step) and so on, below `count`.
    template <class Find>
    __device__ __forceinline__ void gather(Find find, int column, int first, int step, int count) {
#pragma unroll 1
        for (; first < count; first += BATCH * step) {
            float log_sums[BATCH], raised = highest;
            alignas(float4) float chunks[BATCH][CHUNK];
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const bool exists = first + i * step < count;
                const Partial partial = find(exists ? first + i * step : first);
                log_sums[i] = exists ? *partial.log_sum : -INFINITY;
#pragma unroll
                for (int e = 0; e < CHUNK; e += 4)
                    *reinterpret_cast<float4*>(chunks[i] + e) = *reinterpret_cast<const float4*>(partial.values + column + e);
            }
#pragma unroll
            for (float log_sum : log_sums) raised = fmaxf(raised, log_sum);
            raise(raised);
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const float weight = fast_exp2(log_sums[i] - highest);
                total += weight;
#pragma unroll
                for (int e = 0; e < CHUNK; ++e) values[e] += weight * chunks[i][e];
            }
        }
    }

    // Joins what each `lanes` successive lanes have gathered. The whole warp calls.
    __device__ __forceinline__ void join(int lanes) {
        float raised = highest;
#pragma unroll 1
        for (int mask = 1; mask < lanes; mask *= 2) raised = fmaxf(raised, __shfl_xor_sync(ALL_LANES, raised, mask));
        raise(raised);
#pragma unroll 1
        for (int mask = 1; mask < lanes; mask *= 2) {
            total += __shfl_xor_sync(ALL_LANES, total, mask);
#pragma unroll
            for (float& value : values) value += __shfl_xor_sync(ALL_LANES, value, mask);
        }
    }

    // The mask can hide all of a split's keys from a row.
    __device__ __forceinline__ float inverse() const { return total > 0 ? __fdividef(1, total) : 0; }

    __device__ __forceinline__ void store(Partial to, int column) const {
        store_floats(to.values + column, values, inverse());
        if (column == 0) *to.log_sum = highest + __log2f(total);
    }
};

// The splits' results, in the workspace.
struct Partials {
    float *values, *log_sums;  // [row][split][head_dim] and [row][split]
    int splits, head_dim;

    __device__ __forceinline__ Partial at(int row, int split) const {
        const int index = row * splits + split;
        return {values + index * head_dim, log_sums + index};
    }
};

// From sm_90 on, the merge is a programmatic dependent launch: its blocks start while the splits are
// still at work, and wait for their results. That hides the latency of the second launch.
constexpr int DEPENDENT_LAUNCH_ARCH = 90;

__device__ __forceinline__ void allow_merge_to_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void await_splits() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

constexpr int MERGE_THREADS = 128;

// There are few rows and up to hundreds of splits, so 2^merge_lane_bits lanes divide each chunk's splits among them.
HOST_DEVICE int merge_lane_bits(int splits) {
    int bits = 0;
    while (1 << bits < WARP && Merged::BATCH << bits < splits) ++bits;
    return bits;
}

// One thread's part in merging `rows` rows of the output, from first_row on. find(row, split) gives a partial result, with
// rows counted from first_row. Every thread of a merge kernel calls this, since it waits for the splits.
template <class T, class Find>
__device__ __forceinline__ void merge_rows(const StridedProblem& p, int first_row, int rows, int splits, int thread, Find find) {
    const int lane_bits = merge_lane_bits(splits), lanes = 1 << lane_bits, lane = thread & (lanes - 1);
    const int chunk = thread >> lane_bits, row_chunks = p.head_dim / CHUNK;
    const int row = chunk / row_chunks, column = chunk % row_chunks * CHUNK;
    T* out = row < rows ? p.out_row<T>(first_row + row) + column : nullptr;
    await_splits();

    Merged merged;
    merged.gather([&](int split) { return find(row, split); }, column, lane, lanes, out ? splits : 0);
    merged.join(lanes);
    if (out && lane == 0) store_chunk(out, merged.values, merged.inverse());
}

}  // namespace attention::decode
