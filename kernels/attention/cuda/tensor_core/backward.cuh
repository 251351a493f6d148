// The backward pass of flash attention. It needs Shortcut::softmax and nothing more, so every GPU runs a V100's code.
//
// A block keeps a tile of K and V in shared memory, and their gradients in registers, and loops over the queries:
//
//     P  = exp(Q K^T x scale - log-sum-exp)      dV += P^T dO
//     dS = P * (dO V^T - delta)                  dK += dS^T Q x scale        dQ += dS K x scale
//
// where delta is the sum of dO * O along a row. The warps form two teams: one takes the first line, and the other the
// second up to dK. A warp thus has registers for twice as many keys as if it took both, and uses each fragment that it
// loads twice as often. All warps share dQ, which blocks add up with atomics, so its last bits can differ between calls.
#pragma once

#include "softmax.cuh"

namespace attention::tensor_core {

struct Gradients {
    const void *out, *d_out;  // the forward pass's output, and its gradient
    void *dq, *dk, *dv;       // null where not wanted
};

inline Gradients gradients_of(const sb_call* call) {
    const sb_tensor* wanted = call->input_gradients;
    return {call->outputs[0].data, call->output_gradients[0].data, wanted[0].data, wanted[1].data, wanted[2].data};
}

// In the workspace. Each head's rows are padded to whole tiles.
struct BackwardScratch {
    int padded_len;
    float *log_sums, *deltas;  // [head][row], adjusted for PROB_SCALE
    float* dq_sums;            // [head][fragment row][fragment column][element][lane], so that atomics coalesce
};

// P is stored times this. A long row's probabilities would otherwise be subnormal in float16, and lose digits.
constexpr int LOG2_PROB_SCALE = 12;
constexpr float PROB_SCALE = 1 << LOG2_PROB_SCALE;

// A block has WARPS_ warps and KEYS_ keys, and takes ROWS_ queries a step.
template <int HEAD_, int WARPS_, int KEYS_, int ROWS_>
struct BackwardTiles {
    static constexpr int HEAD = HEAD_, WARPS = WARPS_, KEYS = KEYS_, ROWS = ROWS_, THREADS = WARPS * WARP;
    static constexpr int PAIRS = WARPS / 2, WARP_KEYS = KEYS / PAIRS;  // a warp of each team has the same keys
    // A warp's part of dQ is one fragment wide and DQ_ROWS tall.
    static constexpr int DQ_ROWS = ROWS * (HEAD / FRAGMENT) / WARPS;
    static constexpr int SHARED_BYTES = (2 * (KEYS + ROWS) * padded(HEAD) + ROWS * padded(KEYS)) * sizeof(half);
    static_assert(SHARED_BYTES >= WARPS * STRIP_BYTES, "dK and dV leave through the same memory");
    static_assert(ROWS * HEAD % (PLAIN_THREADS * CHUNK) == 0, "prepare_backward has no partial blocks");
};

// Works out delta, and zeroes dQ's sums. One thread a chunk of a padded row.
template <class T, int HEAD>
__global__ void prepare_backward(const Problem problem, const Gradients gradients, const float* log_sums,
                                 const BackwardScratch scratch) {
    constexpr int ROW_CHUNKS = HEAD / CHUNK;
    const size_t thread = size_t(blockIdx.x) * PLAIN_THREADS + threadIdx.x;
    const unsigned padded_row = thread / ROW_CHUNKS, head = padded_row / scratch.padded_len;
    const int row = padded_row % scratch.padded_len, column = thread % ROW_CHUNKS * CHUNK;
    const size_t source_row = size_t(head) * problem.seq_len + row;

    float delta = 0;
    if (row < problem.seq_len && column < problem.head_dim) {
        const size_t first = source_row * problem.head_dim + column;
        const uint4 out = *reinterpret_cast<const uint4*>(static_cast<const T*>(gradients.out) + first);
        const uint4 d_out = *reinterpret_cast<const uint4*>(static_cast<const T*>(gradients.d_out) + first);
#pragma unroll
        for (int i = 0; i < CHUNK; ++i)
            delta += float(reinterpret_cast<const T*>(&out)[i]) * float(reinterpret_cast<const T*>(&d_out)[i]);
    }
#pragma unroll
    for (int mask = 1; mask < ROW_CHUNKS; mask *= 2) delta += __shfl_xor_sync(ALL_LANES, delta, mask);
    if (column == 0) {
        // An infinite log-sum-exp gives a padding row probabilities of zero.
        scratch.log_sums[padded_row] = row < problem.seq_len ? log_sums[source_row] - LOG2_PROB_SCALE : INFINITY;
        scratch.deltas[padded_row] = delta / PROB_SCALE;
    }
    float4* sums = reinterpret_cast<float4*>(scratch.dq_sums + size_t(blockIdx.x) * PLAIN_THREADS * CHUNK);
    sums[threadIdx.x] = sums[PLAIN_THREADS + threadIdx.x] = float4{};
}

// Where this lane's first element of one fragment of dQ is summed. Its others follow WARP apart.
template <int HEAD>
__device__ __forceinline__ float* dq_fragment(const BackwardScratch& scratch, size_t padded_row, int column) {
    return scratch.dq_sums + padded_row * HEAD + column * FRAGMENT + threadIdx.x % WARP;
}

// Turns Q K^T into P x PROB_SCALE.
template <int DOWN, int ACROSS>
__device__ __forceinline__ void to_probs(Accumulator (&scores)[DOWN][ACROSS], float scale, const float (&log_sums)[DOWN][2]) {
#pragma unroll
    for (int n = 0; n < DOWN * ACROSS; ++n) {
        float* x = scores[n / ACROSS][n % ACROSS].x;
#pragma unroll
        for (int e = 0; e < ELEMENTS; ++e) x[e] = fast_exp2(x[e] * (scale * LOG2_E) - log_sums[n / ACROSS][row_slot(e)]);
    }
}

// Turns dO V^T into dS, given a shared tile of P x PROB_SCALE.
template <int STRIDE, class T, int DOWN, int ACROSS>
__device__ __forceinline__ void to_score_gradients(Accumulator (&d_probs)[DOWN][ACROSS], const float (&deltas)[DOWN][2],
                                                   Place place, T* p_tile) {
#pragma unroll
    for (int n = 0; n < DOWN * ACROSS; ++n) {
        const int i = n / ACROSS, j = n % ACROSS;
        float* x = d_probs[i][j].x;
#pragma unroll
        for (int e = 0; e < ELEMENTS; e += 2) {
            const auto probs = pair_at(p_tile + (i * STRIDE + j) * FRAGMENT, STRIDE, place, e);
            x[e] = float(probs.x) * (x[e] / PROB_SCALE - deltas[i][row_slot(e)]);
            x[e + 1] = float(probs.y) * (x[e + 1] / PROB_SCALE - deltas[i][row_slot(e)]);
        }
    }
}

// Rounds a warp's accumulators into a shared tile, and loads that tile's transpose as left operands.
template <int STRIDE, class T, int DOWN, int ACROSS>
__device__ __forceinline__ void transpose_in_shared(Left<T, wmma::col_major> (&left)[DOWN][ACROSS],
                                                    const Accumulator (&from)[DOWN][ACROSS], Place place, T* tile) {
#pragma unroll
    for (int n = 0; n < DOWN * ACROSS; ++n)
        store_rounded(tile + (n / ACROSS * STRIDE + n % ACROSS) * FRAGMENT, STRIDE, place, from[n / ACROSS][n % ACROSS]);
    __syncwarp();
    unroll<DOWN>([&](auto i) { load_left<STRIDE, i.value * FRAGMENT>(left[i.value], tile); });
}

// A named barrier between the two warps that have the same keys. Barrier 0 is that of __syncthreads.
__device__ __forceinline__ void pair_barrier(int pair) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + pair), "n"(2 * WARP) : "memory");
}

// Grid: heads x key tiles.
template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS)
    attention_backward(const Problem problem, const Gradients gradients, const Layout layout, const BackwardScratch scratch) {
    constexpr int HEAD = Tiles::HEAD, KEYS = Tiles::KEYS, ROWS = Tiles::ROWS, WARP_KEYS = Tiles::WARP_KEYS;
    constexpr int STRIDE = padded(HEAD), P_STRIDE = padded(KEYS), DOWN = ROWS / FRAGMENT, ACROSS = WARP_KEYS / FRAGMENT;
    extern __shared__ __align__(128) unsigned char shared[];
    const int warp = warp_index(), seq_len = problem.seq_len, head_dim = problem.head_dim;
    const int team = warp / Tiles::PAIRS, pair = warp % Tiles::PAIRS;
    const bool sums_dv = team == 0;  // or else dK
    T* k_tile = reinterpret_cast<T*>(shared);
    T* q_tile = k_tile + 2 * KEYS * STRIDE;
    T* p_tile = q_tile + 2 * ROWS * STRIDE;  // holds P, and then dS in its place
    T* key_tile = k_tile + team * KEYS * STRIDE;              // K, or V
    T* row_tile = q_tile + team * ROWS * STRIDE;              // Q, or dO
    T* other_row_tile = q_tile + (1 - team) * ROWS * STRIDE;  // dO, or Q
    T* warp_p = p_tile + pair * WARP_KEYS;

    const BlockTile block(problem.heads, ceil_div(seq_len, KEYS));
    const int block_key = block.tile * KEYS, warp_key = block_key + pair * WARP_KEYS;
    // All blocks start from the last queries, so that those of one head read them at about the same time.
    const int first_row = max(0, block_key - problem.mask.ahead) / ROWS * ROWS, last_row = scratch.padded_len - ROWS;

    // Each team loads the two operands of its first product.
    Prefetch<T, KEYS, HEAD, Tiles::THREADS / 2> keys;
    Prefetch<T, ROWS, HEAD, Tiles::THREADS / 2> rows;
    const auto row_of = [&](const void* tensor, int row) {
        return static_cast<const T*>(tensor) + block.head * problem.head_size() + size_t(row) * head_dim;
    };
    auto next_rows = rows.at(row_of(sums_dv ? problem.q : gradients.d_out, last_row), head_dim, seq_len - last_row, head_dim);
    keys.fetch(row_of(sums_dv ? problem.k : problem.v, block_key), head_dim, seq_len - block_key, head_dim);
    rows.fetch(next_rows);
    const Place place = layout.places[threadIdx.x % WARP];
    keys.commit(key_tile), rows.commit(row_tile);

    const size_t last_padded_row = size_t(block.head) * scratch.padded_len + last_row;
    const int dq_row = warp / (HEAD / FRAGMENT) * Tiles::DQ_ROWS, dq_column = warp % (HEAD / FRAGMENT) * FRAGMENT;
    float* dq_sums = dq_fragment<HEAD>(scratch, last_padded_row + dq_row, dq_column);
    const float* terms = (sums_dv ? scratch.log_sums : scratch.deltas) + last_padded_row;
    Accumulator sums[ACROSS][HEAD / FRAGMENT];  // dV, or dK
    clear(sums);
    for (int row = last_row; row >= first_row; row -= ROWS, terms -= ROWS, dq_sums -= ROWS * HEAD) {
        float row_terms[DOWN][2];  // the log-sum-exp, or delta
#pragma unroll
        for (int r = 0; r < DOWN * 2; ++r) row_terms[r / 2][r % 2] = terms[place.row[r % 2] + r / 2 * FRAGMENT];
        if (row > first_row) next_rows.down(-ROWS);
        rows.fetch(next_rows);
        __syncthreads();  // Q and dO have arrived, and P's tile is free

        Accumulator scores[DOWN][ACROSS];  // Q K^T, or dO V^T
        multiply_tiles<wmma::col_major, HEAD, STRIDE, STRIDE>(scores, row_tile, key_tile + pair * WARP_KEYS * STRIDE);
        Left<T, wmma::col_major> transposed[DOWN][ACROSS];  // P^T, or dS^T
        if (sums_dv) {
            if (warp_key + WARP_KEYS > problem.mask.end_key(row, seq_len)) apply_mask(scores, problem, place, row, warp_key);
            to_probs(scores, problem.scale, row_terms);
            transpose_in_shared<P_STRIDE>(transposed, scores, place, warp_p);
            pair_barrier(pair);  // P is there to be read and overwritten
        } else {
            pair_barrier(pair);
            to_score_gradients<P_STRIDE>(scores, row_terms, place, warp_p);
            transpose_in_shared<P_STRIDE>(transposed, scores, place, warp_p);
        }
        unroll<DOWN>([&](auto i) {
            multiply_add<wmma::row_major, STRIDE, i.value * FRAGMENT>(sums, transposed[i.value], other_row_tile);
        });
        __syncthreads();  // dS is complete, and the tiles of Q and dO are free

        Accumulator dq[Tiles::DQ_ROWS / FRAGMENT][1];
        multiply_tiles<wmma::row_major, KEYS, P_STRIDE, STRIDE>(dq, p_tile + dq_row * P_STRIDE, k_tile + dq_column);
        rows.commit(row_tile);
#pragma unroll
        for (int n = 0; n < Tiles::DQ_ROWS / FRAGMENT * ELEMENTS; ++n)
            atomicAdd(dq_sums + n / ELEMENTS * FRAGMENT * HEAD + n % ELEMENTS * WARP, dq[n / ELEMENTS][0].x[n % ELEMENTS]);
    }
    __syncthreads();

    T* result = static_cast<T*>(sums_dv ? gradients.dv : gradients.dk);
    if (!result) return;
    result += block.head * problem.head_size();
    drain(sums, shared, [&](int key, int column, const float(&chunk)[CHUNK]) {
        if (warp_key + key < seq_len && column < head_dim)
            store_chunk(result + size_t(warp_key + key) * head_dim + column, chunk, sums_dv ? 1 / PROB_SCALE : problem.scale);
    });
}

// Scales and rounds dQ's sums, and puts them in row-major order. One warp a row of fragments.
template <class T, int HEAD>
__global__ void finish_dq(const Problem problem, const Gradients gradients, const BackwardScratch scratch) {
    __shared__ __align__(128) unsigned char shared[PLAIN_THREADS / WARP * STRIP_BYTES];
    const unsigned padded_row = (blockIdx.x * (PLAIN_THREADS / WARP) + threadIdx.x / WARP) * FRAGMENT;
    const int head = padded_row / scratch.padded_len, warp_row = padded_row % scratch.padded_len;
    if (head >= problem.heads || !gradients.dq) return;

    Accumulator dq[1][HEAD / FRAGMENT];
#pragma unroll
    for (int n = 0; n < HEAD / FRAGMENT * ELEMENTS; ++n)
        dq[0][n / ELEMENTS].x[n % ELEMENTS] = dq_fragment<HEAD>(scratch, padded_row, 0)[n * WARP];
    T* result = static_cast<T*>(gradients.dq) + head * problem.head_size();
    drain(dq, shared, [&](int row, int column, const float(&chunk)[CHUNK]) {
        if (warp_row + row < problem.seq_len && column < problem.head_dim)
            store_chunk(result + size_t(warp_row + row) * problem.head_dim + column, chunk, problem.scale);
    });
}

}  // namespace attention::tensor_core
