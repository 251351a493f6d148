// cuda/tiled_thread: both products through shared-memory tiles; one thread reduces each softmax row.
//
// A block reads each operand from global memory once and uses it `tile` times, so the products
// should gain with the tile until shared memory is the limit. The softmax is still cuda/naive's.
#include "tiled.cuh"

using namespace attention;

int sb_plan(sb_call* call) { return plan_tiled(call); }

int sb_run(const sb_call* call) { return run_tiled(call, launch_softmax_by_thread); }
