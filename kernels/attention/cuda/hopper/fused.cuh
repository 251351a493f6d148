// Attention in one launch, for heads whose output fits in registers.
//
// A producer warpgroup keeps TMA loading K and V. Each consumer warpgroup, in its turn, starts one
// block's scores and the previous block's output, and then does its softmax while the others multiply.
#pragma once

#include "merge.cuh"

namespace hopper {

template <int WIDTH_, int KEYS_, int GROUPS_, int HELD_, int OVERLAPPED_>
struct FusedShape {
    static constexpr int WIDTH = WIDTH_;            // head_dim, rounded up
    static constexpr int KEYS = KEYS_;              // in a block
    static constexpr int GROUPS = GROUPS_;          // consumer warpgroups
    static constexpr int HELD = HELD_;              // columns of Q that stay in registers
    static constexpr int OVERLAPPED = OVERLAPPED_;  // probabilities that a thread computes while its product with V runs

    static constexpr int ROWS = GROUPS * GROUP_ROWS, THREADS = (1 + GROUPS) * GROUP;
    static constexpr int Q_BYTES = GROUP_ROWS * WIDTH * ELEMENT_BYTES, SLOT_BYTES = KEYS * WIDTH * ELEMENT_BYTES;
    // Shared memory holds Q, the output on its way out, as many blocks of K or V as fit, and the barriers.
    // Once they are in registers, the held columns of Q lend their place to the output.
    static constexpr int STAGED = HELD ? HELD : WIDTH, SLOTS_AT = GROUPS * Q_BYTES * (HELD ? 1 : 2);
    static constexpr int SLOTS = (MAX_SHARED_BYTES - SLOTS_AT) / (SLOT_BYTES + Ring<1>::BYTES);
    static constexpr int RING_AT = SLOTS_AT + SLOTS * SLOT_BYTES, Q_RINGS_AT = RING_AT + Ring<SLOTS>::BYTES;
    static constexpr int SHARED_BYTES = Q_RINGS_AT + GROUPS * Ring<1>::BYTES;
    static_assert(HELD < WIDTH && SHARED_BYTES <= MAX_SHARED_BYTES);

    static DEVICE uint32_t q(int group) { return shared_base() + group * Q_BYTES; }
    static DEVICE uint32_t staging(int group) { return q(HELD ? group : GROUPS + group); }
    static DEVICE uint32_t slot(uint32_t i) { return shared_base() + SLOTS_AT + i * SLOT_BYTES; }
    static DEVICE Ring<SLOTS> ring() { return {shared_base() + RING_AT}; }
    static DEVICE Ring<1> q_ring(int group) { return {shared_base() + Q_RINGS_AT + group * Ring<1>::BYTES}; }
};

template <class S>
struct FusedArguments {
    CUtensorMap q, k, v, out;
    Schedule<S::ROWS, S::KEYS> schedule;
    float scale;
    int heads;
    float* log_sums;  // null unless the merge or the backward pass needs them
};

// Fills the ring in the order of use: each block of V follows the next block of K, across tiles too.
template <class S>
DEVICE void produce_keys_and_values(const FusedArguments<S>& a) {
    auto ring = S::ring();
    const auto fill = [&](const CUtensorMap& map, Place from) {
        const uint32_t slot = ring.reserve(S::SLOT_BYTES);
        load<S::KEYS, S::WIDTH>(S::slot(slot), map, from, ring.full(slot));
    };
    Place previous = {-1};
    for (int index = a.schedule.first(); index < a.schedule.tiles; index = a.schedule.next(index)) {
        const Tile tile = a.schedule[index];
#pragma unroll 1
        for (int block = 0; block < tile.blocks; ++block) {
            const Place keys = {tile.head, tile.key + block * S::KEYS};
            fill(a.k, keys);
            if (previous.head >= 0) fill(a.v, previous);
            previous = keys;
        }
    }
    fill(a.v, previous);
}

template <class S>
DEVICE void produce_queries(const FusedArguments<S>& a, int group) {
    auto ring = S::q_ring(group);
    for (int index = a.schedule.first(); index < a.schedule.tiles; index = a.schedule.next(index)) {
        const Tile tile = a.schedule[index];
        const Place queries = {tile.head, tile.row + group * GROUP_ROWS};
        // Q is read in place, so it is replaced at the last moment, too late for a trip to DRAM.
        prefetch_to_l2<S::WIDTH>(a.q, queries);
        load<GROUP_ROWS, S::WIDTH>(S::q(group), a.q, queries, ring.full(ring.reserve(S::Q_BYTES)));
    }
}

// One warpgroup's 64 rows of each tile.
template <class T, class S>
struct Consumer {
    static constexpr int SCORES = S::KEYS / 2, HELD_STEPS = S::HELD / STEP;

    const FusedArguments<S>& a;
    const int warp, group = warp / GROUP_WARPS;
    const Turns<S::GROUPS> turns{group};
    const WarpRows<S::STAGED / PANEL> rows{S::staging(group), warp};
    Ring<S::SLOTS> ring = S::ring();
    Ring<1> q_ring = S::q_ring(group);

    uint32_t q[S::HELD ? S::HELD / 4 : 1], probs[SCORES / 2];
    float scores[SCORES] = {}, out[S::WIDTH / 2] = {};
    Softmax softmax;

    DEVICE Consumer(const FusedArguments<S>& a, int warp) : a(a), warp(warp) {}

    DEVICE void run() {
        int index = a.schedule.first();
        Tile tile = a.schedule[index];
        pin(scores), pin(out);
        acquire_queries();
        const uint32_t first_keys = start_scores();
        turns.pass();
        finish<0>(scores, first_keys);
        while (true) {
            softmax_first_block(tile);
            for (int block = 1; block < tile.blocks; ++block) {
                const uint32_t keys = start_scores(), values = start_output(block > 1);
                turns.pass();
                finish<1>(scores, keys);
                if (block == tile.blocks - 1) release_queries();
                softmax_later_block(tile, block, values);
            }
            index = a.schedule.next(index);
            if (index >= a.schedule.tiles) break;

            // The next tile's first product goes with this tile's last, so the pipeline never drains.
            const Tile next = a.schedule[index];
            acquire_queries();
            const uint32_t keys = start_scores(), values = start_output(tile.blocks > 1);
            turns.pass();
            finish<1>(scores, keys);
            finish<0>(out, values);
            store_output(tile);
            tile = next;
        }
        turns.take();
        const uint32_t values = start_output(tile.blocks > 1);
        turns.leave();
        finish<0>(out, values);
        store_output(tile);
        rows.await_stores();
    }

    DEVICE void acquire_queries() {
        q_ring.acquire();
        if constexpr (S::HELD > 0) rows.read(q);
    }

    DEVICE void release_queries() {
        rows.await_stores();
        q_ring.release(0);
    }

    // Takes the turn and starts scores = Q K^T. Returns the slot of K.
    DEVICE uint32_t start_scores() {
        const uint32_t slot = ring.acquire();
        const Operand<GROUP_ROWS> queries(S::q(group));
        const Operand<S::KEYS> keys(S::slot(slot));
        turns.take();
        begin_products();
#pragma unroll
        for (int step = 0; step < S::WIDTH / STEP; ++step) {
            if (step < HELD_STEPS)
                wgmma<T, B_COLUMNS>(scores, q + 4 * step, keys.columns(step), step > 0);
            else
                wgmma<T, B_COLUMNS>(scores, queries.columns(step), keys.columns(step), step > 0);
        }
        commit_products();
        return slot;
    }

    // Starts out += P V for the block before. Returns the slot of V.
    DEVICE uint32_t start_output(bool add) {
        const uint32_t slot = ring.acquire();
        const Operand<S::KEYS> values(S::slot(slot));
        begin_products();
#pragma unroll
        for (int step = 0; step < S::KEYS / STEP; ++step)
            wgmma<T, B_ROWS>(out, probs + 4 * step, values.rows(step), add || step > 0);
        commit_products();
        return slot;
    }

    template <int PENDING, int COUNT>
    DEVICE void finish(float (&result)[COUNT], uint32_t slot) {
        await_products<PENDING>();
        pin(result);
        ring.release(slot);
    }

    DEVICE void mask(const Tile& tile, int block) {
        const Band& band = a.schedule.band;
        apply_mask(scores, band.mask, band.seq_len, tile.row + warp * WARP_ROWS, tile.key + block * S::KEYS);
    }

    DEVICE void exponentiate(float (&sum)[2]) {
        pack_probs<T>(probs, sum, [&](int i) { return softmax.prob(scores[i], i, a.scale); });
    }

    DEVICE void softmax_first_block(const Tile& tile) {
        mask(tile, 0);
        softmax = {};
        softmax.raise(scores, a.scale);
        exponentiate(softmax.sum);
        pin(probs);
        if (tile.blocks == 1) release_queries();
    }

    // Looks for no maximum: the offsets only have to keep the probabilities in range, and the sums, which
    // are needed anyway, show when they do not. The block is then exponentiated again.
    DEVICE void softmax_later_block(const Tile& tile, int block, uint32_t values) {
        mask(tile, block);
        float early[S::OVERLAPPED + 1] = {}, sum[2];
#pragma unroll
        for (int i = 0; i < S::OVERLAPPED; ++i) early[i] = softmax.prob(scores[i], i, a.scale);
        pin(early);
        finish<0>(out, values);
        pack_probs<T>(probs, sum,
                        [&](int i) { return i < S::OVERLAPPED ? early[i] : softmax.prob(scores[i], i, a.scale); });
        if (__builtin_expect(__any_sync(ALL_LANES, fmaxf(sum[0], sum[1]) > PROB_LIMIT), false)) {
            const Softmax old = softmax;
            softmax.raise(scores, a.scale);
            const float fade[] = {fast_exp2(old.offset[0] - softmax.offset[0]),
                                  fast_exp2(old.offset[1] - softmax.offset[1])};
            softmax.sum[0] *= fade[0], softmax.sum[1] *= fade[1];
            scale_rows(out, fade);
            exponentiate(sum);
        }
        softmax.sum[0] += sum[0], softmax.sum[1] += sum[1];
        pin(probs), pin(out);
    }

    DEVICE void store_output(const Tile& tile) {
        const Place to = {tile.split * a.heads + tile.head, tile.row + warp * WARP_ROWS};
        if (to.row < 0) return;
        const int seq_len = a.schedule.band.seq_len;
        float inverse[2];
#pragma unroll
        for (int h = 0; h < 2; ++h) {
            const float sum = row_sum(softmax.sum[h]);
            inverse[h] = sum == 0 ? 0 : __fdividef(1, sum);  // a split may hold no key that the row sees
            const int row = to.row + row_in_warp(h);
            if (a.log_sums && first_column() == 0 && row < seq_len)
                a.log_sums[to.head * seq_len + row] = softmax.offset[h] + __log2f(sum);
        }
        rows.template store<S::WIDTH>(a.out, to, [&](int i) {
            return pack<T>(out[i] * inverse[half_of(i)], out[i + 1] * inverse[half_of(i)]);
        });
    }
};

template <class T, class S>
__global__ void __launch_bounds__(S::THREADS, 1) fused_attention(const __grid_constant__ FusedArguments<S> a) {
    const int warp = warp_index();
    if (warp == 0 && elected()) {
        prefetch_map(a.q), prefetch_map(a.k), prefetch_map(a.v), prefetch_map(a.out);
        S::ring().create(S::GROUPS * GROUP_WARPS);
        for (int group = 0; group < S::GROUPS; ++group) S::q_ring(group).create(GROUP_WARPS);
    }
    __syncthreads();
    allow_next_launch();
    if (warp < GROUP_WARPS) {
        Registers<S::GROUPS>::as_producer();
        // A warp for each ring, so that waiting for one never holds up another.
        if (warp == 0) {
            if (elected()) produce_keys_and_values(a);
        } else if (warp <= S::GROUPS) {
            if (elected()) produce_queries(a, warp - 1);
        }
    } else {
        Registers<S::GROUPS>::as_consumer();
        Consumer<T, S>(a, warp - GROUP_WARPS).run();
    }
}

// Takes its scratch from `workspace`, and launches unless that only counts.
template <class T, class S>
cudaError_t run_fused(const Job& job, Workspace& workspace, bool planning) {
    const Schedule<S::ROWS, S::KEYS> schedule(job);
    FusedArguments<S> a = {{}, {}, {}, {}, schedule, job.scale, job.q.heads, job.log_sums};
    Tensor out = job.out;
    if (schedule.splits > 1) {
        out.heads *= schedule.splits;
        out.data = workspace.take<T>(size_t(out.heads) * out.rows * out.pitch);
        a.log_sums = workspace.take<float>(size_t(out.heads) * out.rows);
    }
    if (planning) return cudaSuccess;

    if (!describe(a.q, job.q, GROUP_ROWS) || !describe(a.k, job.k, S::KEYS) || !describe(a.v, job.v, S::KEYS) ||
        !describe(a.out, out, WARP_ROWS))
        return cudaErrorInvalidValue;
    const cudaError_t error = launch(fused_attention<T, S>, a, schedule.thread_blocks(job.sm_count), S::THREADS,
                                     S::SHARED_BYTES, job.stream, IN_ORDER);
    if (error != cudaSuccess || schedule.splits == 1) return error;

    const MergeArguments merge = {static_cast<const uint4*>(out.data), a.log_sums,
                                  static_cast<uint4*>(const_cast<void*>(job.out.data)), job.log_sums,
                                  schedule.splits, job.out.heads * out.rows, out.pitch / CHUNK};
    return launch(merge_splits<T>, merge, ceil_div(merge.rows * merge.row_chunks, MERGE_THREADS), MERGE_THREADS, 0,
                  job.stream, EARLY);
}

}  // namespace hopper
