// Turns a call's tensors into views that 16-byte accesses can take. cuda/decode uses this too.
//
// Most layouts are used where they lie. A tensor with an odd head_dim or odd strides goes through a padded copy in the
// workspace, which keeps a second, scalar path out of every kernel.
#pragma once

#include <climits>
#include <vector>

#include "host.cuh"
#include "strided.cuh"

namespace attention::tensor_core {

// A tensor of 16-bit values as the caller gives it. `data` is null in a rehearsal, and for a gradient that is not wanted.
struct Tensor {
    void* data;
    int batch, heads, rows, columns;
    Strides strides;

    static Tensor of(const sb_tensor& tensor, Strides strides) {
        const int64_t* shape = tensor.shape;
        return {tensor.data, int(shape[0]), int(shape[1]), int(shape[2]), int(shape[3]), strides};
    }

    static Tensor contiguous(void* data, int batch, int heads, int rows, int columns) {
        const int64_t head_size = int64_t(rows) * columns;
        return {data, batch, heads, rows, columns, {heads * head_size, head_size, columns, 1}};
    }

    HOST_DEVICE size_t size() const { return size_t(batch) * heads * rows * columns; }

    // The stride of a dimension of one is never used, and can be anything.
    bool has_whole_chunks() const {
        const auto whole = [](int count, int64_t stride) { return count == 1 || stride % CHUNK == 0; };
        return columns % CHUNK == 0 && strides.column == 1 && whole(batch, strides.batch) && whole(heads, strides.head) &&
               whole(rows, strides.row) && (rows == 1 || strides.row == int(strides.row));
    }

    View view() const { return {data, strides.batch, strides.head, int(strides.row)}; }
};

// Copies a tensor to other strides and another width, cutting its rows short or filling them with zeros. One thread an element.
static __global__ void copy_tensor(const Tensor from, const Tensor to) {
    const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index >= to.size()) return;
    const unsigned all_rows = index / to.columns, all_heads = all_rows / to.rows;
    const int column = index - size_t(all_rows) * to.columns;
    const auto element = [&](const Tensor& tensor) {
        const Strides& strides = tensor.strides;
        return static_cast<uint16_t*>(tensor.data) + all_heads / to.heads * strides.batch + all_heads % to.heads * strides.head +
               all_rows % to.rows * strides.row + column * strides.column;
    };
    *element(to) = column < from.columns ? *element(from) : 0;
}

class Staging {
   public:
    explicit Staging(Queue& queue) : queue(queue) {}

    View input(const Tensor& tensor) {
        if (tensor.has_whole_chunks()) return in_place(tensor);
        const Tensor copy = take_copy(tensor);
        queue.launch_each(copy_tensor, copy.size(), tensor, copy);
        return copy.view();
    }

    View output(const Tensor& tensor) {
        if (tensor.has_whole_chunks()) return in_place(tensor);
        const Tensor copy = take_copy(tensor);
        if (tensor.data) copies.push_back({copy, tensor});
        return copy.view();
    }

    // Call this after the kernels that write the outputs.
    void copy_outputs_back() {
        for (const auto& [copy, tensor] : copies) queue.launch_each(copy_tensor, tensor.size(), copy, tensor);
    }

   private:
    View in_place(const Tensor& tensor) {
        queue.misaligned |= reinterpret_cast<uintptr_t>(tensor.data) % sizeof(uint4) != 0;
        return tensor.view();
    }

    Tensor take_copy(const Tensor& tensor) {
        Tensor copy = Tensor::contiguous(nullptr, tensor.batch, tensor.heads, tensor.rows, round_up(tensor.columns, CHUNK));
        copy.data = queue.take<uint16_t>(copy.size());
        return copy;
    }

    Queue& queue;
    std::vector<std::pair<Tensor, Tensor>> copies;
};

// The kernels number the rows of Q and K with an int, and launch no empty grid.
inline int require_countable_rows(const sb_call* call) {
    for (const sb_tensor* tensor : {call->inputs, call->inputs + 1}) {
        if (sb_size(tensor) == 0) return sb_unsupported(call, "takes no empty tensor");
        if (const long long rows = sb_size(tensor) / tensor->shape[tensor->ndim - 1]; rows > INT_MAX)
            return sb_unsupported(call, "takes tensors of up to %d rows, not %lld", INT_MAX, rows);
    }
    return SB_OK;
}

// The problem of the workload `attention`. Its output is an input of the backward pass, so the caller stages that.
inline StridedProblem stage_attention(const sb_call* call, Staging& staging, View out) {
    const Problem p(call);
    const auto input = [&](int i) { return staging.input(Tensor::of(call->inputs[i], Strides::of(call->input_strides[i]))); };
    return {input(0), input(1), input(2), out,
            Divisor(p.kv_heads / p.batch), Divisor(p.heads / p.kv_heads), Divisor(p.q_len),
            p.batch, p.seq_len, round_up(p.head_dim, CHUNK), p.mask, p.scale};
}

// Calls work(problem) for a forward pass of the workload `attention`.
template <class Work>
void with_staged_forward(Queue& queue, Work work) {
    Staging staging(queue);
    const View out = staging.output(Tensor::of(queue.call->outputs[0], Layout(queue.call).out));
    work(stage_attention(queue.call, staging, out));
    staging.copy_outputs_back();
}

}  // namespace attention::tensor_core
