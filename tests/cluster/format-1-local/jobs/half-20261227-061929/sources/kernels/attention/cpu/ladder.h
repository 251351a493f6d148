// What the CPU rungs share: a head's matrices and the innermost loops.
#pragma once

#include <float.h>
#include <omp.h>

#include <algorithm>

#include "../problem.h"

namespace attention {

// Where a running maximum starts. With -inf, a wholly masked block would give exp(-inf + inf) = NaN.
constexpr float LOWEST_SCORE = -FLT_MAX;
constexpr size_t LINE_FLOATS = 16;  // in a cache line

// One head's [seq_len, head_dim] matrices, by row.
class Head {
public:
    Head(const Problem& p, int head) : p(p), first_row(size_t(head) * p.seq_len) {}

    const float* q(int row) const { return static_cast<const float*>(p.q) + offset(row); }
    const float* k(int row) const { return static_cast<const float*>(p.k) + offset(row); }
    const float* v(int row) const { return static_cast<const float*>(p.v) + offset(row); }
    float* out(int row) const { return static_cast<float*>(p.out) + offset(row); }

private:
    size_t offset(int row) const { return (first_row + row) * p.head_dim; }

    const Problem& p;
    size_t first_row;
};

// The workspace holds `shared` floats, and then `each` for every thread on cache lines of its own.
struct Scratch {
    size_t shared, each;

    int plan(sb_call* call) const {
        if (call->inputs[0].dtype != SB_FLOAT32)
            return sb_unsupported(call, "needs float32, and dtype is %s", sb_text(call, "dtype"));
        call->workspace_bytes = (whole_lines(shared) + whole_lines(each) * call->threads) * sizeof(float);
        return SB_OK;
    }
    float* of_this_thread(const sb_call* call) const {
        return static_cast<float*>(call->workspace) + whole_lines(shared) + whole_lines(each) * omp_get_thread_num();
    }
    static size_t whole_lines(size_t floats) { return (floats + LINE_FLOATS - 1) / LINE_FLOATS * LINE_FLOATS; }
};

inline float dot(const float* a, const float* b, int count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; ++i) sum += a[i] * b[i];
    return sum;
}

inline void add_scaled(float* sums, float weight, const float* values, int count) {
#pragma omp simd
    for (int i = 0; i < count; ++i) sums[i] += weight * values[i];
}

inline void scale_row(float* row, float factor, int count) {
    for (int i = 0; i < count; ++i) row[i] *= factor;
}

// The three stages for one query. Masked keys get a score of -inf, and so a weight of 0.
inline void score_row(const Problem& p, const Head& head, int query, float* scores) {
    for (int key = 0; key < p.seq_len; ++key) {
        const float score = dot(head.q(query), head.k(key), p.head_dim) * p.scale;
        scores[key] = p.mask.sees(query, key) ? score : -INFINITY;
    }
}

inline void softmax_row(float* row, int count) {
    const float peak = *std::max_element(row, row + count);
    float total = 0;
    for (int i = 0; i < count; ++i) total += row[i] = expf(row[i] - peak);
    scale_row(row, 1 / total, count);
}

inline void output_row(const Problem& p, const Head& head, int query, const float* weights) {
    std::fill_n(head.out(query), p.head_dim, 0.0f);
    for (int key = 0; key < p.seq_len; ++key) add_scaled(head.out(query), weights[key], head.v(key), p.head_dim);
}

}  // namespace attention
