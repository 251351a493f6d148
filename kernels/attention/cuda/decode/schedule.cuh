// Divides the work among blocks.
//
// The query heads that share a head of K and V lie together in Q, so they are the rows of one matrix, a
// group. A task is one tile of a group's rows. It goes to one block, or its keys are split among several.
#pragma once

#include "../tensor_core/tiles.cuh"

namespace attention::decode {

using namespace tensor_core;

inline int group_rows(const Problem& p) { return p.heads / p.kv_heads * p.q_len; }

// The keys that any query sees.
inline int visible_keys(const Problem& p) { return p.seq_len - p.mask.first_key(p.seq_len - p.q_len); }

// What one block does.
struct Task {
    int head, first_row, rows;  // the head of K and V, and the rows in its group
    int split, splits;
};

// Tasks run whole as long as they give every multiprocessor the same number. The rest are split to fill the chip.
struct Schedule {
    int rows, tile_rows, row_tiles;  // of a group
    int tasks, whole_tasks, splits;

    Schedule(const Problem& p, int tile_rows, int tile_keys, int multiprocessors)
        : rows(group_rows(p)), tile_rows(tile_rows), row_tiles(ceil_div(rows, tile_rows)), tasks(p.kv_heads * row_tiles) {
        const int rest = tasks % multiprocessors;
        splits = rest ? count_splits(rest, ceil_div(visible_keys(p), tile_keys), multiprocessors) : 1;
        whole_tasks = splits > 1 ? tasks - rest : tasks;
    }

    int blocks() const { return whole_tasks + (tasks - whole_tasks) * splits; }

    // Counted over all of Q. The rows from here on need a merge.
    size_t first_split_row() const { return size_t(whole_tasks / row_tiles) * rows + whole_tasks % row_tiles * tile_rows; }

    __device__ __forceinline__ Task operator[](unsigned block) const {
        unsigned task = block, split = 0;
        if (block >= whole_tasks) task = whole_tasks + (block - whole_tasks) / splits, split = (block - whole_tasks) % splits;
        const int head = row_tiles > 1 ? task / row_tiles : task, first_row = (task - head * row_tiles) * tile_rows;
        return {head, first_row, min(tile_rows, rows - first_row), int(split), block < whole_tasks ? 1 : splits};
    }

   private:
    int count_splits(int rest, int tiles, int multiprocessors) const {
        constexpr int MERGE_TILES = 4;  // a block gets through this many tiles of keys in the time that a merge takes
        constexpr int LONG_SPLIT = 8;   // tiles, from which a block's start and end cost little
        const int one_each = multiprocessors / rest, long_splits = tiles / LONG_SPLIT;
        // Two thirds of the multiprocessors draw nearly all the bandwidth: the others must earn their merge.
        const bool nearly_full = 3 * rest >= 2 * multiprocessors && tiles <= 16 * MERGE_TILES;
        if (tiles <= MERGE_TILES || nearly_full) return 1;

        int count = std::min(one_each, long_splits);
        // With nothing else to run, idle multiprocessors cost more than short splits. Long ones go two to each.
        if (rest == tasks) count = std::max(std::min(one_each, tiles), std::min(2 * multiprocessors / rest, long_splits));
        return ceil_div(tiles, ceil_div(tiles, std::max(count, 1)));  // the fewest that finish as soon
    }
};

}  // namespace attention::decode
