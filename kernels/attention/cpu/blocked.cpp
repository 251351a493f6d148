// cpu/blocked: both products in `tile` x `tile` blocks, around a softmax over the whole N x N matrix.
//
// A block of K or V serves `tile` queries while it is in cache, so the products should beat
// cpu/openmp's. Small tiles spend their time on packing and short loops; large ones leave the cache.
#include "blocks.h"

using namespace attention;

static_assert(TILE >= 1, "tile must be at least 1");

static Scratch scratch(const Problem& p) {
    return {size_t(p.seq_len) * p.seq_len, size_t(std::min(TILE, p.seq_len)) * p.head_dim};
}

int sb_plan(sb_call* call) { return scratch(Problem(call)).plan(call); }

int sb_run(const sb_call* call) {
    const Problem p(call);
    const int n = p.seq_len;
    const auto scores = [&](int query) { return static_cast<float*>(call->workspace) + size_t(query) * n; };
#pragma omp parallel num_threads(call->threads)
    for (int index = 0; index < p.heads; ++index) {
        const Head head(p, index);
        float* packed = scratch(p).of_this_thread(call);
#pragma omp for collapse(2)
        for (int query = 0; query < n; query += TILE)
            for (int key = 0; key < n; key += TILE)
                score_block(p, head, block_at(p, query, TILE), block_at(p, key, TILE), packed, scores(query) + key, n);
#pragma omp for
        for (int query = 0; query < n; ++query) {
            softmax_row(scores(query), n);
            std::fill_n(head.out(query), p.head_dim, 0.0f);
        }
#pragma omp for
        for (int query = 0; query < n; query += TILE)
            for (int key = 0; key < n; key += TILE)
                add_output_block(p, head, block_at(p, query, TILE), block_at(p, key, TILE), scores(query) + key, n);
    }
    return SB_OK;
}
