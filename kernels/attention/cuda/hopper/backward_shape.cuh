// The backward kernel's tile sizes, the layout of its shared memory, and its arguments.
#pragma once

#include "backward_passes.cuh"

namespace hopper {

template <int WIDTH_, int QUERIES_>
struct BackwardShape {
    static constexpr int WIDTH = WIDTH_;      // head_dim, rounded up
    static constexpr int QUERIES = QUERIES_;  // in a block

    // Up to 128 columns, each of the two key consumers has 64 keys of its own. Beyond, they share 64.
    static constexpr bool WIDE = WIDTH > 128;
    static constexpr int GROUPS = WIDE ? 1 : 2;
    static constexpr int KEYS = GROUPS * GROUP_ROWS, KEY_WARPS = 2 * GROUP_WARPS, THREADS = 4 * GROUP;
    static constexpr int PIECES = QUERIES / GROUP_ROWS * (WIDTH / PANEL);  // of a block's dQ
    static constexpr int PRODUCER_REGISTERS = 32, QUERY_REGISTERS = 64, KEY_REGISTERS = 208;

    // K, V and dS are held in groups of 64 keys.
    static constexpr int K_BYTES = GROUP_ROWS * WIDTH * ELEMENT_BYTES, DS_BYTES = GROUP_ROWS * QUERIES * ELEMENT_BYTES;
    static constexpr int Q_BYTES = QUERIES * WIDTH * ELEMENT_BYTES, STATISTICS_BYTES = sizeof(Statistics<QUERIES>);
    // A tile needs its K to the very end, and a block its Q, so these have a slot more than V and dO if it fits.
    static constexpr int K_SLOTS = WIDTH < 256 ? 2 : 1, Q_SLOTS = K_SLOTS + 1, DO_SLOTS = 2, DS_SLOTS = 2;

    static constexpr int V_AT = K_SLOTS * GROUPS * K_BYTES;
    static constexpr int Q_AT = V_AT + GROUPS * K_BYTES;
    static constexpr int DO_AT = Q_AT + Q_SLOTS * Q_BYTES;
    static constexpr int DS_AT = DO_AT + DO_SLOTS * Q_BYTES;
    static constexpr int STAGING_AT = DS_AT + DS_SLOTS * GROUPS * DS_BYTES;
    static constexpr int STATISTICS_AT = STAGING_AT + sizeof(Piece);
    static constexpr int K_RING_AT = STATISTICS_AT + Q_SLOTS * STATISTICS_BYTES;
    static constexpr int V_RING_AT = K_RING_AT + Ring<K_SLOTS>::BYTES;
    static constexpr int Q_RING_AT = V_RING_AT + Ring<1>::BYTES;
    static constexpr int DO_RING_AT = Q_RING_AT + Ring<Q_SLOTS>::BYTES;
    static constexpr int DS_RING_AT = DO_RING_AT + Ring<DO_SLOTS>::BYTES;
    static constexpr int PROB_RING_AT = DS_RING_AT + Ring<DS_SLOTS>::BYTES;
    static constexpr int TILES_AT = PROB_RING_AT + Ring<DS_SLOTS>::BYTES;
    static constexpr int SHARED_BYTES = TILES_AT + K_SLOTS * sizeof(KeyTile);
    static_assert(SHARED_BYTES <= MAX_SHARED_BYTES);

    static DEVICE uint32_t at(uint32_t offset) { return shared_base() + offset; }
    static DEVICE uint32_t k(uint32_t slot, int group) { return at((slot * GROUPS + group) * K_BYTES); }
    static DEVICE uint32_t v(int group) { return at(V_AT + group * K_BYTES); }
    static DEVICE uint32_t q(uint32_t slot) { return at(Q_AT + slot * Q_BYTES); }
    static DEVICE uint32_t d_out(uint32_t slot) { return at(DO_AT + slot * Q_BYTES); }
    static DEVICE uint32_t d_scores(uint32_t slot, int group) { return at(DS_AT + (slot * GROUPS + group) * DS_BYTES); }
    static DEVICE uint32_t staging() { return at(STAGING_AT); }  // for dQ, or with wide heads for dK and dV
    // The statistics travel with Q, and the tile's description with K.
    static DEVICE uint32_t statistics(uint32_t q_slot) { return at(STATISTICS_AT + q_slot * STATISTICS_BYTES); }
    static DEVICE KeyTile& tile(uint32_t k_slot) { return shared_at<KeyTile>(at(TILES_AT + k_slot * sizeof(KeyTile))); }

    static DEVICE Ring<K_SLOTS> k_ring() { return {at(K_RING_AT)}; }
    static DEVICE Ring<1> v_ring() { return {at(V_RING_AT)}; }
    static DEVICE Ring<Q_SLOTS> q_ring() { return {at(Q_RING_AT)}; }
    static DEVICE Ring<DO_SLOTS> do_ring() { return {at(DO_RING_AT)}; }
    static DEVICE Ring<DS_SLOTS> ds_ring() { return {at(DS_RING_AT)}; }
    static DEVICE Ring<DS_SLOTS> prob_ring() { return {at(PROB_RING_AT)}; }  // for wide heads
};

template <class S>
struct BackwardArguments {
    CUtensorMap q, k, v, d_out;
    Tensor d_k[2], d_v[2];  // for whole heads, and for the parts of split ones
    KeySchedule<S::KEYS, S::QUERIES> schedule;
    Scratch<S::QUERIES> scratch;
    float exponent_scale, logit_scale;  // take a score to an exponent of 2, and of e
};

// Calls walk(tile, the slot of its K) for each tile that the producer takes, and finish(tile) once that slot is free.
template <class S, class Walk, class Finish>
DEVICE void for_each_tile(Walk walk, Finish finish) {
    auto ring = S::k_ring();
    while (true) {
        const uint32_t slot = ring.acquire();
        const KeyTile tile = S::tile(slot).uniform();
        if (tile.blocks == 0) return;
        walk(tile, slot);
        const KeyTile done = S::tile(slot);  // read again, since no registers are free to keep it
        ring.release_by_thread(slot);
        finish(done);
        __syncwarp();  // or the compiler takes the loop for divergent, and runs out of registers
    }
}

}  // namespace hopper
