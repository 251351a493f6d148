// A small PyTorch extension, as people write them: two library products around a softmax of its own.
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

#include <cmath>

void scaled_softmax(float* scores, long rows, int columns, float scale, cudaStream_t stream);

torch::Tensor forward(torch::Tensor q, torch::Tensor k, torch::Tensor v) {
    TORCH_CHECK(q.is_cuda() && q.scalar_type() == torch::kFloat32, "needs float32 tensors on a GPU");
    torch::Tensor scores = torch::matmul(q, k.transpose(-2, -1));
    int columns = scores.size(-1);
    scaled_softmax(scores.data_ptr<float>(), scores.numel() / columns, columns, 1 / std::sqrt(float(q.size(-1))),
                   c10::cuda::getCurrentCUDAStream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return torch::matmul(scores, v);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("forward", &forward); }
