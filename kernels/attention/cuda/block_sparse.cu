// cuda/block_sparse: cuda/fused, visiting only the keys that some query of the block sees.
//
// A causal mask halves the work, and nearly halves the time if the work is spread evenly: the keys are
// split finely, and the longest blocks start first. With a local mask the time should grow with
// N x window, not N^2.
#include "fused.cuh"

using namespace attention;

int sb_plan(sb_call* call) {
    if (strcmp(sb_text(call, "mask"), "none") == 0)
        return sb_unsupported(call, "mask is none, so there are no blocks to skip: use causal or local, or cuda/fused");
    return fused::plan(call, Problem(call).mask);
}

int sb_run(const sb_call* call) { return fused::run(call, Problem(call).mask); }
