// cuda/transposed: cuda/naive with K transposed first.
//
// Neighbouring threads now read neighbouring addresses, so a warp's load of K is one transaction.
// That should make the scores several times faster, for one more launch and a copy of K.
#include "unfused.cuh"

using namespace attention;

// Goes through shared memory, so that both the read and the write are coalesced.
template <class T>
__global__ void transpose_keys(Problem p, Tiling tiling, T* transposed) {
    __shared__ float staged[PLAIN_SIDE][PLAIN_SIDE + 1];  // the odd stride spreads a column over the banks
    const Tile tile = tiling[blockIdx.x];
    const Head<T> head(p, tile.head);

    int key = tile.row + threadIdx.y, d = tile.col + threadIdx.x;
    if (key < p.seq_len && d < p.head_dim)
        staged[threadIdx.y][threadIdx.x] = float(head.k[size_t(key) * p.head_dim + d]);
    __syncthreads();
    key = tile.row + threadIdx.x, d = tile.col + threadIdx.y;
    if (key < p.seq_len && d < p.head_dim)
        transposed[tile.head * p.head_size() + size_t(d) * p.seq_len + key] = T(staged[threadIdx.x][threadIdx.y]);
}

template <class T>
__global__ void coalesced_scores(Problem p, Tiling tiling, const T* transposed, float* scores) {
    const Tile tile = tiling[blockIdx.x];
    const int query = tile.row + threadIdx.y, key = tile.col + threadIdx.x;
    if (query >= p.seq_len || key >= p.seq_len) return;
    const T* q = Head<T>(p, tile.head).q + size_t(query) * p.head_dim;
    const T* k = transposed + tile.head * p.head_size() + key;

    float sum = 0;
    for (int d = 0; d < p.head_dim; ++d) sum += float(q[d]) * float(k[size_t(d) * p.seq_len]);
    scores[score_row(p, tile.head, query) + key] = p.mask.sees(query, key) ? sum * p.scale : -INFINITY;
}

int sb_plan(sb_call* call) {
    const Problem p(call);
    const int status = plan_unfused(call, PLAIN_SIDE);
    call->workspace_bytes += p.heads * p.head_size() * element_bytes(p);
    return status;
}

int sb_run(const sb_call* call) {
    const Problem p(call);
    const auto stream = static_cast<cudaStream_t>(call->stream);
    const auto scores = static_cast<float*>(call->workspace);
    const Tiling key_tiles = output_tiling(p, PLAIN_SIDE), score_tiles = score_tiling(p, PLAIN_SIDE);
    const dim3 threads(PLAIN_SIDE, PLAIN_SIDE);
    return with_dtype(call, [&](auto element) {
        using T = decltype(element);
        T* transposed = reinterpret_cast<T*>(scores + row_count(p) * p.seq_len);
        transpose_keys<T><<<key_tiles.blocks(), threads, 0, stream>>>(p, key_tiles, transposed);
        coalesced_scores<T><<<score_tiles.blocks(), threads, 0, stream>>>(p, score_tiles, transposed, scores);
        launch_softmax_by_thread(p, scores, stream);
        launch_plain_output<T>(p, scores, stream);
    });
}
