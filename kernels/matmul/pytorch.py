"""PyTorch's product: cuBLAS on a GPU, its BLAS on the CPU."""

from torch import Tensor


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b
