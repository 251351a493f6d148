// cuda/flash_2d: a 2D grid over tiles of queries and spans of keys, then a merge.
//
// With few queries cuda/flash leaves most of the GPU idle. Splitting the keys as well fills it,
// for a second launch and a partial output for each span. With many queries it should gain nothing.
#include "flash.cuh"

using namespace attention;

constexpr int BLOCKS_PER_SM = 8;  // of 256 threads: as many as an SM runs at once

// Each span's results, indexed by [span][query], with the queries of all heads in one run.
struct Spans {
    int count, keys;  // `keys` is a whole number of tiles
    size_t queries;
    float* memory;

    size_t bytes(const Problem& p) const { return count * queries * (2 + p.head_dim) * sizeof(float); }
    __device__ float& peak(int span, size_t query) const { return memory[span * queries + query]; }
    __device__ float& total(int span, size_t query) const { return memory[(count + span) * queries + query]; }
    __device__ float* sums(const Problem& p, int span, size_t query) const {
        return memory + 2 * count * queries + (span * queries + query) * p.head_dim;
    }
};

// No more spans than it takes to fill the GPU, since each costs scratch as large as the output.
static int split_keys(const sb_call* call, const Problem& p, Spans& spans) {
    int sm_count;
    SB_CUDA(call, cudaDeviceGetAttribute(&sm_count, cudaDevAttrMultiProcessorCount, call->devices[0]));
    const size_t query_tiles = query_tiling(p, BLOCK_ROWS).blocks();
    const int wanted = int((sm_count * BLOCKS_PER_SM + query_tiles - 1) / query_tiles);
    const int keys = ceil_div(ceil_div(p.seq_len, BLOCK_COLS), wanted) * BLOCK_COLS;
    spans = {ceil_div(p.seq_len, keys), keys, size_t(p.heads) * p.seq_len, static_cast<float*>(call->workspace)};
    return SB_OK;
}

template <class T>
__global__ void __launch_bounds__(flash::THREADS) flash_spans(Problem p, Tiling tiling, Spans spans) {
    const flash::Shared s(p);
    const Tile tile = tiling[blockIdx.x];
    const int span = blockIdx.y;
    flash::attend<T>(p, s, tile, span * spans.keys, min((span + 1) * spans.keys, p.seq_len));

    const size_t first = size_t(tile.head) * p.seq_len + tile.row;
    flash::for_each_element(p, min(BLOCK_ROWS, p.seq_len - tile.row), [&](int row, int d) {
        spans.sums(p, span, first + row)[d] = s.sums[row * s.stride + d];
        if (d == 0) spans.peak(span, first + row) = s.peak[row], spans.total(span, first + row) = s.total[row];
    });
}

// The online softmax once more, over spans. One thread for each element of the output.
template <class T>
__global__ void merge_spans(Problem p, Spans spans) {
    const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x, query = index / p.head_dim;
    if (query >= spans.queries) return;

    float peak = LOWEST_SCORE, total = 0, sum = 0;
    for (int span = 0; span < spans.count; ++span) peak = fmaxf(peak, spans.peak(span, query));
    for (int span = 0; span < spans.count; ++span) {
        const float shrink = expf(spans.peak(span, query) - peak);
        total += spans.total(span, query) * shrink;
        sum += spans.sums(p, span, query)[index % p.head_dim] * shrink;
    }
    static_cast<T*>(p.out)[index] = T(sum / total);
}

int sb_plan(sb_call* call) {
    const Problem p(call);
    Spans spans;
    if (const int status = flash::plan(call)) return status;
    if (const int status = split_keys(call, p, spans)) return status;
    call->workspace_bytes = spans.bytes(p);
    return SB_OK;
}

int sb_run(const sb_call* call) {
    const Problem p(call);
    const auto stream = static_cast<cudaStream_t>(call->stream);
    const Tiling tiling = query_tiling(p, BLOCK_ROWS);
    const size_t merge_blocks = (p.heads * p.head_size() + flash::THREADS - 1) / flash::THREADS;
    Spans spans;
    if (const int status = split_keys(call, p, spans)) return status;
    return with_dtype(call, [&](auto element) {
        using T = decltype(element);
        flash::launch(flash_spans<T>, dim3(tiling.blocks(), spans.count), stream, p, tiling, spans);
        merge_spans<T><<<merge_blocks, flash::THREADS, 0, stream>>>(p, spans);
    });
}
