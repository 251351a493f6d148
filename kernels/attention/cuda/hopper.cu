// The top rung: attention on Hopper's own instructions, wgmma and TMA.
//
// Gains: loads, products and exponentials all run at once, and masked blocks are skipped. Heads up to
// 256 wide are fused; wider ones take two matrix products with the softmax folded into them.
// Heads up to 128 wide have a backward pass.
// Loses: runs on sm_90 alone, and on 16-bit inputs only.
#include "hopper/backward.cuh"
#include "hopper/forward.cuh"

namespace hopper {

constexpr int COPY_THREADS = 256;

__global__ void copy_rows(Tensor to, Tensor from) {
    const size_t index = size_t(blockIdx.x) * COPY_THREADS + threadIdx.x;
    const size_t row = index / to.columns, column = index % to.columns;
    if (row < size_t(to.heads) * to.rows)
        static_cast<uint16_t*>(const_cast<void*>(to.data))[row * to.pitch + column] =
            static_cast<const uint16_t*>(from.data)[row * from.pitch + column];
}

inline size_t values(const Tensor& tensor) { return size_t(tensor.heads) * tensor.rows * tensor.pitch; }

// Rows that do not start on a chunk go through a copy whose rows do.
inline Tensor aligned(Tensor tensor, Workspace& workspace) {
    if (tensor.pitch % CHUNK == 0) return tensor;
    tensor.pitch = ceil_div(tensor.columns, CHUNK) * CHUNK;
    const void* copy = workspace.take<uint16_t>(values(tensor));
    if (tensor.data) tensor.data = copy;
    return tensor;
}

// Between a tensor and its aligned copy, if it has one.
inline void copy(const Tensor& to, const Tensor& from, cudaStream_t stream) {
    if (to.data != from.data)
        copy_rows<<<(values(to) + COPY_THREADS - 1) / COPY_THREADS, COPY_THREADS, 0, stream>>>(to, from);
}

// What the backward pass reads is taken from the workspace first, so both passes find it in the same place.
inline Job aligned(Job job, Workspace& workspace, bool training) {
    for (Tensor* tensor : {&job.q, &job.k, &job.v, &job.out}) *tensor = aligned(*tensor, workspace);
    if (training) job.log_sums = workspace.take<float>(size_t(job.q.heads) * job.q.rows);
    return job;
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
cudaError_t backward(const Gradients& given, const Job& job, Workspace& workspace, bool planning) {
    Gradients d = given;
    for (Tensor* tensor : {&d.out, &d.q, &d.k, &d.v}) *tensor = aligned(*tensor, workspace);
    if (planning) return run_backward<T>(job, d, workspace, planning);
    copy(d.out, given.out, job.stream);
    const cudaError_t error = run_backward<T>(job, d, workspace, planning);
    if (error != cudaSuccess) return error;
    copy(given.q, d.q, job.stream), copy(given.k, d.k, job.stream), copy(given.v, d.v, job.stream);
    return cudaGetLastError();
}

enum Pass { FORWARD, BACKWARD };

int enter(const sb_call* call, Pass pass, Workspace& workspace, bool planning) {
    const attention::Problem p(call);
    if (p.dtype != SB_FLOAT16 && p.dtype != SB_BFLOAT16)
        return sb_unsupported(call, "needs float16 or bfloat16, not %s", sb_text(call, "dtype"));
    const auto by_query = [&](const void* data) { return Tensor{data, p.heads, p.q_len, p.head_dim, p.head_dim}; };
    const auto by_key = [&](const void* data) { return Tensor{data, p.kv_heads, p.seq_len, p.head_dim, p.head_dim}; };
    Job given = {by_query(p.q), by_key(p.k), by_key(p.v), by_query(p.out), p.mask, p.scale * float(M_LOG2E)};
    given.stream = static_cast<cudaStream_t>(call->stream);
    SB_CUDA(call, cudaDeviceGetAttribute(&given.sm_count, cudaDevAttrMultiProcessorCount, call->devices[0]));
    const Job job = aligned(given, workspace, attention::wants_backward(call));
    if (pass == FORWARD) {
        const auto run_forward = p.dtype == SB_FLOAT16 ? forward<half> : forward<nv_bfloat16>;
        SB_CUDA(call, run_forward(given, job, workspace, planning));
        return SB_OK;
    }
    const auto data = [&](const sb_tensor* gradients, int i) { return planning ? nullptr : gradients[i].data; };
    const Gradients d = {by_query(data(call->output_gradients, 0)), by_query(data(call->input_gradients, 0)),
                         by_key(data(call->input_gradients, 1)), by_key(data(call->input_gradients, 2))};
    const auto run_backward = p.dtype == SB_FLOAT16 ? backward<half> : backward<nv_bfloat16>;
    SB_CUDA(call, run_backward(d, job, workspace, planning));
    return SB_OK;
}

int plan(sb_call* call, Pass pass) {
    if (const int status = pass == FORWARD ? require_forward(call) : require_backward(call)) return status;
    Workspace workspace = {nullptr};
    const int status = enter(call, pass, workspace, true);
    call->workspace_bytes = std::max(call->workspace_bytes, workspace.bytes);
    return status;
}

int run(const sb_call* call, Pass pass) {
    Workspace workspace = {call->workspace};
    return enter(call, pass, workspace, false);
}

}  // namespace hopper

int sb_plan(sb_call* call) {
    call->workspace_bytes = 0;
    if (const int status = hopper::plan(call, hopper::FORWARD)) return status;
    return attention::wants_backward(call) ? hopper::plan(call, hopper::BACKWARD) : SB_OK;
}

int sb_run(const sb_call* call) { return hopper::run(call, hopper::FORWARD); }

int sb_backward(const sb_call* call) {
    if (!attention::wants_backward(call)) return sb_fail(call, "sb_backward needs the direction 'backward' or 'both'");
    return hopper::run(call, hopper::BACKWARD);
}
