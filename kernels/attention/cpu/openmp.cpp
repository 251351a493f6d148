// cpu/openmp: cpu/naive with each loop's queries shared among threads.
//
// It should gain up to the number of cores, and lose on problems that take less time than waking them.
#include "ladder.h"

using namespace attention;

int sb_plan(sb_call* call) {
    const size_t n = Problem(call).seq_len;
    return Scratch{n * n, 0}.plan(call);
}

int sb_run(const sb_call* call) {
    const Problem p(call);
    const auto scores = [&](int query) { return static_cast<float*>(call->workspace) + size_t(query) * p.seq_len; };
#pragma omp parallel num_threads(call->threads)
    for (int index = 0; index < p.heads; ++index) {
        const Head head(p, index);
        // A static schedule gives a thread the same queries in every loop, so none has to wait for another.
#pragma omp for schedule(static) nowait
        for (int query = 0; query < p.seq_len; ++query) score_row(p, head, query, scores(query));
#pragma omp for schedule(static) nowait
        for (int query = 0; query < p.seq_len; ++query) softmax_row(scores(query), p.seq_len);
#pragma omp for schedule(static) nowait
        for (int query = 0; query < p.seq_len; ++query) output_row(p, head, query, scores(query));
    }
    return SB_OK;
}
