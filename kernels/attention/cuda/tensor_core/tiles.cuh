// Fragments and their products, and how a tile moves: global to shared memory, shared memory to fragments,
// and accumulators to global memory.
#pragma once

#include <cuda_fp16.h>
#include <mma.h>

#include <algorithm>
#include <type_traits>
#include <utility>

// WMMA has bfloat16 only in builds for sm_80 and later. CUDA defines this macro from 11.5 on.
#if __CUDA_ARCH_LIST__ >= 800
#define HAS_BFLOAT16
#include <cuda_bf16.h>
#endif

#include "strided.cuh"

namespace attention::tensor_core {

namespace wmma = nvcuda::wmma;

constexpr int WARP = 32;
constexpr int PLAIN_THREADS = 256;  // a block of the kernels that use no tensor cores
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr int FRAGMENT = 16;  // a fragment's side
constexpr int CHUNK = 8;      // the elements of one 16-byte access
constexpr float LOG2_E = 1.44269504f;
// The maximum of a row with no key yet. It is finite because -inf minus -inf is NaN.
constexpr float NO_SCORE = -1e30f;

using Accumulator = wmma::fragment<wmma::accumulator, FRAGMENT, FRAGMENT, FRAGMENT, float>;
template <class T, class Order = wmma::row_major>
using Left = wmma::fragment<wmma::matrix_a, FRAGMENT, FRAGMENT, FRAGMENT, T, Order>;
template <class T, class Order>
using Right = wmma::fragment<wmma::matrix_b, FRAGMENT, FRAGMENT, FRAGMENT, T, Order>;

HOST_DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
HOST_DEVICE constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

// The shuffle tells the compiler that the whole warp has one value, and so takes the same branches.
__device__ __forceinline__ int warp_index() { return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); }

// One instruction, where exp2f adds three for subnormal results that a probability does not need.
__device__ __forceinline__ float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Two neighbouring elements in one register.
template <class T>
struct Pair;
template <>
struct Pair<half> {
    using Type = half2;
    static __device__ __forceinline__ Type of(float a, float b) { return __floats2half2_rn(a, b); }
};
#ifdef HAS_BFLOAT16
template <>
struct Pair<nv_bfloat16> {
    using Type = nv_bfloat162;
    static __device__ __forceinline__ Type of(float a, float b) { return __floats2bfloat162_rn(a, b); }
};
#endif

template <class T>
__device__ __forceinline__ void store_chunk(T* to, const float (&values)[CHUNK], float factor = 1) {
    uint4 bits;
    auto* pairs = reinterpret_cast<typename Pair<T>::Type*>(&bits);
#pragma unroll
    for (int i = 0; i < CHUNK; i += 2) pairs[i / 2] = Pair<T>::of(values[i] * factor, values[i + 1] * factor);
    *reinterpret_cast<uint4*>(to) = bits;
}

__device__ __forceinline__ void store_floats(float* to, const float (&values)[CHUNK], float factor = 1) {
#pragma unroll
    for (int i = 0; i < CHUNK; i += 4)
        *reinterpret_cast<float4*>(to + i) = {values[i] * factor, values[i + 1] * factor,
                                              values[i + 2] * factor, values[i + 3] * factor};
}

// Which tile of which head a block takes, in a grid of heads x tiles blocks. Blocks start in order, and under a causal mask
// a head's first tiles take longest. So a set of heads runs all its long tiles before its short ones, which then fill the
// end of the grid. A set is small, so that its inputs are reused from the L2 cache. An incomplete set goes first.
struct BlockTile {
    static constexpr int SET = 8;
    int head, tile;

    __device__ __forceinline__ BlockTile(int heads, int tiles) {
        const unsigned from_end = gridDim.x - 1 - blockIdx.x;
        const int later_heads = from_end / (SET * tiles) * SET, index = from_end % (SET * tiles);
        const int set = min(SET, heads - later_heads);
        head = heads - 1 - later_heads - index % set, tile = tiles - 1 - index / set;
    }
};

// A tile's row stride in shared memory: the spare chunk puts successive rows in different banks.
HOST_DEVICE constexpr int padded(int columns) { return columns + CHUNK; }

// A tile on its way to shared memory. Volta has no asynchronous copy, so the block fetches into
// registers, multiplies something else while the loads are in flight, and then commits them to shared memory.
// All loads in flight are waited for together, so put a barrier between a commit and the next fetch: the compiler
// would otherwise start that fetch first, and the commit would wait for it too.
// Every THREADS successive threads of the block load one tile together.
template <class T, int ROWS, int COLUMNS, int THREADS>
struct Prefetch {
    static constexpr int ROW_CHUNKS = COLUMNS / CHUNK, ROW_STEP = THREADS / ROW_CHUNKS, COUNT = ROWS / ROW_STEP;
    static_assert(THREADS % ROW_CHUNKS == 0 && ROWS % ROW_STEP == 0, "the threads must share the tile evenly");

    uint4 chunks[COUNT];

    // Eight lanes store at a time. If they cover two rows, those must be four apart to avoid a bank conflict.
    static __device__ __forceinline__ int row(int chunk) {
        const unsigned n = threadIdx.x % THREADS / ROW_CHUNKS;
        return (ROW_CHUNKS == 4 ? n / 8 * 8 + n % 2 * 4 + n % 8 / 2 : n) + chunk * ROW_STEP;
    }
    static __device__ __forceinline__ int column() { return threadIdx.x % ROW_CHUNKS * CHUNK; }

    // A thread's position in a matrix: its first chunk of a tile, and the rows and columns that remain from there.
    // A loop moves it along, which takes far fewer instructions than working out each tile's addresses anew.
    struct Cursor {
        const T* first;
        int stride, rows, columns;

        __device__ __forceinline__ void down(int count) { first = rows_after(first, count, stride), rows -= count; }
        __device__ __forceinline__ void right(int count) { first += count, columns -= count; }
    };

    // `rows` and `columns` are what the matrix has from `corner` on; the rest of a tile is zero.
    static __device__ __forceinline__ Cursor at(const T* corner, int stride, int rows, int columns) {
        return {corner + size_t(row(0)) * stride + column(), stride, rows - row(0), columns - column()};
    }

    // Not __ldg: the compiler moves a read-only load past barriers, to just before its use, and the prefetch is lost.
    __device__ __forceinline__ void fetch(const Cursor& from) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            chunks[i] = uint4{};
            if (i * ROW_STEP < from.rows && from.columns > 0)
                chunks[i] = *reinterpret_cast<const uint4*>(rows_after(from.first, i * ROW_STEP, from.stride));
        }
    }

    __device__ __forceinline__ void fetch(const T* corner, int stride, int rows, int columns) {
        fetch(at(corner, stride, rows, columns));
    }

    // For rows that are not evenly spaced. find(i) gives the address of chunk i, and every thread calls it for every i.
    // `rows` is how many the matrix has from this thread's first on, or 0 if the thread is beyond its columns.
    template <class Find>
    __device__ __forceinline__ void gather(Find find, int rows) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            const T* from = find(i);
            chunks[i] = uint4{};
            if (i * ROW_STEP < rows) chunks[i] = *reinterpret_cast<const uint4*>(from);
        }
    }

    __device__ __forceinline__ void commit(T* tile, int stride = padded(COLUMNS)) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) *reinterpret_cast<uint4*>(tile + row(i) * stride + column()) = chunks[i];
    }
};

template <int DOWN, int ACROSS>
__device__ __forceinline__ void clear(Accumulator (&sums)[DOWN][ACROSS]) {
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS; ++i) wmma::fill_fragment(sums[i / ACROSS][i % ACROSS], 0.0f);
}

// Calls body(0) to body(COUNT - 1), with arguments that can be used as compile-time constants.
template <class Body, int... INDEX>
__device__ __forceinline__ void unroll(Body body, std::integer_sequence<int, INDEX...>) {
    (body(std::integral_constant<int, INDEX>()), ...);
}
template <int COUNT, class Body>
__device__ __forceinline__ void unroll(Body body) {
    unroll(body, std::make_integer_sequence<int, COUNT>());
}

// wmma::load_matrix_sync of the operand at (ROW, COLUMN) of a shared tile. The same instruction is written in PTX here, so
// that the position is an immediate offset: otherwise every load spends registers and instructions on its own address.
template <int STRIDE, int ROW, int COLUMN, class Use, class T, class Order>
__device__ __forceinline__ void load_fragment(wmma::fragment<Use, FRAGMENT, FRAGMENT, FRAGMENT, T, Order>& fragment, const T* tile) {
    constexpr int OFFSET = (ROW * STRIDE + COLUMN) * sizeof(T);
    const unsigned address = __cvta_generic_to_shared(tile);
    unsigned* r = reinterpret_cast<unsigned*>(fragment.x);
#define LOAD(OPERAND)                                                                                                  \
    if constexpr (std::is_same_v<T, half>)                                                                             \
        asm volatile("wmma.load." OPERAND ".sync.aligned.m16n16k16.shared.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, [%8+%9], %10;" \
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]), "=r"(r[4]), "=r"(r[5]), "=r"(r[6]), "=r"(r[7])  \
                     : "r"(address), "n"(OFFSET), "n"(STRIDE) : "memory");                                             \
    else                                                                                                               \
        asm volatile("wmma.load." OPERAND ".sync.aligned.m16n16k16.shared.bf16 {%0,%1,%2,%3}, [%4+%5], %6;"            \
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                                                  \
                     : "r"(address), "n"(OFFSET), "n"(STRIDE) : "memory");
    constexpr bool LEFT = std::is_same_v<Use, wmma::matrix_a>, BY_ROWS = std::is_same_v<Order, wmma::row_major>;
    if constexpr (LEFT && BY_ROWS) { LOAD("a.row") }
    if constexpr (LEFT && !BY_ROWS) { LOAD("a.col") }
    if constexpr (!LEFT && BY_ROWS) { LOAD("b.row") }
    if constexpr (!LEFT && !BY_ROWS) { LOAD("b.col") }
#undef LOAD
}

// The left operands at one DEPTH of a shared tile, or of its transpose if they are col_major.
template <int STRIDE, int DEPTH = 0, class T, class Order, int DOWN>
__device__ __forceinline__ void load_left(Left<T, Order> (&left)[DOWN], const T* tile) {
    constexpr bool TRANSPOSED = std::is_same_v<Order, wmma::col_major>;
    unroll<DOWN>([&](auto i) {
        constexpr int ROW = i.value * FRAGMENT;
        load_fragment<STRIDE, TRANSPOSED ? DEPTH : ROW, TRANSPOSED ? ROW : DEPTH>(left[i.value], tile);
    });
}

// sums += left x the right operands at one DEPTH of a shared tile, or of its transpose if Order is col_major.
template <class Order, int STRIDE, int DEPTH = 0, class T, class LeftOrder, int DOWN, int ACROSS>
__device__ __forceinline__ void multiply_add(Accumulator (&sums)[DOWN][ACROSS], const Left<T, LeftOrder> (&left)[DOWN],
                                             const T* tile) {
    constexpr bool TRANSPOSED = std::is_same_v<Order, wmma::col_major>;
    unroll<ACROSS>([&](auto j) {
        constexpr int COLUMN = j.value * FRAGMENT;
        Right<T, Order> right;
        load_fragment<STRIDE, TRANSPOSED ? COLUMN : DEPTH, TRANSPOSED ? DEPTH : COLUMN>(right, tile);
#pragma unroll
        for (int i = 0; i < DOWN; ++i) wmma::mma_sync(sums[i][j.value], left[i], right, sums[i][j.value]);
    });
}

// sums = left x right, for two shared tiles that are DEPTH deep. The right one is transposed if Order is col_major.
template <class Order, int DEPTH, int LEFT_STRIDE, int RIGHT_STRIDE, class T, int DOWN, int ACROSS>
__device__ __forceinline__ void multiply_tiles(Accumulator (&sums)[DOWN][ACROSS], const T* left_tile, const T* right_tile) {
    clear(sums);
    unroll<DEPTH / FRAGMENT>([&](auto k) {
        Left<T> left[DOWN];
        load_left<LEFT_STRIDE, k.value * FRAGMENT>(left, left_tile);
        multiply_add<Order, RIGHT_STRIDE, k.value * FRAGMENT>(sums, left, right_tile);
    });
}

// In a kernel's epilogue, accumulators go through shared memory into row-major order, a strip of 16 x 64 at a time.
constexpr int STRIP = 64;
constexpr int STRIP_LANES = STRIP / CHUNK;
constexpr int STRIP_STRIDE = STRIP + 4;
constexpr int STRIP_BYTES = FRAGMENT * STRIP_STRIDE * sizeof(float);  // for each warp

// Calls visit(row, column, values) for every chunk of a warp's sums, whatever the fragment layout.
// The whole warp calls together, and STRIP_LANES successive lanes hold one row of a strip.
// If SLICES successive warps hold parts of the same sums, these are added up, and the whole block must call.
template <int SLICES = 1, int DOWN, int ACROSS, class Visit>
__device__ __forceinline__ void drain(const Accumulator (&sums)[DOWN][ACROSS], void* shared, Visit visit) {
    constexpr int STRIP_FRAGMENTS = STRIP / FRAGMENT, STRIP_SIZE = FRAGMENT * STRIP_STRIDE, ROW_STEP = WARP / STRIP_LANES;
    static_assert(ACROSS % STRIP_FRAGMENTS == 0, "a warp's sums must be whole strips");
    const int warp = threadIdx.x / WARP, slice = warp % SLICES, lane = threadIdx.x % WARP, column = lane % STRIP_LANES * CHUNK;
    float* strips = static_cast<float*>(shared) + (warp - slice) * STRIP_SIZE;
    const auto sync = [] { SLICES == 1 ? __syncwarp() : __syncthreads(); };
#pragma unroll
    for (int i = 0; i < DOWN; ++i) {
#pragma unroll
        for (int first = 0; first < ACROSS; first += STRIP_FRAGMENTS) {
#pragma unroll
            for (int j = 0; j < STRIP_FRAGMENTS; ++j)
                wmma::store_matrix_sync(strips + slice * STRIP_SIZE + j * FRAGMENT, sums[i][first + j], STRIP_STRIDE,
                                        wmma::mem_row_major);
            sync();
#pragma unroll 1
            for (int top = 0; top < FRAGMENT; top += SLICES * ROW_STEP) {
                const int row = top + slice * ROW_STEP + lane / STRIP_LANES;
                float values[CHUNK];
#pragma unroll
                for (int part = 0; part < SLICES; ++part) {
                    const float4* from = reinterpret_cast<const float4*>(strips + part * STRIP_SIZE + row * STRIP_STRIDE + column);
                    const float4 low = from[0], high = from[1];
                    const float loaded[CHUNK] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
                    for (int e = 0; e < CHUNK; ++e) values[e] = part == 0 ? loaded[e] : values[e] + loaded[e];
                }
                visit(i * FRAGMENT + row, first * FRAGMENT + column, values);
            }
            sync();
        }
    }
}

}  // namespace attention::tensor_core
