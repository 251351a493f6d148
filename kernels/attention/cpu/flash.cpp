// cpu/flash: cpu/blocked's products under an online softmax.
//
// A row's maximum and total are updated block by block, so only `block_rows` x `block_cols` scores
// exist at a time. Expect about cpu/blocked's speed, with scratch that does not grow with N.
#include "blocks.h"

using namespace attention;

static_assert(BLOCK_ROWS >= 1 && BLOCK_COLS >= 1, "block_rows and block_cols must be at least 1");

// The scores, each row's peak and total, and the packed keys.
static Scratch scratch(const Problem& p) {
    return {0, size_t(BLOCK_ROWS) * (BLOCK_COLS + 2) + size_t(BLOCK_COLS) * p.head_dim};
}

static void attend(const Problem& p, const Head& head, Range queries, float* scores) {
    float *peak = scores + size_t(BLOCK_ROWS) * BLOCK_COLS, *total = peak + BLOCK_ROWS, *packed = total + BLOCK_ROWS;
    std::fill_n(peak, queries.count, LOWEST_SCORE);
    std::fill_n(total, queries.count, 0.0f);
    std::fill_n(head.out(queries.first), size_t(queries.count) * p.head_dim, 0.0f);

    for (int key = 0; key < p.seq_len; key += BLOCK_COLS) {
        const Range keys = block_at(p, key, BLOCK_COLS);
        score_block(p, head, queries, keys, packed, scores, BLOCK_COLS);
        for (int row = 0; row < queries.count; ++row) {
            float* probs = scores + size_t(row) * BLOCK_COLS;
            const float new_peak = std::max(peak[row], *std::max_element(probs, probs + keys.count));
            float added = 0;
            for (int col = 0; col < keys.count; ++col) added += probs[col] = expf(probs[col] - new_peak);
            // When the maximum rises, all that the row has summed so far must shrink.
            const float shrink = expf(peak[row] - new_peak);
            scale_row(head.out(queries.first + row), shrink, p.head_dim);
            total[row] = total[row] * shrink + added;
            peak[row] = new_peak;
        }
        add_output_block(p, head, queries, keys, scores, BLOCK_COLS);
    }
    for (int row = 0; row < queries.count; ++row) scale_row(head.out(queries.first + row), 1 / total[row], p.head_dim);
}

int sb_plan(sb_call* call) { return scratch(Problem(call)).plan(call); }

int sb_run(const sb_call* call) {
    const Problem p(call);
#pragma omp parallel for collapse(2) num_threads(call->threads)
    for (int index = 0; index < p.heads; ++index)
        for (int query = 0; query < p.seq_len; query += BLOCK_ROWS)
            attend(p, Head(p, index), block_at(p, query, BLOCK_ROWS), scratch(p).of_this_thread(call));
    return SB_OK;
}
