// The backward pass of flash attention. It needs Shortcut::softmax and nothing more, so every GPU runs a V100's code.
//
// A block keeps a tile of K and V in shared memory, and their gradients in registers, and loops over the queries of all
// the heads that share them:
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
    View d_out, dq, dk, dv;  // the last three have null data where they are not wanted
};

// In the workspace. A step is one tile of rows of one query head, and the last of a head is padded. Rows lie in the order
// of the steps, [group][tile][member][row], so a block moves through them evenly.
struct BackwardScratch {
    Divisor row_tiles;         // of a head
    Divisor splits;            // the blocks that take turns at the steps of one tile of keys
    float *log_sums, *deltas;  // [row], adjusted for PROB_SCALE
    float* dq_sums;            // [fragment row][fragment column][element][lane], so that atomics coalesce
    float* kv_parts;           // [dV, dK][split][group][key][head_dim], if there are several splits

    __device__ __forceinline__ float* kv_part(const StridedProblem& problem, bool of_dv, int split, int group, int key) const {
        const size_t matrix = size_t(of_dv ? split : splits + split) * problem.groups() + group;
        return kv_parts + (matrix * problem.seq_len + key) * problem.head_dim;
    }
};

// The query that a row of the scratch stands for.
template <int ROWS>
struct ScratchRow {
    int head, row;

    __device__ __forceinline__ ScratchRow(const StridedProblem& problem, const BackwardScratch& scratch, size_t padded_row) {
        const Division member = problem.group_size.divide(padded_row / ROWS), tile = scratch.row_tiles.divide(member.quotient);
        head = tile.quotient * problem.group_size + member.remainder, row = tile.remainder * ROWS + padded_row % ROWS;
    }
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
template <class T, int HEAD, int ROWS>
__global__ void prepare_backward(const StridedProblem problem, const Gradients gradients, const float* log_sums,
                                 const BackwardScratch scratch) {
    constexpr int ROW_CHUNKS = HEAD / CHUNK;
    const size_t thread = size_t(blockIdx.x) * PLAIN_THREADS + threadIdx.x;
    const size_t padded_row = thread / ROW_CHUNKS;
    const ScratchRow<ROWS> query(problem, scratch, padded_row);
    const int row = query.row, column = thread % ROW_CHUNKS * CHUNK;
    const size_t source_row = size_t(query.head) * problem.seq_len + row;

    float delta = 0;
    if (row < problem.seq_len && column < problem.head_dim) {
        const Head head = problem.query_head(query.head);
        const uint4 out = *reinterpret_cast<const uint4*>(problem.out.at<T>(head, row) + column);
        const uint4 d_out = *reinterpret_cast<const uint4*>(gradients.d_out.at<T>(head, row) + column);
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

// Grid: groups x splits x key tiles.
template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS)
    attention_backward(const StridedProblem problem, const Gradients gradients, const FragmentLayout layout,
                       const BackwardScratch scratch) {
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

    const BlockTile block(problem.groups() * scratch.splits, ceil_div(seq_len, KEYS));
    const int group = scratch.splits.divide(block.head).quotient, split = scratch.splits.divide(block.head).remainder;
    const int block_key = block.tile * KEYS, warp_key = block_key + pair * WARP_KEYS;
    // All blocks start from the last queries, so that those of one group read them at about the same time.
    const int steps = scratch.row_tiles * problem.group_size, last_step = steps - 1 - split;
    const int first_step = max(0, block_key - problem.mask.ahead) / ROWS * problem.group_size;

    // Each team loads the two operands of its first product.
    Prefetch<T, KEYS, HEAD, Tiles::THREADS / 2> keys;
    Prefetch<T, ROWS, HEAD, Tiles::THREADS / 2> rows;
    const Head kv_head = problem.kv_head(group);
    const View key_source = either(sums_dv, problem.k, problem.v), row_source = either(sums_dv, problem.q, gradients.d_out);
    Division fetched = problem.group_size.divide(last_step);  // the tile and the member that next_rows points at
    const T* last_rows = row_source.at<T>(problem.member(kv_head, fetched.remainder), fetched.quotient * ROWS);
    auto next_rows = rows.at(last_rows, row_source.row_stride, seq_len - fetched.quotient * ROWS, head_dim);
    const auto aim_at = [&](int step) {
        const Division wanted = problem.group_size.divide(max(step, first_step));
        next_rows.down((wanted.quotient - fetched.quotient) * ROWS);
        next_rows.first += (wanted.remainder - fetched.remainder) * row_source.head_stride;
        fetched = wanted;
    };
    keys.fetch(key_source.at<T>(kv_head, block_key), key_source.row_stride, seq_len - block_key, head_dim);
    rows.fetch(next_rows);
    const Place place = layout.my_place();
    keys.commit(key_tile), rows.commit(row_tile);

    const size_t last_padded_row = (size_t(group) * steps + last_step) * ROWS;
    const int dq_row = warp / (HEAD / FRAGMENT) * Tiles::DQ_ROWS, dq_column = warp % (HEAD / FRAGMENT) * FRAGMENT;
    float* dq_sums = dq_fragment<HEAD>(scratch, last_padded_row + dq_row, dq_column);
    const float* terms = (sums_dv ? scratch.log_sums : scratch.deltas) + last_padded_row;
    Accumulator sums[ACROSS][HEAD / FRAGMENT];  // dV, or dK
    clear(sums);
    const int splits = scratch.splits;
    aim_at(last_step - splits);
    for (int step = last_step; step >= first_step; step -= splits, terms -= splits * ROWS, dq_sums -= splits * ROWS * HEAD) {
        float row_terms[DOWN][2];  // the log-sum-exp, or delta
#pragma unroll
        for (int r = 0; r < DOWN * 2; ++r) row_terms[r / 2][r % 2] = terms[place.row[r % 2] + r / 2 * FRAGMENT];
        rows.fetch(next_rows);
        __syncthreads();  // Q and dO have arrived, and P's tile is free

        Accumulator scores[DOWN][ACROSS];  // Q K^T, or dO V^T
        multiply_tiles<wmma::col_major, HEAD, STRIDE, STRIDE>(scores, row_tile, key_tile + pair * WARP_KEYS * STRIDE);
        Left<T, wmma::col_major> transposed[DOWN][ACROSS];  // P^T, or dS^T
        if (sums_dv) {
            const int row = problem.group_size.divide(step).quotient * ROWS;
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
        aim_at(step - 2 * splits);  // here, the products hide its arithmetic
        rows.commit(row_tile);
#pragma unroll
        for (int n = 0; n < Tiles::DQ_ROWS / FRAGMENT * ELEMENTS; ++n)
            atomicAdd(dq_sums + n / ELEMENTS * FRAGMENT * HEAD + n % ELEMENTS * WARP, dq[n / ELEMENTS][0].x[n % ELEMENTS]);
    }
    __syncthreads();

    const View result = either(sums_dv, gradients.dv, gradients.dk);
    if (!result.data) return;
    const float factor = sums_dv ? 1 / PROB_SCALE : problem.scale;
    T* whole = result.at<T>(kv_head, warp_key);
    float* part = scratch.kv_part(problem, sums_dv, split, group, warp_key);
    drain(sums, shared, [&](int key, int column, const float(&chunk)[CHUNK]) {
        if (warp_key + key >= seq_len || column >= head_dim) return;
        if (splits == 1)
            store_chunk(whole + int64_t(key) * result.row_stride + column, chunk, factor);
        else
            store_floats(part + key * head_dim + column, chunk, factor);
    });
}

// Adds up the splits' parts of dV and dK. Grid: (one thread a chunk, the two gradients).
template <class T>
__global__ void finish_dk_dv(const StridedProblem problem, const Gradients gradients, const BackwardScratch scratch) {
    const bool of_dv = blockIdx.y == 0;
    const View result = either(of_dv, gradients.dv, gradients.dk);
    const unsigned chunk = blockIdx.x * PLAIN_THREADS + threadIdx.x, row_chunks = problem.head_dim / CHUNK;
    const Division key = problem.q_len.divide(chunk / row_chunks);  // there are as many keys as queries
    const int group = key.quotient, column = chunk % row_chunks * CHUNK;
    if (group >= problem.groups() || !result.data) return;

    float sums[CHUNK] = {};
#pragma unroll 4
    for (int split = 0; split < scratch.splits; ++split) {
        const float4* part = reinterpret_cast<const float4*>(scratch.kv_part(problem, of_dv, split, group, key.remainder) + column);
        const float4 low = part[0], high = part[1];
        const float values[CHUNK] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) sums[i] += values[i];
    }
    store_chunk(result.at<T>(problem.kv_head(group), key.remainder) + column, sums);
}

// Scales and rounds dQ's sums, and puts them in row-major order. One warp a row of fragments.
template <class T, int HEAD, int ROWS>
__global__ void finish_dq(const StridedProblem problem, const Gradients gradients, const BackwardScratch scratch) {
    __shared__ __align__(128) unsigned char shared[PLAIN_THREADS / WARP * STRIP_BYTES];
    const size_t padded_row = (size_t(blockIdx.x) * (PLAIN_THREADS / WARP) + threadIdx.x / WARP) * FRAGMENT;
    const ScratchRow<ROWS> query(problem, scratch, padded_row);
    if (query.head >= problem.heads() || !gradients.dq.data) return;

    Accumulator dq[1][HEAD / FRAGMENT];
#pragma unroll
    for (int n = 0; n < HEAD / FRAGMENT * ELEMENTS; ++n)
        dq[0][n / ELEMENTS].x[n % ELEMENTS] = dq_fragment<HEAD>(scratch, padded_row, 0)[n * WARP];
    T* result = gradients.dq.at<T>(problem.query_head(query.head), query.row);
    drain(dq, shared, [&](int row, int column, const float(&chunk)[CHUNK]) {
        if (query.row + row < problem.seq_len && column < problem.head_dim)
            store_chunk(result + int64_t(row) * gradients.dq.row_stride + column, chunk, problem.scale);
    });
}

}  // namespace attention::tensor_core
