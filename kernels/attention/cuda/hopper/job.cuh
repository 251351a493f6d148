// A call as the kernels take it, and its scratch.
#pragma once

#include <algorithm>

#include "sequences.cuh"

namespace hopper {

// Hands out parts of the workspace. With no memory it only counts.
struct Workspace {
    static constexpr size_t ALIGNMENT = 256;
    void* memory;
    size_t bytes = 0;

    template <class T>
    T* take(size_t count) {
        const size_t start = bytes;
        bytes += (count * sizeof(T) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        return reinterpret_cast<T*>(uintptr_t(memory) + start);
    }

    // A tensor of this shape, whose rows are padded to whole chunks.
    Tensor take_like(Tensor shape) {
        const int64_t row = shape.row_chunks() * CHUNK;
        shape.strides = {row * shape.rows * shape.heads, row * shape.rows, row, 1};
        shape.data = take<uint16_t>(shape.all_rows() * row);
        return shape;
    }

    QueryValues take_by_query(const Tensor& q) {
        return {take<float>(q.all_rows()), RAGGED ? 1 : q.heads * q.rows, q.rows};
    }
};

// The problem, and where it runs. The tensors of a ragged batch have a batch of 1, and hold all its rows.
struct Job {
    Tensor q, k, v, out;
    Lengths queries, keys;
    attention::Mask mask;
    float scale;  // takes a score to an exponent of 2
    int sm_count;
    cudaStream_t stream;
    QueryValues log_sums;  // if it has data, gets log2 of each query's sum of 2^(score * scale), for the backward pass

    bool is_causal() const { return mask.ahead < mask.behind; }
    int group_heads() const { return q.heads / k.heads; }  // the heads of Q that share one of K and V
};

// A gradient that is not wanted has no data.
struct Gradients {
    Tensor out, q, k, v;
};

// The keys that some rows of Q see. The queries are the last positions of the sequence.
struct Band {
    attention::Mask mask;
    int seq_len, first_query;

    Band() = default;
    explicit Band(const Job& job) : mask(job.mask), seq_len(job.k.rows), first_query(job.k.rows - job.q.rows) {}

    HOST_DEVICE int queries() const { return seq_len - first_query; }
    HOST_DEVICE int position(int row) const { return first_query + row; }
    HOST_DEVICE int first_key(int row) const { return mask.first_key(position(row)); }
    HOST_DEVICE int end_key(int row) const { return mask.end_key(position(row), seq_len); }
    HOST_DEVICE int keys(int row, int rows) const { return end_key(row + rows - 1) - first_key(row); }
    int most_keys(int rows) const { return int(std::min<int64_t>(seq_len, int64_t(rows) + mask.behind + mask.ahead)); }
};

}  // namespace hopper
