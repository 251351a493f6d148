// The top rung: attention on Hopper's own instructions, wgmma and TMA.
//
// Gains: loads, products and exponentials all run at once, and masked blocks are skipped. Heads up to
// 256 wide are fused, and have a backward pass. Wider ones take two matrix products with the softmax
// folded into them. TMA follows the tensors' strides, so a model's views need no copy.
// Loses: runs on sm_90 alone, and on 16-bit inputs only.
#include "hopper/entry.cuh"

namespace {

// The tensors are [batch, heads, rows, head_dim].
hopper::Tensor tensor(const sb_tensor& given, const int64_t* strides) {
    const int64_t* shape = given.shape;
    return {given.data, int(shape[0]), int(shape[1]), int(shape[2]), int(shape[3]), attention::Strides::of(strides)};
}

hopper::Lengths lengths(const sb_call* call, int input) {
    const int64_t* shape = call->inputs[input].shape;
    return {int(shape[0]), int(shape[2])};
}

constexpr hopper::Format FORMAT = {tensor, lengths};

}  // namespace

int sb_plan(sb_call* call) { return hopper::plan(call, FORMAT); }
int sb_run(const sb_call* call) { return hopper::run(call, FORMAT, hopper::FORWARD); }
int sb_backward(const sb_call* call) { return hopper::run(call, FORMAT, hopper::BACKWARD); }
