// The five products of the backward pass, in one launch. With P = softmax(S), and delta = the row sums of dO * O:
//
//     S = Q K^T      dP = dO V^T      dS = P * (dP - delta)      dV = P^T dO      dK = dS^T Q      dQ = dS K
//
// A thread block takes a tile of keys, and walks the blocks of queries that see it. Its warpgroups have three roles:
// - The producer keeps TMA loading Q and dO.
// - Two key consumers hold the tile's dK and dV in registers, and leave each block's dS in shared memory.
// - The query consumer multiplies that by K, and adds the result to dQ's sums in global memory.
// Only rings join them, so they drift apart, and one's exponentials run beside the others' products.
#pragma once

#include "key_consumers.cuh"

namespace hopper {

// Takes tiles from the list, and loads what they need in the order of use.
template <class S>
DEVICE void produce_backward(const BackwardArguments<S>& a) {
    auto k_ring = S::k_ring();
    auto v_ring = S::v_ring();
    auto q_ring = S::q_ring();
    auto do_ring = S::do_ring();
    for (int index = blockIdx.x;; index = gridDim.x + atomicAdd(a.scratch.tiles_taken, 1)) {
        const KeyTile tile = a.schedule[index];
        const auto keys = [&](int group) {
            return Place{tile.keys.batch, tile.keys.head, tile.keys.row + group * GROUP_ROWS};
        };
        const uint32_t k_slot = k_ring.reserve();
        S::tile(k_slot) = tile;
        if (tile.blocks == 0) return k_ring.expect(k_slot, 0);
        k_ring.expect(k_slot, S::GROUPS * S::K_BYTES);
        for (int group = 0; group < S::GROUPS; ++group) {
            load<GROUP_ROWS, S::WIDTH>(S::k(k_slot, group), a.k, keys(group), k_ring.full(k_slot));
            // V is replaced at the last moment, too late for a trip to DRAM.
            prefetch_to_l2<S::WIDTH>(a.v, keys(group));
        }
        a.schedule.for_each_block(tile, [&](const QueryBlock& block) {
            const Place queries = {tile.q_batch, block.head, block.row};
            const uint32_t q_slot = q_ring.reserve(S::Q_BYTES + S::STATISTICS_BYTES), full = q_ring.full(q_slot);
            load<S::QUERIES, S::WIDTH>(S::q(q_slot), a.q, queries, full);
            load_bytes(S::statistics(q_slot), &a.scratch.statistics[block.index], S::STATISTICS_BYTES, full);
            const uint32_t do_slot = do_ring.reserve(S::Q_BYTES);
            load<S::QUERIES, S::WIDTH>(S::d_out(do_slot), a.d_out, queries, do_ring.full(do_slot));
            if (!block.is_first) return;
            v_ring.reserve(S::GROUPS * S::K_BYTES);
            for (int group = 0; group < S::GROUPS; ++group)
                load<GROUP_ROWS, S::WIDTH>(S::v(group), a.v, keys(group), v_ring.full(0));
        });
    }
}

// The warpgroup that adds each block's dS K to dQ, a piece at a time.
template <class T, class S>
struct QueryConsumer {
    static constexpr int PANELS = S::WIDTH / PANEL;
    using Keys = Operand<GROUP_ROWS>;

    const BackwardArguments<S>& a;
    const int warp;
    Ring<S::DS_SLOTS> ds_ring = S::ds_ring();

    DEVICE QueryConsumer(const BackwardArguments<S>& a, int warp) : a(a), warp(warp) {}

    DEVICE void run() {
        const auto walk = [&](const KeyTile& tile, uint32_t k_slot) {
            a.schedule.for_each_block(tile, [&](const QueryBlock& block) {
                const uint32_t ds_slot = ds_ring.acquire();
                if (!a.scratch.d_q_sums) return ds_ring.release(ds_slot);
#pragma unroll
                for (int piece = 0; piece < S::PIECES; ++piece) {
                    float d_q[PANEL / 2];
                    multiply(d_q, piece, ds_slot, k_slot);
                    if (piece == S::PIECES - 1) ds_ring.release(ds_slot);
                    add(a.scratch.d_q_sums[size_t(block.index) * S::PIECES + piece], d_q);
                }
            });
        };
        for_each_tile<S>(walk, [](const KeyTile&) {});
        await_store_reads();
    }

    // Shared memory holds dS^T, which wgmma transposes back.
    static DEVICE void multiply(float (&d_q)[PANEL / 2], int piece, uint32_t ds_slot, uint32_t k_slot) {
        begin_products();
#pragma unroll
        for (int group = 0; group < S::GROUPS; ++group) {
            const Keys d_scores(S::d_scores(ds_slot, group) + piece / PANELS * Keys::PANEL_BYTES);
            const Keys k(S::k(k_slot, group) + piece % PANELS * Keys::PANEL_BYTES);
#pragma unroll
            for (int step = 0; step < GROUP_ROWS / STEP; ++step)
                wgmma<T, B_ROWS, true>(d_q, d_scores.rows(step), k.rows(step), group > 0 || step > 0);
        }
        commit_products();
        await_products<0>();
        pin(d_q);
    }

    // Each warp sends its own rows, so the warps need no barrier between them.
    DEVICE void add(Piece& sums, const float (&d_q)[PANEL / 2]) const {
        // Wide heads have twice the additions for each product, and waiting for TMA to take them would cost most.
        if constexpr (S::WIDE) {
#pragma unroll
            for (int i = 0; i < PANEL / 2; i += 4) reduce_add(&sums.warps[warp][i / 4][lane()], d_q + i);
            return;
        }
        const uint32_t staging = S::staging() + warp * sizeof(Piece::Rows);
        await_store_reads();
#pragma unroll
        for (int i = 0; i < PANEL / 2; i += 4)
            shared_at<Piece::Rows>(staging)[i / 4][lane()] = {d_q[i], d_q[i + 1], d_q[i + 2], d_q[i + 3]};
        share_writes();
        if (elected()) reduce_add(sums.warps[warp], staging, sizeof(Piece::Rows));
        commit_stores();
    }
};

template <class T, class S>
__global__ void __launch_bounds__(S::THREADS, 1) attention_backward(const __grid_constant__ BackwardArguments<S> a) {
    constexpr int KEY_WARPS = S::KEY_WARPS, KEY_GRADIENT_WARPS = S::GROUPS * GROUP_WARPS;
    const int warp = warp_index();
    if (warp == 0 && elected()) {
        prefetch_map(a.k), prefetch_map(a.v), prefetch_map(a.q), prefetch_map(a.d_out);
        S::k_ring().create((KEY_WARPS + GROUP_WARPS) * WARP);
        S::v_ring().create(KEY_GRADIENT_WARPS);
        S::q_ring().create(KEY_WARPS * WARP);
        S::do_ring().create(KEY_WARPS);
        S::ds_ring().create(GROUP_WARPS, KEY_GRADIENT_WARPS);
        if (S::WIDE) S::prob_ring().create(GROUP, GROUP);
    }
    __syncthreads();
    await_previous_launch();
    allow_next_launch();
    if (warp < GROUP_WARPS) {
        lower_registers<S::PRODUCER_REGISTERS>();
        if (warp == 0 && elected()) produce_backward(a);
    } else if (warp < 2 * GROUP_WARPS) {
        lower_registers<S::QUERY_REGISTERS>();
        QueryConsumer<T, S>(a, warp - GROUP_WARPS).run();
    } else {
        raise_registers<S::KEY_REGISTERS>();
        if constexpr (!S::WIDE) compute_key_gradients<T>(a, warp - 2 * GROUP_WARPS);
        else if (warp < 3 * GROUP_WARPS) compute_value_gradient<T>(a, warp - 2 * GROUP_WARPS);
        else compute_key_gradient<T>(a, warp - 3 * GROUP_WARPS);
    }
}

}  // namespace hopper
