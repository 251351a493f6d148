// The two products for one block of queries and one of keys, which stay in cache meanwhile.
#pragma once

#include "ladder.h"

namespace attention {

struct Range {
    int first, count;
};

// The block of up to `size` rows that starts at `first`.
inline Range block_at(const Problem& p, int first, int size) { return {first, std::min(size, p.seq_len - first)}; }

// sums[j] += the sum over i of weights[i] * matrix[i][j]. Four rows a pass, so that `sums` is
// loaded and stored a quarter as often.
inline void add_product(float* sums, const float* weights, const float* matrix, int rows, size_t cols) {
    int i = 0;
    for (; i + 4 <= rows; i += 4) {
        const float *m = matrix + i * cols, a = weights[i], b = weights[i + 1], c = weights[i + 2], d = weights[i + 3];
#pragma omp simd
        for (size_t j = 0; j < cols; ++j)
            sums[j] += a * m[j] + b * m[cols + j] + c * m[2 * cols + j] + d * m[3 * cols + j];
    }
    for (; i < rows; ++i) add_scaled(sums, weights[i], matrix + i * cols, int(cols));
}

// The keys are first copied, transposed and scaled, into `packed` (head_dim x keys.count). The inner
// loop then runs along them, where a dot product would end in a sum across the vector's lanes.
inline void score_block(const Problem& p, const Head& head, Range queries, Range keys, float* packed,
                        float* scores, size_t stride) {
    for (int key = 0; key < keys.count; ++key)
        for (int d = 0; d < p.head_dim; ++d)
            packed[size_t(d) * keys.count + key] = head.k(keys.first + key)[d] * p.scale;

    for (int query = queries.first; query < queries.first + queries.count; ++query, scores += stride) {
        for (int key = 0; key < keys.count; ++key) scores[key] = p.mask.sees(query, keys.first + key) ? 0 : -INFINITY;
        add_product(scores, head.q(query), packed, p.head_dim, keys.count);
    }
}

inline void add_output_block(const Problem& p, const Head& head, Range queries, Range keys, const float* probs,
                             size_t stride) {
    for (int row = 0; row < queries.count; ++row)
        add_product(head.out(queries.first + row), probs + row * stride, head.v(keys.first), keys.count, p.head_dim);
}

}  // namespace attention
