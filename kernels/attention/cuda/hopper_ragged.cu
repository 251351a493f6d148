// cuda/hopper on a ragged batch: the sequences follow one another, and cumulative lengths say where each starts.
//
// These are the kernels of hopper.cu. hopper/sequences.cuh explains how they find a sequence, and hopper/tile_list.cuh
// how they share out work that is uneven.
#define HOPPER_RAGGED
#include "hopper/entry.cuh"

namespace {

constexpr int CUMULATIVE_LENGTHS = 3;  // the input with those of Q; the next has those of K

// The tensors are [rows, heads, head_dim].
hopper::Tensor tensor(const sb_tensor& given, const int64_t* strides) {
    const int64_t* shape = given.shape;
    return {given.data, 1, int(shape[1]), int(shape[0]), int(shape[2]), {0, strides[1], strides[0], strides[2]}};
}

hopper::Lengths lengths(const sb_call* call, int input) {
    const sb_tensor& cumulative = call->inputs[CUMULATIVE_LENGTHS + input];
    return {int(cumulative.shape[0]) - 1, int(call->inputs[input].shape[0]), static_cast<const int*>(cumulative.data)};
}

constexpr hopper::Format FORMAT = {tensor, lengths};

}  // namespace

int sb_plan(sb_call* call) {
    for (const int input : {CUMULATIVE_LENGTHS, CUMULATIVE_LENGTHS + 1})
        if (call->inputs[input].dtype != SB_INT32 || call->input_strides[input][0] != 1)
            return sb_unsupported(call, "needs cumulative lengths that are contiguous and int32");
    return hopper::plan(call, FORMAT);
}

int sb_run(const sb_call* call) { return hopper::run(call, FORMAT, hopper::FORWARD); }
int sb_backward(const sb_call* call) { return hopper::run(call, FORMAT, hopper::BACKWARD); }
