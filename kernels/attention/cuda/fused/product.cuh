// A block's matrix product with register tiling. It serves for both Q x K^T and P x V.
//
// Each thread keeps up to 8 x 8 results in registers, so a value read from shared memory feeds eight
// multiplies. The operands pass through shared memory in slabs 16 deep, in two stages. Both levels are
// prefetched: the next slab from global memory, and the next step's fragments from shared memory.
#pragma once

#include "matrix.cuh"

namespace attention::fused {

constexpr int THREADS = 128, THREAD_ROWS = 8;
constexpr int DEPTH = 16;  // of a slab

// A block takes ROWS queries. It goes through the keys KEYS at a time, and through V's columns COLS at a time.
template <int ROWS_, int KEYS_, int COLS_>
struct Shape {
    static constexpr int ROWS = ROWS_, KEYS = KEYS_, COLS = COLS_;
    static constexpr bool WIDE = COLS > 128;                                  // head_dim may be over COLS
    static constexpr int BLOCKS_PER_SM = COLS > 64 ? 2 : 3;                   // as many as the registers allow
    static constexpr int DOWN = ROWS / THREAD_ROWS, ACROSS = THREADS / DOWN;  // threads, each way
    using Scores = float[THREAD_ROWS][KEYS / ACROSS];                         // a thread's share
    using Output = float[THREAD_ROWS][COLS / ACROSS];

    // A thread's place. A warp is 4 lanes down (bits 1 and 4 of the lane) and 8 across (bits 0, 2 and 3), so
    // that neighbouring lanes read the same 16 bytes of either operand, and shared memory broadcasts them.
    __device__ static int down() {
        return threadIdx.x / WARP / (ACROSS / 8) * 4 + (threadIdx.x >> 3 & 2) + (threadIdx.x >> 1 & 1);
    }
    __device__ static int across() {
        return threadIdx.x / WARP % (ACROSS / 8) * 8 + (threadIdx.x >> 1 & 6) + (threadIdx.x & 1);
    }

    // A thread's i-th row and j-th column. They come in runs of four, one 16-byte read each.
    __device__ static int row(int i) { return down() * 4 + row_offset(i); }
    __device__ static int col(int j) { return across() * 4 + col_offset(j); }
    __device__ static int row_offset(int i) { return i / 4 * DOWN * 4 + i % 4; }
    __device__ static int col_offset(int j) { return j / 4 * ACROSS * 4 + j % 4; }
};

template <int WIDTH>
using Slab = float[DEPTH][WIDTH + 8];  // padded against bank conflicts

template <class S>
struct alignas(16) Stage {
    Slab<S::ROWS> left;
    Slab<S::KEYS> right;
};

// Four neighbours in shared memory, for one 16-byte access.
__device__ inline float4& four(float& first) { return reinterpret_cast<float4&>(first); }

__device__ inline void spread(float4 vector, float* to) {
    to[0] = vector.x, to[1] = vector.y, to[2] = vector.z, to[3] = vector.w;
}

// An operand in global memory: the first WIDTH rows of Q or K, which are transposed on the way, or columns of V.
template <int WIDTH, bool TRANSPOSE>
struct GlobalOperand {
    static constexpr int PER_ROW = (TRANSPOSE ? DEPTH : WIDTH) / 4, ROWS_AT_ONCE = THREADS / PER_ROW;
    static constexpr int LOADS = WIDTH * DEPTH / 4 / THREADS;
    Matrix rest;  // from this thread's next element on
    float4 fetched[LOADS];

    __device__ static int row() { return threadIdx.x / PER_ROW; }
    __device__ static int col() { return threadIdx.x % PER_ROW * 4; }

    __device__ explicit GlobalOperand(Matrix matrix) : rest(matrix.from(row(), col())) { fetch(); }

    __device__ void fetch() {
        rest.prefetch(fetched, ROWS_AT_ONCE);
        rest = TRANSPOSE ? rest.from(0, DEPTH) : rest.from(DEPTH, 0);
    }

    template <class Slab>
    __device__ void store(Slab& slab, int) {
        rest.unpack(fetched);
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const int at = row() + i * ROWS_AT_ONCE;
            if constexpr (TRANSPOSE) {
                // A sum may take its steps in any order. This one, the same for Q and K, has no bank conflicts.
                const auto [x, y, z, w] = fetched[i];
                const int step = col() / 4;
                slab[step][at] = x, slab[step + 4][at] = y, slab[step + 8][at] = z, slab[step + 12][at] = w;
            } else {
                four(slab[at][col()]) = fetched[i];
            }
        }
    }
};

// The probabilities stay in the registers of the threads that computed them, and are shared a slab at a time.
template <class S>
struct RegisterOperand {
    const typename S::Scores& p;

    __device__ void fetch() {}

    __device__ void store(Slab<S::ROWS>& slab, int depth) const {
#pragma unroll
        for (int run = 0; run < S::KEYS / S::ACROSS; run += 4) {
            if (S::col(run) / DEPTH != depth / DEPTH) continue;
            const int step = S::col(run) % DEPTH - run;
#pragma unroll
            for (int j = run; j < run + 4; ++j)
                for (int i = 0; i < THREAD_ROWS; i += 4)
                    four(slab[step + j][S::row(i)]) = {p[i][j], p[i + 1][j], p[i + 2][j], p[i + 3][j]};
        }
    }
};

// sums += left x right, `end` deep. Both operands have fetched their first slab.
template <class S, int N, class Left, class Right>
__device__ __forceinline__ void add_product(float (&sums)[THREAD_ROWS][N], Left& left, Right& right, int end,
                                            Stage<S> (&stages)[2]) {
    float a[2][THREAD_ROWS], b[2][N];  // the fragments of this step and the next
    const auto stage = [&](int depth) -> Stage<S>& { return stages[depth / DEPTH % 2]; };
    const auto store_and_fetch = [&](int depth) {
        right.store(stage(depth).right, depth), left.store(stage(depth).left, depth);
        left.fetch(), right.fetch();
    };
    const auto read_fragments = [&](Stage<S>& from, int step) {
        for (int i = 0; i < THREAD_ROWS; i += 4) spread(four(from.left[step][S::row(i)]), &a[step % 2][i]);
        for (int j = 0; j < N; j += 4) spread(four(from.right[step][S::col(j)]), &b[step % 2][j]);
    };

    store_and_fetch(0);
    __syncthreads();
    read_fragments(stage(0), 0);
#pragma unroll 1
    for (int depth = 0; depth < end; depth += DEPTH) {
#pragma unroll
        for (int step = 0; step < DEPTH; ++step) {
            // The stages swap before the last step, whose multiplies then hide the first read of the new slabs.
            if (step == DEPTH - 2) store_and_fetch(depth + DEPTH);
            if (step == DEPTH - 1) __syncthreads();
            read_fragments(stage(step == DEPTH - 1 ? depth + DEPTH : depth), (step + 1) % DEPTH);
            // Back and forth, so that each multiply shares an operand with the last: fewer register-bank conflicts.
#pragma unroll
            for (int i = 0; i < THREAD_ROWS; ++i)
#pragma unroll
                for (int n = 0; n < N; ++n) {
                    const int j = i % 2 ? N - 1 - n : n;
                    sums[i][j] += a[step % 2][i] * b[step % 2][j];
                }
        }
    }
    __syncthreads();
}

}  // namespace attention::fused
