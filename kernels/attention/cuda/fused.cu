// cuda/fused: the online softmax of cuda/flash, between two register-tiled products. No N x N matrix.
//
// With 8 x 8 results a thread, the products come near the library's. The scores never go to global
// memory, which should beat torch/eager up to head_dim 128; beyond that the products outweigh the
// saving. Where the queries are too few to fill the GPU, the keys are split as in cuda/flash_2d.
// fused.cuh has the kernel.
#include "fused.cuh"

using namespace attention;

// It goes through every key, whatever the mask hides.
static Mask all_keys(const sb_call* call) {
    const int seq_len = Problem(call).seq_len;
    return {seq_len, seq_len};
}

int sb_plan(sb_call* call) { return fused::plan(call, all_keys(call)); }

int sb_run(const sb_call* call) { return fused::run(call, all_keys(call)); }
