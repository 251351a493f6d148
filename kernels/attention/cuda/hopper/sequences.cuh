// Where a batch's sequences lie in its tensors, whether they have one length or are ragged.
//
// The kernels know one kind of sequence: it lies at some index of the batch dimension, and its rows run from a first
// one to the tensor's last. A ragged batch has all its rows in one run, and is made to look so: its batch index, which
// is 0 or less, shifts the rows until the sequence's last is the tensor's last. TMA then stops at the end of each
// sequence by itself, and one mask serves all of them, since the queries are the last positions.
#pragma once

#include "tensor.cuh"

namespace hopper {

// A sequence's place in Q, or in K and V.
struct Rows {
    int batch, first;
};

// The lengths of the queries, or those of the keys.
struct Lengths {
    int sequences, rows;  // `rows` is the tensor's
    const int* cumulative;  // of a ragged batch: where each sequence starts, and where the last one ends

    DEVICE int length(int i) const { return RAGGED ? __ldg(cumulative + i + 1) - __ldg(cumulative + i) : rows; }
    DEVICE Rows operator[](int i) const { return {RAGGED ? __ldg(cumulative + i + 1) - rows : i, rows - length(i)}; }

    // Scratch is kept by blocks of `size` rows, of which each sequence has its own. A ragged batch has one block to
    // spare for each sequence, so that finding the first takes no sum over those before.
    HOST_DEVICE int blocks(int size) const {
        return RAGGED ? rows / size + sequences : sequences * ceil_div(rows, size);
    }
    DEVICE int first_block(int i, int size) const {
        return RAGGED ? __ldg(cumulative + i) / size + i : i * ceil_div(rows, size);
    }
    // Whose a block of a ragged batch is.
    DEVICE int sequence_of(int block, int size) const {
        int low = 0;
        for (int high = sequences; high - low > 1;) {
            const int middle = (low + high) / 2;
            (first_block(middle, size) <= block ? low : high) = middle;
        }
        return low;
    }
};

// A float for each query of each head.
struct QueryValues {
    float* data;
    int batch_stride, head_stride;

    DEVICE float& operator[](Place at) const { return data[at.batch * batch_stride + at.head * head_stride + at.row]; }
};

}  // namespace hopper
