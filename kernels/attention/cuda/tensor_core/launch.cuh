// Sizes the grids and the workspace, and queues the kernels.
#pragma once

#include "fused.cuh"
#include "two_pass.cuh"

namespace attention::tensor_core {

constexpr int PLAIN_THREADS = 256;  // a block of the kernels that use no tensor cores
constexpr int MAX_GRID_SIDE = 65535;

struct Device {
    int multiprocessors, shared_bytes;
    Layout layout;
};

// Planning and running take the same steps, so they cannot disagree about the workspace.
// A rehearsal counts the bytes and prepares the kernels, but queues nothing.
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
template <class T, class Tiles>
bool try_fused(Queue& queue, const Problem& problem) {
    const Device& device = queue.device;
    if (problem.head_dim > Tiles::HEAD || Tiles::SHORTCUT > device.layout.shortcut || Tiles::SHARED_BYTES > device.shared_bytes)
        return false;

    // With too few rows to fill the chip, blocks share out the keys. Below this many each, merging costs more than it saves.
    constexpr int MIN_SHARE = 128;
    constexpr int FULL_THREADS = 256;  // on a multiprocessor, at these kernels' register counts
    const int blocks = problem.heads * ceil_div(problem.seq_len, Tiles::ROWS);
    const int room = device.multiprocessors * FULL_THREADS / Tiles::THREADS;
    const int shares = std::max(1, std::min(room / blocks, problem.seq_len / MIN_SHARE));

    const size_t rows = size_t(problem.heads) * problem.seq_len;
    Problem shared_out = problem;
    float* log_sums = nullptr;
    if (shares > 1) {
        shared_out.out = queue.take<T>(shares * rows * problem.head_dim);
        log_sums = queue.take<float>(shares * rows);
    }
    queue.launch(fused_attention<T, Tiles>, dim3(blocks, shares), Tiles::THREADS, Tiles::SHARED_BYTES, shared_out,
                 device.layout, log_sums);
    if (shares > 1)
        queue.launch_each(merge_shares<T>, rows * problem.head_dim / CHUNK, problem, static_cast<const T*>(shared_out.out),
                          log_sums, shares);
    return true;
}

// Each product takes the Large tiles if they give most multiprocessors a block, else the Small.
template <class T, class Large, class Small>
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
            const auto product = [&](int columns, auto large_kernel, auto small_kernel) {
                const dim3 large(ceil_div(columns, Large::COLUMNS), slab.rows / Large::ROWS, heads);
                const dim3 small(ceil_div(columns, Small::COLUMNS), slab.rows / Small::ROWS, heads);
                if (size_t(large.x) * large.y * large.z >= size_t(queue.device.multiprocessors) * 3 / 4)
                    queue.launch(large_kernel, large, Large::THREADS, Large::SHARED_BYTES, problem, slab);
                else
                    queue.launch(small_kernel, small, Small::THREADS, Small::SHARED_BYTES, problem, slab);
            };
            product(keys, probs_pass<T, Large>, probs_pass<T, Small>);
            product(problem.head_dim, output_pass<T, Large>, output_pass<T, Small>);
        }
    }
}

// Copies rows to another width, cutting them short or filling them with zeros. One thread an element.
static __global__ void resize_rows(const uint16_t* from, int from_width, uint16_t* to, int to_width, size_t rows) {
    const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x, row = index / to_width;
    const int column = index % to_width;
    if (row < rows) to[index] = column < from_width ? from[row * from_width + column] : 0;
}

// A 16-byte access needs rows of whole chunks. Other widths go through padded copies, which
// keeps a second, scalar path out of every kernel.
template <class Attend>
void with_whole_chunks(Queue& queue, const Problem& problem, Attend attend) {
    if (problem.head_dim % CHUNK == 0) return attend(problem);

    const size_t rows = size_t(problem.heads) * problem.seq_len;
    const auto resize = [&](const void* from, int from_width, void* to, int to_width) {
        queue.launch_each(resize_rows, rows * to_width, static_cast<const uint16_t*>(from), from_width,
                          static_cast<uint16_t*>(to), to_width, rows);
    };
    Problem wider = problem;
    wider.head_dim = round_up(problem.head_dim, CHUNK);
    for (const void** input : {&wider.q, &wider.k, &wider.v}) {
        void* copy = queue.take<uint16_t>(rows * wider.head_dim);
        resize(*input, problem.head_dim, copy, wider.head_dim);
        *input = copy;
    }
    wider.out = queue.take<uint16_t>(rows * wider.head_dim);
    attend(wider);
    resize(wider.out, wider.head_dim, problem.out, problem.head_dim);
}

}  // namespace attention::tensor_core
