// cuda/tiled: cuda/naive through `tile` x `tile` tiles of shared memory.
//
// A block reads each operand from global memory once and uses it `tile` times, so it should gain
// with the tile until shared memory is the limit.
#include "product.cuh"

static_assert(TILE >= 1, "tile must be at least 1");
constexpr int MAX_TILE = 32;                       // a block holds 1,024 threads
constexpr int SIDE = TILE <= MAX_TILE ? TILE : 1;  // too large a tile still builds, so that it can decline

template <class T>
__global__ void __launch_bounds__(SIDE * SIDE) tiled_product(Shape shape, const T* a, const T* b, T* c) {
    __shared__ float a_tile[SIDE][SIDE], b_tile[SIDE][SIDE];
    const int64_t row = shape.row(SIDE), col = shape.col(SIDE);
    const int x = threadIdx.x, y = threadIdx.y;

    float sum = 0;
    for (int64_t first = 0; first < shape.k; first += SIDE) {
        a_tile[y][x] = row < shape.m && first + x < shape.k ? float(a[row * shape.k + first + x]) : 0.0f;
        b_tile[y][x] = first + y < shape.k && col < shape.n ? float(b[(first + y) * shape.n + col]) : 0.0f;
        __syncthreads();
        for (int i = 0; i < SIDE; ++i) sum += a_tile[y][i] * b_tile[i][x];
        __syncthreads();
    }
    if (row < shape.m && col < shape.n) c[row * shape.n + col] = T(sum);
}

int sb_plan(sb_call* call) {
    if (TILE > MAX_TILE)
        return sb_unsupported(call, "tile %d needs %lld threads in a block, and the limit is %d", TILE,
                              1LL * TILE * TILE, MAX_TILE * MAX_TILE);
    return require_grid(call, SIDE);
}

int sb_run(const sb_call* call) { return launch(call, SIDE, tiled_product, tiled_product, tiled_product); }
