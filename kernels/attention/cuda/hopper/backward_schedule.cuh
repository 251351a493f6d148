// How the backward pass is cut into tiles of keys and blocks of queries.
#pragma once

#include "tile_list.cuh"
#include "tma.cuh"

namespace hopper {

// Keys of one head, and the blocks of queries that see them.
struct alignas(16) KeyTile {
    int first_row, blocks;  // no blocks: the work has run out
    int heads;              // of queries: all that share the head of K, or a part of them if that is split
    int first_index;        // of its first block, in the scratch
    Place keys;
    int q_batch, first_head;
    int head_in_gradient;  // in dK and dV, or in their parts

    // As in warp_index, the shuffles keep what follows from a tile in uniform registers.
    DEVICE KeyTile uniform() const {
        const auto same = [](int value) { return __shfl_sync(ALL_LANES, value, 0); };
        return {same(first_row), same(blocks), same(heads), same(first_index),
                {same(keys.batch), same(keys.head), same(keys.row)},
                same(q_batch), same(first_head), same(head_in_gradient)};
    }
};

struct QueryBlock {
    int head, row;
    int index;               // in the scratch
    bool is_first, is_last;  // of its tile
};

struct Span {
    int first, end;
};

template <int KEYS, int QUERIES>
struct KeySchedule {
    // The mask transposed: its "keys" are the queries that see a key. Its "queries" are keys less `first_query`.
    attention::Mask seen_by;
    int first_query;
    int q_heads, group_heads;
    int head_blocks;  // from one head to the next in the scratch; see RowBlock
    Tiling tiling;
    TileList list;

    KeySchedule(const Job& job, Splitting splitting)
        : seen_by{job.mask.ahead, job.mask.behind}, first_query(job.k.rows - job.q.rows), q_heads(job.q.heads),
          group_heads(job.group_heads()),
          head_blocks(RAGGED ? job.queries.blocks(QUERIES) : ceil_div(job.q.rows, QUERIES)),
          tiling{job.queries, job.keys, KEY_STRIPS, KEYS, job.k.heads, QUERIES, splitting},
          list(tiling.list(job.is_causal() ? job.sm_count : 0)) {}

    DEVICE KeyTile operator[](unsigned index) const {
        const Drawn drawn = list[index];
        if (drawn.strips == 0) return {};
        const int key = drawn.k.first + drawn.strip * KEYS;
        const int first_block = max(seen_by.first_key(key - first_query) - drawn.q.first, 0) / QUERIES;
        const int end = seen_by.end_key(key + KEYS - 1 - first_query, tiling.queries.rows) - drawn.q.first;
        // Keys that no query sees get one block, which the mask hides, and so gradients of zero.
        const int blocks = max(ceil_div(end, QUERIES) - first_block, 1);
        const unsigned heads = unsigned(q_heads) / drawn.heads, first_head = drawn.head * heads;
        const int sequence_index = RAGGED ? drawn.first_block : drawn.q.batch * q_heads * head_blocks;
        return {drawn.q.first + first_block * QUERIES,
                blocks,
                int(heads),
                int(sequence_index + first_head * head_blocks + first_block),
                {drawn.k.batch, int(first_head / group_heads), key},
                drawn.q.batch,
                int(first_head),
                drawn.head};
    }

    template <class Visit>
    DEVICE void for_each_block(const KeyTile& tile, Visit visit) const {
        const int count = tile.heads * tile.blocks, end_row = tile.first_row + tile.blocks * QUERIES;
        int head = tile.first_head, row = tile.first_row, index = tile.first_index;
#pragma unroll 1
        for (int i = 0; i < count; ++i) {
            visit(QueryBlock{head, row, index, i == 0, i == count - 1});
            row += QUERIES, ++index;
            if (row == end_row) row = tile.first_row, index += head_blocks - tile.blocks, ++head;
        }
    }

    // The queries that see all of a warp's keys.
    DEVICE Span unmasked(int key) const {
        if (key + WARP_ROWS > tiling.keys.rows) return {};
        return {seen_by.first_key(key - first_query + WARP_ROWS - 1),
                seen_by.end_key(key - first_query, tiling.queries.rows)};
    }
};

// With grouped heads there are few tiles, and each is long. Splitting them fills the chip, but each part has a start
// and an end of its own, and a last pass must add the parts up. The costs below count blocks of queries.
inline Splitting choose_splitting(const Job& job, int tile_keys, int block_queries) {
    constexpr double START_AND_END = 1.5, ADDING_UP = 1;  // for each tile
    const int group = job.group_heads(), sequences = job.queries.sequences;
    if (RAGGED) {
        // The work is at least what it would be with even lengths. No whole tile may take longer than that.
        const double mean_blocks = double(job.q.rows) / sequences / block_queries;
        const double least = double(job.k.rows) / tile_keys * job.q.heads * mean_blocks / 2 / job.sm_count;
        return {group, int(std::clamp(least, 16., 256.) / group * block_queries)};
    }

    const attention::Mask& mask = job.mask;
    const int seen = int(std::min<int64_t>(job.q.rows, int64_t(tile_keys) + mask.behind + mask.ahead));
    const double longest = ceil_div(seen, block_queries);
    // Under a causal mask, the keys among the queries are seen by half of them on average.
    const double mean = job.is_causal() ? longest - (longest - 1) / 2 * job.q.rows / job.k.rows : longest;
    const auto cost = [&](int parts) {
        const double tiles = double(sequences) * job.k.heads * parts * ceil_div(job.k.rows, tile_keys);
        const double share = tiles / job.sm_count, heads = group / parts;
        // Tiles of all lengths pack well. Tiles of one length go in waves.
        const double packed = (job.is_causal() ? share : ceil(share)) * (heads * mean + START_AND_END);
        // Tiles of all lengths also fall out of step, and L2 holds what two heads of each need, but no more.
        const double misses = job.is_causal() ? std::clamp(0.9 + 0.05 * heads, 1., 1.3) : 1;
        // Thread blocks also end further apart when the longest tile is long.
        const double tail = job.is_causal() ? 0.15 * heads * longest : 0;
        return std::max(packed * misses + tail, heads * longest + START_AND_END) + (parts > 1 ? share * ADDING_UP : 0);
    };
    int best = 1;
    for (int parts = 2; parts <= group; ++parts)
        if (group % parts == 0 && cost(parts) < cost(best)) best = parts;
    return {best};
}

}  // namespace hopper
