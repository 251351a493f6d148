// Moving panels between global memory, shared memory and registers.
//
// TMA reads zeros beyond a tensor's edge and drops writes there, so ragged sizes need no other code.
#pragma once

#include <cuda.h>

#include "pipeline.cuh"
#include "tensor.cuh"

namespace hopper {

// The runtime finds the driver's function, so the library builds where there is no driver to link.
inline decltype(&cuTensorMapEncodeTiled) find_encoder() {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// Describes copies of one panel of `panel_rows` rows. False if the driver refuses.
inline bool describe(CUtensorMap& map, const Tensor& tensor, int panel_rows) {
    static const auto encode = find_encoder();
    const auto bytes = [](int64_t stride) { return cuuint64_t(stride) * ELEMENT_BYTES; };
    const cuuint64_t sizes[] = {cuuint64_t(tensor.columns), cuuint64_t(tensor.rows), cuuint64_t(tensor.heads),
                                cuuint64_t(tensor.batch)};
    const cuuint64_t strides[] = {bytes(tensor.strides.row), bytes(tensor.strides.head), bytes(tensor.strides.batch)};
    const cuuint32_t box[] = {PANEL, cuuint32_t(panel_rows), 1, 1}, dense[] = {1, 1, 1, 1};
    return encode && encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void*>(tensor.data), sizes,
                            strides, box, dense, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// One thread starts the copy of a ROWS x COLUMNS matrix; its bytes count towards `barrier`.
template <int ROWS, int COLUMNS>
DEVICE void load(uint32_t to, const CUtensorMap& map, Place from, uint32_t barrier) {
#pragma unroll
    for (int panel = 0; panel < COLUMNS / PANEL; ++panel)
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to + panel * ROWS * PANEL_ROW_BYTES),
            "l"(&map), "r"(from.column + panel * PANEL), "r"(from.row), "r"(from.head), "r"(from.batch), "r"(barrier)
            : "memory");
}

template <int COLUMNS>
DEVICE void prefetch_to_l2(const CUtensorMap& map, Place from) {
#pragma unroll
    for (int panel = 0; panel < COLUMNS / PANEL; ++panel)
        asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
                     "r"(from.column + panel * PANEL), "r"(from.row), "r"(from.head), "r"(from.batch));
}

// One thread starts the copy of contiguous bytes; they count towards `barrier`.
DEVICE void load_bytes(uint32_t to, const void* from, int bytes, uint32_t barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}

// One thread has TMA add contiguous floats to those in global memory, each atomically.
DEVICE void reduce_add(void* to, uint32_t from, int bytes) {
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to), "r"(from),
                 "r"(bytes)
                 : "memory");
}

DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Returns when TMA has read all of the warp's committed stores from shared memory.
DEVICE void await_store_reads() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    __syncwarp();
}

// A warp's 16 rows of the first PANELS panels of a warpgroup's matrix in shared memory.
// Warps never touch each other's rows, so they need no barrier between them.
template <int PANELS>
struct WarpRows {
    static constexpr int PANEL_BYTES = GROUP_ROWS * PANEL_ROW_BYTES;
    uint32_t start;

    DEVICE WarpRows(uint32_t matrix, int warp)
        : start(matrix + warp % GROUP_WARPS * WARP_ROWS * PANEL_ROW_BYTES) {}

    // The chunk that this lane names when the warp moves the 16 columns of one step.
    DEVICE uint32_t chunk(int step) const {
        const uint32_t row = threadIdx.x % WARP_ROWS;
        const uint32_t first = row * PANEL_ROW_BYTES + (lane() / WARP_ROWS ^ row % SWIZZLE_ROWS) * CHUNK_BYTES;
        return start + step / PANEL_STEPS * PANEL_BYTES + (first ^ step % PANEL_STEPS * STEP * ELEMENT_BYTES);
    }

    // Fills the registers of wgmma's left operand, four to a step.
    DEVICE void read(uint32_t* to) const {
#pragma unroll
        for (int step = 0; step < PANELS * PANEL_STEPS; ++step, to += 4)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                         : "r"(chunk(step))
                         : "memory");
    }

    // pair(i) packs accumulators i and i + 1.
    template <class Pair>
    DEVICE void write(Pair pair) const {
#pragma unroll
        for (int step = 0; step < PANELS * PANEL_STEPS; ++step) {
            const int i = step * STEP / 2;
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(chunk(step)),
                         "r"(pair(i)), "r"(pair(i + 2)), "r"(pair(i + 4)), "r"(pair(i + 6))
                         : "memory");
        }
    }

    // Sends 16 x COLUMNS values to global memory through these rows.
    template <int COLUMNS, class Pair>
    DEVICE void store(const CUtensorMap& map, Place to, Pair pair) const {
        static_assert(COLUMNS % (PANELS * PANEL) == 0);
#pragma unroll
        for (int column = 0; column < COLUMNS; column += PANELS * PANEL) {
            await_store_reads();
            write([&](int i) { return pair(column / 2 + i); });
            share_writes();
            if (elected()) {
#pragma unroll
                for (int panel = 0; panel < PANELS; ++panel)
                    asm volatile(
                        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
                        "r"(to.column + column + panel * PANEL), "r"(to.row), "r"(to.head), "r"(to.batch),
                        "r"(start + panel * PANEL_BYTES)
                        : "memory");
            }
            commit_stores();
        }
    }
};

// Stores a warp's 16 x COLUMNS values straight from registers. pair(i) packs accumulators i and i + 1.
// The four lanes of a row each hold a quarter of every chunk, so they trade quarters until each has a whole one.
template <int COLUMNS, class Pair>
DEVICE void store_from_registers(const Tensor& tensor, Place to, Pair pair) {
    const auto trade = [](uint32_t& low, uint32_t& high, int distance) {
        const bool upper = lane() & distance;
        const uint32_t got = __shfl_xor_sync(ALL_LANES, upper ? low : high, distance);
        low = upper ? got : low, high = upper ? high : got;
    };
    to.column += lane() % 4 * CHUNK;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        const int row = to.row + row_in_warp(half);
        uint4* first = tensor.chunk({to.batch, to.head, row, to.column});
#pragma unroll
        for (int column = 0; column < COLUMNS; column += 4 * CHUNK) {
            const int i = column / 2 + 2 * half;
            uint4 chunk = {pair(i), pair(i + 4), pair(i + 8), pair(i + 12)};
            trade(chunk.x, chunk.y, 1), trade(chunk.z, chunk.w, 1);
            trade(chunk.x, chunk.z, 2), trade(chunk.y, chunk.w, 2);
            if (row < tensor.rows && to.column + column < tensor.columns) first[column / CHUNK] = chunk;
        }
    }
}

}  // namespace hopper
