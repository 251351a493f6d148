// The backward kernel's key consumers, which hold dK and dV in registers.
//
// Their scores are transposed, with a row for each key, so that P^T and dS^T come out in registers just as the
// products for dV and dK take them.
#pragma once

#include "backward_shape.cuh"

namespace hopper {

// One of the two values that `pack` joined.
template <class T>
DEVICE float unpack(uint32_t pair, bool high) {
    if constexpr (std::is_same_v<T, half>) return __half2float(__ushort_as_half(high ? pair >> 16 : pair));
    else return __uint_as_float(high ? pair & 0xffff0000 : pair << 16);
}

// A warp's 16 keys of each tile, and the steps that all kinds of key consumer share.
template <class T, class S>
struct KeyWarp {
    static constexpr int SCORES = S::QUERIES / 2;
    using Queries = Operand<S::QUERIES>;
    using Scores = float[SCORES];
    using ByQuery = float[SCORES / 2];
    using Pairs = uint32_t[SCORES / 2];  // P or dS, in 16 bits
    using Gradient = float[S::WIDTH / 2];

    const BackwardArguments<S>& a;
    const int warp;  // among those that share out the tile's keys
    Ring<1> v_ring = S::v_ring();
    Ring<S::Q_SLOTS> q_ring = S::q_ring();
    Ring<S::DO_SLOTS> do_ring = S::do_ring();
    Ring<S::DS_SLOTS> ds_ring = S::ds_ring();

    DEVICE KeyWarp(const BackwardArguments<S>& a, int warp) : a(a), warp(warp) {}

    // Calls visit(block, the warp's first key, whether the mask hides any of their scores).
    template <class Visit>
    DEVICE void for_each_block(const KeyTile& tile, Visit visit) const {
        const int key = tile.keys.row + warp * WARP_ROWS;
        const Span unmasked = a.schedule.unmasked(key);
        a.schedule.for_each_block(tile, [&](const QueryBlock& block) {
            visit(block, key, block.row < unmasked.first || block.row + S::QUERIES > unmasked.end);
        });
    }

    static DEVICE const Statistics<S::QUERIES>& statistics(uint32_t q_slot) {
        return shared_at<Statistics<S::QUERIES>>(S::statistics(q_slot));
    }

    // The warp's rows of a slot of dS.
    DEVICE WarpRows<S::QUERIES / PANEL> rows(uint32_t slot) const {
        return {S::d_scores(slot, warp / GROUP_WARPS), warp};
    }

    // Starts S^T = K Q^T, or dP^T = V dO^T.
    static DEVICE void start_scores(Scores& result, uint32_t by_key, uint32_t by_query) {
        begin_products();
#pragma unroll
        for (int step = 0; step < S::WIDTH / STEP; ++step)
            wgmma<T, B_COLUMNS>(result, Operand<GROUP_ROWS>(by_key).columns(step), Queries(by_query).columns(step),
                                step > 0);
        commit_products();
    }

    // Starts dV += P^T dO, or dK += dS^T Q.
    static DEVICE void start_gradient(Gradient& sum, const uint32_t* pairs, uint32_t by_query, bool add) {
        // ptxas refuses an instruction that names more registers than a thread starts with, which is 128 here.
        constexpr int COLUMNS = S::WIDTH == 256 ? 128 : S::WIDTH;
#pragma unroll
        for (int column = 0; column < S::WIDTH; column += COLUMNS) {
            const Queries right(by_query + column / PANEL * Queries::PANEL_BYTES);
#pragma unroll
            for (int step = 0; step < S::QUERIES / STEP; ++step)
                wgmma<T, B_ROWS>(reinterpret_cast<float(&)[COLUMNS / 2]>(sum[column / 2]), pairs + 4 * step,
                                 right.rows(step), add || step > 0);
        }
        commit_products();
    }

    // Which of the thread's queries score i belongs to.
    static DEVICE constexpr int query_of(int i) { return i / 4 * 2 + i % 2; }

    // A statistic of each of the thread's queries.
    static DEVICE void read_by_query(ByQuery& to, const float* statistic) {
#pragma unroll
        for (int i = 0; i < SCORES / 2; i += 4) {
            const float4 four = reinterpret_cast<const float4*>(statistic)[i + lane() % 4];
            to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
        }
    }

    DEVICE void mask(Scores& scores, int key, int query) const {
        const auto& schedule = a.schedule;
        apply_mask(scores, schedule.seen_by, schedule.tiling.queries.rows, key - schedule.first_query, query);
        // Keys past the end are zeros, whose score may be so far above the real ones that P overflows.
        if (const int end = schedule.tiling.keys.rows; key + WARP_ROWS > end) {
#pragma unroll
            for (int i = 0; i < SCORES; ++i)
                if (key + row_in_warp(half_of(i)) >= end) scores[i] = -INFINITY;
        }
    }

    // P, from S.
    DEVICE void compute_probs(Pairs& probs, const Scores& scores, const ByQuery& log_sums) const {
        const auto prob = [&](int i) { return fast_exp2(fmaf(scores[i], a.exponent_scale, -log_sums[query_of(i)])); };
#pragma unroll
        for (int i = 0; i < SCORES; i += 2) probs[i / 2] = pack<T>(prob(i), prob(i + 1));
        pin(probs);
    }

    // dS, in the place of dP.
    static DEVICE void compute_d_scores(Scores& scores, const Pairs& probs, const ByQuery& deltas) {
#pragma unroll
        for (int i = 0; i < SCORES; ++i)
            scores[i] = fmaf(scores[i], 1 / PROB_BOOST, -deltas[query_of(i)]) * unpack<T>(probs[i / 2], i % 2);
        pin(scores);
    }

    // dS goes both to the query consumer and into dK.
    DEVICE void start_key_gradient(Gradient& d_k, Pairs& pairs, const Scores& d_scores, uint32_t ds_slot,
                                   uint32_t q_slot, bool add) const {
#pragma unroll
        for (int i = 0; i < SCORES; i += 2) pairs[i / 2] = pack<T>(d_scores[i], d_scores[i + 1]);
        pin(pairs);
        rows(ds_slot).write([&](int i) { return pairs[i / 2]; });
        begin_products();
        start_gradient(d_k, pairs, S::q(q_slot), add);
        ds_ring.publish(ds_slot);
    }

    // The gradient leaves through the warp's rows of a panel in shared memory.
    DEVICE void store(const Tensor (&tensors)[2], const KeyTile& tile, const Gradient& sum, float scale,
                      uint32_t panel) const {
        const Tensor& tensor = tensors[tile.heads < a.schedule.group_heads];
        const Place to = {tile.keys.batch, tile.head_in_gradient, tile.keys.row + warp * WARP_ROWS};
        const auto pair = [&](int i) { return pack<T>(sum[i] * scale, sum[i + 1] * scale); };
        if (tensor.data) WarpRows<1>(panel, warp).store_without_tma<S::WIDTH>(tensor, to, pair);
    }
};

// For narrow heads: one warpgroup holds both dK and dV of its own 64 keys.
template <class T, class S>
DEVICE void compute_key_gradients(const BackwardArguments<S>& a, int warp) {
    using W = KeyWarp<T, S>;
    W w(a, warp);
    const int group = warp / GROUP_WARPS;
    uint32_t q_slot = 0;
    typename W::Gradient d_k = {}, d_v = {};
    pin(d_k), pin(d_v);

    // Beside dK and dV there are registers for one set of scores and one left operand. So dP takes the
    // place of S, and dS that of P. The product for dK is left running, under the next block's start.
    const auto add_block = [&](const QueryBlock& block, uint32_t k_slot, int key, bool masked) {
        typename W::Scores scores;
        typename W::ByQuery by_query;
        typename W::Pairs pairs;

        const uint32_t previous = q_slot;
        q_slot = w.q_ring.acquire();
        W::start_scores(scores, S::k(k_slot, group), S::q(q_slot));
        W::read_by_query(by_query, W::statistics(q_slot).log_sums);
        if (block.is_first) w.v_ring.acquire();
        const uint32_t do_slot = w.do_ring.acquire();
        await_products<0>();
        pin(scores);
        if (!block.is_first) w.q_ring.release_by_thread(previous);

        // P, while the other warpgroups multiply.
        if (masked) w.mask(scores, key, block.row);
        w.compute_probs(pairs, scores, by_query);

        // dS, while the product for dV runs.
        W::start_scores(scores, S::v(group), S::d_out(do_slot));
        W::read_by_query(by_query, W::statistics(q_slot).deltas);
        W::start_gradient(d_v, pairs, S::d_out(do_slot), !block.is_first);
        await_products<1>();
        pin(scores);
        W::compute_d_scores(scores, pairs, by_query);
        if (block.is_last) w.v_ring.release(0);
        const uint32_t ds_slot = w.ds_ring.reserve();
        await_products<0>();
        pin(pairs);
        w.do_ring.release(do_slot);

        w.start_key_gradient(d_k, pairs, scores, ds_slot, q_slot, !block.is_first);
    };
    const auto walk = [&](const KeyTile& tile, uint32_t k_slot) {
        w.for_each_block(tile, [&](const QueryBlock& block, int key, bool masked) {
            add_block(block, k_slot, key, masked);
        });
        await_products<0>();
        pin(d_k), pin(d_v);
        w.q_ring.release_by_thread(q_slot);
    };
    for_each_tile<S>(walk, [&](const KeyTile& tile) {
        // The next slot of dS is borrowed, which a copy of the ring awaits.
        const uint32_t panel = S::d_scores(Ring(w.ds_ring).reserve(), group);
        w.store(a.d_v, tile, d_v, 1 / PROB_BOOST, panel);
        w.store(a.d_k, tile, d_k, a.logit_scale, panel);
    });
}

// For wide heads: one warpgroup holds dV. It leaves P in the slot where the other will put dS.
template <class T, class S>
DEVICE void compute_value_gradient(const BackwardArguments<S>& a, int warp) {
    using W = KeyWarp<T, S>;
    W w(a, warp);
    auto prob_ring = S::prob_ring();
    typename W::Gradient d_v = {};
    pin(d_v);

    const auto walk = [&](const KeyTile& tile, uint32_t k_slot) {
        w.for_each_block(tile, [&](const QueryBlock& block, int key, bool masked) {
            typename W::Scores scores;
            typename W::ByQuery log_sums;
            typename W::Pairs probs;

            const uint32_t q_slot = w.q_ring.acquire();
            W::start_scores(scores, S::k(k_slot, 0) + opaque_zero(q_slot), S::q(q_slot));
            W::read_by_query(log_sums, W::statistics(q_slot).log_sums);
            const uint32_t do_slot = w.do_ring.acquire();
            await_products<0>();
            pin(scores);
            w.q_ring.release_by_thread(q_slot);

            if (masked) w.mask(scores, key, block.row);
            w.compute_probs(probs, scores, log_sums);
            begin_products();
            W::start_gradient(d_v, probs, S::d_out(do_slot), !block.is_first);

            w.ds_ring.reserve();
            const uint32_t slot = prob_ring.reserve();
            w.rows(slot).write([&](int i) { return probs[i / 2]; });
            prob_ring.publish_by_thread(slot);
            await_products<0>();
            pin(d_v), pin(probs);
            w.do_ring.release(do_slot);
        });
    };
    for_each_tile<S>(walk, [&](const KeyTile& tile) { w.store(a.d_v, tile, d_v, 1 / PROB_BOOST, S::staging()); });
}

// For wide heads: the other warpgroup holds dK.
template <class T, class S>
DEVICE void compute_key_gradient(const BackwardArguments<S>& a, int warp) {
    using W = KeyWarp<T, S>;
    W w(a, warp);
    auto prob_ring = S::prob_ring();
    typename W::Gradient d_k = {};
    pin(d_k);

    const auto walk = [&](const KeyTile& tile, uint32_t) {
        w.v_ring.acquire();
        a.schedule.for_each_block(tile, [&](const QueryBlock& block) {
            typename W::Scores scores;
            typename W::ByQuery deltas;
            typename W::Pairs pairs;

            const uint32_t do_slot = w.do_ring.acquire();
            W::start_scores(scores, S::v(0) + opaque_zero(do_slot), S::d_out(do_slot));
            const uint32_t q_slot = w.q_ring.acquire();
            W::read_by_query(deltas, W::statistics(q_slot).deltas);
            await_products<0>();
            pin(scores);
            w.do_ring.release(do_slot);
            if (block.is_last) w.v_ring.release(0);

            const uint32_t slot = prob_ring.acquire();
            w.rows(slot).read(pairs);
            __syncwarp();
            W::compute_d_scores(scores, pairs, deltas);
            w.start_key_gradient(d_k, pairs, scores, slot, q_slot, !block.is_first);
            prob_ring.release_by_thread(slot);
            await_products<0>();
            pin(d_k), pin(pairs);
            w.q_ring.release_by_thread(q_slot);
        });
    };
    for_each_tile<S>(walk, [&](const KeyTile& tile) {
        w.store(a.d_k, tile, d_k, a.logit_scale, S::staging() + S::DS_BYTES);
    });
}

}  // namespace hopper
