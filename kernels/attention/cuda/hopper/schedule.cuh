// How the forward pass is cut into tiles of queries and blocks of keys.
#pragma once

#include <atomic>

#include "tile_list.cuh"
#include "tma.cuh"

namespace hopper {

// Rows of one head, and the blocks of keys that they see. Blocks start at the first such key, aligned or not.
struct alignas(16) Tile {
    Rows q;
    int k_batch, head, row, split;
    int key, blocks;  // no blocks: the work has run out
};

// One warpgroup's rows of a tile. It sits out the blocks, at either end, that its rows do not see.
struct alignas(16) Part {
    int batch, head, row;       // in the output, where each split has a batch of its own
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

struct Schedule {
    Band band;
    int groups;  // the warpgroups at work, and so a tile's height
    Divisor splits;  // with few rows, this many thread blocks share one tile's keys
    int batch, tiles, thread_blocks;
    bool unmasked;
    int counter = 0;
    TileList list;
    unsigned* ragged_counter = nullptr;  // takes the place of `counter` where the number of tiles is not known

    Schedule(const Job& job, int groups, int splits)
        : band(job), groups(groups), splits(Divisor::of(splits)), batch(job.q.batch),
          list(tiling(job).list(ceil_div(job.sm_count, splits))) {
        tiles = list.tiles * splits;
        thread_blocks = std::min(tiles, job.sm_count);
        unmasked = std::min(job.mask.behind, job.mask.ahead) >= band.seq_len;
    }

    HOST_DEVICE int tile_rows() const { return groups * GROUP_ROWS; }
    Tiling tiling(const Job& job) const {
        return {job.queries, job.keys, QUERY_STRIPS, tile_rows(), job.q.heads, GROUP_ROWS};
    }

    // The index of the thread block's tile after this one.
    DEVICE int next(int index) const {
        // With two tiles each at most, the shortest go with the longest.
        if (tiles <= 2 * thread_blocks) return index < thread_blocks ? 2 * thread_blocks - 1 - index : tiles;
        // Every tile is followed by one draw, and the last draw wraps the counter round.
        return thread_blocks + atomicInc(RAGGED ? ragged_counter : &tile_counters[counter], tiles - 1);
    }

    template <int KEYS>
    DEVICE Tile tile(unsigned index) const {
        Tile tile = {};
        const unsigned place = RAGGED ? index : splits.into(index);
        if (!RAGGED) tile.split = index - place * splits.value;
        const Drawn drawn = list[place];
        if (drawn.strips == 0) return tile;
        tile.q = drawn.q, tile.k_batch = drawn.k.batch, tile.head = drawn.head;
        // Tiles are counted from the end, so that the one with idle warpgroups is the shortest under a causal mask.
        const int end = drawn.q.first + ceil_div(band.queries() - drawn.q.first, GROUP_ROWS) * GROUP_ROWS;
        tile.row = end - (drawn.strip + 1) * tile_rows();
        tile.key = max(band.first_key(max(tile.row, drawn.q.first)), drawn.k.first);
        tile.blocks = ceil_div(band.end_key(tile.row + tile_rows() - 1) - tile.key, KEYS);
        if (!RAGGED && splits.value > 1) {
            const int share = splits.into(tile.blocks + splits.value - 1), skipped = tile.split * share;
            tile.key += skipped * KEYS;
            tile.blocks = min(share, tile.blocks - skipped);
        }
        // A tile with no key to see, such as a split past the band's end, gets one block, which the mask hides.
        tile.blocks = max(tile.blocks, 1);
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
        if (tile.blocks == 0) return {0, -1, 0, 0, 0, 1, 0, 0};
        const int row = tile.row + group * GROUP_ROWS;
        if (row < tile.q.first) return {0, 0, 0, 0, 0, tile.blocks, 0, 0};
        // Rows that see none of a split's keys still take one block, which gives them an empty sum.
        const int first = min(max(band.first_key(row) - tile.key, 0) / KEYS, tile.blocks - 1);
        const int last = min(max(band.end_key(row + GROUP_ROWS - 1) - 1 - tile.key, 0) / KEYS, tile.blocks - 1);
        const int before = tile.blocks - 1 - last;
        return {tile.split * batch + tile.q.batch, tile.head, row, key<KEYS>(tile, before), key<KEYS>(tile, before + 1),
                before, last - first + 1, first};
    }
};

// A model of a launch's cycles, fitted to timings on an H200. It only has to rank the schedules of one problem.
inline double cycles(const Schedule& s, int block_keys, int width) {
    const auto tile = [&](int keys, int groups) {
        const int products = block_keys * width / 16, softmax = 4 * block_keys;
        // A step takes as long as one warpgroup's chain of work, which the others slow, or as all the products.
        const int step = std::max(products + groups * softmax + 200, groups * (products + block_keys / 2));
        const double start_and_end = 192.0 / block_keys;
        return step * (ceil_div(ceil_div(keys, block_keys), s.splits.value) + start_and_end);
    };
    const int rows = s.tile_rows(), strips = s.list.whole.strips.value;
    const int first_rows = ceil_div(s.band.queries(), GROUP_ROWS) * GROUP_ROWS - (strips - 1) * rows;
    const double longest = tile(s.band.most_keys(rows), s.groups);
    const double shortest = tile(s.band.keys(0, first_rows), first_rows / GROUP_ROWS);
    const double share = double(s.tiles) / s.thread_blocks, mean = longest - (longest - shortest) / strips;
    // Tiles of all lengths pack well. Tiles of one length go in waves.
    const bool causal = s.band.mask.ahead < s.band.mask.behind;
    const double packed = causal ? share * (longest + shortest) / 2 : (ceil(share) - 1) * mean + shortest;
    const int merge = s.splits.value > 1 ? 1500 + 45 * s.thread_blocks : 0;
    return std::max({longest, packed, causal ? 0 : share * mean}) + merge;
}

// Tries each height of tile: whole, and split to fill half the chip or all of it.
inline Schedule choose_schedule(const Job& job, int block_keys, int width, int most_groups) {
    Schedule best(job, most_groups, 1);
    // The model needs the lengths, which the host does not know of a ragged batch.
    for (int groups = most_groups; groups > 0 && !RAGGED; --groups) {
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
