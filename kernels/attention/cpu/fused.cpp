// cpu/fused: all three stages for one query before the next, threaded.
//
// Scratch falls from N x N to one row for each thread, which stays in cache. The arithmetic is
// cpu/openmp's, so expect the gain in memory more than in time.
#include "ladder.h"

using namespace attention;

static Scratch scratch(const Problem& p) { return {0, size_t(p.seq_len)}; }

int sb_plan(sb_call* call) { return scratch(Problem(call)).plan(call); }

int sb_run(const sb_call* call) {
    const Problem p(call);
#pragma omp parallel for collapse(2) num_threads(call->threads)
    for (int index = 0; index < p.heads; ++index)
        for (int query = 0; query < p.seq_len; ++query) {
            const Head head(p, index);
            float* scores = scratch(p).of_this_thread(call);
            score_row(p, head, query, scores);
            softmax_row(scores, p.seq_len);
            output_row(p, head, query, scores);
        }
    return SB_OK;
}
