// A panel is a few vectors' worth of queries, one query to a lane, and the product that fills it.
#pragma once

#include <stddef.h>

#include <algorithm>

#include "vector.h"

namespace attention::simd {

// The micro-kernel keeps TILE_ROWS x VECTORS sums in registers: 24 of 32, or 12 of 16. That hides
// the latency of two FMA units and leaves room for the operands.
constexpr int VECTORS = REGISTERS / 8, TILE_ROWS = 6;
constexpr int PANEL = VECTORS * LANES;
constexpr int STEPS_AHEAD = 4;  // a wide head's panel outgrows L1, and is prefetched from L2

// One value for each query of a panel.
struct Row {
    Floats part[VECTORS];
};

#define FOR_EACH_PART(v) _Pragma("GCC unroll 4") for (int v = 0; v < VECTORS; ++v)

// A plain matrix whose element (row, step) is at data[row * row_stride + step * step_stride].
struct Strided {
    const float* data;
    size_t row_stride, step_stride;
    // What is needed next. As many floats as this matrix has are prefetched from here, a few each
    // step, so that memory works beside the FMA units. A prefetch past an array's end is harmless.
    const float* upcoming;
};

template <int ROWS, class Start, class Finish>
ALWAYS_INLINE void multiply_tile(Strided left, int first, const Row* right, int steps, Start start, Finish finish) {
    Floats sums[ROWS][VECTORS];
#pragma GCC unroll 8
    for (int row = 0; row < ROWS; ++row) FOR_EACH_PART(v) sums[row][v] = start(first + row, v);

    const float* column = left.data + first * left.row_stride;
    const float* upcoming = left.upcoming + size_t(first) * steps;
    const Row* end = right + steps;
    do {
        __builtin_prefetch(upcoming += ROWS, 0, 2);  // for reading, into L2
        FOR_EACH_PART(v) __builtin_prefetch(&right[STEPS_AHEAD].part[v]);
#pragma GCC unroll 8
        for (int row = 0; row < ROWS; ++row) {
            const Floats factor = splat(column[row * left.row_stride]);
            FOR_EACH_PART(v) sums[row][v] += factor * right->part[v];
        }
        column += left.step_stride;
    } while (++right != end);

#pragma GCC unroll 8
    for (int row = 0; row < ROWS; ++row) FOR_EACH_PART(v) finish(first + row, v, sums[row][v]);
}

// For each row and part: finish(row, part, start(row, part) + the sum over steps of left(row, step) * right[step]).
// `left` is only ever broadcast, so it needs no packing, alignment or padding.
template <class Start, class Finish>
ALWAYS_INLINE void multiply(Strided left, int rows, const Row* right, int steps, Start start, Finish finish) {
    int row = 0;
    // Eight rows go as 4 + 4, since a tile of two cannot keep the FMA units busy.
    for (; rows - row >= TILE_ROWS && rows - row != 8; row += TILE_ROWS)
        multiply_tile<TILE_ROWS>(left, row, right, steps, start, finish);
    for (; rows - row >= 4; row += 4) multiply_tile<4>(left, row, right, steps, start, finish);
    for (; row < rows; ++row) multiply_tile<1>(left, row, right, steps, start, finish);
}

// panel[d] = column d of a [count, width] matrix, times `factor`, with zeros in the lanes past `count`.
inline void pack(Row* panel, const float* matrix, int count, int width, float factor) {
    for (int v = 0; v < VECTORS; ++v) {
        const int lanes = std::clamp(count - v * LANES, 0, LANES);
        const float* rows = matrix + size_t(lanes ? v * LANES : 0) * width;
        int d = 0;
        for (; lanes == LANES && d + LANES <= width; d += LANES) {
            Floats square[LANES];
            for (int i = 0; i < LANES; ++i) square[i] = load(rows + size_t(i) * width + d) * factor;
            transpose(square);
            for (int i = 0; i < LANES; ++i) panel[d + i].part[v] = square[i];
        }
        for (; d < width; ++d) {
            panel[d].part[v] = Floats{};
            for (int i = 0; i < lanes; ++i) panel[d].part[v][i] = rows[size_t(i) * width + d] * factor;
        }
    }
}

// The reverse of pack, with a divisor for each query.
inline void unpack(float* matrix, const Row* panel, int count, int width, const Row& divisor) {
    for (int v = 0; v * LANES < count; ++v) {
        const int lanes = std::min(count - v * LANES, LANES);
        const Floats factor = 1 / divisor.part[v];
        float* rows = matrix + size_t(v) * LANES * width;
        int d = 0;
        for (; lanes == LANES && d + LANES <= width; d += LANES) {
            Floats square[LANES];
            for (int i = 0; i < LANES; ++i) square[i] = panel[d + i].part[v] * factor;
            transpose(square);
            for (int i = 0; i < LANES; ++i) store(rows + size_t(i) * width + d, square[i]);
        }
        for (; d < width; ++d)
            for (int i = 0; i < lanes; ++i) rows[size_t(i) * width + d] = panel[d].part[v][i] * factor[i];
    }
}

}  // namespace attention::simd
