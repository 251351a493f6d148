// cuda/flash: a 1D grid over tiles of queries; each block loops over K and V.
//
// Q is read once and the output written once, with no scratch at all. Each multiply still reads
// shared memory twice, so expect about the tiled rungs' speed: the gain is memory. Wide heads fill
// shared memory, which first lowers the occupancy and then stops it. flash.cuh has the block's work.
#include "flash.cuh"

using namespace attention;

int sb_plan(sb_call* call) { return flash::plan(call); }

int sb_run(const sb_call* call) {
    const Problem p(call);
    const auto stream = static_cast<cudaStream_t>(call->stream);
    const Tiling tiling = query_tiling(p, BLOCK_ROWS);
    return with_dtype(call, [&](auto element) {
        flash::launch(flash::flash_attention<decltype(element)>, tiling.blocks(), stream, p, tiling, 0);
    });
}
