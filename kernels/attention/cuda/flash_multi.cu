// cuda/flash_multi: cuda/flash with the tiles of queries split over the job's GPUs.
//
// The tensors live on the first GPU. Each further one copies in the heads that it needs, computes
// its share and copies that back, all inside the timed call. The work grows with N^2 and the copies
// with N, so long sequences should gain up to the number of GPUs, and short ones lose.
#include <map>
#include <utility>

#include "flash.cuh"

using namespace attention;

// A further GPU's stream and memory. Creating them would dwarf the kernel, so they last as long as
// the library, and the memory only grows: cases that share the library run in turns.
struct Peer {
    cudaStream_t stream;
    cudaEvent_t start, done;  // `start` belongs to the first GPU
    char* memory;
    size_t bytes;
};

static Peer& peer_at(const sb_call* call, int index) {
    static std::map<std::pair<int, int>, std::map<int, Peer>> peers;
    return peers[{call->devices[0], call->devices[index]}][index];
}

// One GPU's run of tiles, and the heads that they touch.
struct Share {
    int first_tile, tiles, first_head, heads;
    size_t begin, end;  // the bytes of Q and of the output, from the start of first_head
    size_t bytes;       // of each tensor's `heads` heads

    Share(const sb_call* call, const Problem& p, int index) {
        const Tiling tiling = query_tiling(p, BLOCK_ROWS);
        const int gpus = call->device_count;
        const auto boundary = [&](int i) { return int((tiling.blocks() * i + gpus - 1) / gpus); };
        first_tile = boundary(index), tiles = boundary(index + 1) - first_tile;
        const Tile first = tiling[first_tile], next = tiling[first_tile + tiles];
        const size_t row_bytes = p.head_dim * element_bytes(p);
        first_head = first.head, heads = next.head + (next.row > 0) - first_head;
        begin = first.row * row_bytes, end = (size_t(next.head - first_head) * p.seq_len + next.row) * row_bytes;
        bytes = size_t(heads) * p.seq_len * row_bytes;
    }
};

// Makes a GPU current until the end of the scope, however that ends.
struct OnDevice {
    int home;
    OnDevice(const sb_call* call, int index) : home(call->devices[0]) { cudaSetDevice(call->devices[index]); }
    ~OnDevice() { cudaSetDevice(home); }
};

static int launch_tiles(const sb_call* call, const Problem& p, int first_tile, int tiles, cudaStream_t stream) {
    const Tiling tiling = query_tiling(p, BLOCK_ROWS);
    return with_dtype(call, [&](auto element) {
        flash::launch(flash::flash_attention<decltype(element)>, tiles, stream, p, tiling, first_tile);
    });
}

static int prepare_peer(const sb_call* call, const Problem& p, int index) {
    cudaDeviceProp first, other;
    SB_CUDA(call, cudaGetDeviceProperties(&first, call->devices[0]));
    SB_CUDA(call, cudaGetDeviceProperties(&other, call->devices[index]));
    if (first.major != other.major || first.minor != other.minor)
        return sb_unsupported(call, "needs GPUs of one architecture, and got sm_%d%d and sm_%d%d", first.major,
                              first.minor, other.major, other.minor);

    Peer& peer = peer_at(call, index);
    if (!peer.start) SB_CUDA(call, cudaEventCreateWithFlags(&peer.start, cudaEventDisableTiming));
    const OnDevice current(call, index);
    if (!peer.done) SB_CUDA(call, cudaEventCreateWithFlags(&peer.done, cudaEventDisableTiming));
    if (!peer.stream) SB_CUDA(call, cudaStreamCreateWithFlags(&peer.stream, cudaStreamNonBlocking));

    const size_t bytes = 4 * Share(call, p, index).bytes;  // Q, K, V and the output
    if (bytes > peer.bytes) {
        char* larger;
        SB_CUDA(call, cudaMalloc(&larger, bytes));
        SB_CUDA(call, cudaFree(std::exchange(peer.memory, larger)));
        peer.bytes = bytes;
    }
    return SB_OK;
}

static int run_on_peer(const sb_call* call, const Problem& p, int index) {
    const Share share(call, p, index);
    const Peer& peer = peer_at(call, index);
    SB_CUDA(call, cudaEventRecord(peer.start, static_cast<cudaStream_t>(call->stream)));
    const OnDevice current(call, index);
    SB_CUDA(call, cudaStreamWaitEvent(peer.stream, peer.start));

    const size_t skipped = share.first_head * p.head_size() * element_bytes(p);
    const auto at_home = [&](const void* tensor) { return static_cast<char*>(const_cast<void*>(tensor)) + skipped; };
    const auto copy = [&](char* to, const char* from, size_t begin, size_t end) {
        return cudaMemcpyAsync(to + begin, from + begin, end - begin, cudaMemcpyDefault, peer.stream);
    };
    char *q = peer.memory, *k = q + share.bytes, *v = k + share.bytes, *out = v + share.bytes;
    Problem copied = p;
    copied.heads = share.heads, copied.q = q, copied.k = k, copied.v = v, copied.out = out;

    SB_CUDA(call, copy(q, at_home(p.q), share.begin, share.end));
    SB_CUDA(call, copy(k, at_home(p.k), 0, share.bytes));
    SB_CUDA(call, copy(v, at_home(p.v), 0, share.bytes));
    const int first_tile = share.first_tile % ceil_div(p.seq_len, BLOCK_ROWS);
    if (const int status = launch_tiles(call, copied, first_tile, share.tiles, peer.stream)) return status;
    SB_CUDA(call, copy(at_home(p.out), out, share.begin, share.end));
    SB_CUDA(call, cudaEventRecord(peer.done, peer.stream));
    return SB_OK;
}

int sb_plan(sb_call* call) {
    const Problem p(call);
    if (const int status = flash::plan(call)) return status;
    for (int index = 1; index < call->device_count; ++index)
        if (const int status = prepare_peer(call, p, index)) return status;
    return SB_OK;
}

int sb_run(const sb_call* call) {
    const Problem p(call);
    const auto stream = static_cast<cudaStream_t>(call->stream);
    for (int index = 1; index < call->device_count; ++index)
        if (Share(call, p, index).tiles > 0)
            if (const int status = run_on_peer(call, p, index)) return status;
    if (const int status = launch_tiles(call, p, 0, Share(call, p, 0).tiles, stream)) return status;

    // The call's stream finishes only when every GPU has.
    for (int index = 1; index < call->device_count; ++index)
        SB_CUDA(call, cudaStreamWaitEvent(stream, peer_at(call, index).done));
    return SB_OK;
}
