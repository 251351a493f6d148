// An extension that knows nothing of slurmbench: 2-D tensors, and scratch that the caller provides.
#include <torch/extension.h>

void attend(torch::Tensor q, torch::Tensor k, torch::Tensor v, torch::Tensor scores, torch::Tensor out, double scale) {
    torch::mm_out(scores, q, k.t());
    torch::mm_out(out, scores.mul_(scale).softmax(-1), v);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("attend", &attend); }
