// The top rung: attention on Hopper's own instructions, wgmma and TMA.
//
// Gains: loads, products and exponentials all run at once, and masked blocks are skipped. Heads up to
// 256 wide are fused; wider ones take two matrix products with the softmax folded into them.
// Loses: runs on sm_90 alone, and on 16-bit inputs only.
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

// Rows that do not start on a chunk go through copies whose rows do.
template <class T>
cudaError_t run(const Job& job, Workspace& workspace, bool planning) {
    if (job.q.pitch % CHUNK == 0) return run_forward<T>(job, workspace, planning);

    const auto values = [](const Tensor& tensor) { return size_t(tensor.heads) * tensor.rows * tensor.pitch; };
    Job padded = job;
    for (Tensor* tensor : {&padded.q, &padded.k, &padded.v, &padded.out}) {
        tensor->pitch = ceil_div(tensor->columns, CHUNK) * CHUNK;
        tensor->data = workspace.take<T>(values(*tensor));
    }
    if (planning) return run_forward<T>(padded, workspace, planning);

    const auto copy = [&](const Tensor& to, const Tensor& from) {
        copy_rows<<<(values(to) + COPY_THREADS - 1) / COPY_THREADS, COPY_THREADS, 0, job.stream>>>(to, from);
    };
    copy(padded.q, job.q), copy(padded.k, job.k), copy(padded.v, job.v);
    const cudaError_t error = run_forward<T>(padded, workspace, planning);
    if (error != cudaSuccess) return error;
    copy(job.out, padded.out);
    return cudaGetLastError();
}

int enter(const sb_call* call, Workspace& workspace, bool planning) {
    const attention::Problem p(call);
    if (p.dtype != SB_FLOAT16 && p.dtype != SB_BFLOAT16)
        return sb_unsupported(call, "needs float16 or bfloat16, not %s", sb_text(call, "dtype"));
    const auto by_query = [&](const void* data) { return Tensor{data, p.heads, p.q_len, p.head_dim, p.head_dim}; };
    const auto by_key = [&](const void* data) { return Tensor{data, p.kv_heads, p.seq_len, p.head_dim, p.head_dim}; };
    Job job = {by_query(p.q), by_key(p.k), by_key(p.v), by_query(p.out), p.mask, p.scale * float(M_LOG2E)};
    job.stream = static_cast<cudaStream_t>(call->stream);
    SB_CUDA(call, cudaDeviceGetAttribute(&job.sm_count, cudaDevAttrMultiProcessorCount, call->devices[0]));
    const auto run_attention = p.dtype == SB_FLOAT16 ? run<half> : run<nv_bfloat16>;
    SB_CUDA(call, run_attention(job, workspace, planning));
    return SB_OK;
}

}  // namespace hopper

int sb_plan(sb_call* call) {
    if (const int status = hopper::require_forward(call)) return status;
    hopper::Workspace workspace = {nullptr};
    const int status = hopper::enter(call, workspace, true);
    call->workspace_bytes = workspace.bytes;
    return status;
}

int sb_run(const sb_call* call) {
    hopper::Workspace workspace = {call->workspace};
    return hopper::enter(call, workspace, false);
}
