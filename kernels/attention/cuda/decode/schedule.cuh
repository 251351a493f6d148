// Divides the work of a dense cache among blocks. A task goes to one block, or its keys are split among several.
#pragma once

#include "attend.cuh"

namespace attention::decode {

// The keys that any query sees.
inline int visible_keys(const StridedProblem& p) { return p.seq_len - p.mask.first_key(p.seq_len - p.q_len); }

// What one block does.
struct Assignment {
    int group, first_row, split, splits;
};

// Tasks run whole as long as they give every multiprocessor the same number. The rest are split to fill the chip.
struct Schedule {
    int rows, tile_rows;  // of a group, and of a task
    Divisor row_tiles;
    int tasks;
    Divisor splits;
    int whole_tasks;

    Schedule(const StridedProblem& p, int tile_rows, int tile_keys, int multiprocessors)
        : rows(group_rows(p)),
          tile_rows(tile_rows),
          row_tiles(ceil_div(rows, tile_rows)),
          tasks(p.groups() * row_tiles),
          splits(count_splits(ceil_div(visible_keys(p), tile_keys), multiprocessors)),
          whole_tasks(splits > 1 ? tasks - tasks % multiprocessors : tasks) {}

    int blocks() const { return whole_tasks + (tasks - whole_tasks) * splits; }

    // Counted over all of Q. The rows from here on need a merge.
    int first_split_row() const { return whole_tasks / row_tiles * rows + whole_tasks % row_tiles * tile_rows; }

    __device__ __forceinline__ Assignment operator[](int block) const {
        const Division part = splits.divide(max(block - whole_tasks, 0));
        const Division task = row_tiles.divide(min(block, whole_tasks) + part.quotient);
        return {task.quotient, task.remainder * tile_rows, part.remainder, block < whole_tasks ? 1 : int(splits)};
    }

   private:
    int count_splits(int tiles, int multiprocessors) const {
        constexpr int MERGE_TILES = 4;  // a block gets through this many tiles of keys in the time that a merge takes
        constexpr int LONG_SPLIT = 8;   // tiles, from which a block's start and end cost little
        const int rest = tasks % multiprocessors;
        if (rest == 0) return 1;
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
