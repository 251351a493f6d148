// The online softmax of one warp's rows, on accumulators in place. Needs Shortcut::softmax.
#pragma once

#include "layout.cuh"

namespace attention::tensor_core {

// Sets the scores of keys that are masked, or past the end of the sequence, to minus infinity.
template <int DOWN, int ACROSS>
__device__ __forceinline__ void apply_mask(Accumulator (&scores)[DOWN][ACROSS], const StridedProblem& problem,
                                           Place place, int first_row, int first_key) {
#pragma unroll
    for (int i = 0; i < DOWN; ++i) {
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e) {
            const int row = first_row + i * FRAGMENT + place.row[row_slot(e)];
            const int visible = problem.mask.end_key(row, problem.seq_len) - first_key - place.column[column_slot(e)];
#pragma unroll
            for (int j = 0; j < ACROSS; ++j)
                if (j * FRAGMENT + e % 2 >= visible) scores[i][j].x[e] = -INFINITY;
        }
    }
}

template <int DOWN>
class OnlineSoftmax {
    // Lazy rescaling: a row's offset, its running maximum, is raised only once a score passes it by this many powers of
    // two. Probabilities up to 256 are as precise as those up to 1, and nearly every step skips the shuffles and rescaling.
    static constexpr float SLACK = 8;

    const FragmentLayout& layout;
    const Place place;
    const float scale;      // turns a score into a base-2 exponent
    float offset[DOWN][2];  // subtracted from a row's exponents; equal in the lanes that share the row
    float total[DOWN][2];   // this lane's part of the row's sum of probabilities

    template <int ACROSS>
    static __device__ __forceinline__ void scale_row(Accumulator (&sums)[ACROSS], int slot, float factor) {
#pragma unroll
        for (int n = 0; n < ACROSS * ELEMENTS; ++n)
            if (row_slot(n % ELEMENTS) == slot) sums[n / ELEMENTS].x[n % ELEMENTS] *= factor;
    }

   public:
    __device__ __forceinline__ OnlineSoftmax(const FragmentLayout& layout, Place place, float scale)
        : layout(layout), place(place), scale(scale * LOG2_E) {
#pragma unroll
        for (int r = 0; r < DOWN * 2; ++r) offset[r / 2][r % 2] = NO_SCORE, total[r / 2][r % 2] = 0;
    }

    // Updates the running maxima if these scores need it, and rescales the output and the row sums to match.
    template <int KEYS, int ACROSS>
    __device__ __forceinline__ void make_room(const Accumulator (&scores)[DOWN][KEYS], Accumulator (&out)[DOWN][ACROSS]) {
        float highest[DOWN][2];
        bool too_high = false;
#pragma unroll
        for (int r = 0; r < DOWN * 2; ++r) {
            const int i = r / 2, slot = r % 2;
            float score = -INFINITY;
#pragma unroll
            for (int n = 0; n < KEYS * ELEMENTS; ++n)
                if (row_slot(n % ELEMENTS) == slot) score = fmaxf(score, scores[i][n / ELEMENTS].x[n % ELEMENTS]);
            highest[i][slot] = score * scale;
            too_high |= highest[i][slot] > offset[i][slot] + SLACK;
        }
        if (!__any_sync(ALL_LANES, too_high)) return;

#pragma unroll
        for (int r = 0; r < DOWN * 2; ++r) {
            const int i = r / 2, slot = r % 2;
            float raised = fmaxf(offset[i][slot], highest[i][slot]);
            raised = fmaxf(raised, __shfl_xor_sync(ALL_LANES, raised, layout.peers[0]));
            raised = fmaxf(raised, __shfl_xor_sync(ALL_LANES, raised, layout.peers[1]));
            const float factor = fast_exp2(offset[i][slot] - raised);
            offset[i][slot] = raised;
            total[i][slot] *= factor;
            scale_row(out[i], slot, factor);
        }
    }

    // Turns one fragment of scores, from fragment row i, into probabilities.
    __device__ __forceinline__ void exponentiate(Accumulator& scores, int i) {
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e) {
            scores.x[e] = fast_exp2(scores.x[e] * scale - offset[i][row_slot(e)]);
            total[i][row_slot(e)] += scores.x[e];
        }
    }

    // Divides each row by its sum, and calls report(row, its log-sum-exp in base 2) in one of the row's lanes.
    template <int ACROSS, class Report>
    __device__ __forceinline__ void finish(Accumulator (&out)[DOWN][ACROSS], Report report) const {
#pragma unroll
        for (int r = 0; r < DOWN * 2; ++r) {
            const int i = r / 2, slot = r % 2;
            float sum = total[i][slot];
            sum += __shfl_xor_sync(ALL_LANES, sum, layout.peers[0]);
            sum += __shfl_xor_sync(ALL_LANES, sum, layout.peers[1]);
            // With split-KV, a row may see none of the keys in this split.
            scale_row(out[i], slot, sum > 0 ? __fdividef(1, sum) : 0);
            if ((threadIdx.x & (layout.peers[0] | layout.peers[1])) == 0)
                report(i * FRAGMENT + place.row[slot], offset[i][slot] + __log2f(sum));
        }
    }
};

}  // namespace attention::tensor_core
