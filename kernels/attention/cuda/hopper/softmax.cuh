// Masking and softmax on scores that stay in wgmma's accumulators. Exponents are in base 2.
#pragma once

#include "../../problem.h"
#include "wgmma.cuh"

namespace hopper {

// The offset of a row that has seen no key yet. It is finite, so that subtracting it from a masked
// score gives a probability of 0 and never NaN.
constexpr float NO_OFFSET = -1e30f;

// A thread's probabilities in one block may sum to this, which float16 still holds, before offsets must rise.
constexpr float PROB_LIMIT = 32768;

DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// A row is spread over four adjacent lanes.
DEVICE float row_max(float x) {
    x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, 1));
    return fmaxf(x, __shfl_xor_sync(ALL_LANES, x, 2));
}

DEVICE float row_sum(float x) {
    x += __shfl_xor_sync(ALL_LANES, x, 1);
    return x + __shfl_xor_sync(ALL_LANES, x, 2);
}

// Hides what the mask or the sequence's end hides from the warp's rows, which start at `row`, in
// the block that starts at `key`. A block inside the band costs two comparisons.
template <int COUNT>
DEVICE void apply_mask(float (&scores)[COUNT], attention::Mask mask, int seq_len, int row, int key) {
    const int my_key = key + first_column();
    if (key + 2 * COUNT > mask.end_key(row, seq_len)) {
        const int end[] = {mask.end_key(row + row_in_warp(0), seq_len) - my_key,
                           mask.end_key(row + row_in_warp(1), seq_len) - my_key};
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            if (column_of(i) >= end[half_of(i)]) scores[i] = -INFINITY;
    }
    if (key < mask.first_key(row + WARP_ROWS - 1)) {
        const int first[] = {mask.first_key(row + row_in_warp(0)) - my_key,
                             mask.first_key(row + row_in_warp(1)) - my_key};
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            if (column_of(i) < first[half_of(i)]) scores[i] = -INFINITY;
    }
}

// The running softmax of a thread's two rows: probability = 2^(score * scale - offset).
struct Softmax {
    float offset[2] = {NO_OFFSET, NO_OFFSET};
    float sum[2] = {0, 0};  // of this thread's columns only

    // Raises each offset to its row's largest exponent.
    template <int COUNT>
    DEVICE void raise(const float (&scores)[COUNT], float scale) {
        float largest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
        for (int i = 4; i < COUNT; ++i) largest[i % 4] = fmaxf(largest[i % 4], scores[i]);
#pragma unroll
        for (int h = 0; h < 2; ++h)
            offset[h] = fmaxf(offset[h], row_max(fmaxf(largest[2 * h], largest[2 * h + 1])) * scale);
    }

    DEVICE float prob(float score, int i, float scale) const {
        return fast_exp2(fmaf(score, scale, -offset[half_of(i)]));
    }
};

// Packs prob(i) as the next product's left operand, and sums it by row.
template <class T, int PAIRS, class Prob>
DEVICE void pack_probs(uint32_t (&probs)[PAIRS], float (&sum)[2], Prob prob) {
#pragma unroll
    for (int i = 0; i < 2 * PAIRS; i += 2) {
        const float low = prob(i), high = prob(i + 1);
        sum[half_of(i)] = i < 4 ? low + high : sum[half_of(i)] + (low + high);
        probs[i / 2] = pack<T>(low, high);
    }
}

template <int COUNT>
DEVICE void scale_rows(float (&values)[COUNT], const float (&factor)[2]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values[i] *= factor[half_of(i)];
}

}  // namespace hopper
