// Where a batch's sequences lie in its tensors, whether they have one length or are ragged.
//
// The kernels know one kind of sequence: it lies at some index of the batch dimension, and its rows run from a first
// one to the tensor's last. A ragged batch is made to look so by `aligned_at_ends`. TMA then stops at the end of each
// sequence by itself, and one mask serves all of them, since the queries are the last positions.
#pragma once

#include "tensor.cuh"

namespace hopper {

// Views a tensor with one run of rows so that the batch index e has the rows before row e as its last ones.
inline Tensor aligned_at_ends(Tensor tensor) {
    if (tensor.data) tensor.data = tensor.row_at({0, 0, -tensor.rows});
    tensor.batch = tensor.rows + 1;
    tensor.strides.batch = tensor.strides.row;
    return tensor;
}

// A sequence's place in Q, or in K and V.
struct Rows {
    int batch, first;
};

// The lengths of the queries, or those of the keys.
struct Lengths {
    int sequences, rows;  // `rows` is the tensor's
    bool ragged;
    const int* cumulative;  // if ragged: where each sequence starts, and where the last one ends

    DEVICE int length(int i) const { return ragged ? __ldg(cumulative + i + 1) - __ldg(cumulative + i) : rows; }
    DEVICE Rows operator[](int i) const { return {ragged ? __ldg(cumulative + i + 1) : i, rows - length(i)}; }

    // Scratch is kept by blocks of `size` rows, of which each sequence has its own. A ragged batch has one block to
    // spare for each sequence, so that finding the first takes no sum over those before.
    HOST_DEVICE int blocks(int size) const { return ragged ? rows / size + sequences : sequences * ceil_div(rows, size); }
    DEVICE int first_block(int i, int size) const {
        return ragged ? __ldg(cumulative + i) / size + i : i * ceil_div(rows, size);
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
