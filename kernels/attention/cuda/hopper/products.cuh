// Attention as two matrix products, for heads too wide for registers.
//
// There the matrix of probabilities is no larger than a few Qs, so writing it out costs little, and each
// product can use the largest tile. The softmax has no pass of its own. The first product writes
// each block of keys' probabilities relative to that block's own maximum, with the maximum and the sum
// beside them; the second rescales its accumulators as it moves from one block to the next.
#pragma once

#include "schedule.cuh"
#include "softmax.cuh"

namespace hopper {

constexpr int PRODUCT_GROUPS = 2, PRODUCT_ROWS = PRODUCT_GROUPS * GROUP_ROWS;
constexpr int PRODUCT_THREADS = (1 + PRODUCT_GROUPS) * GROUP;

// Heads go through in batches whose probabilities take at most this much, or one at a time.
constexpr size_t PROB_BYTES = size_t(1) << 30;

// A block whose maximum is more than 2^40 under the row's is counted as 2^40 under. That is still
// far below float32's rounding, and it keeps the accumulators from overflowing.
constexpr float DEEPEST_BLOCK = 40;

// A tile is 128 x COLUMNS, and a slot holds one panel's depth of both operands.
template <int COLUMNS>
struct ProductShape {
    static constexpr int STAGED_PANELS = COLUMNS > PANEL ? 2 : 1;
    static constexpr int GROUP_BYTES = GROUP_ROWS * PANEL_ROW_BYTES, LEFT_BYTES = PRODUCT_GROUPS * GROUP_BYTES;
    static constexpr int SLOT_BYTES = LEFT_BYTES + COLUMNS * PANEL_ROW_BYTES, SLOTS_AT = STAGED_PANELS * LEFT_BYTES;
    static constexpr int SLOTS = (MAX_SHARED_BYTES - SLOTS_AT) / (SLOT_BYTES + Ring<1>::BYTES);
    static constexpr int RING_AT = SLOTS_AT + SLOTS * SLOT_BYTES, SHARED_BYTES = RING_AT + Ring<SLOTS>::BYTES;

    static DEVICE uint32_t left(uint32_t slot) { return shared_base() + SLOTS_AT + slot * SLOT_BYTES; }
    static DEVICE uint32_t right(uint32_t slot) { return left(slot) + LEFT_BYTES; }
    static DEVICE WarpRows<STAGED_PANELS> staging(int warp) {
        return {shared_base() + warp / GROUP_WARPS * STAGED_PANELS * GROUP_BYTES, warp};
    }
    static DEVICE Ring<SLOTS> create_ring() {
        const Ring<SLOTS> ring = {shared_base() + RING_AT};
        if (threadIdx.x == 0) ring.create(PRODUCT_GROUPS * GROUP_WARPS);
        __syncthreads();
        return ring;
    }
};

struct ProductArguments {
    CUtensorMap left, right, result;
    Band band;
    float scale;
    int head_dim, row_tiles, column_tiles, tiles;
    int first_head;          // of this launch, counted through the whole batch
    int heads, group_heads;  // those of Q in a sequence, and those that share one of K and V
    int block_keys, blocks;  // the first product's columns and column tiles
    float2* statistics;      // offset and sum, by [head][row tile][block][row]

    // A place in the probabilities. Last rows first: under a causal mask they take longest.
    DEVICE Place tile(unsigned index, int columns) const {
        const unsigned strip = index / column_tiles;
        return {0, int(strip / row_tiles), int(row_tiles - 1 - strip % row_tiles) * PRODUCT_ROWS,
                int(index % column_tiles) * columns};
    }
    // The tile's head in Q and the output, and in K and V.
    DEVICE Place query_head(Place tile) const {
        const unsigned head = first_head + tile.head;
        return {int(head / heads), int(head % heads)};
    }
    DEVICE Place kv_head(Place tile) const {
        const Place q = query_head(tile);
        return {q.batch, int(unsigned(q.head) / group_heads)};
    }
    DEVICE int keys(Place tile) const { return band.keys(tile.row, PRODUCT_ROWS); }
    DEVICE float2* statistic(Place tile, int block, int warp, int half) const {
        const size_t strip = tile.head * row_tiles + tile.row / PRODUCT_ROWS;
        return statistics + (strip * blocks + block) * PRODUCT_ROWS + warp * WARP_ROWS + row_in_warp(half);
    }
};

// Multiplies the next `slots` slots into `result`, and waits for the last.
template <class T, SumOver OVER, int COUNT, int SLOTS>
DEVICE void multiply(float (&result)[COUNT], Ring<SLOTS>& ring, int warp, int slots, bool add) {
    using S = ProductShape<2 * COUNT>;
    uint32_t previous = 0;
    pin(result);
#pragma unroll 1
    for (int i = 0; i < slots; ++i) {
        const uint32_t slot = ring.acquire();
        const Operand<GROUP_ROWS> left(S::left(slot) + warp / GROUP_WARPS * S::GROUP_BYTES);
        const Operand<PANEL> right(S::right(slot));
        begin_products();
#pragma unroll
        for (int step = 0; step < PANEL_STEPS; ++step)
            wgmma<T, OVER>(result, left.columns(step), OVER == B_ROWS ? right.rows(step) : right.columns(step),
                           add || i > 0 || step > 0);
        commit_products();
        await_products<1>();
        if (i > 0) ring.release(previous);
        previous = slot;
    }
    await_products<0>();
    pin(result);
    ring.release(previous);
}

// P = 2^(Q K^T * scale - the block's maximum). Columns count from the row tile's first key.
template <class T, int COLUMNS>
__global__ void __launch_bounds__(PRODUCT_THREADS, 1) probs_product(const __grid_constant__ ProductArguments a) {
    using S = ProductShape<COLUMNS>;
    if (threadIdx.x == WARP) prefetch_map(a.left), prefetch_map(a.right), prefetch_map(a.result);
    auto ring = S::create_ring();
    const int warp = warp_index() - GROUP_WARPS;
    allow_next_launch();
    if (warp < 0) {
        Registers<PRODUCT_GROUPS>::as_producer();
        if (warp != -1 || !elected()) return;
        for (int index = blockIdx.x; index < a.tiles; index += gridDim.x) {
            const Place tile = a.tile(index, COLUMNS);
            if (tile.column >= a.keys(tile)) continue;
            const Place q = a.query_head(tile), k = a.kv_head(tile);
            const int key = a.band.first_key(tile.row) + tile.column;
#pragma unroll 1
            for (int column = 0; column < a.head_dim; column += PANEL) {
                const uint32_t slot = ring.reserve(S::SLOT_BYTES);
                load<PRODUCT_ROWS, PANEL>(S::left(slot), a.left, {q.batch, q.head, tile.row, column}, ring.full(slot));
                load<COLUMNS, PANEL>(S::right(slot), a.right, {k.batch, k.head, key, column}, ring.full(slot));
            }
        }
    } else {
        Registers<PRODUCT_GROUPS>::as_consumer();
        const auto staging = S::staging(warp);
        float scores[COLUMNS / 2] = {};
        for (int index = blockIdx.x; index < a.tiles; index += gridDim.x) {
            const Place tile = a.tile(index, COLUMNS), to = {0, tile.head, tile.row + warp * WARP_ROWS, tile.column};
            if (tile.column >= a.keys(tile)) continue;
            multiply<T, B_COLUMNS>(scores, ring, warp, ceil_div(a.head_dim, PANEL), false);
            apply_mask(scores, a.band.mask, a.band.seq_len, a.band.position(to.row),
                       a.band.first_key(tile.row) + tile.column);
            Softmax softmax;
            softmax.raise(scores, a.scale);
            staging.template store<COLUMNS>(a.result, to, [&](int i) {
                const float low = softmax.prob(scores[i], i, a.scale);
                const float high = softmax.prob(scores[i + 1], i, a.scale);
                softmax.sum[half_of(i)] += low + high;
                return pack<T>(low, high);
            });
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                const float2 statistic = {softmax.offset[h], row_sum(softmax.sum[h])};
                if (first_column() == 0) *a.statistic(tile, tile.column / COLUMNS, warp, h) = statistic;
            }
        }
        await_store_reads();
    }
}

// One row's progress through the blocks. Its accumulators and `sum` are in units of 2^offset.
struct RowUnits {
    float largest = NO_OFFSET, offset = NO_OFFSET, sum = 0;

    // Returns the factor that takes the accumulators to this block's units.
    DEVICE float enter(float2 block) {
        largest = fmaxf(largest, block.x);
        const float next = fmaxf(block.x, largest - DEEPEST_BLOCK), factor = fast_exp2(offset - next);
        offset = next;
        sum = sum * factor + block.y;
        return factor;
    }
};

// out = P V / sum
template <class T, int COLUMNS>
__global__ void __launch_bounds__(PRODUCT_THREADS, 1) output_product(const __grid_constant__ ProductArguments a) {
    using S = ProductShape<COLUMNS>;
    if (threadIdx.x == WARP) prefetch_map(a.left), prefetch_map(a.right), prefetch_map(a.result);
    auto ring = S::create_ring();
    const int warp = warp_index() - GROUP_WARPS;
    await_previous_launch();
    if (warp < 0) {
        Registers<PRODUCT_GROUPS>::as_producer();
        if (warp != -1 || !elected()) return;
        for (int index = blockIdx.x; index < a.tiles; index += gridDim.x) {
            const Place tile = a.tile(index, COLUMNS);
            const Place v = a.kv_head(tile);
            const int first = a.band.first_key(tile.row), keys = a.keys(tile);
#pragma unroll 1
            for (int key = 0; key < keys; key += PANEL) {
                const uint32_t slot = ring.reserve(S::SLOT_BYTES);
                load<PRODUCT_ROWS, PANEL>(S::left(slot), a.left, {0, tile.head, tile.row, key}, ring.full(slot));
                load<PANEL, COLUMNS>(S::right(slot), a.right, {v.batch, v.head, first + key, tile.column},
                                     ring.full(slot));
            }
        }
    } else {
        Registers<PRODUCT_GROUPS>::as_consumer();
        const auto staging = S::staging(warp);
        float out[COLUMNS / 2] = {};
        for (int index = blockIdx.x; index < a.tiles; index += gridDim.x) {
            const Place tile = a.tile(index, COLUMNS), q = a.query_head(tile);
            const Place to = {q.batch, q.head, tile.row + warp * WARP_ROWS, tile.column};
            const float2* statistic[] = {a.statistic(tile, 0, warp, 0), a.statistic(tile, 0, warp, 1)};
            RowUnits units[2];
            units[0].enter(__ldcg(statistic[0])), units[1].enter(__ldcg(statistic[1]));
            int remaining = a.keys(tile);
            bool add = false;
            for (; remaining > a.block_keys; remaining -= a.block_keys, add = true) {
                // Loaded a block ahead, so that the product hides the latency.
                const float2 next[] = {__ldcg(statistic[0] += PRODUCT_ROWS), __ldcg(statistic[1] += PRODUCT_ROWS)};
                multiply<T, B_ROWS>(out, ring, warp, a.block_keys / PANEL, add);
                scale_rows(out, {units[0].enter(next[0]), units[1].enter(next[1])});
            }
            multiply<T, B_ROWS>(out, ring, warp, ceil_div(remaining, PANEL), add);
            scale_rows(out, {__fdividef(1, units[0].sum), __fdividef(1, units[1].sum)});
            staging.template store<COLUMNS>(a.result, to, [&](int i) { return pack<T>(out[i], out[i + 1]); });
        }
        await_store_reads();
    }
}

struct Product {
    void (*kernel)(ProductArguments);
    int columns, shared_bytes;
    int cycles;  // for one slot: the tensor cores' time, or for narrow tiles that of the loads
};

template <int COLUMNS>
Product product(void (*kernel)(ProductArguments)) {
    return {kernel, COLUMNS, ProductShape<COLUMNS>::SHARED_BYTES, 200 + 7 * COLUMNS / 2};
}

// Wide tiles do more for each byte loaded, and narrow ones fill more of the chip.
inline Product fastest(std::initializer_list<Product> choices, int strips, int columns, int sm_count) {
    const auto time = [&](const Product& p) {
        return int64_t(ceil_div(strips * ceil_div(columns, p.columns), sm_count)) * p.cycles;
    };
    return std::min(choices, [&](const Product& a, const Product& b) { return time(a) < time(b); });
}

template <class T>
cudaError_t run_products(const Job& job, Workspace& workspace, bool planning) {
    ProductArguments a = {{}, {}, {}, Band(job), job.scale, job.q.columns};
    a.heads = job.q.heads, a.group_heads = job.group_heads();
    a.row_tiles = ceil_div(job.q.rows, PRODUCT_ROWS);
    const int keys = a.band.most_keys(PRODUCT_ROWS), all_heads = job.q.batch * job.q.heads;
    const int batch = int(std::clamp<size_t>(PROB_BYTES / ELEMENT_BYTES / job.q.rows / keys, 1, all_heads));
    const int strips = batch * a.row_tiles;
    const Product first = fastest({product<256>(probs_product<T, 256>), product<128>(probs_product<T, 128>)},
                                  strips, keys, job.sm_count);
    const Product second = fastest({product<256>(output_product<T, 256>), product<128>(output_product<T, 128>),
                                    product<64>(output_product<T, 64>)},
                                   strips, a.head_dim, job.sm_count);
    a.block_keys = first.columns, a.blocks = ceil_div(keys, first.columns);
    const Tensor probs = workspace.take_like({nullptr, 1, batch, job.q.rows, ceil_div(keys, PANEL) * PANEL});
    a.statistics = workspace.take<float2>(size_t(strips) * a.blocks * PRODUCT_ROWS);
    if (planning) return cudaSuccess;

    cudaError_t error = cudaSuccess;
    for (int head = 0; head < all_heads && error == cudaSuccess; head += batch) {
        const int heads = std::min(batch, all_heads - head);
        a.first_head = head;
        const auto run = [&](const Product& p, Tensor left, Tensor right, int right_rows, Tensor result, Start start) {
            if (!describe(a.left, left, PRODUCT_ROWS) || !describe(a.right, right, right_rows) ||
                !describe(a.result, result, WARP_ROWS))
                return cudaErrorInvalidValue;
            a.column_tiles = ceil_div(result.columns, p.columns);
            a.tiles = heads * a.row_tiles * a.column_tiles;
            return launch(p.kernel, a, std::min(a.tiles, job.sm_count), PRODUCT_THREADS, p.shared_bytes, job.stream,
                          start);
        };
        error = run(first, job.q, job.k, first.columns, probs, IN_ORDER);
        if (error == cudaSuccess) error = run(second, probs, job.v, PANEL, job.out, EARLY);
    }
    return error;
}

}  // namespace hopper
