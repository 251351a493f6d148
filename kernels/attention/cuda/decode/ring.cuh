// Streams tiles of K and V, in turn, through a ring of slots in shared memory.
//
// There are two rings with one interface. next() gives up the last tile and waits for the next, and the
// whole block calls it. load() takes a right operand from a tile whose rows are ROW_STRIDE apart.
#pragma once

#include "../tensor_core/tiles.cuh"

namespace attention::decode {

using namespace tensor_core;

// A block's share of one head of K and V: a tile of keys from `first`, and another every `step`, up to `end`.
//
// A stream is a KeyRange that knows where its tiles lie. chunks(tile) gives a function from i to the address of the
// thread's chunk i, as Prefetch numbers them. All threads call both together, and take the tiles in order.
struct KeyRange {
    int first, end, step;
    bool evict_first;  // from the L2 cache

    // The even tiles are from K, and the odd ones from V.
    __device__ __forceinline__ int key(unsigned tile) const { return first + tile / 2 * step; }

    // The keys that remain from a thread's first chunk of a tile on, or none if that lies beyond head_dim.
    template <class Share>
    __device__ __forceinline__ int rows(unsigned tile, int head_dim) const {
        return Share::column() < head_dim ? end - key(tile) - Share::row(0) : 0;
    }
};

// For Volta and Turing: one tile is in flight, in registers.
template <class T, int KEYS, int HEAD, int THREADS, class Stream>
class PrefetchRing {
   public:
    static constexpr int SLOTS = 2, ROW_STRIDE = padded(HEAD), SIZE = SLOTS * KEYS * ROW_STRIDE;

    __device__ __forceinline__ PrefetchRing(T* slots, const Stream& stream, int head_dim)
        : slots(slots), stream(stream), head_dim(head_dim) {
        request(0);
    }

    __device__ __forceinline__ const T* next() {
        T* tile = slots + taken % SLOTS * KEYS * ROW_STRIDE;
        in_flight.commit(tile);
        __syncwarp();  // keeps the next loads after the commit (see Prefetch)
        request(++taken);
        __syncthreads();
        return tile;
    }

    template <int KEY, int COLUMN, class Order>
    static __device__ __forceinline__ void load(Right<T, Order>& right, const T* tile) {
        load_fragment<ROW_STRIDE, KEY, COLUMN>(right, tile);
    }

   private:
    __device__ __forceinline__ void request(unsigned tile) {
        in_flight.gather(stream.chunks(tile), stream.template rows<decltype(in_flight)>(tile, head_dim));
    }

    T* const slots;
    Stream stream;
    const int head_dim;
    unsigned taken = 0;
    Prefetch<T, KEYS, HEAD, THREADS> in_flight;
};

// For sm_80 and later: cp.async keeps all slots but one in flight.
//
// Copies into padded rows straddle the 128-byte lines of shared memory, and reach less of the bandwidth. So a
// tile is a row of panels, each one line wide, and a swizzle keeps successive rows in different banks.
template <class T, int KEYS, int HEAD, int THREADS, class Stream>
class AsyncRing {
   public:
    static constexpr int SLOTS = 4, PANEL = 64, ROW_STRIDE = PANEL, SIZE = SLOTS * KEYS * HEAD;

    __device__ __forceinline__ AsyncRing(T* slots, const Stream& stream, int head_dim)
        : slots(slots), stream(stream), head_dim(head_dim) {
        if (stream.evict_first)
            asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
        else
            asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(policy));
#pragma unroll 1
        for (int tile = 0; tile < SLOTS - 1; ++tile) request(tile);
    }

    __device__ __forceinline__ const T* next() {
        asm volatile("cp.async.wait_group %0;" ::"n"(SLOTS - 2) : "memory");
        __syncthreads();
        request(taken + SLOTS - 1);
        return slot(taken++);
    }

    // WMMA cannot follow a swizzle, so ldmatrix fills the fragment: four 8 x 8 squares, the first two along the depth.
    template <int KEY, int COLUMN, class Order>
    static __device__ __forceinline__ void load(Right<T, Order>& right, const T* tile) {
        constexpr bool DEPTH_IS_KEYS = std::is_same_v<Order, wmma::row_major>;
        const unsigned lane = threadIdx.x % WARP, square = lane / 8;
        const unsigned down = DEPTH_IS_KEYS ? square % 2 : square / 2, across = DEPTH_IS_KEYS ? square / 2 : square % 2;
        const unsigned from = address(tile, COLUMN / PANEL, down * 8 + lane % 8, COLUMN % PANEL / CHUNK + across) +
                              KEY * PANEL * sizeof(T);
        unsigned* r = reinterpret_cast<unsigned*>(right.x);
        if constexpr (DEPTH_IS_KEYS)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(from) : "memory");
        else
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(from) : "memory");
#pragma unroll
        for (int i = 4; i < right.num_elements / 2; ++i) r[i] = r[i - 4];  // a float16 fragment holds everything twice
    }

   private:
    using Share = Prefetch<T, KEYS, HEAD, THREADS>;  // says which chunks a thread copies
    static constexpr unsigned PANEL_CHUNKS = PANEL / CHUNK;

    static __device__ __forceinline__ unsigned address(const T* tile, unsigned panel, unsigned key, unsigned chunk) {
        const unsigned offset = (panel * KEYS + key) * PANEL + (chunk ^ key % PANEL_CHUNKS) * CHUNK;
        return unsigned(__cvta_generic_to_shared(tile)) + offset * unsigned(sizeof(T));
    }

    __device__ __forceinline__ T* slot(unsigned tile) const { return slots + tile % SLOTS * KEYS * HEAD; }

    // What lies beyond the keys or head_dim becomes zero. A tile past the end is an empty group, which keeps the count.
    __device__ __forceinline__ void request(unsigned tile) {
        const int key = stream.key(tile), first_row = Share::row(0);
        if (key < stream.end) {
            const unsigned chunk = Share::column() / CHUNK;
            const auto find = stream.chunks(tile);
            const int rows = stream.template rows<Share>(tile, head_dim);
#pragma unroll
            for (int row = 0; row < KEYS; row += Share::ROW_STEP) {
                const unsigned to = address(slot(tile), chunk / PANEL_CHUNKS, first_row + row % PANEL_CHUNKS, chunk % PANEL_CHUNKS) +
                                    row / PANEL_CHUNKS * PANEL_CHUNKS * PANEL * sizeof(T);
                asm volatile("{ .reg .pred outside; setp.ge.s32 outside, %3, %4;\n"
                             "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, outside, %2; }"
                             ::"r"(to), "l"(find(row / Share::ROW_STEP)), "l"(policy), "r"(row), "r"(rows) : "memory");
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    T* const slots;
    Stream stream;
    const int head_dim;
    unsigned taken = 0;
    uint64_t policy;
};

}  // namespace attention::decode
