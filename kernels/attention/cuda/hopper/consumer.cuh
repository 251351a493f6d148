// The fused kernel's consumers: the two products and the online softmax between them.
//
// The softmax is what holds the tensor cores up, so it is kept short. A row's offset is the maximum of its
// first block, and later blocks are exponentiated without a search. If a probability comes out too large, the
// offsets are raised and the block is done again. Schedule::key orders the blocks so that this is rare, and a
// warp whose logits keep jumping searches first.
#pragma once

#include <float.h>

#include "fused_shape.cuh"
#include "softmax.cuh"

namespace hopper {

// Whether a warp's logits jump so often that searching each block costs less than doing some again.
// Two jumps start the searches, and a few blocks without one end them. Each part counts afresh, so that
// its result does not depend on which thread block drew it.
struct Jumps {
    static constexpr int WEIGHT = 3;  // of a jump, against a search that finds none
    int level = 0;

    DEVICE bool frequent() const { return level > WEIGHT; }
    DEVICE void count(bool jumped) { level = jumped ? min(level + WEIGHT, 3 * WEIGHT) : level - 1; }
};

// One warpgroup's 64 rows of each tile.
template <class T, class S>
struct Consumer {
    static constexpr int SCORES = S::KEYS / 2, VALUES = S::WIDTH / 2, HELD_STEPS = S::HELD / STEP;

    const FusedArguments& a;
    const Band& band = a.schedule.band;
    const int warp, group = warp / GROUP_WARPS;
    const Turns turns{group, a.schedule.groups};
    const WarpRows<S::STAGED / PANEL> rows{S::staging(group), warp};
    Ring<S::SLOTS> ring = S::ring();
    Ring<1> q_ring = S::q_ring(group);

    uint32_t q[S::HELD ? S::HELD / 4 : 1], probs[SCORES / 2];
    float scores[SCORES] = {}, out[VALUES + S::ONES / 2] = {};
    float early[S::OVERLAPPED + 1];  // probabilities, until the product with V is done with `probs`
    Softmax softmax;

    DEVICE Consumer(const FusedArguments& a, int warp) : a(a), warp(warp) {}

    DEVICE void run() {
        pin(scores), pin(out);
        Part part = acquire_part();
        while (true) {
            sit_out(part.before);
            if (part.head < 0) break;
            if (part.blocks) {
                part = run_parts(part);
            } else {
                release_queries();
                part = acquire_part();
            }
        }
        turns.close();
        await_store_reads();
    }

    // Works through parts until it has to sit out a step. Returns the next part.
    DEVICE Part run_parts(Part part) {
        const uint32_t keys = ring.acquire();
        turns.take();
        start_scores(keys);
        turns.pass();
        skip_slot();
        finish<0>(scores, keys);
        softmax = start_first_block(part);
        Part next;
        while (true) {
            if (part.blocks == 1) release_queries();
            finish_probs(softmax.sum);
            run_later_blocks(part);
            if (part.after) break;
            next = acquire_part();
            if (next.before) break;

            // The next part's first product goes with this part's last, so the pipeline does not drain.
            const uint32_t values = run_step(part.blocks > 1);
            const Softmax fresh = start_first_block(next);
            const float2 inverse = close_softmax(part);
            finish<0>(out, values);
            store_output(part, inverse);
            part = next, softmax = fresh;
        }
        // The last product with V takes the first of the steps that the warpgroup sits out.
        skip_slot();
        const uint32_t values = ring.acquire();
        turns.take();
        start_output(values, part.blocks > 1);
        turns.pass();
        const float2 inverse = close_softmax(part);
        finish<0>(out, values);
        if (part.after) {
            sit_out(part.after - 1);
            next = acquire_part();
        } else {
            --next.before;
        }
        store_output(part, inverse);
        return next;
    }

    DEVICE void run_later_blocks(const Part& part) {
        // Blocks that start between these keys hide nothing from the warp's rows.
        const int clear_from = band.first_key(part.row + WARP_ROWS - 1), clear_to = band.end_key(part.row) - S::KEYS;
        const int last = part.second_key - (part.blocks - 2) * S::KEYS;
        Jumps jumps;
        for (int key = part.second_key; key >= last; key -= S::KEYS) {
            const uint32_t values = run_step(key != part.second_key);
            if (__builtin_expect(key < clear_from | key > clear_to | jumps.frequent() | (!S::OVERLAPPED && key == last), false)) {
                if (!S::OVERLAPPED && key == last) release_queries();
                mask(part, key);
                if (jumps.frequent()) jumps.count(raise_offsets());
            }
            start_probs(softmax);
            // ptxas moves a wait up as far as the nearest branch, so this one keeps it after the early probabilities.
            if (S::OVERLAPPED && key == last) release_queries();
            finish<0>(out, values);
            float sum[2];
            finish_probs(sum);
            const bool over = S::ONES ? over_limit<T>(probs) : fmaxf(sum[0], sum[1]) > LIMIT<T>;
            if (__builtin_expect(__any_sync(ALL_LANES, over), false)) {
                jumps.count(raise_offsets());
                start_probs(softmax);
                finish_probs(sum);
            }
            softmax.sum[0] += sum[0], softmax.sum[1] += sum[1];
            pin(out);
        }
    }

    // Starts both products in the warpgroup's turn, and waits for the scores. Returns the slot of V.
    DEVICE uint32_t run_step(bool add) {
        const uint32_t keys = ring.acquire();
        turns.take();
        start_scores(keys);
        const uint32_t values = ring.acquire();
        start_output(values, add);
        turns.pass();
        finish<1>(scores, keys);
        return values;
    }

    DEVICE void skip_slot() { ring.release(ring.acquire()); }

    DEVICE void sit_out(int steps) {
#pragma unroll 1
        for (; steps > 0; --steps) {
            turns.take(), turns.pass();
            skip_slot(), skip_slot();
        }
    }

    // The next part, with the warp's own first row.
    DEVICE Part acquire_part() {
        q_ring.acquire();
        Part part = S::part(group);
        part.row += warp % GROUP_WARPS * WARP_ROWS;
        if constexpr (S::HELD > 0) WarpRows<S::HELD / PANEL>(S::q(group), warp).read(q);
        return part;
    }

    DEVICE void release_queries() {
        await_store_reads();
        q_ring.release_by_thread(0);
    }

    // scores = Q K^T
    DEVICE void start_scores(uint32_t slot) {
        const Operand<GROUP_ROWS> queries(S::q(group) + (S::WIDTH > 128 ? opaque_zero(slot) : 0));
        const Operand<S::KEYS> keys(S::slot(slot));
        begin_products();
#pragma unroll
        for (int step = 0; step < S::WIDTH / STEP; ++step) {
            if (step < HELD_STEPS)
                wgmma<T, B_COLUMNS>(scores, q + 4 * step, keys.columns(step), step > 0);
            else
                wgmma<T, B_COLUMNS>(scores, queries.columns(step), keys.columns(step), step > 0);
        }
        commit_products();
    }

    // out = P V, or out += P V
    DEVICE void start_output(uint32_t slot, bool add) {
        const Operand<S::KEYS> values(S::slot(slot));
        begin_products();
#pragma unroll
        for (int step = 0; step < S::KEYS / STEP; ++step)
            wgmma<T, B_ROWS>(out, probs + 4 * step, S::ONES ? values.rows_beside(step, S::ones()) : values.rows(step),
                             add || step > 0);
        commit_products();
    }

    template <int PENDING, int COUNT>
    DEVICE void finish(float (&result)[COUNT], uint32_t slot) {
        await_products<PENDING>();
        pin(result);
        ring.release(slot);
    }

    DEVICE void mask(const Part& part, int key) {
        apply_mask(scores, band.mask, band.seq_len, band.position(part.row), key);
    }

    DEVICE Softmax start_first_block(const Part& part) {
        mask(part, part.first_key);
        Softmax fresh;
        fresh.raise(scores, a.scale, a.headroom);
        start_probs(fresh);
        return fresh;
    }

    DEVICE void start_probs(const Softmax& by) {
#pragma unroll
        for (int i = 0; i < S::OVERLAPPED; ++i) early[i] = by.prob(scores[i], i, a.scale);
    }

    DEVICE void finish_probs(float (&sum)[2]) {
        pack_probs<T>(probs, sum, [&](int i) { return i < S::OVERLAPPED ? early[i] : softmax.prob(scores[i], i, a.scale); });
        pin(probs);
    }

    // If the block's logits come near the limit, raises the offsets to their maxima, and rescales what is summed so far.
    DEVICE bool raise_offsets() {
        Softmax raised = softmax;
        raised.raise(scores, a.scale, a.headroom);
        const float drop[] = {softmax.offset[0] - raised.offset[0], softmax.offset[1] - raised.offset[1]};
        // The limit also holds for a thread's sum, of up to 2^5 probabilities in a row.
        if (!__any_sync(ALL_LANES, fminf(drop[0], drop[1]) + a.headroom < 5 - LOG_LIMIT<T>)) return false;
        const float fade[] = {fast_exp2(drop[0]), fast_exp2(drop[1])};
        softmax = raised;
        softmax.sum[0] *= fade[0], softmax.sum[1] *= fade[1];
        await_products<0>();
        pin(out);
        scale_rows(out, fade);
        pin(out);
        return true;
    }

    // Writes the logarithms of the rows' sums, if they are wanted, and returns the inverses.
    DEVICE float2 close_softmax(const Part& part) {
        float sum[2];
        if constexpr (S::ONES) {
            await_products<0>();
            pin(out);
            sum[0] = out[VALUES], sum[1] = out[VALUES + 2];
        } else {
            sum[0] = row_sum(softmax.sum[0]), sum[1] = row_sum(softmax.sum[1]);
        }
        if (a.log_sums.data) {
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                const int row = part.row + row_in_warp(h);
                const float log_sum = softmax.offset[h] + __log2f(sum[h]);
                if (first_column() == 0 && row < band.queries()) a.log_sums[{part.batch, part.head, row}] = log_sum;
            }
        }
        // A split may hold no key that the row sees.
        return {fast_inverse(fmaxf(sum[0], FLT_MIN)), fast_inverse(fmaxf(sum[1], FLT_MIN))};
    }

    DEVICE void store_output(const Part& part, float2 inverse) {
        rows.template store<S::PADDED>(a.out, {part.batch, part.head, part.row}, [&](int i) {
            const float factor = half_of(i) ? inverse.y : inverse.x;
            return i < VALUES ? pack<T>(out[i] * factor, out[i + 1] * factor) : 0;
        });
    }
};

}  // namespace hopper
