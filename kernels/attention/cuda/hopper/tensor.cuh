// A tensor of 16-bit values in any layout, and a place in it.
#pragma once

#include "../../problem.h"
#include "wgmma.cuh"

namespace hopper {

// A library serves either batches of one length, or ragged ones. sequences.cuh explains the second kind.
#ifdef HOPPER_RAGGED
constexpr bool RAGGED = true;
#else
constexpr bool RAGGED = false;
#endif

HOST_DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// The values in 16 bytes. TMA needs rows that start on such a chunk.
constexpr int CHUNK = CHUNK_BYTES / ELEMENT_BYTES;

// nvcc may turn a plain assignment into four small stores.
DEVICE void store_chunk(uint4* to, uint4 values) { __stwb(to, values); }

struct Place {
    int batch, head, row, column;
};

// [batch][heads][rows][columns]
struct Tensor {
    const void* data;
    int batch, heads, rows, columns;
    attention::Strides strides;

    DEVICE uint16_t* row_at(Place at) const {
        const int64_t batch_stride = RAGGED ? strides.row : strides.batch;
        const int64_t offset = at.batch * batch_stride + at.head * strides.head + at.row * strides.row;
        return static_cast<uint16_t*>(const_cast<void*>(data)) + offset;
    }
    DEVICE uint4* chunk(Place at) const { return reinterpret_cast<uint4*>(row_at(at) + at.column); }

    // The start of a row, counted through all heads and the whole batch.
    DEVICE Place row_number(unsigned row) const {
        const unsigned head = row / rows;
        return {int(head / heads), int(head % heads), int(row % rows)};
    }
    HOST_DEVICE int row_chunks() const { return ceil_div(columns, CHUNK); }
    HOST_DEVICE size_t all_rows() const { return size_t(batch) * heads * rows; }

    // Whether its rows are made of whole chunks, as TMA and 16-byte loads need.
    bool is_in_chunks() const {
        const auto fits = [](int size, int64_t stride) { return size == 1 || (stride > 0 && stride % CHUNK == 0); };
        return columns % CHUNK == 0 && strides.column == 1 && fits(batch, strides.batch) &&
               fits(heads, strides.head) && fits(rows, strides.row);
    }
};

}  // namespace hopper
