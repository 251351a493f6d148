// The order in which thread blocks take their tiles, in the forward and in the backward pass.
//
// A tile is a strip of one head's rows: of Q in the forward pass, and of K in the backward pass. Thread blocks stay
// resident, and take tiles from one list as they come free. The list goes head by head, so that what a head's tiles
// share comes from L2. Its last heads are sorted by the length of their tiles, so that the thread blocks end together
// on short ones. The lengths of a ragged batch are known only on the GPU, so a small launch lists its sequences there,
// the longest first.
#pragma once

#include "divisor.cuh"
#include "job.cuh"
#include "pipeline.cuh"

namespace hopper {

// A stretch of the list: the tiles of one ragged sequence, or all those of a batch with one length.
struct Run {
    int first_tile, heads;
    Divisor strips, sorted_heads;  // no strips: the list has ended
    Rows q, k;
    int first_block;  // see Lengths::first_block
};

struct Drawn {
    Rows q, k;
    int first_block;    // of a ragged sequence
    int head, heads;    // of its sequence
    int strip, strips;  // strip 0 is the longest; no strips: the list has ended
};

// The backward pass may split a head of K into several, each for a part of the query heads that share it.
struct Splitting {
    int parts = 1;
    int longest_whole = 0;  // a sequence with no more queries than this is not split

    HOST_DEVICE int parts_for(int queries) const { return queries > longest_whole ? parts : 1; }
};

struct TileList {
    int tiles;  // of a ragged batch, no fewer than it has
    Divisor heads;  // those of a sequence; for a ragged batch, before they are split
    Run whole;
    Run* runs = nullptr;  // of a ragged batch: the run of each `heads` tiles

    // Enough heads to give each thread block two tiles.
    static HOST_DEVICE int heads_to_sort(int heads, int strips, int thread_blocks) {
        const int enough = ceil_div(2 * thread_blocks, strips);
        return enough < heads ? enough : heads;
    }

    HOST_DEVICE int entries() const { return tiles / heads.value; }

    DEVICE Drawn operator[](unsigned index) const {
        if (index >= tiles) return {};
        const Run run = RAGGED ? runs[heads.into(index)] : whole;
        const int strips = run.strips.value;
        if (RAGGED && strips == 0) return {};
        if (RAGGED) index -= run.first_tile;
        const unsigned unsorted_heads = run.heads - run.sorted_heads.value, unsorted = unsorted_heads * strips;
        const bool sorted = index >= unsorted;
        const Divisor period = sorted ? run.sorted_heads : run.strips;
        const unsigned place = sorted ? index - unsorted : index;
        const unsigned slow = period.into(place), fast = place - slow * period.value;
        const int head = sorted ? unsorted_heads + fast : slow, strip = sorted ? slow : fast;
        if (RAGGED) return {run.q, run.k, run.first_block, head, run.heads, strip, strips};
        const int batch = heads.into(head);
        return {{batch, 0}, {batch, 0}, 0, head - batch * heads.value, heads.value, strip, strips};
    }
};

enum Cut { QUERY_STRIPS, KEY_STRIPS };

// How a pass cuts a batch into tiles.
struct Tiling {
    Lengths queries, keys;
    Cut cut;
    int strip_rows, heads;
    int block_queries;  // in a block of the scratch
    Splitting splitting;

    HOST_DEVICE const Lengths& cut_lengths() const { return cut == QUERY_STRIPS ? queries : keys; }

    // The list's last heads are sorted for this many thread blocks, so 0 sorts none.
    // A ragged batch's list still lacks its runs.
    TileList list(int thread_blocks) const {
        const int strips = ceil_div(cut_lengths().rows, strip_rows), split_heads = heads * splitting.parts;
        const int tiles = cut_lengths().blocks(strip_rows) * split_heads, all_heads = queries.sequences * split_heads;
        if (RAGGED) return {tiles, Divisor::of(heads)};
        const int sorted_heads = TileList::heads_to_sort(all_heads, strips, thread_blocks);
        return {tiles, Divisor::of(split_heads), {0, all_heads, Divisor::of(strips), Divisor::of(sorted_heads)}};
    }

    struct Size {
        int strips, parts;
        float cost;  // of its longest tile
    };

    DEVICE Size size(int sequence) const {
        const int q_len = queries.length(sequence), k_len = keys.length(sequence), parts = splitting.parts_for(q_len);
        const int strips = ceil_div(cut == QUERY_STRIPS ? q_len : k_len, strip_rows);
        return {strips, parts, float(cut == QUERY_STRIPS ? k_len : q_len) * (parts > 1 ? 1 : splitting.parts)};
    }
};

constexpr int LIST_WARPS = 4;

struct ListArguments {
    Tiling tiling;
    TileList list;
    int thread_blocks;
    unsigned* tiles_taken;
};

// A warp finds one sequence's place in the list, by comparing it with all the others.
__global__ void __launch_bounds__(LIST_WARPS * WARP) list_sequences(const ListArguments a) {
    allow_next_launch();
    const Tiling& tiling = a.tiling;
    const int sequences = tiling.queries.sequences, mine = blockIdx.x * LIST_WARPS + threadIdx.x / WARP;
    if (mine >= sequences) return;
    if (mine == 0 && lane() == 0) *a.tiles_taken = 0;

    const Tiling::Size size = tiling.size(mine);
    int before = 0, all = 0;
    float cost_after = 0;
#pragma unroll 4
    for (int i = lane(); i < sequences; i += WARP) {
        const Tiling::Size other = tiling.size(i);
        const int entries = other.strips * other.parts;
        all += entries;
        if (other.cost > size.cost || (other.cost == size.cost && i < mine)) before += entries;
        else if (i != mine) cost_after += entries * other.cost;
    }
    before = __reduce_add_sync(ALL_LANES, before), all = __reduce_add_sync(ALL_LANES, all);
    for (int lanes = 1; lanes < WARP; lanes *= 2) cost_after += __shfl_xor_sync(ALL_LANES, cost_after, lanes);

    // Sorting is needed only if too little work follows to fill the time that the longest tile takes.
    const int heads = tiling.heads * size.parts, capacity = a.list.entries();
    const bool near_the_end = cost_after * tiling.heads < 2 * a.thread_blocks * size.cost;
    const int sorted_heads = near_the_end ? TileList::heads_to_sort(heads, max(size.strips, 1), a.thread_blocks) : 1;
    const Run run = {before * tiling.heads, heads, Divisor::of(size.strips), Divisor::of(sorted_heads),
                     tiling.queries[mine], tiling.keys[mine], tiling.queries.first_block(mine, tiling.block_queries)};
    for (int i = before + lane(); i < before + size.strips * size.parts; i += WARP) a.list.runs[i] = run;
    for (int i = all + mine * WARP + lane(); i < capacity; i += sequences * WARP) a.list.runs[i] = {};
}

// Fills in the runs of a ragged batch's list, and zeroes the count of the tiles taken from it.
inline cudaError_t launch_listing(const ListArguments& a, cudaStream_t stream) {
    return launch(list_sequences, a, ceil_div(a.tiling.queries.sequences, LIST_WARPS), LIST_WARPS * WARP, 0, stream,
                  IN_ORDER);
}

}  // namespace hopper
