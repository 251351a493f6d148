// cuda/naive: a thread for each element of C, summing in float32.
//
// The baseline. Each multiply reads both its operands from global memory.
#include "product.cuh"

constexpr int SIDE = 16;

template <class T>
__global__ void naive_product(Shape shape, const T* a, const T* b, T* c) {
    const int64_t row = shape.row(SIDE), col = shape.col(SIDE);
    if (row >= shape.m || col >= shape.n) return;
    float sum = 0;
    for (int64_t i = 0; i < shape.k; ++i) sum += float(a[row * shape.k + i]) * float(b[i * shape.n + col]);
    c[row * shape.n + col] = T(sum);
}

int sb_plan(sb_call* call) { return require_grid(call, SIDE); }

int sb_run(const sb_call* call) { return launch(call, SIDE, naive_product, naive_product, naive_product); }
