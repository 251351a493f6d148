// The fused kernel's tile sizes, the layout of its shared memory, and its arguments.
#pragma once

#include <numeric>

#include "schedule.cuh"

namespace hopper {

template <int WIDTH_, int KEYS_, int GROUPS_, int HELD_, int OVERLAPPED_>
struct FusedShape {
    static constexpr int WIDTH = WIDTH_;            // head_dim, rounded up
    static constexpr int KEYS = KEYS_;              // in a block
    static constexpr int GROUPS = GROUPS_;          // consumer warpgroups, at most
    static constexpr int HELD = HELD_;              // columns of Q that stay in registers
    static constexpr int OVERLAPPED = OVERLAPPED_;  // probabilities that a thread computes while its product with V runs
    // Narrow heads leave the tensor cores time to sum the probabilities, as a product with columns of ones beside V.
    static constexpr int ONES = WIDTH == PANEL ? 8 : 0;

    static constexpr int THREADS = (1 + GROUPS) * GROUP, PADDED = ceil_div(WIDTH, PANEL) * PANEL;
    static constexpr int Q_BYTES = GROUP_ROWS * PADDED * ELEMENT_BYTES, SLOT_BYTES = KEYS * PADDED * ELEMENT_BYTES;
    static constexpr int ONES_BYTES = ONES ? STEP * PANEL_ROW_BYTES : 0;
    static constexpr int TILES = 4;  // that the producer may have drawn ahead

    // Shared memory holds Q, the output on its way out, as many blocks of K or V as fit, the ones, and
    // a kilobyte of barriers and tiles. Once in registers, the held columns of Q lend their place to the output.
    static constexpr int STAGED = HELD ? std::gcd(HELD, PADDED) : PADDED, SLOTS_AT = GROUPS * Q_BYTES * (HELD ? 1 : 2);
    static constexpr int SLOTS = (MAX_SHARED_BYTES - SLOTS_AT - ONES_BYTES - 1024) / SLOT_BYTES;
    static constexpr int ONES_AT = SLOTS_AT + SLOTS * SLOT_BYTES, TILES_AT = ONES_AT + ONES_BYTES;
    static constexpr int PARTS_AT = TILES_AT + TILES * sizeof(Tile), RING_AT = PARTS_AT + GROUPS * sizeof(Part);
    static constexpr int TILE_RING_AT = RING_AT + Ring<SLOTS>::BYTES, Q_RINGS_AT = TILE_RING_AT + Ring<TILES>::BYTES;
    static constexpr int SHARED_BYTES = Q_RINGS_AT + GROUPS * Ring<1>::BYTES;
    static_assert(HELD <= WIDTH && SHARED_BYTES <= MAX_SHARED_BYTES);

    static DEVICE uint32_t q(int group) { return shared_base() + group * Q_BYTES; }
    static DEVICE uint32_t staging(int group) { return q(HELD ? group : GROUPS + group); }
    static DEVICE uint32_t slot(uint32_t i) { return shared_base() + SLOTS_AT + i * SLOT_BYTES; }
    static DEVICE uint32_t ones() { return shared_base() + ONES_AT; }
    static DEVICE Tile& tile(uint32_t i) { return shared_at<Tile>(shared_base() + TILES_AT + i * sizeof(Tile)); }
    static DEVICE Part& part(int group) { return shared_at<Part>(shared_base() + PARTS_AT + group * sizeof(Part)); }
    static DEVICE Ring<SLOTS> ring() { return {shared_base() + RING_AT}; }
    static DEVICE Ring<TILES> tile_ring() { return {shared_base() + TILE_RING_AT}; }
    static DEVICE Ring<1> q_ring(int group) { return {shared_base() + Q_RINGS_AT + group * Ring<1>::BYTES}; }
};

struct FusedArguments {
    CUtensorMap q, k, v, out;
    float scale, headroom;
    Divisor group_heads;
    QueryValues log_sums;  // without data unless the merge or the backward pass needs them
    Schedule schedule;
};

}  // namespace hopper
