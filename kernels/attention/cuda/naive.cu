// cuda/naive: scores, softmax and output as three launches, a thread for each result.
//
// The baseline. Every operand comes from global memory, and the N x N scores live there too.
// Neighbouring threads read K a whole row apart, so a warp's load splits into many transactions.
#include "unfused.cuh"

using namespace attention;

template <class T>
__global__ void naive_scores(Problem p, Tiling tiling, float* scores) {
    const Tile tile = tiling[blockIdx.x];
    const int query = tile.row + threadIdx.y, key = tile.col + threadIdx.x;
    if (query >= p.seq_len || key >= p.seq_len) return;
    const Head<T> head(p, tile.head);
    const T* q = head.q + size_t(query) * p.head_dim;
    const T* k = head.k + size_t(key) * p.head_dim;

    float sum = 0;
    for (int d = 0; d < p.head_dim; ++d) sum += float(q[d]) * float(k[d]);
    scores[score_row(p, tile.head, query) + key] = p.mask.sees(query, key) ? sum * p.scale : -INFINITY;
}

int sb_plan(sb_call* call) { return plan_unfused(call, PLAIN_SIDE); }

int sb_run(const sb_call* call) {
    const Problem p(call);
    const auto stream = static_cast<cudaStream_t>(call->stream);
    const auto scores = static_cast<float*>(call->workspace);
    const Tiling tiling = score_tiling(p, PLAIN_SIDE);
    return with_dtype(call, [&](auto element) {
        using T = decltype(element);
        naive_scores<T><<<tiling.blocks(), dim3(PLAIN_SIDE, PLAIN_SIDE), 0, stream>>>(p, tiling, scores);
        launch_softmax_by_thread(p, scores, stream);
        launch_plain_output<T>(p, scores, stream);
    });
}
