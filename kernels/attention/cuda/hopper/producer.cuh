// The fused kernel's producers. Each is one thread.
#pragma once

#include "fused_shape.cuh"

namespace hopper {

// Draws the tiles, and fills the ring in the order of use. A step takes two slots: a block of K, and the
// previous block of V, across tiles too. The first step's V and the last step's K are left empty.
template <class S>
DEVICE void produce_keys_and_values(const FusedArguments& a) {
    auto ring = S::ring();
    auto tile_ring = S::tile_ring();
    const auto fill = [&](const CUtensorMap& map, Place from) {
        const uint32_t slot = ring.reserve(from.head < 0 ? 0 : S::SLOT_BYTES);
        if (from.head >= 0) load<S::KEYS, S::PADDED>(S::slot(slot), map, from, ring.full(slot));
    };
    Place previous = {0, -1};
    if (RAGGED) await_previous_launch();  // which lists the sequences
    for (int index = blockIdx.x;;) {
        const Tile tile = a.schedule.tile<S::KEYS>(index);
        const uint32_t slot = tile_ring.reserve();
        S::tile(slot) = tile;
        tile_ring.expect(slot, 0);
        if (tile.blocks == 0) break;
        const int head = a.group_heads.into(tile.head);
#pragma unroll 1
        for (int step = 0; step < tile.blocks; ++step) {
            if (step == tile.blocks - 1) index = a.schedule.next(index);
            const Place keys = {tile.k_batch, head, a.schedule.key<S::KEYS>(tile, step)};
            fill(a.k, keys);
            fill(a.v, previous);
            previous = keys;
        }
    }
    ring.reserve(0);
    fill(a.v, previous);
}

// Gives a warpgroup its part of each tile, with its rows of Q.
template <class S>
DEVICE void produce_queries(const FusedArguments& a, int group) {
    auto ring = S::q_ring(group);
    auto tile_ring = S::tile_ring();
    Tile tile;
    do {
        const uint32_t slot = tile_ring.acquire();
        tile = S::tile(slot);
        tile_ring.release_by_thread(slot);
        const Part part = a.schedule.part<S::KEYS>(tile, group);
        const Place queries = {tile.q.batch, tile.head, part.row};
        // Q is read in place, so it is replaced at the last moment, too late for a trip to DRAM.
        if (part.blocks) prefetch_to_l2<S::PADDED>(a.q, queries);
        ring.reserve();
        S::part(group) = part;
        ring.expect(0, part.blocks ? S::Q_BYTES : 0);
        if (part.blocks) load<GROUP_ROWS, S::PADDED>(S::q(group), a.q, queries, ring.full(0));
    } while (tile.blocks);
}

}  // namespace hopper
