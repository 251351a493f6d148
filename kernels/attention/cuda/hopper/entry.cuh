// From a call to the launches of a pass. Tensors that TMA cannot address go through copies.
#pragma once

#include "backward.cuh"
#include "forward.cuh"

namespace hopper {

// How an entry point's tensors and lengths are read from its call.
struct Format {
    Tensor (*tensor)(const sb_tensor& shape, const int64_t* strides);
    Lengths (*lengths)(const sb_call* call, int input);  // of input 0, which is Q, or of input 1, which is K
};

constexpr int COPY_THREADS = 256;

__global__ void copy_values(Tensor to, Tensor from) {
    const size_t index = size_t(blockIdx.x) * COPY_THREADS + threadIdx.x;
    const size_t row = index / to.columns, column = index % to.columns;
    if (row >= to.all_rows()) return;
    const Place at = to.row_number(row);
    to.row_at(at)[column * to.strides.column] = from.row_at(at)[column * from.strides.column];
}

// The tensor itself, or else a copy that is made of whole chunks.
inline Tensor in_chunks(Tensor tensor, Workspace& workspace) {
    if (!tensor.is_in_chunks()) {
        Tensor copy = workspace.take_like(tensor);
        if (!tensor.data) copy.data = nullptr;
        return copy;
    }
    // A dimension of one value may have any stride, but TMA checks that too.
    if (tensor.batch == 1) tensor.strides.batch = tensor.columns;
    if (tensor.heads == 1) tensor.strides.head = tensor.columns;
    if (tensor.rows == 1) tensor.strides.row = tensor.columns;
    return tensor;
}

// Between a tensor and its copy, if it has one.
inline void copy(const Tensor& to, const Tensor& from, cudaStream_t stream) {
    const size_t blocks = (to.all_rows() * to.columns + COPY_THREADS - 1) / COPY_THREADS;
    if (to.data != from.data) copy_values<<<blocks, COPY_THREADS, 0, stream>>>(to, from);
}

inline bool are_aligned(std::initializer_list<Tensor> tensors) {
    return std::all_of(tensors.begin(), tensors.end(), [](const Tensor& t) {
        return uintptr_t(t.data) % CHUNK_BYTES == 0;
    });
}

template <class T>
cudaError_t forward(const Job& given, const Job& job, Workspace& workspace, bool planning) {
    if (planning) return run_forward<T>(job, workspace, planning);
    copy(job.q, given.q, job.stream), copy(job.k, given.k, job.stream), copy(job.v, given.v, job.stream);
    const cudaError_t error = run_forward<T>(job, workspace, planning);
    if (error != cudaSuccess) return error;
    copy(given.out, job.out, job.stream);
    return cudaGetLastError();
}

template <class T>
cudaError_t backward(const Gradients& given, const Gradients& d, const Job& job, Workspace& workspace, bool planning) {
    if (planning) return run_backward<T>(job, d, workspace, planning);
    copy(d.out, given.out, job.stream);
    const cudaError_t error = run_backward<T>(job, d, workspace, planning);
    if (error != cudaSuccess) return error;
    copy(given.q, d.q, job.stream), copy(given.k, d.k, job.stream), copy(given.v, d.v, job.stream);
    return cudaGetLastError();
}

enum Pass { FORWARD, BACKWARD };

inline int enter(const sb_call* call, const Format& format, Pass pass, Workspace& workspace, bool planning) {
    const auto input = [&](int i) { return format.tensor(call->inputs[i], call->input_strides[i]); };
    Job given = {input(0), input(1), input(2), format.tensor(call->outputs[0], call->output_strides[0]),
                 format.lengths(call, 0), format.lengths(call, 1)};
    given.mask = attention::mask_of(call, std::max(given.q.rows, given.k.rows));
    given.scale = attention::scale_of(call, given.q.columns) * float(M_LOG2E);
    given.stream = static_cast<cudaStream_t>(call->stream);
    SB_CUDA(call, cudaDeviceGetAttribute(&given.sm_count, cudaDevAttrMultiProcessorCount, call->devices[0]));

    const int dtype = call->inputs[0].dtype, head_dim = given.q.columns;
    if (dtype != SB_FLOAT16 && dtype != SB_BFLOAT16)
        return sb_unsupported(call, "needs float16 or bfloat16, not %s", sb_text(call, "dtype"));
    if (RAGGED && head_dim > MAX_FUSED_HEAD)
        return sb_unsupported(call, "needs head_dim up to %d, not %d", MAX_FUSED_HEAD, head_dim);
    if (pass == BACKWARD && head_dim > MAX_BACKWARD_HEAD)
        return sb_unsupported(call, "its backward pass needs head_dim up to %d, not %d", MAX_BACKWARD_HEAD, head_dim);
    if (given.q.all_rows() == 0 || given.k.all_rows() == 0) return sb_unsupported(call, "needs a query and a key");

    // What the backward pass reads is taken from the workspace first, so both passes find it in the same place.
    Job job = given;
    for (Tensor* tensor : {&job.q, &job.k, &job.v, &job.out}) *tensor = in_chunks(*tensor, workspace);
    if (attention::wants_backward(call)) job.log_sums = workspace.take_by_query(job.q);
    if (!are_aligned({job.q, job.k, job.v, job.out})) return sb_unsupported(call, "needs tensors aligned to 16 bytes");
    if (pass == FORWARD) {
        const auto run_forward = dtype == SB_FLOAT16 ? forward<half> : forward<nv_bfloat16>;
        SB_CUDA(call, run_forward(given, job, workspace, planning));
        return SB_OK;
    }

    const auto gradient = [&](int i) {
        return format.tensor(call->input_gradients[i], call->input_gradient_strides[i]);
    };
    const Gradients wanted = {format.tensor(call->output_gradients[0], call->output_strides[0]), gradient(0),
                              gradient(1), gradient(2)};
    Gradients d = wanted;
    for (Tensor* tensor : {&d.out, &d.q, &d.k, &d.v}) *tensor = in_chunks(*tensor, workspace);
    if (!are_aligned({d.out, d.q, d.k, d.v})) return sb_unsupported(call, "needs gradients aligned to 16 bytes");
    const auto run_backward = dtype == SB_FLOAT16 ? backward<half> : backward<nv_bfloat16>;
    SB_CUDA(call, run_backward(wanted, d, job, workspace, planning));
    return SB_OK;
}

inline int plan(sb_call* call, const Format& format) {
    call->workspace_bytes = 0;
    for (const Pass pass : {FORWARD, BACKWARD}) {
        if (pass == BACKWARD && !attention::wants_backward(call)) break;
        Workspace workspace = {nullptr};
        if (const int status = enter(call, format, pass, workspace, true)) return status;
        call->workspace_bytes = std::max(call->workspace_bytes, workspace.bytes);
    }
    return SB_OK;
}

inline int run(const sb_call* call, const Format& format, Pass pass) {
    if (pass == BACKWARD && !attention::wants_backward(call))
        return sb_fail(call, "sb_backward needs the direction 'backward' or 'both'");
    Workspace workspace = {call->workspace};
    return enter(call, format, pass, workspace, false);
}

}  // namespace hopper
