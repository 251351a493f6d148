// A panel is a few vectors' worth of queries, one query to a lane, and the product that fills it.
#pragma once

#include <stddef.h>

#include <algorithm>
#include <type_traits>

#include "vector.h"

namespace attention::simd {

constexpr int VECTORS = REGISTERS / 8;  // in the widest panel
constexpr int STEPS_AHEAD = 4;          // a wide head's panel outgrows L1, and is prefetched from L2

// The micro-kernel keeps rows x vectors sums in registers: up to 24 of 32, or 12 of 16. That hides
// the latency of two FMA units and leaves room for the operands.
constexpr int tile_rows(int vectors) { return vectors == VECTORS ? 6 : 8; }

// One value for each query of a panel.
struct Row {
    Floats part[VECTORS];
};

#define UNROLLED _Pragma("GCC unroll 16")

// Calls visit with `value`, which is from LOW to HIGH, as a compile-time constant.
template <int LOW, int HIGH, class Visit>
ALWAYS_INLINE void as_constant(int value, Visit visit) {
    if (value == HIGH) return visit(std::integral_constant<int, HIGH>());
    if constexpr (LOW < HIGH) as_constant<LOW, HIGH - 1>(value, visit);
}

// A plain matrix whose element (row, step) is at data[row * row_stride + step * step_stride].
struct Strided {
    const float* data;
    size_t row_stride, step_stride;
    // What is needed next. As many floats as this matrix has are prefetched from here, a few each
    // step, so that memory works beside the FMA units. A prefetch past an array's end is harmless.
    const float* upcoming;
};

template <int ROWS, int FIRST, int END, class Steps, class Start, class Finish>
ALWAYS_INLINE void multiply_tile(Strided left, int top, const Row* right, Steps steps, Start start, Finish finish) {
    Floats sums[ROWS][VECTORS];
    UNROLLED for (int row = 0; row < ROWS; ++row)
        UNROLLED for (int v = FIRST; v < END; ++v) sums[row][v] = start(top + row, v);

    const float* column = left.data + top * left.row_stride;
    const float* upcoming = left.upcoming + size_t(top) * steps(END - 1);
    const Row* step = right;
    // The parts drop out one by one, as each reaches its last step.
    UNROLLED for (int first = FIRST; first < END; ++first) {
        if (first > FIRST && steps(first) == steps(first - 1)) continue;
        for (const Row* end = right + steps(first); step != end; ++step, column += left.step_stride) {
            __builtin_prefetch(upcoming += ROWS, 0, 2);  // for reading, into L2
            UNROLLED for (int v = first; v < END; ++v) __builtin_prefetch(&step[STEPS_AHEAD].part[v]);
            UNROLLED for (int row = 0; row < ROWS; ++row) {
                const Floats factor = splat(column[row * left.row_stride]);
                UNROLLED for (int v = first; v < END; ++v) sums[row][v] += factor * step->part[v];
            }
        }
    }

    UNROLLED for (int row = 0; row < ROWS; ++row)
        UNROLLED for (int v = FIRST; v < END; ++v) finish(top + row, v, sums[row][v]);
}

// For each row, and each part from FIRST up to END:
//     finish(row, part, start(row, part) + the sum over steps(part) steps of left(row, step) * right[step])
// No part may have fewer steps than the one before. `left` is only ever broadcast, so it needs no
// packing, alignment or padding.
template <int FIRST, int END, class Steps, class Start, class Finish>
ALWAYS_INLINE void multiply(Strided left, int rows, const Row* right, Steps steps, Start start, Finish finish) {
    constexpr int ROWS = tile_rows(END - FIRST);
    int row = 0;
    // Two rows are not left over if that can be helped, since they cannot keep the FMA units busy.
    for (; rows - row >= ROWS && rows - row != ROWS + 2; row += ROWS)
        multiply_tile<ROWS, FIRST, END>(left, row, right, steps, start, finish);
    for (; rows - row >= 4; row += 4) multiply_tile<4, FIRST, END>(left, row, right, steps, start, finish);
    for (; row < rows; ++row) multiply_tile<1, FIRST, END>(left, row, right, steps, start, finish);
}

// Calls visit(column) for squares that cover `width` columns. The last may overlap the one before.
template <class Visit>
ALWAYS_INLINE void for_each_square(int width, Visit visit) {
    for (int column = 0; column < width; column += LANES) visit(std::min(column, width - LANES));
}

// Part v of panel[d] = column d of LANES rows of a matrix, from `top` on, times `factor`.
// Row 0 stands in for the rows above the matrix.
inline void pack(Row* panel, int v, const float* matrix, int top, int width, float factor) {
    const auto row = [&](int lane) { return matrix + size_t(std::max(top + lane, 0)) * width; };
    if (width < LANES) {
        for (int d = 0; d < width; ++d)
            for (int lane = 0; lane < LANES; ++lane) panel[d].part[v][lane] = row(lane)[d] * factor;
        return;
    }
    for_each_square(width, [&](int d) {
        Floats square[LANES];
        UNROLLED for (int lane = 0; lane < LANES; ++lane) square[lane] = load(row(lane) + d) * factor;
        transpose(square);
        UNROLLED for (int i = 0; i < LANES; ++i) panel[d + i].part[v] = square[i];
    });
}

// The reverse of pack, with a factor for each row. Row 0 is written after its stand-ins.
inline void unpack(const Row* panel, int v, float* matrix, int top, int width, Floats factor) {
    const auto row = [&](int lane) { return matrix + size_t(std::max(top + lane, 0)) * width; };
    if (width < LANES) {
        for (int d = 0; d < width; ++d)
            for (int lane = 0; lane < LANES; ++lane) row(lane)[d] = panel[d].part[v][lane] * factor[lane];
        return;
    }
    for_each_square(width, [&](int d) {
        Floats square[LANES];
        UNROLLED for (int i = 0; i < LANES; ++i) square[i] = panel[d + i].part[v] * factor;
        transpose(square);
        UNROLLED for (int lane = 0; lane < LANES; ++lane) store(row(lane) + d, square[lane]);
    });
}

}  // namespace attention::simd
