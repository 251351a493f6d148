// A block attends one tile of query rows to a stream of keys. The dense and the paged kernel both call this.
//
// The queries of a group's heads are the rows of one matrix: row r is query r % q_len of member r / q_len.
#pragma once

#include "../tensor_core/softmax.cuh"
#include "merge.cuh"
#include "ring.cuh"

namespace attention::decode {

// The architecture that the device code is being compiled for. The host asks the driver instead.
#ifdef __CUDA_ARCH__
constexpr int COMPILED_ARCH = __CUDA_ARCH__ / 10;
#else
constexpr int COMPILED_ARCH = 70;
#endif
constexpr int ASYNC_ARCH = 80;

// How much of the fragments' layout (see layout.cuh) the code for an architecture relies on.
HOST_DEVICE constexpr Shortcut shortcut_for(int arch) { return arch >= ASYNC_ARCH ? Shortcut::registers : Shortcut::softmax; }

// A warp takes one fragment of the ROWS. Warps with the same rows divide each tile's keys among them.
template <int HEAD_, int ROWS_>
struct Tiles {
    static constexpr int HEAD = HEAD_, ROWS = ROWS_, WARPS = 4, THREADS = WARPS * WARP;
    static constexpr int TILE_BYTES = 16 * 1024, KEYS = TILE_BYTES / sizeof(half) / HEAD;
    static constexpr int KEY_WARPS = WARPS * FRAGMENT / ROWS, WARP_KEYS = KEYS / KEY_WARPS;
    static constexpr int WARP_SCRATCH = FRAGMENT * padded(FRAGMENT);  // for convert_in_shared
    static_assert(WARP_KEYS % FRAGMENT == 0, "a warp needs whole fragments of keys");

    template <class T>
    using Share = Prefetch<T, KEYS, HEAD, THREADS>;  // says which chunks of a tile of keys a thread copies
    template <class T, int ARCH, class Stream = KeyRange>
    using Ring = std::conditional_t<ARCH >= ASYNC_ARCH, AsyncRing<T, KEYS, HEAD, THREADS, Stream>,
                                    PrefetchRing<T, KEYS, HEAD, THREADS, Stream>>;

    // The ring, Q and the scratch. At the end, the warps' results take their place.
    static int shared_bytes(int arch) {
        const int ring = arch >= ASYNC_ARCH ? Ring<half, ASYNC_ARCH>::SIZE : Ring<half, 0>::SIZE;
        const int scratch = shortcut_for(arch) == Shortcut::registers ? 0 : WARPS * WARP_SCRATCH;
        return std::max((ring + ROWS * padded(HEAD) + scratch) * sizeof(half), WARPS * FRAGMENT * padded(HEAD) * sizeof(float));
    }
};

HOST_DEVICE int group_rows(const StridedProblem& p) { return p.group_size * p.q_len; }

// One tile of a group's rows.
struct Task {
    Head kv_head;
    int first_row, rows, seq_len;
    bool whole;  // the block has all its keys, and so writes the output, not a partial result

    template <class T>
    __device__ __forceinline__ T* row_of(const StridedProblem& p, const View& tensor, int row) const {
        const Division place = p.q_len.divide(first_row + row);
        return tensor.at<T>(p.member(kv_head, place.quotient), place.remainder);
    }
};

// The keys that a task's rows see. The queries are the last positions.
struct Visible {
    int first_by_any, end_by_any, first_by_all, end_by_all;

    __device__ __forceinline__ Visible(const StridedProblem& p, const Task& task) {
        const int first_query = p.q_len.divide(task.first_row).remainder;
        int earliest = task.seq_len - p.q_len, latest = task.seq_len - 1;
        if (first_query + task.rows <= p.q_len) earliest += first_query, latest = earliest + task.rows - 1;
        first_by_any = p.mask.first_key(earliest), end_by_any = p.mask.end_key(latest, task.seq_len);
        first_by_all = p.mask.first_key(latest), end_by_all = p.mask.end_key(earliest, task.seq_len);
    }
};

// The mask of a lane's two rows.
class RowMask {
    const Place place;
    int first[2], end[2];

   public:
    __device__ __forceinline__ RowMask(const StridedProblem& p, int seq_len, Place place, int first_row) : place(place) {
#pragma unroll
        for (int slot = 0; slot < 2; ++slot) {
            const int position = seq_len - p.q_len + p.q_len.divide(first_row + place.row[slot]).remainder;
            first[slot] = p.mask.first_key(position), end[slot] = p.mask.end_key(position, seq_len);
        }
    }

    template <int ACROSS>
    __device__ __forceinline__ void apply(Accumulator (&scores)[ACROSS], int first_key) const {
#pragma unroll
        for (int n = 0; n < ACROSS * ELEMENTS; ++n) {
            const int j = n / ELEMENTS, e = n % ELEMENTS, key = first_key + j * FRAGMENT + place.column[column_slot(e)] + e % 2;
            if (key < first[row_slot(e)] || key >= end[row_slot(e)]) scores[j].x[e] = -INFINITY;
        }
    }
};

// Stores the first `rows` rows of a warp's sums, and not the padding below them.
template <int STRIDE, int ACROSS>
__device__ __forceinline__ void store_rows(float* to, const Accumulator (&sums)[ACROSS], Place place, int rows) {
#pragma unroll
    for (int e = 0; e < ELEMENTS; e += 2) {
        const int row = place.row[row_slot(e)];
        if (row >= rows) continue;
#pragma unroll
        for (int j = 0; j < ACROSS; ++j)
            *reinterpret_cast<float2*>(to + row * STRIDE + j * FRAGMENT + place.column[column_slot(e)]) = {
                sums[j].x[e], sums[j].x[e + 1]};
    }
}

// The whole block calls this. Unless the task is whole, partial_for(row) says where each of its rows goes.
template <class T, class Tiles, class Stream, class PartialFor>
__device__ __forceinline__ void attend(const StridedProblem& p, const FragmentLayout& layout, const Task& task, const Stream& stream,
                                       PartialFor partial_for) {
    using Ring = typename Tiles::template Ring<T, COMPILED_ARCH, Stream>;
    constexpr int HEAD = Tiles::HEAD, STRIDE = padded(HEAD), KEY_FRAGMENTS = Tiles::WARP_KEYS / FRAGMENT;
    extern __shared__ __align__(128) unsigned char shared[];
    T* slots = reinterpret_cast<T*>(shared);
    T* q_tile = slots + Ring::SIZE;

    // All the loads start first, and the rest of the set-up runs while they are in flight.
    Prefetch<T, Tiles::ROWS, HEAD, Tiles::THREADS> queries;
    queries.gather([&](int i) { return task.row_of<T>(p, p.q, queries.row(i)) + queries.column(); },
                   queries.column() < p.head_dim ? task.rows - queries.row(0) : 0);
    Ring ring(slots, stream, p.head_dim);
    allow_merge_to_start();

    const int warp = threadIdx.x / WARP, key_warp = warp % Tiles::KEY_WARPS;
    const int warp_row = warp / Tiles::KEY_WARPS * FRAGMENT, warp_key = key_warp * Tiles::WARP_KEYS;
    T* scratch = q_tile + Tiles::ROWS * STRIDE + warp * Tiles::WARP_SCRATCH;
    const Place place = layout.my_place();
    const Visible visible(p, task);
    const RowMask mask(p, task.seq_len, place, task.first_row + warp_row);
    queries.commit(q_tile);

    // With the most rows, reading shared memory limits the loop, so Q stays in registers if there is room.
    constexpr bool KEEP_Q = Tiles::KEY_WARPS == 1 && HEAD <= 128 && COMPILED_ARCH >= ASYNC_ARCH;
    Left<T> q[HEAD / FRAGMENT][1];
    const auto load_q = [&](auto i) { load_left<STRIDE, i.value * FRAGMENT>(q[i.value], q_tile + warp_row * STRIDE); };
    if constexpr (KEEP_Q) __syncthreads(), unroll<HEAD / FRAGMENT>(load_q);

    OnlineSoftmax<1> softmax(layout, place, p.scale);
    Accumulator out[1][HEAD / FRAGMENT];
    clear(out);
    for (int tile_key = stream.first; tile_key < stream.end; tile_key += stream.step) {
        const T* k_tile = ring.next() + warp_key * Ring::ROW_STRIDE;
        Accumulator scores[1][KEY_FRAGMENTS];
        clear(scores);
        unroll<HEAD / FRAGMENT>([&](auto i) {
            constexpr int COLUMN = i.value * FRAGMENT;
            if constexpr (!KEEP_Q) load_q(i);
            unroll<KEY_FRAGMENTS>([&](auto j) {
                Right<T, wmma::col_major> keys;
                Ring::template load<j.value * FRAGMENT, COLUMN>(keys, k_tile);
                wmma::mma_sync(scores[0][j.value], q[i.value][0], keys, scores[0][j.value]);
            });
        });
        const int key = tile_key + warp_key;
        if (key < visible.first_by_all || key + Tiles::WARP_KEYS > visible.end_by_all) mask.apply(scores[0], key);
        softmax.make_room(scores, out);
#pragma unroll
        for (Accumulator& some : scores[0]) softmax.exponentiate(some, 0);

        const T* v_tile = ring.next() + warp_key * Ring::ROW_STRIDE;
        unroll<KEY_FRAGMENTS>([&](auto j) {
            constexpr int KEY = j.value * FRAGMENT;
            Left<T> probs;
            if constexpr (shortcut_for(COMPILED_ARCH) == Shortcut::registers)
                convert_in_registers(probs, scores[0][j.value]);
            else
                convert_in_shared(probs, scores[0][j.value], place, scratch);
            unroll<HEAD / FRAGMENT>([&](auto i) {
                Right<T, wmma::row_major> values;
                Ring::template load<KEY, i.value * FRAGMENT>(values, v_tile);
                wmma::mma_sync(out[0][i.value], probs, values, out[0][i.value]);
            });
        });
    }
    __syncthreads();

    // Each warp leaves its rows in shared memory, with their sums in the padding, and the block merges them.
    const auto result = [&](int row, int key_warp) {
        float* values = reinterpret_cast<float*>(shared) + (key_warp * Tiles::ROWS + row) * STRIDE;
        return Partial{values, values + HEAD};
    };
    softmax.finish(out, [&](int row, float log_sum) { *result(warp_row + row, key_warp).log_sum = log_sum; });
    store_rows<STRIDE>(result(warp_row, key_warp).values, out[0], place, task.rows - warp_row);
    __syncthreads();
#pragma unroll 1
    for (int first = threadIdx.x * CHUNK; first < task.rows * HEAD; first += Tiles::THREADS * CHUNK) {
        const int row = first / HEAD, column = first % HEAD;
        if (column >= p.head_dim) continue;
        Merged merged;
        merged.gather([&](int key_warp) { return result(row, key_warp); }, column, 0, 1, Tiles::KEY_WARPS);
        if (task.whole)
            store_chunk(task.row_of<T>(p, p.out, row) + column, merged.values, merged.inverse());
        else
            merged.store(partial_for(row), column);
    }
}

}  // namespace attention::decode
