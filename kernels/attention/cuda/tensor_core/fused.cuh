// Flash attention for heads whose output rows fit in registers: the scores never leave the chip.
#pragma once

#include "softmax.cuh"

namespace attention::tensor_core {

// A block has WARPS_ warps of WARP_ROWS_ queries each, and takes KEYS_ keys a step.
//
// Its warps share K and V, so they may belong to any heads of one group. They take the same rows of every member before
// the next rows: a block then spans few positions, and fewer of its warps wait at a causal mask's diagonal.
template <int HEAD_, int WARPS_, int WARP_ROWS_, int KEYS_, Shortcut SHORTCUT_>
struct FusedTiles {
    static constexpr int HEAD = HEAD_, WARPS = WARPS_, WARP_ROWS = WARP_ROWS_, KEYS = KEYS_;
    static constexpr Shortcut SHORTCUT = SHORTCUT_;
    static constexpr int ROWS = WARPS_ * WARP_ROWS, THREADS = WARPS_ * WARP;
    // Without the register shortcut, each row of Q is followed by room for a fragment's width of probabilities.
    static constexpr int Q_STRIDE = padded(SHORTCUT == Shortcut::registers ? HEAD : HEAD + FRAGMENT);
    static constexpr int SHARED_BYTES = (ROWS * Q_STRIDE + 2 * KEYS * padded(HEAD)) * sizeof(half);
    static_assert(SHARED_BYTES >= WARPS_ * STRIP_BYTES, "the output leaves through the same memory");
};

// Grid: (groups x blocks in a group, splits of the keys). With several splits (split-KV), problem.out and log_sums hold
// one result for each, which merge_splits combines. log_sums, the rows' log-sum-exp in base 2, may be null.
template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS)
    fused_attention(const StridedProblem problem, const int blocks_in_group, const Divisor splits, const FragmentLayout layout,
                    float* log_sums) {
    constexpr int HEAD = Tiles::HEAD, KEYS = Tiles::KEYS, STRIDE = padded(HEAD), Q_STRIDE = Tiles::Q_STRIDE;
    constexpr int DOWN = Tiles::WARP_ROWS / FRAGMENT;
    extern __shared__ __align__(128) unsigned char shared[];
    const int warp = warp_index(), seq_len = problem.seq_len, head_dim = problem.head_dim;
    T* q_tile = reinterpret_cast<T*>(shared);
    T* k_tile = q_tile + Tiles::ROWS * Q_STRIDE;
    T* v_tile = k_tile + KEYS * STRIDE;
    T* warp_q = q_tile + warp * Tiles::WARP_ROWS * Q_STRIDE;
    T* warp_probs = warp_q + HEAD;

    // Late rows go first: under a causal mask they take longest.
    const BlockTile block(problem.groups(), blocks_in_group);
    const int first_warp = (blocks_in_group - 1 - block.tile) * Tiles::WARPS;
    const auto first_row_of = [&](int warp) { return problem.group_size.divide(first_warp + warp).quotient * Tiles::WARP_ROWS; };
    const int member = problem.group_size.divide(first_warp + warp).remainder, warp_row = first_row_of(warp);
    const int block_keys = problem.mask.end_key(first_row_of(Tiles::WARPS - 1) + Tiles::WARP_ROWS - 1, seq_len);
    const int split_keys = round_up(splits.divide(block_keys + splits - 1).quotient, KEYS);
    const int first_key = blockIdx.y * split_keys, end_key = min(first_key + split_keys, block_keys);
    // A warp masks the keys that some of its rows cannot see, and skips those that none can.
    const int seen_by_all = problem.mask.end_key(warp_row, seq_len);
    const int seen_by_any = warp_row < seq_len ? problem.mask.end_key(warp_row + Tiles::WARP_ROWS - 1, seq_len) : 0;

    const Head kv_head = problem.kv_head(block.head);
    Prefetch<T, Tiles::WARP_ROWS, HEAD, WARP> queries;
    Prefetch<T, KEYS, HEAD, Tiles::THREADS> next;  // K and V take turns in the same registers
    auto keys = next.at(problem.k.at<T>(kv_head, first_key), problem.k.row_stride, end_key - first_key, head_dim);
    auto values = next.at(problem.v.at<T>(kv_head, first_key), problem.v.row_stride, end_key - first_key, head_dim);
    const auto fetch_next = [&](auto& cursor) { next.fetch(cursor), cursor.down(KEYS); };
    queries.fetch(problem.q.at<T>(problem.member(kv_head, member), warp_row), problem.q.row_stride, seq_len - warp_row, head_dim);
    fetch_next(keys);
    const Place place = layout.my_place();
    queries.commit(warp_q, Q_STRIDE);
    next.commit(k_tile);

    OnlineSoftmax<DOWN> softmax(layout, place, problem.scale);
    Accumulator out[DOWN][HEAD / FRAGMENT], scores[DOWN][KEYS / FRAGMENT];
    clear(out);
    for (int key = first_key; key < end_key; key += KEYS) {
        fetch_next(values);
        __syncthreads();  // K has arrived, and V's tile is free

        if (key < seen_by_any) {
            multiply_tiles<wmma::col_major, HEAD, Q_STRIDE, STRIDE>(scores, warp_q, k_tile);
            if (key + KEYS > seen_by_all) apply_mask(scores, problem, place, warp_row, key);
            softmax.make_room(scores, out);
        }
        next.commit(v_tile);
        __syncthreads();  // V has arrived, and K's tile is free
        fetch_next(keys);

        if (key < seen_by_any) {
            unroll<KEYS / FRAGMENT>([&](auto j) {
                Left<T> probs[DOWN];
#pragma unroll
                for (int i = 0; i < DOWN; ++i) {
                    softmax.exponentiate(scores[i][j.value], i);
                    if constexpr (Tiles::SHORTCUT == Shortcut::registers)
                        convert_in_registers(probs[i], scores[i][j.value]);
                    else
                        store_rounded(warp_probs + i * FRAGMENT * Q_STRIDE, Q_STRIDE, place, scores[i][j.value]);
                }
                if constexpr (Tiles::SHORTCUT != Shortcut::registers) {
                    __syncwarp();
                    load_left<Q_STRIDE>(probs, warp_probs);
                    __syncwarp();
                }
                multiply_add<wmma::row_major, STRIDE, j.value * FRAGMENT>(out, probs, v_tile);
            });
        }
        next.commit(k_tile);
    }
    __syncthreads();

    // Each split's results are like a further batch.
    const int head = (blockIdx.y * problem.groups() + block.head) * problem.group_size + member;
    T* result = problem.out.at<T>(problem.query_head(head), warp_row);
    softmax.finish(out, [&](int row, float log_sum) {
        if (log_sums && warp_row + row < seq_len) log_sums[size_t(head) * seq_len + warp_row + row] = log_sum;
    });
    drain(out, shared, [&](int row, int column, const float(&values)[CHUNK]) {
        if (warp_row + row < seq_len && column < head_dim)
            store_chunk(result + int64_t(row) * problem.out.row_stride + column, values);
    });
}

// Averages the splits' results, each weighted by its softmax sum. One thread a chunk. merged_log_sums may be null.
template <class T>
__global__ void merge_splits(const StridedProblem problem, const T* results, const float* log_sums, int splits,
                             float* merged_log_sums) {
    const unsigned rows = problem.rows();  // only small problems are split
    const unsigned first = (blockIdx.x * blockDim.x + threadIdx.x) * CHUNK, row = first / problem.head_dim;
    if (row >= rows) return;
    const int column = first - row * problem.head_dim;

    float highest = NO_SCORE, total = 0, values[CHUNK] = {};
#pragma unroll 4
    for (int split = 0; split < splits; ++split) {
        const uint4 bits = *reinterpret_cast<const uint4*>(results + split * rows * problem.head_dim + first);
        const float log_sum = log_sums[split * rows + row], raised = fmaxf(highest, log_sum);
        const float keep = fast_exp2(highest - raised), weight = fast_exp2(log_sum - raised);
        highest = raised;
        total = total * keep + weight;
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) values[i] = values[i] * keep + weight * float(reinterpret_cast<const T*>(&bits)[i]);
    }
    store_chunk(problem.out_row<T>(row) + column, values, __fdividef(1, total));
    if (merged_log_sums && column == 0) merged_log_sums[row] = highest + __log2f(total);
}

}  // namespace attention::tensor_core
