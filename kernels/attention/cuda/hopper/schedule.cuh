// How a problem is cut into tiles of queries and blocks of keys, and which thread block takes which.
#pragma once

#include <algorithm>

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

// The keys that a tile of queries sees. Blocks start at the first of them, aligned or not.
struct Band {
    attention::Mask mask;
    int seq_len;

    HOST_DEVICE int first_key(int row) const { return mask.first_key(row); }
    HOST_DEVICE int keys(int row, int rows) const { return mask.end_key(row + rows - 1, seq_len) - first_key(row); }
    int most_keys(int rows) const { return int(std::min<int64_t>(seq_len, int64_t(rows) + mask.behind + mask.ahead)); }
};

struct Tile {
    int head, row, split;
    int key, blocks;
};

// The fused kernel's thread blocks stay resident and walk a fixed list of tiles. Neighbours in the
// list share a head, so its K and V come from L2.
template <int ROWS, int KEYS>
struct Schedule {
    Band band;
    int row_tiles;
    int first_row;  // 0 or less: the tile with idle warpgroups is the first, the shortest under a causal mask
    int splits;  // with few rows, this many thread blocks share one tile's keys
    int tiles;
    int paired;  // causal tiles go in pairs, a long one and a short one, so that all pairs cost the same

    explicit Schedule(const Job& job) : band{job.mask, job.q.rows}, row_tiles(ceil_div(job.q.rows, ROWS)) {
        first_row = (job.q.rows - row_tiles * ROWS) / GROUP_ROWS * GROUP_ROWS;
        const int whole_tiles = job.q.heads * row_tiles, blocks = ceil_div(band.most_keys(ROWS), KEYS);
        splits = ceil_div(blocks, ceil_div(blocks, std::max(1, job.sm_count / whole_tiles)));
        // The merge costs about as much as this many blocks.
        constexpr int MERGE_BLOCKS = 2;
        if (blocks - ceil_div(blocks, splits) <= MERGE_BLOCKS) splits = 1;
        tiles = whole_tiles * splits;
        paired = job.mask.ahead < job.mask.behind && tiles > job.sm_count;
    }

    int thread_blocks(int sm_count) const { return std::min(sm_count, paired ? ceil_div(tiles, 2) : tiles); }

    DEVICE int first() const { return blockIdx.x << paired; }
    DEVICE int next(int index) const {
        return !paired ? index + gridDim.x : index % 2 == 0 ? index + 1 : index - 1 + 2 * gridDim.x;
    }

    DEVICE Tile operator[](unsigned index) const {
        Tile tile = {};
        if (splits > 1) tile.split = index % splits, index /= splits;
        tile.head = index / row_tiles;
        const unsigned place = index % row_tiles;
        tile.row = first_row + ROWS * int(!paired ? place : place % 2 == 0 ? row_tiles - 1 - place / 2 : place / 2);
        tile.key = band.first_key(tile.row);
        tile.blocks = ceil_div(band.keys(tile.row, ROWS), KEYS);
        if (splits > 1) {
            // A split past the band's end gets one block, which the mask hides.
            const int share = unsigned(tile.blocks + splits - 1) / splits, skipped = tile.split * share;
            tile.key += skipped * KEYS;
            tile.blocks = max(1, min(share, tile.blocks - skipped));
        }
        return tile;
    }
};

}  // namespace hopper
