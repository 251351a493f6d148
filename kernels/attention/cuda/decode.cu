// Decoding: a few new queries against a long cache of keys and values, so the time goes on reading that cache.
//
// Gains: the query heads that share a head of K and V are the rows of one product, so the cache is read once.
// Where there are too few heads to fill the chip, the keys are split among blocks (split-KV) and then merged.
// Loses: any q_len is right, but with hundreds of queries the other kernels' larger tiles are much faster.
#include "decode/split_kv.cuh"
#include "tensor_core/launch.cuh"

namespace attention::decode {
namespace {

constexpr int MAX_HEAD_DIM = 256;

struct Gpu {
    Device device;
    int l2_bytes;
    int arch;  // of the code that runs: compute_70 PTX takes Volta's path on any GPU
};

template <class T>
void merge(Queue& queue, const Gpu& gpu, const Partials& partials, T* out) {
    int lane_bits = 0;
    while (1 << lane_bits < WARP && Merged::BATCH << lane_bits < partials.splits) ++lane_bits;
    const int blocks = ceil_div(partials.rows * partials.head_dim / CHUNK << lane_bits, MERGE_THREADS);
#if CUDART_VERSION >= 11080
    if (gpu.arch >= DEPENDENT_LAUNCH_ARCH && !queue.rehearsal && queue.error == cudaSuccess) {
        cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
        early.val.programmaticStreamSerializationAllowed = true;
        const auto stream = static_cast<cudaStream_t>(queue.call->stream);
        const cudaLaunchConfig_t config = {dim3(blocks), dim3(MERGE_THREADS), 0, stream, &early, 1};
        queue.error = cudaLaunchKernelEx(&config, merge_partials<T>, partials, out, lane_bits);
        return;
    }
#endif
    queue.launch(merge_partials<T>, blocks, MERGE_THREADS, 0, partials, out, lane_bits);
}

template <class T, class Tiles>
void attend_with(Queue& queue, const Gpu& gpu, const Problem& p) {
    const Schedule schedule(p, Tiles::ROWS, Tiles::KEYS, gpu.device.multiprocessors);
    const size_t first_split_row = schedule.first_split_row();
    const int rows = size_t(p.heads) * p.q_len - first_split_row, parts = rows * schedule.splits;
    const Partials partials = {queue.take<float>(parts * p.head_dim), queue.take<float>(parts), rows, schedule.splits, p.head_dim};

    // Lines that are read once and evicted first leave the rest of the L2 cache alone, and so spare memory the
    // writing back of its dirty lines. On a long stream that saving fades, and the hint costs a little bandwidth.
    constexpr size_t SHORT_STREAM = 4;  // times the L2 cache
    const size_t bytes = 2 * sizeof(T) * p.kv_heads * visible_keys(p) * p.head_dim;
    const bool evict_first = schedule.row_tiles == 1 && bytes < SHORT_STREAM * gpu.l2_bytes;

    queue.launch(split_kv<T, Tiles>, schedule.blocks(), Tiles::THREADS, Tiles::shared_bytes(gpu.arch), p, schedule,
                 Destination{first_split_row, partials}, evict_first, gpu.device.layout);
    if (rows > 0) merge(queue, gpu, partials, static_cast<T*>(p.out) + first_split_row * p.head_dim);
}

// Takes the fewest rows that hold a group. At the widest, a tile has too few keys to divide among four warps.
template <class T, int HEAD>
void attend_at_width(Queue& queue, const Gpu& gpu, const Problem& p) {
    if constexpr (HEAD < MAX_HEAD_DIM)
        if (group_rows(p) <= 16) return attend_with<T, Tiles<HEAD, 16>>(queue, gpu, p);
    if (group_rows(p) <= 32) return attend_with<T, Tiles<HEAD, 32>>(queue, gpu, p);
    attend_with<T, Tiles<HEAD, 64>>(queue, gpu, p);
}

// Rows that are not whole 16-byte chunks go through padded copies.
template <class T>
void attend(Queue& queue, const Gpu& gpu, const Problem& p) {
    if (p.head_dim % CHUNK == 0) {
        if (p.head_dim <= 64) return attend_at_width<T, 64>(queue, gpu, p);
        if (p.head_dim <= 128) return attend_at_width<T, 128>(queue, gpu, p);
        return attend_at_width<T, MAX_HEAD_DIM>(queue, gpu, p);
    }
    Problem wider = p;
    wider.head_dim = round_up(p.head_dim, CHUNK);
    const auto resize = [&](const void* from, int from_width, void* to, int to_width, size_t rows) {
        queue.launch_each(resize_rows, rows * to_width, static_cast<const uint16_t*>(from), from_width,
                          static_cast<uint16_t*>(to), to_width, rows);
        return to;
    };
    const auto widen = [&](const void* tensor, size_t rows) {
        return resize(tensor, p.head_dim, queue.take<T>(rows * wider.head_dim), wider.head_dim, rows);
    };
    const size_t queries = size_t(p.heads) * p.q_len, keys = size_t(p.kv_heads) * p.seq_len;
    wider.q = widen(p.q, queries), wider.k = widen(p.k, keys), wider.v = widen(p.v, keys);
    wider.out = queue.take<T>(queries * wider.head_dim);
    attend<T>(queue, gpu, wider);
    resize(wider.out, wider.head_dim, p.out, p.head_dim, queries);
}

// What sb_plan learnt about the GPU, kept for sb_run. The fragments' layout depends on the element type.
template <class T>
Gpu planned_gpu;

template <class T>
int inspect_gpu(const sb_call* call, Gpu& gpu) {
    int ordinal;
    cudaFuncAttributes compiled;
    SB_CUDA(call, cudaGetDevice(&ordinal));
    SB_CUDA(call, cudaDeviceGetAttribute(&gpu.device.multiprocessors, cudaDevAttrMultiProcessorCount, ordinal));
    SB_CUDA(call, cudaDeviceGetAttribute(&gpu.device.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal));
    SB_CUDA(call, cudaDeviceGetAttribute(&gpu.l2_bytes, cudaDevAttrL2CacheSize, ordinal));
    SB_CUDA(call, cudaFuncGetAttributes(&compiled, merge_partials<T>));
    gpu.arch = compiled.ptxVersion;
    if (const int status = find_layout<T>(call, gpu.device.layout)) return status;
    if (gpu.device.layout.shortcut >= shortcut_for(gpu.arch)) return SB_OK;
    return sb_unsupported(call, "does not know the layout of this GPU's WMMA fragments");
}

// With `workspace_bytes` it only works out that size, for sb_plan. With null it launches the kernels.
template <class T>
int plan_or_run(const sb_call* call, const Problem& p, size_t* workspace_bytes) {
    const bool planning = workspace_bytes != nullptr;
    if (planning)
        if (const int status = inspect_gpu<T>(call, planned_gpu<T>)) return status;

    Queue queue = {call, planned_gpu<T>.device, planning};
    attend<T>(queue, planned_gpu<T>, p);
    if (queue.shared_bytes > queue.device.shared_bytes)
        return sb_unsupported(call, "needs %d bytes of shared memory a block, and this GPU has %d", queue.shared_bytes,
                              queue.device.shared_bytes);
    SB_CUDA(call, queue.error);
    if (planning) *workspace_bytes = queue.workspace_bytes;
    return SB_OK;
}

int dispatch(const sb_call* call, size_t* workspace_bytes) {
    const Problem p(call);
    if (p.dtype != SB_FLOAT16 && p.dtype != SB_BFLOAT16)
        return sb_unsupported(call, "needs 16-bit inputs; add `override: {dtype: float16}`");
    if (p.head_dim > MAX_HEAD_DIM) return sb_unsupported(call, "head_dim %d is over %d", p.head_dim, MAX_HEAD_DIM);
    if (p.dtype == SB_FLOAT16) return plan_or_run<half>(call, p, workspace_bytes);
#ifdef HAS_BFLOAT16
    return plan_or_run<nv_bfloat16>(call, p, workspace_bytes);
#else
    return sb_unsupported(call, "bfloat16 needs sm_80 and CUDA 11.5, or later; use float16");
#endif
}

}  // namespace
}  // namespace attention::decode

int sb_plan(sb_call* call) { return attention::decode::dispatch(call, &call->workspace_bytes); }

int sb_run(const sb_call* call) { return attention::decode::dispatch(call, nullptr); }
