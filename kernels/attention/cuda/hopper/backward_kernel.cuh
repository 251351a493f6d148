// The five products of the backward pass, in one launch. With P = softmax(S), and delta = the row sums of dO * O:
//
//     S = Q K^T      dP = dO V^T      dS = P * (dP - delta)      dV = P^T dO      dK = dS^T Q      dQ = dS K
//
// A thread block takes a tile of keys, and walks the blocks of queries that see it. Its warpgroups have three roles:
// - The producer keeps TMA loading Q and dO.
// - Two key consumers each hold dK and dV of 64 keys in registers, and leave each block's dS in shared memory.
// - The query consumer multiplies that by K, and has TMA add the result to dQ's sums in global memory.
// Only rings join them, so they drift apart, and one's exponentials run beside the others' products.
#pragma once

#include "backward_passes.cuh"
#include "softmax.cuh"

namespace hopper {

template <int WIDTH_, int QUERIES_>
struct BackwardShape {
    static constexpr int WIDTH = WIDTH_;      // head_dim, rounded up
    static constexpr int QUERIES = QUERIES_;  // in a block

    static constexpr int GROUPS = 2;  // key consumers
    static constexpr int KEYS = GROUPS * GROUP_ROWS, THREADS = (2 + GROUPS) * GROUP;
    static constexpr int PIECES = QUERIES / GROUP_ROWS * (WIDTH / PANEL);  // of a block's dQ
    static constexpr int PRODUCER_REGISTERS = 24, QUERY_REGISTERS = 72, KEY_REGISTERS = 208;

    // K, V and dS are held in parts, one for each key consumer.
    static constexpr int K_BYTES = GROUP_ROWS * WIDTH * ELEMENT_BYTES, DS_BYTES = GROUP_ROWS * QUERIES * ELEMENT_BYTES;
    static constexpr int Q_BYTES = QUERIES * WIDTH * ELEMENT_BYTES, STATISTICS_BYTES = sizeof(Statistics<QUERIES>);
    // A tile needs its K to the very end, and a block its Q, so these have a slot more than V and dO.
    static constexpr int K_SLOTS = 2, Q_SLOTS = 3, DO_SLOTS = 2, DS_SLOTS = 2;

    static constexpr int V_AT = K_SLOTS * GROUPS * K_BYTES;
    static constexpr int Q_AT = V_AT + GROUPS * K_BYTES;
    static constexpr int DO_AT = Q_AT + Q_SLOTS * Q_BYTES;
    static constexpr int DS_AT = DO_AT + DO_SLOTS * Q_BYTES;
    static constexpr int PIECE_AT = DS_AT + DS_SLOTS * GROUPS * DS_BYTES;
    static constexpr int STATISTICS_AT = PIECE_AT + sizeof(Piece);
    static constexpr int K_RING_AT = STATISTICS_AT + Q_SLOTS * STATISTICS_BYTES;
    static constexpr int V_RING_AT = K_RING_AT + Ring<K_SLOTS>::BYTES;
    static constexpr int Q_RING_AT = V_RING_AT + Ring<1>::BYTES;
    static constexpr int DO_RING_AT = Q_RING_AT + Ring<Q_SLOTS>::BYTES;
    static constexpr int DS_RING_AT = DO_RING_AT + Ring<DO_SLOTS>::BYTES;
    static constexpr int TILES_AT = DS_RING_AT + Ring<DS_SLOTS>::BYTES;
    static constexpr int SHARED_BYTES = TILES_AT + K_SLOTS * sizeof(KeyTile);
    static_assert(SHARED_BYTES <= MAX_SHARED_BYTES);

    static DEVICE uint32_t at(uint32_t offset) { return shared_base() + offset; }
    static DEVICE uint32_t k(uint32_t slot, int group) { return at((slot * GROUPS + group) * K_BYTES); }
    static DEVICE uint32_t v(int group) { return at(V_AT + group * K_BYTES); }
    static DEVICE uint32_t q(uint32_t slot) { return at(Q_AT + slot * Q_BYTES); }
    static DEVICE uint32_t d_out(uint32_t slot) { return at(DO_AT + slot * Q_BYTES); }
    static DEVICE uint32_t d_scores(uint32_t slot, int group) { return at(DS_AT + (slot * GROUPS + group) * DS_BYTES); }
    static DEVICE uint32_t piece() { return at(PIECE_AT); }
    // The statistics travel with Q, and the tile's description with K.
    static DEVICE uint32_t statistics(uint32_t q_slot) { return at(STATISTICS_AT + q_slot * STATISTICS_BYTES); }
    static DEVICE KeyTile& tile(uint32_t k_slot) { return shared_at<KeyTile>(at(TILES_AT + k_slot * sizeof(KeyTile))); }

    static DEVICE Ring<K_SLOTS> k_ring() { return {at(K_RING_AT)}; }
    static DEVICE Ring<1> v_ring() { return {at(V_RING_AT)}; }
    static DEVICE Ring<Q_SLOTS> q_ring() { return {at(Q_RING_AT)}; }
    static DEVICE Ring<DO_SLOTS> do_ring() { return {at(DO_RING_AT)}; }
    static DEVICE Ring<DS_SLOTS> ds_ring() { return {at(DS_RING_AT)}; }
};

template <class S>
struct BackwardArguments {
    CUtensorMap q, k, v, d_out;
    Tensor d_k, d_v;
    KeySchedule<S::KEYS, S::QUERIES> schedule;
    Scratch<S::QUERIES> scratch;
    float exponent_scale, logit_scale;  // take a score to an exponent of 2, and of e
};

// Takes tiles from the list, and loads what they need in the order of use.
template <class S>
DEVICE void produce_backward(const BackwardArguments<S>& a) {
    auto k_ring = S::k_ring();
    auto v_ring = S::v_ring();
    auto q_ring = S::q_ring();
    auto do_ring = S::do_ring();
    for (int index = blockIdx.x;; index = gridDim.x + atomicAdd(a.scratch.tiles_taken, 1)) {
        const KeyTile tile = a.schedule[index];
        const auto keys = [&](int group) { return Place{tile.kv_head, tile.key + group * GROUP_ROWS}; };
        const uint32_t k_slot = k_ring.reserve();
        S::tile(k_slot) = tile;
        if (tile.is_end()) return k_ring.expect(k_slot, 0);
        k_ring.expect(k_slot, S::GROUPS * S::K_BYTES);
        for (int group = 0; group < S::GROUPS; ++group) {
            load<GROUP_ROWS, S::WIDTH>(S::k(k_slot, group), a.k, keys(group), k_ring.full(k_slot));
            // V is replaced at the last moment, too late for a trip to DRAM.
            prefetch_to_l2<S::WIDTH>(a.v, keys(group));
        }
        a.schedule.for_each_block(tile, [&](const QueryBlock& block) {
            const Place queries = {block.head, block.row};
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

// Calls visit(tile, the slot of its K) for each tile that the producer takes.
template <class S, class Visit>
DEVICE void for_each_tile(Visit visit) {
    auto ring = S::k_ring();
    while (true) {
        const uint32_t slot = ring.acquire();
        const KeyTile tile = S::tile(slot).uniform();
        if (tile.is_end()) return;
        visit(tile, slot);
        ring.release_by_thread(slot);
        __syncwarp();  // or the compiler takes the loop for divergent, and runs out of registers
    }
}

// One of the two values that `pack` joined.
template <class T>
DEVICE float unpack(uint32_t pair, bool high) {
    if constexpr (std::is_same_v<T, half>) return __half2float(__ushort_as_half(high ? pair >> 16 : pair));
    else return __uint_as_float(high ? pair & 0xffff0000 : pair << 16);
}

// One warpgroup's 64 keys of each tile. Its scores are transposed, with a row for each key, so that P^T and
// dS^T come out in registers just as the products for dV and dK take them.
template <class T, class S>
struct KeyConsumer {
    static constexpr int SCORES = S::QUERIES / 2;
    using Queries = Operand<S::QUERIES>;

    const BackwardArguments<S>& a;
    const int warp, group = warp / GROUP_WARPS;
    Ring<1> v_ring = S::v_ring();
    Ring<S::Q_SLOTS> q_ring = S::q_ring();
    Ring<S::DO_SLOTS> do_ring = S::do_ring();
    Ring<S::DS_SLOTS> ds_ring = S::ds_ring();
    uint32_t q_slot = 0;
    float d_k[S::WIDTH / 2] = {}, d_v[S::WIDTH / 2] = {};

    DEVICE KeyConsumer(const BackwardArguments<S>& a, int warp) : a(a), warp(warp) {}

    DEVICE void run() {
        pin(d_k), pin(d_v);
        for_each_tile<S>([&](const KeyTile& tile, uint32_t k_slot) {
            const Place keys = {tile.kv_head, tile.key + warp * WARP_ROWS};
            const Span unmasked = a.schedule.unmasked(keys.row);
            a.schedule.for_each_block(tile, [&](const QueryBlock& block) {
                const bool masked = block.row < unmasked.first || block.row + S::QUERIES > unmasked.end;
                add_block(block, k_slot, keys.row, masked);
            });
            await_products<0>();
            pin(d_k), pin(d_v);
            q_ring.release_by_thread(q_slot);
            // The gradients leave through the warp's rows of the next slot of dS, which a copy of the ring awaits.
            const WarpRows<1> rows(S::d_scores(Ring(ds_ring).reserve(), group), warp);
            store(a.d_v, keys, rows, d_v, 1 / PROB_BOOST);
            store(a.d_k, keys, rows, d_k, a.logit_scale);
        });
    }

    // Beside dK and dV there are registers for one set of scores and one left operand. So dP takes the
    // place of S, and dS that of P. The product for dK is left running, under the next block's start.
    DEVICE void add_block(const QueryBlock& block, uint32_t k_slot, int key, bool masked) {
        float scores[SCORES], by_query[SCORES / 2];
        uint32_t pairs[SCORES / 2];  // P and then dS, in 16 bits

        const uint32_t previous = q_slot;
        q_slot = q_ring.acquire();
        const auto& statistics = shared_at<Statistics<S::QUERIES>>(S::statistics(q_slot));
        start_scores(scores, S::k(k_slot, group), S::q(q_slot));
        read_by_query(by_query, statistics.log_sums);
        if (block.is_first) v_ring.acquire();
        const uint32_t do_slot = do_ring.acquire();
        await_products<0>();
        pin(scores);
        if (!block.is_first) q_ring.release_by_thread(previous);

        // P, while the other warpgroups multiply.
        if (masked) mask(scores, key, block.row);
        const auto prob = [&](int i) { return fast_exp2(fmaf(scores[i], a.exponent_scale, -by_query[query_of(i)])); };
#pragma unroll
        for (int i = 0; i < SCORES; i += 2) pairs[i / 2] = pack<T>(prob(i), prob(i + 1));
        pin(pairs);

        // dS, while the product for dV runs.
        start_scores(scores, S::v(group), S::d_out(do_slot));
        read_by_query(by_query, statistics.deltas);
        start_gradient(d_v, pairs, S::d_out(do_slot), !block.is_first);
        await_products<1>();
        pin(scores);
#pragma unroll
        for (int i = 0; i < SCORES; ++i)
            scores[i] = fmaf(scores[i], 1 / PROB_BOOST, -by_query[query_of(i)]) * unpack<T>(pairs[i / 2], i % 2);
        pin(scores);
        if (block.is_last) v_ring.release(0);
        const uint32_t ds_slot = ds_ring.reserve();
        await_products<0>();
        pin(pairs);
        do_ring.release(do_slot);

        // dS goes both to the query consumer and into dK.
#pragma unroll
        for (int i = 0; i < SCORES; i += 2) pairs[i / 2] = pack<T>(scores[i], scores[i + 1]);
        pin(pairs);
        WarpRows<S::QUERIES / PANEL>(S::d_scores(ds_slot, group), warp).write([&](int i) { return pairs[i / 2]; });
        begin_products();
        start_gradient(d_k, pairs, S::q(q_slot), !block.is_first);
        ds_ring.publish(ds_slot);
    }

    // Starts S^T = K Q^T, or dP^T = V dO^T.
    static DEVICE void start_scores(float (&result)[SCORES], uint32_t by_key, uint32_t by_query) {
        begin_products();
#pragma unroll
        for (int step = 0; step < S::WIDTH / STEP; ++step)
            wgmma<T, B_COLUMNS>(result, Operand<GROUP_ROWS>(by_key).columns(step), Queries(by_query).columns(step),
                                step > 0);
        commit_products();
    }

    // Starts dV += P^T dO, or dK += dS^T Q.
    static DEVICE void start_gradient(float (&sum)[S::WIDTH / 2], const uint32_t* pairs, uint32_t by_query, bool add) {
#pragma unroll
        for (int step = 0; step < S::QUERIES / STEP; ++step)
            wgmma<T, B_ROWS>(sum, pairs + 4 * step, Queries(by_query).rows(step), add || step > 0);
        commit_products();
    }

    // Which of the thread's queries score i belongs to.
    static DEVICE constexpr int query_of(int i) { return i / 4 * 2 + i % 2; }

    // A statistic of each of the thread's queries.
    static DEVICE void read_by_query(float (&to)[SCORES / 2], const float* statistic) {
#pragma unroll
        for (int i = 0; i < SCORES / 2; i += 4) {
            const float4 four = reinterpret_cast<const float4*>(statistic)[i + lane() % 4];
            to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
        }
    }

    DEVICE void mask(float (&scores)[SCORES], int key, int query) const {
        const int seq_len = a.schedule.seq_len;
        apply_mask(scores, a.schedule.seen_by, seq_len, key, query);
        // Keys past the end are zeros, whose score may be so far above the real ones that P overflows.
        if (key + WARP_ROWS > seq_len) {
#pragma unroll
            for (int i = 0; i < SCORES; ++i)
                if (key + row_in_warp(half_of(i)) >= seq_len) scores[i] = -INFINITY;
        }
    }

    static DEVICE void store(const Tensor& tensor, Place to, const WarpRows<1>& rows, const float* sum, float scale) {
        const auto pair = [&](int i) { return pack<T>(sum[i] * scale, sum[i + 1] * scale); };
        if (tensor.data) rows.template store_without_tma<S::WIDTH>(tensor, to, pair);
    }
};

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
        for_each_tile<S>([&](const KeyTile& tile, uint32_t k_slot) {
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
        });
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
        const uint32_t staging = S::piece() + warp * sizeof(Piece::Rows);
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
    constexpr int KEY_WARPS = S::GROUPS * GROUP_WARPS;
    const int warp = warp_index();
    if (warp == 0 && elected()) {
        prefetch_map(a.k), prefetch_map(a.v), prefetch_map(a.q), prefetch_map(a.d_out);
        S::k_ring().create((KEY_WARPS + GROUP_WARPS) * WARP);
        S::v_ring().create(KEY_WARPS);
        S::q_ring().create(KEY_WARPS * WARP);
        S::do_ring().create(KEY_WARPS);
        S::ds_ring().create(GROUP_WARPS, KEY_WARPS);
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
        KeyConsumer<T, S>(a, warp - 2 * GROUP_WARPS).run();
    }
}

}  // namespace hopper
