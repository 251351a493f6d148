// Sizes the grids and the workspace, and queues the kernels.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "backward.cuh"
#include "fused.cuh"
#include "two_pass.cuh"

namespace attention::tensor_core {

constexpr int MAX_GRID_SIDE = 65535;

struct Device {
    int multiprocessors, shared_bytes;
    Layout layout;
};

// Hands out the workspace and launches kernels. sb_plan takes the same steps as a dry run, or rehearsal, which counts the
// bytes and sets the kernels' attributes but launches nothing. So planning and running cannot disagree.
struct Queue {
    const sb_call* call;
    Device device;
    bool rehearsal;
    size_t workspace_bytes = 0;
    int shared_bytes = 0;  // the most that a kernel has asked for
    cudaError_t error = cudaSuccess;

    template <class T>
    T* take(size_t count) {
        constexpr size_t ALIGNMENT = 256;
        const size_t start = workspace_bytes;
        workspace_bytes += (count * sizeof(T) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        return rehearsal ? nullptr : reinterpret_cast<T*>(static_cast<char*>(call->workspace) + start);
    }

    template <class... Parameters, class... Arguments>
    void launch(void (*kernel)(Parameters...), dim3 grid, int threads, int shared, Arguments... arguments) {
        shared_bytes = std::max(shared_bytes, shared);
        if (error != cudaSuccess || shared > device.shared_bytes) return;
        if (rehearsal) {
            error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
        } else {
            kernel<<<grid, threads, shared, static_cast<cudaStream_t>(call->stream)>>>(arguments...);
            error = cudaGetLastError();
        }
    }

    template <class Kernel, class... Arguments>
    void launch_each(Kernel kernel, size_t count, Arguments... arguments) {
        launch(kernel, unsigned((count + PLAIN_THREADS - 1) / PLAIN_THREADS), PLAIN_THREADS, 0, arguments...);
    }
};

// Returns false, having done nothing, if these tiles do not suit the problem or the GPU.
// Saves each row's log-sum-exp in log_sums, unless that is null.
template <class T, class Tiles>
bool try_fused(Queue& queue, const Problem& problem, float* log_sums) {
    const Device& device = queue.device;
    if (problem.head_dim > Tiles::HEAD || Tiles::SHORTCUT > device.layout.shortcut || Tiles::SHARED_BYTES > device.shared_bytes)
        return false;

    // With too few rows to fill the chip, the keys are split among blocks (split-KV).
    constexpr int MIN_SPLIT_KEYS = 128;  // with fewer, merging costs more than splitting saves
    constexpr int FULL_THREADS = 256;    // on a multiprocessor, at these kernels' register counts
    const int blocks = problem.heads * ceil_div(problem.seq_len, Tiles::ROWS);
    const int room = device.multiprocessors * FULL_THREADS / Tiles::THREADS;
    const int splits = std::max(1, std::min(room / blocks, problem.seq_len / MIN_SPLIT_KEYS));

    const size_t rows = size_t(problem.heads) * problem.seq_len;
    Problem split = problem;
    float* split_log_sums = log_sums;
    if (splits > 1) {
        split.out = queue.take<T>(splits * rows * problem.head_dim);
        split_log_sums = queue.take<float>(splits * rows);
    }
    queue.launch(fused_attention<T, Tiles>, dim3(blocks, splits), Tiles::THREADS, Tiles::SHARED_BYTES, split, device.layout,
                 split_log_sums);
    if (splits > 1)
        queue.launch_each(merge_splits<T>, rows * problem.head_dim / CHUNK, problem, static_cast<const T*>(split.out),
                          split_log_sums, splits, log_sums);
    return true;
}

template <class T, class Tiles>
void backward_pass(Queue& queue, const Problem& problem, const Gradients& gradients, const float* log_sums) {
    constexpr int HEAD = Tiles::HEAD;
    const int padded_len = round_up(problem.seq_len, Tiles::ROWS);
    const size_t rows = size_t(problem.heads) * padded_len;
    const BackwardScratch scratch = {padded_len, queue.take<float>(rows), queue.take<float>(rows), queue.take<float>(rows * HEAD)};
    queue.launch_each(prepare_backward<T, HEAD>, rows * HEAD / CHUNK, problem, gradients, log_sums, scratch);
    queue.launch(attention_backward<T, Tiles>, problem.heads * ceil_div(problem.seq_len, Tiles::KEYS), Tiles::THREADS,
                 Tiles::SHARED_BYTES, problem, gradients, queue.device.layout, scratch);
    queue.launch_each(finish_dq<T, HEAD>, rows / FRAGMENT * WARP, problem, gradients, scratch);
}

// Launches one product, of `columns` columns, with whichever of the Tiles should finish first: large tiles load less for
// each multiplication, and small ones fill the chip. kernel_for(tiles) gives the kernel.
template <class... Tiles, class T, class KernelFor>
void launch_product(Queue& queue, const Problem& problem, const Slab<T>& slab, int heads, int columns, KernelFor kernel_for) {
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
void two_passes(Queue& queue, const Problem& problem) {
    // The probabilities of all heads can outgrow the GPU, so they are made and used a slab at a time.
    constexpr size_t SLAB_BYTES = size_t(256) << 20;
    const int keys = round_up(problem.seq_len, PROB_BLOCK);
    const int rows_that_fit = std::max<size_t>(1, SLAB_BYTES / sizeof(T) / keys / PROB_BLOCK) * PROB_BLOCK;
    const int slab_rows = std::min(keys, rows_that_fit);
    const int slab_heads = std::min({problem.heads, rows_that_fit / slab_rows, MAX_GRID_SIDE});
    const size_t prob_count = size_t(slab_heads) * slab_rows * keys;
    T* probs = queue.take<T>(prob_count);
    StripSum* sums = queue.take<StripSum>(prob_count / STRIP);

    for (int head = 0; head < problem.heads; head += slab_heads) {
        for (int row = 0; row < keys; row += slab_rows) {
            const int heads = std::min(slab_heads, problem.heads - head);
            const Slab<T> slab = {head, row, std::min(slab_rows, keys - row), keys, probs, sums};
            launch_product<Tiles...>(queue, problem, slab, heads, keys, [](auto tiles) { return probs_pass<T, decltype(tiles)>; });
            launch_product<Tiles...>(queue, problem, slab, heads, problem.head_dim,
                                     [](auto tiles) { return output_pass<T, decltype(tiles)>; });
        }
    }
}

// Copies rows to another width, cutting them short or filling them with zeros. One thread an element.
static __global__ void resize_rows(const uint16_t* from, int from_width, uint16_t* to, int to_width, size_t rows) {
    const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x, row = index / to_width;
    const int column = index % to_width;
    if (row < rows) to[index] = column < from_width ? from[row * from_width + column] : 0;
}

// A 16-byte access needs rows of whole chunks. For other widths, this points the tensors at padded copies while
// `work` runs, which keeps a second, scalar path out of every kernel. An output may be null.
template <class Work>
void with_whole_chunks(Queue& queue, Problem& problem, std::initializer_list<const void**> inputs,
                       std::initializer_list<void**> outputs, Work work) {
    const int narrow = problem.head_dim, wide = round_up(narrow, CHUNK);
    if (narrow == wide) return work();

    const size_t rows = size_t(problem.heads) * problem.seq_len;
    const auto resize = [&](const void* from, int from_width, void* to, int to_width) {
        queue.launch_each(resize_rows, rows * to_width, static_cast<const uint16_t*>(from), from_width,
                          static_cast<uint16_t*>(to), to_width, rows);
    };
    for (const void** input : inputs) {
        void* copy = queue.take<uint16_t>(rows * wide);
        resize(std::exchange(*input, copy), narrow, copy, wide);
    }
    std::vector<std::pair<void*, void*>> results;  // each padded copy, and where it belongs
    for (void** output : outputs) {
        void* copy = queue.take<uint16_t>(rows * wide);
        results.emplace_back(copy, std::exchange(*output, copy));
    }
    problem.head_dim = wide;
    work();
    for (const auto& [copy, output] : results)
        if (output) resize(copy, wide, output, narrow);
}

}  // namespace attention::tensor_core
