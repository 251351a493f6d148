// The kernels for a paged cache. K and V are views with a page in the place of each sequence.
#pragma once

#include "paged_schedule.cuh"

namespace attention::decode {

struct BlockTable {
    const int* pages;
    int sequence_stride, entry_stride;
    Divisor page_size;

    __device__ __forceinline__ const int* entry(int sequence, int index) const {
        return rows_after(rows_after(pages, sequence, sequence_stride), index, entry_stride);
    }
};

// The lanes that share a tile's rows look up one row each, and tell each other its address. So pages can have any size.
template <class T, class Share>
class PagedStream : public KeyRange {
    static_assert(Share::ROW_CHUNKS % Share::COUNT == 0, "COUNT successive lanes must have the same rows");

   public:
    __device__ __forceinline__ PagedStream(KeyRange range, const StridedProblem& p, const BlockTable& table, Head head)
        : KeyRange(range), p(p), table(table), head(head) {
        look_up(0);
    }

    __device__ __forceinline__ auto chunks(unsigned tile) {
        const View cache = either(tile % 2, p.v, p.k);
        const long long offset = cache.offset({page, head.index}, slot) * sizeof(T);
        look_up(tile + 1);  // a tile ahead, to hide its latency
        const char* columns = static_cast<const char*>(cache.data) + Share::column() * sizeof(T);
        return [=](int i) { return reinterpret_cast<const T*>(columns + __shfl_sync(ALL_LANES, offset, i, Share::COUNT)); };
    }

   private:
    // A row beyond the end is never copied. It reads an entry that exists, which costs less than a branch.
    __device__ __forceinline__ void look_up(unsigned tile) {
        const int wanted = key(tile) + Share::row(threadIdx.x % Share::COUNT);
        const Division place = table.page_size.divide(max(min(wanted, end - 1), 0));
        page = *table.entry(head.sequence, place.quotient), slot = place.remainder;
    }

    const StridedProblem& p;
    const BlockTable& table;
    const Head head;
    int page, slot;  // of this lane's row of the next tile
};

// A team has two partial results for each query head: of a sequence that began before its share, and of one that began in it.
__device__ __forceinline__ Partial team_partial(const Partials& partials, int head, int team, bool began_here) {
    return partials.at(head, 2 * team + began_here);
}

// Grid: (tasks of a sequence, teams). On a line shorter than short_stream, keys are evicted first.
template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS, 1)
    split_pages(const StridedProblem p, const BlockTable table, const Lengths lengths, const Teams teams, const Partials partials,
                const int short_stream, const FragmentLayout layout) {
    constexpr int KEYS = Tiles::KEYS;
    const Line<KEYS> line(lengths, teams);
    const int team = blockIdx.y, share_start = team * line.share;
    const int share_end = share_start + line.share + (team == teams.count - 1);  // an empty sequence can lie at the very end
    const Division my_task = p.kv_heads.divide(blockIdx.x);
    const int kv_head = my_task.remainder, first_row = my_task.quotient * Tiles::ROWS;

    Stretch next = line.find(share_start);
    while (next.sequence < p.batch && next.start < share_end) {
        const Stretch current = next;
        const int seq_len = lengths[current.sequence], tiles = line.tiles_of(current.sequence);
        next = {current.sequence + 1, current.start + tiles + GAP};
        const bool began_here = current.start >= share_start;
        const int first_tile = max(share_start - current.start, 0), end_tile = min(share_end - current.start, tiles);
        if (!began_here && first_tile >= tiles) continue;

        const Task task = {{current.sequence, kv_head}, first_row, min(Tiles::ROWS, p.group_size - first_row), seq_len,
                           began_here && end_tile == tiles};
        const KeyRange keys = {first_tile * KEYS, min(end_tile * KEYS, seq_len), KEYS, line.length < short_stream};
        attend<T, Tiles>(p, layout, task, PagedStream<T, typename Tiles::template Share<T>>(keys, p, table, task.kv_head),
                         [&](int row) { return team_partial(partials, kv_head * p.group_size + first_row + row, team, began_here); });
        __syncthreads();  // the results have left shared memory
    }
}

// Grid: (one thread for each chunk of a sequence's output, teams but the first). The teams whose shares begin inside a
// sequence merge it together, so a sequence with many splits has many threads.
template <class T, int KEYS>
__global__ void __launch_bounds__(MERGE_THREADS)
    merge_pages(const StridedProblem p, const Lengths lengths, const Teams teams, const Partials partials) {
    const Line<KEYS> line(lengths, teams);
    const int team = blockIdx.y + 1;
    const Stretch cut = line.find(team * line.share);
    const int tiles = cut.sequence < p.batch ? line.tiles_of(cut.sequence) : 0;
    const int first_team = cut.start / line.share, end_team = ceil_div(cut.start + tiles, line.share);
    if (team == first_team || team >= end_team) return await_splits();

    const int heads = p.kv_heads * p.group_size, block = (team - first_team - 1) * gridDim.x + blockIdx.x;
    merge_rows<T>(p, cut.sequence * heads, heads, end_team - first_team, block * MERGE_THREADS + threadIdx.x,
                  [&](int head, int split) { return team_partial(partials, head, first_team + split, split == 0); });
}

}  // namespace attention::decode
