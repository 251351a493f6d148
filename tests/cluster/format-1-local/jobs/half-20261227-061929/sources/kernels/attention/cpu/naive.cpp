// cpu/naive: scores, softmax and output as three serial loops over an N x N matrix.
//
// The baseline. Each query reads all of K and all of V again, and the heads take turns with the matrix.
#include "ladder.h"

using namespace attention;

int sb_plan(sb_call* call) {
    const size_t n = Problem(call).seq_len;
    return Scratch{n * n, 0}.plan(call);
}

int sb_run(const sb_call* call) {
    const Problem p(call);
    const auto scores = [&](int query) { return static_cast<float*>(call->workspace) + size_t(query) * p.seq_len; };
    for (int index = 0; index < p.heads; ++index) {
        const Head head(p, index);
        for (int query = 0; query < p.seq_len; ++query) score_row(p, head, query, scores(query));
        for (int query = 0; query < p.seq_len; ++query) softmax_row(scores(query), p.seq_len);
        for (int query = 0; query < p.seq_len; ++query) output_row(p, head, query, scores(query));
    }
    return SB_OK;
}
