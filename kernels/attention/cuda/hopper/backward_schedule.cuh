// How the backward pass is cut into tiles of keys and blocks of queries, and in which order they run.
#pragma once

#include "schedule.cuh"

namespace hopper {

// A gradient that is not wanted has no data.
struct Gradients {
    Tensor out, q, k, v;
};

// Keys of one head, and the blocks of queries that see them in each query head of its group.
struct alignas(16) KeyTile {
    int kv_head, key;
    int first_block, blocks;

    DEVICE bool is_end() const { return blocks == 0; }
    // As in warp_index, the shuffles keep what follows from a tile in uniform registers.
    DEVICE KeyTile uniform() const {
        const auto same = [](int value) { return __shfl_sync(ALL_LANES, value, 0); };
        return {same(kv_head), same(key), same(first_block), same(blocks)};
    }
};

struct QueryBlock {
    int head, row;
    int index;               // among the blocks of all heads
    bool is_first, is_last;  // of its tile
};

struct Span {
    int first, end;
};

// Thread blocks stay resident, and take tiles from one list as they come free. The list goes head by head, so
// that Q, dO and dQ stay in L2. Under a causal mask its last heads are sorted by the length of their tiles, so
// that the thread blocks end together on short ones.
template <int KEYS, int QUERIES>
struct KeySchedule {
    attention::Mask seen_by;  // the mask transposed: its "keys" are the queries that see a key
    int seq_len, query_blocks, key_tiles, tiles;
    int group_heads;  // query heads for each head of K and V
    int sorted_heads;

    explicit KeySchedule(const Job& job) : seen_by{job.mask.ahead, job.mask.behind}, seq_len(job.k.rows) {
        query_blocks = ceil_div(seq_len, QUERIES), key_tiles = ceil_div(seq_len, KEYS);
        tiles = job.k.heads * key_tiles;
        group_heads = job.q.heads / job.k.heads;
        const bool causal = job.mask.ahead < job.mask.behind;
        sorted_heads = causal ? std::min(job.k.heads, ceil_div(2 * job.sm_count, key_tiles)) : 1;
    }

    DEVICE KeyTile operator[](unsigned index) const {
        if (index >= tiles) return {};
        const unsigned unsorted = tiles - sorted_heads * key_tiles, place = index - unsorted;
        const int kv_head = index < unsorted ? index / key_tiles : unsorted / key_tiles + place % sorted_heads;
        const int key = (index < unsorted ? index % key_tiles : place / sorted_heads) * KEYS;
        const int first_block = seen_by.first_key(key) / QUERIES;
        return {kv_head, key, first_block, ceil_div(seen_by.end_key(key + KEYS - 1, seq_len), QUERIES) - first_block};
    }

    template <class Visit>
    DEVICE void for_each_block(const KeyTile& tile, Visit visit) const {
        const int count = group_heads * tile.blocks;
        int head = tile.kv_head * group_heads, block = tile.first_block;
#pragma unroll 1
        for (int i = 0; i < count; ++i) {
            visit(QueryBlock{head, block * QUERIES, head * query_blocks + block, i == 0, i == count - 1});
            if (++block == tile.first_block + tile.blocks) block = tile.first_block, ++head;
        }
    }

    // The queries that see all of a warp's keys.
    DEVICE Span unmasked(int key) const {
        if (key + WARP_ROWS > seq_len) return {};
        return {seen_by.first_key(key + WARP_ROWS - 1), seen_by.end_key(key, seq_len)};
    }
};

}  // namespace hopper
