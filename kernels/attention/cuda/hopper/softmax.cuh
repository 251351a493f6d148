// Masking and softmax on scores that stay in wgmma's accumulators. Exponents are in base 2.
#pragma once

#include <algorithm>

#include "../../problem.h"
#include "wgmma.cuh"

namespace hopper {

// The offset of a row that has seen no key yet. It is finite, so that subtracting it from a masked
// score gives a probability of 0 and never NaN.
constexpr float NO_OFFSET = -1e30f;

// Offsets may trail their rows' maxima, as long as probabilities stay under 2 to this power.
template <class T>
constexpr int LOG_LIMIT = std::is_same_v<T, half> ? 16 : 32;

// The largest value of T under that limit, and its bits.
template <class T>
constexpr float LIMIT = std::is_same_v<T, half> ? 65504.f : 0x1.fep31f;
template <class T>
constexpr uint32_t LIMIT_BITS = std::is_same_v<T, half> ? 0x7bff : 0x4f7f;

// How far over a maximum to put the offset, so that larger logits fit later. In float16, each probability
// may then be out by 2^(headroom - 25) of its row's sum. All of them together stay within one rounding, 2^-11.
template <class T>
float headroom(int keys) {
    return std::is_same_v<T, half> ? std::clamp(floorf(14 - log2f(keys)), 0.f, 4.f) : 0;
}

DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float fast_inverse(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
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

// Hides what the mask or the sequence's end hides from the warp's rows, which start at position `row`, in
// the block that starts at `key`. A block inside the band costs two comparisons, and so does a strip of one.
template <int COUNT>
DEVICE void apply_mask(float (&scores)[COUNT], attention::Mask mask, int seq_len, int row, int key) {
    constexpr int STRIP = COUNT % 16 == 0 ? 16 : 8;  // a thread's scores, of twice as many keys
    const int my_key = key + first_column();
    const int all_end = mask.end_key(row, seq_len) - key, all_first = mask.first_key(row + WARP_ROWS - 1) - key;
    if (2 * COUNT > all_end) {
        const int end[] = {mask.end_key(row + row_in_warp(0), seq_len) - my_key,
                           mask.end_key(row + row_in_warp(1), seq_len) - my_key};
#pragma unroll
        for (int strip = COUNT - STRIP; strip >= 0; strip -= STRIP) {
            if (2 * (strip + STRIP) <= all_end) break;
#pragma unroll
            for (int i = strip; i < strip + STRIP; ++i)
                if (column_of(i) >= end[half_of(i)]) scores[i] = -INFINITY;
        }
    }
    if (all_first > 0) {
        const int first[] = {mask.first_key(row + row_in_warp(0)) - my_key,
                             mask.first_key(row + row_in_warp(1)) - my_key};
#pragma unroll
        for (int strip = 0; strip < COUNT; strip += STRIP) {
            if (2 * strip >= all_first) break;
#pragma unroll
            for (int i = strip; i < strip + STRIP; ++i)
                if (column_of(i) < first[half_of(i)]) scores[i] = -INFINITY;
        }
    }
}

// The running softmax of a thread's two rows: probability = 2^(score * scale - offset).
struct Softmax {
    float offset[2] = {NO_OFFSET, NO_OFFSET};
    float sum[2] = {0, 0};  // of this thread's columns only

    // Raises each offset to its row's largest exponent, plus the headroom.
    template <int COUNT>
    DEVICE void raise(const float (&scores)[COUNT], float scale, float headroom = 0) {
        float largest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
        for (int i = 4; i < COUNT; ++i) largest[i % 4] = fmaxf(largest[i % 4], scores[i]);
#pragma unroll
        for (int h = 0; h < 2; ++h)
            offset[h] = fmaxf(offset[h], row_max(fmaxf(largest[2 * h], largest[2 * h + 1])) * scale + headroom);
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

// Whether a packed probability has reached the limit. Floats that are not negative order as their bits do,
// and one instruction compares three pairs of integers.
template <class T, int PAIRS>
DEVICE bool over_limit(const uint32_t (&probs)[PAIRS]) {
    uint32_t largest[2] = {probs[0], probs[1]};
#pragma unroll
    for (int i = 2; i < PAIRS; i += 2) largest[i / 2 % 2] = __vimax3_u16x2(largest[i / 2 % 2], probs[i], probs[i + 1]);
    constexpr uint32_t BOTH = LIMIT_BITS<T> * 0x10001;
    return __vimax3_u16x2(largest[0], largest[1], BOTH) != BOTH;
}

template <int COUNT>
DEVICE void scale_rows(float (&values)[COUNT], const float (&factor)[2]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values[i] *= factor[half_of(i)];
}

}  // namespace hopper
