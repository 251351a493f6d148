// How a problem is cut into tiles of queries and blocks of keys, and which thread block takes which.
#pragma once

#include <algorithm>
#include <atomic>

#include "../../problem.h"
#include "tma.cuh"

namespace hopper {

HOST_DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// The problem as TMA can address it, and where it runs.
struct Job {
    Tensor q, k, v, out;
    attention::Mask mask;
    float scale;  // takes a score to an exponent of 2
    int sm_count;
    cudaStream_t stream;
    float* log_sums;  // if not null, gets log2 of each query's sum of 2^(score * scale), for the backward pass
};

// Hands out parts of the workspace. With no memory it only counts.
struct Workspace {
    static constexpr size_t ALIGNMENT = 256;
    void* memory;
    size_t bytes = 0;

    template <class T>
    T* take(size_t count) {
        const size_t start = bytes;
        bytes += (count * sizeof(T) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        return reinterpret_cast<T*>(uintptr_t(memory) + start);
    }
};

// The keys that some rows of Q see. The queries are the last positions of the sequence.
struct Band {
    attention::Mask mask;
    int seq_len, first_query;

    Band() = default;
    explicit Band(const Job& job) : mask(job.mask), seq_len(job.k.rows), first_query(job.k.rows - job.q.rows) {}

    HOST_DEVICE int position(int row) const { return first_query + row; }
    HOST_DEVICE int first_key(int row) const { return mask.first_key(position(row)); }
    HOST_DEVICE int end_key(int row) const { return mask.end_key(position(row), seq_len); }
    HOST_DEVICE int keys(int row, int rows) const { return end_key(row + rows - 1) - first_key(row); }
    int most_keys(int rows) const { return int(std::min<int64_t>(seq_len, int64_t(rows) + mask.behind + mask.ahead)); }
};

// Rows of one head, and the blocks of keys that they see. Blocks start at the first such key, aligned or not.
struct alignas(16) Tile {
    int head, row, split;
    int key, blocks;  // no blocks: the work has run out
};

// One warpgroup's rows of a tile. It sits out the blocks, at either end, that its rows do not see.
struct alignas(16) Part {
    int head, row;              // in the output, where each split has heads of its own
    int first_key, second_key;  // where the first two blocks that it takes start; the rest go down from the second
    int before, blocks, after;
};

// Each launch counts the tiles that it has handed out in one of these, and leaves it at zero.
constexpr int COUNTERS = 1024;
__device__ unsigned tile_counters[COUNTERS];

inline int next_counter() {
    static std::atomic<unsigned> launches;
    return launches++ % COUNTERS;
}

// The fused kernel's thread blocks stay resident, and take tiles from one list as they come free.
// The list goes head by head, so that K and V come from L2. Its last heads are sorted by the length of
// their tiles, so that the thread blocks end together on short ones.
struct Schedule {
    Band band;
    int heads;
    int groups;  // the warpgroups at work, and so a tile's height
    int splits;  // with few rows, this many thread blocks share one tile's keys
    int row_tiles;
    int first_row;  // 0 or less: the tile with idle warpgroups is the first, the shortest under a causal mask
    int tiles, thread_blocks, sorted_heads;
    bool unmasked;
    int counter = 0;

    Schedule(const Job& job, int groups, int splits)
        : band(job), heads(job.q.heads), groups(groups), splits(splits) {
        row_tiles = ceil_div(job.q.rows, groups * GROUP_ROWS);
        first_row = (ceil_div(job.q.rows, GROUP_ROWS) - row_tiles * groups) * GROUP_ROWS;
        tiles = heads * row_tiles * splits;
        thread_blocks = std::min(tiles, job.sm_count);
        sorted_heads = std::min(heads, ceil_div(2 * thread_blocks, row_tiles * splits));
        unmasked = std::min(job.mask.behind, job.mask.ahead) >= band.seq_len;
    }

    // The index of the thread block's tile after this one.
    DEVICE int next(int index) const {
        // With two tiles each at most, the shortest go with the longest.
        if (tiles <= 2 * thread_blocks) return index < thread_blocks ? 2 * thread_blocks - 1 - index : tiles;
        // Every tile is followed by one draw, and the last draw wraps the counter round.
        return thread_blocks + atomicInc(&tile_counters[counter], tiles - 1);
    }

    template <int KEYS>
    DEVICE Tile tile(unsigned index) const {
        Tile tile = {};
        if (index >= tiles) return tile;
        if (splits > 1) tile.split = index % splits, index /= splits;
        const unsigned unsorted = (heads - sorted_heads) * row_tiles;
        const bool sorted = index >= unsorted;
        const unsigned place = sorted ? index - unsorted : index, run = sorted ? sorted_heads : row_tiles;
        const unsigned slow = place / run, fast = place % run;
        tile.head = sorted ? heads - sorted_heads + fast : slow;
        tile.row = first_row + (row_tiles - 1 - (sorted ? slow : fast)) * groups * GROUP_ROWS;
        tile.key = band.first_key(max(tile.row, 0));
        tile.blocks = ceil_div(band.end_key(tile.row + groups * GROUP_ROWS - 1) - tile.key, KEYS);
        if (splits > 1) {
            // A split past the band's end gets one block, which the mask hides.
            const int share = unsigned(tile.blocks + splits - 1) / splits, skipped = tile.split * share;
            tile.key += skipped * KEYS;
            tile.blocks = max(1, min(share, tile.blocks - skipped));
        }
        return tile;
    }

    // Where the block that a tile takes at this step starts. The largest logits should come early, and trained
    // models put them near the diagonal or on the first key. So blocks go from the last to the first,
    // and without a mask the very first goes ahead of them.
    template <int KEYS>
    DEVICE int key(const Tile& tile, int step) const {
        return tile.key + KEYS * (!unmasked ? tile.blocks - 1 - step : step == 0 ? 0 : tile.blocks - step);
    }

    template <int KEYS>
    DEVICE Part part(const Tile& tile, int group) const {
        // The end of the work is a step too: the last product with V.
        if (tile.blocks == 0) return {-1, 0, 0, 0, 1, 0, 0};
        const int row = tile.row + group * GROUP_ROWS;
        if (row < 0) return {0, 0, 0, 0, tile.blocks, 0, 0};
        // Rows that see none of a split's keys still take one block, which gives them an empty sum.
        const int first = min(max(band.first_key(row) - tile.key, 0) / KEYS, tile.blocks - 1);
        const int last = min(max(band.end_key(row + GROUP_ROWS - 1) - 1 - tile.key, 0) / KEYS, tile.blocks - 1);
        const int head = tile.split * heads + tile.head, before = tile.blocks - 1 - last;
        return {head, row, key<KEYS>(tile, before), key<KEYS>(tile, before + 1), before, last - first + 1, first};
    }
};

// A model of a launch's cycles, fitted to timings on an H200. It only has to rank the schedules of one problem.
inline double cycles(const Schedule& s, int block_keys, int width) {
    const auto tile = [&](int keys, int groups) {
        const int products = block_keys * width / 16, softmax = 4 * block_keys;
        // A step takes as long as one warpgroup's chain of work, which the others slow, or as all the products.
        const int step = std::max(products + groups * softmax + 200, groups * (products + block_keys / 2));
        const double start_and_end = 192.0 / block_keys;
        return step * (ceil_div(ceil_div(keys, block_keys), s.splits) + start_and_end);
    };
    const int rows = s.groups * GROUP_ROWS, first_rows = rows + s.first_row;
    const double longest = tile(s.band.most_keys(rows), s.groups);
    const double shortest = tile(s.band.keys(0, first_rows), first_rows / GROUP_ROWS);
    const double share = double(s.tiles) / s.thread_blocks, mean = longest - (longest - shortest) / s.row_tiles;
    // Tiles of all lengths pack well. Tiles of one length go in waves.
    const bool causal = s.band.mask.ahead < s.band.mask.behind;
    const double packed = causal ? share * (longest + shortest) / 2 : (ceil(share) - 1) * mean + shortest;
    const int merge = s.splits > 1 ? 1500 + 45 * s.thread_blocks : 0;
    return std::max({longest, packed, causal ? 0 : share * mean}) + merge;
}

// Tries each height of tile: whole, and split to fill half the chip or all of it.
inline Schedule choose_schedule(const Job& job, int block_keys, int width, int most_groups) {
    Schedule best(job, most_groups, 1);
    for (int groups = most_groups; groups > 0; --groups) {
        const Schedule whole(job, groups, 1);
        const int blocks = ceil_div(whole.band.most_keys(groups * GROUP_ROWS), block_keys);
        for (const int tiles : {0, job.sm_count / 2, job.sm_count}) {
            const int share = ceil_div(blocks, std::max(1, tiles / whole.tiles));
            const Schedule other(job, groups, ceil_div(blocks, share));
            if (cycles(other, block_keys, width) < cycles(best, block_keys, width)) best = other;
        }
    }
    return best;
}

}  // namespace hopper
