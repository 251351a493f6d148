// Sizes the grids and the workspace, and queues the kernels.
#pragma once

#include <cstdint>

#include "backward.cuh"
#include "fused.cuh"
#include "staging.cuh"
#include "two_pass.cuh"

namespace attention::tensor_core {

constexpr int MAX_GRID_SIDE = 65535;

// Returns false, having done nothing, if these tiles do not suit the problem or the GPU.
// Saves each row's log-sum-exp in log_sums, unless that is null.
template <class T, class Tiles>
bool try_fused(Queue& queue, const StridedProblem& problem, float* log_sums) {
    const Device& device = queue.device;
    if (problem.head_dim > Tiles::HEAD || Tiles::SHORTCUT > device.layout.shortcut || Tiles::SHARED_BYTES > device.shared_bytes)
        return false;

    // With too few rows to fill the chip, the keys are split among blocks (split-KV).
    constexpr int MIN_SPLIT_KEYS = 128;  // with fewer, merging costs more than splitting saves
    constexpr int FULL_THREADS = 256;    // on a multiprocessor, at these kernels' register counts
    const int blocks_in_group = ceil_div(ceil_div(problem.seq_len, Tiles::WARP_ROWS) * problem.group_size, Tiles::WARPS);
    const int blocks = problem.groups() * blocks_in_group;
    const int room = device.multiprocessors * FULL_THREADS / Tiles::THREADS;
    const int splits = std::max(1, std::min(room / blocks, problem.seq_len / MIN_SPLIT_KEYS));

    const size_t rows = problem.rows();
    StridedProblem split = problem;
    float* split_log_sums = log_sums;
    if (splits > 1) {
        T* results = queue.take<T>(splits * rows * problem.head_dim);
        const int heads = problem.kv_heads * problem.group_size;
        split.out = Tensor::contiguous(results, splits * problem.batch, heads, problem.seq_len, problem.head_dim).view();
        split_log_sums = queue.take<float>(splits * rows);
    }
    queue.launch(fused_attention<T, Tiles>, dim3(blocks, splits), Tiles::THREADS, Tiles::SHARED_BYTES, split, blocks_in_group,
                 Divisor(splits), device.layout, split_log_sums);
    if (splits > 1)
        queue.launch_each(merge_splits<T>, rows * problem.head_dim / CHUNK, problem, static_cast<const T*>(split.out.data),
                          split_log_sums, splits, log_sums);
    return true;
}

// Among how many blocks to split the steps of each tile of keys. With few heads of K and V, whole tiles would leave
// multiprocessors idle, but each split has its own part of dK and dV to store and add up.
template <class Tiles>
int count_backward_splits(const StridedProblem& problem, int multiprocessors) {
    // In steps: a block's start and end, its parts of dK and dV, and the launch that adds them up.
    constexpr double BLOCK_COST = 2, PART_COST = 2, LAUNCH_COST = 2;
    constexpr int MAX_SPLITS = 64;
    const int key_tiles = ceil_div(problem.seq_len, Tiles::KEYS), steps = ceil_div(problem.seq_len, Tiles::ROWS) * problem.group_size;
    const auto time = [&](int splits) {
        const double overhead = splits > 1 ? BLOCK_COST + PART_COST : BLOCK_COST, launch = splits > 1 ? LAUNCH_COST : 0;
        const double heads = double(problem.groups()) * splits, longest = ceil_div(steps, splits) + overhead;
        if (problem.mask.ahead > 0) return launch + ceil(heads * key_tiles / multiprocessors) * longest;
        // Under a causal mask short blocks fill the gaps, unless the last set of heads has a long one that outlasts them.
        const double mean = (longest - overhead) * (key_tiles + 1) / (2 * key_tiles) + overhead;
        const double per_head = key_tiles * mean / multiprocessors;
        return launch + std::max(heads * per_head, std::max(0.0, heads - BlockTile::SET) * per_head + longest);
    };
    int best = 1;
    for (int splits = 2; splits <= std::min(steps, MAX_SPLITS); ++splits)
        if (time(splits) < 0.97 * time(best)) best = splits;  // a smaller gain is not worth the workspace
    return best;
}

template <class T, class Tiles>
void backward_pass(Queue& queue, const StridedProblem& problem, const Gradients& gradients, const float* log_sums) {
    constexpr int HEAD = Tiles::HEAD, ROWS = Tiles::ROWS;
    const int row_tiles = ceil_div(problem.seq_len, ROWS), key_tiles = ceil_div(problem.seq_len, Tiles::KEYS);
    const int splits = count_backward_splits<Tiles>(problem, queue.device.multiprocessors);
    const size_t rows = size_t(problem.heads()) * row_tiles * ROWS;
    const size_t kv_size = size_t(problem.groups()) * problem.seq_len * problem.head_dim;
    const BackwardScratch scratch = {Divisor(row_tiles), Divisor(splits), queue.take<float>(rows), queue.take<float>(rows),
                                     queue.take<float>(rows * HEAD), queue.take<float>(splits > 1 ? 2 * splits * kv_size : 0)};
    queue.launch_each(prepare_backward<T, HEAD, ROWS>, rows * HEAD / CHUNK, problem, gradients, log_sums, scratch);
    queue.launch(attention_backward<T, Tiles>, problem.groups() * splits * key_tiles, Tiles::THREADS, Tiles::SHARED_BYTES,
                 problem, gradients, queue.device.layout, scratch);
    if (splits > 1)
        queue.launch(finish_dk_dv<T>, dim3(ceil_div(kv_size / CHUNK, PLAIN_THREADS), 2), PLAIN_THREADS, 0, problem, gradients, scratch);
    queue.launch_each(finish_dq<T, HEAD, ROWS>, rows / FRAGMENT * WARP, problem, gradients, scratch);
}

// Launches one product, of `columns` columns, with whichever of the Tiles should finish first: large tiles load less for
// each multiplication, and small ones fill the chip. kernel_for(tiles) gives the kernel.
template <class... Tiles, class T, class KernelFor>
void launch_product(Queue& queue, const StridedProblem& problem, const Slab<T>& slab, int heads, int columns, KernelFor kernel_for) {
    const auto grid = [&](auto tiles) { return dim3(ceil_div(columns, tiles.COLUMNS), slab.rows / tiles.ROWS, heads); };
    const auto cost = [&](auto tiles) {
        constexpr int LOAD_COST = 64;  // of one element from global memory, in multiplications
        constexpr int STATIC_BYTES = tiles.ROWS * sizeof(float);
        if (tiles.SHARED_BYTES + STATIC_BYTES > queue.device.shared_bytes) return SIZE_MAX;
        const dim3 blocks = grid(tiles);
        const size_t waves = (size_t(blocks.x) * blocks.y * blocks.z - 1) / queue.device.multiprocessors + 1;
        return waves * (tiles.ROWS * tiles.COLUMNS + LOAD_COST * (tiles.ROWS + tiles.COLUMNS));
    };
    const size_t least = std::min({cost(Tiles())...});
    const auto try_tiles = [&](auto tiles) {
        if (cost(tiles) > least) return false;
        queue.launch(kernel_for(tiles), grid(tiles), tiles.THREADS, tiles.SHARED_BYTES, problem, slab);
        return true;
    };
    (void)(try_tiles(Tiles()) || ...);
}

template <class T, class... Tiles>
void two_passes(Queue& queue, const StridedProblem& problem) {
    // The probabilities of all heads can outgrow the GPU, so they are made and used a slab at a time.
    constexpr size_t SLAB_BYTES = size_t(256) << 20;
    const int keys = round_up(problem.seq_len, PROB_BLOCK);
    const int rows_that_fit = std::max<size_t>(1, SLAB_BYTES / sizeof(T) / keys / PROB_BLOCK) * PROB_BLOCK;
    const int slab_rows = std::min(keys, rows_that_fit);
    const int slab_heads = std::min({problem.heads(), rows_that_fit / slab_rows, MAX_GRID_SIDE});
    const size_t prob_count = size_t(slab_heads) * slab_rows * keys;
    T* probs = queue.take<T>(prob_count);
    StripSum* sums = queue.take<StripSum>(prob_count / STRIP);

    for (int head = 0; head < problem.heads(); head += slab_heads) {
        for (int row = 0; row < keys; row += slab_rows) {
            const int heads = std::min(slab_heads, problem.heads() - head);
            const Slab<T> slab = {head, row, std::min(slab_rows, keys - row), keys, probs, sums};
            launch_product<Tiles...>(queue, problem, slab, heads, keys, [](auto tiles) { return probs_pass<T, decltype(tiles)>; });
            launch_product<Tiles...>(queue, problem, slab, heads, problem.head_dim,
                                     [](auto tiles) { return output_pass<T, decltype(tiles)>; });
        }
    }
}

}  // namespace attention::tensor_core
