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

// TMA takes no negative index, and faults if a map starts outside the tensor's memory. So WRAP is added to the batch
// index of a ragged tensor, and a fifth dimension takes that away again: its stride times WRAP wraps around 2^64.
constexpr int WRAP = 1 << 30;
constexpr cuuint64_t WRAP_STRIDE = 1ull << 35;

// Describes copies of one panel of `panel_rows` rows. False if the driver refuses.
inline bool describe(CUtensorMap& map, const Tensor& tensor, int panel_rows) {
    static const auto encode = find_encoder();
    const auto bytes = [](int64_t stride) { return cuuint64_t(stride) * ELEMENT_BYTES; };
    const cuuint64_t row = bytes(tensor.strides.row), batch = RAGGED ? row : bytes(tensor.strides.batch);
    const cuuint64_t sizes[] = {cuuint64_t(tensor.columns), cuuint64_t(tensor.rows), cuuint64_t(tensor.heads),
                                cuuint64_t(RAGGED ? WRAP + 1 : tensor.batch), WRAP + 1};
    const cuuint64_t strides[] = {row, bytes(tensor.strides.head), batch, WRAP_STRIDE - row};
    const cuuint32_t box[] = {PANEL, cuuint32_t(panel_rows), 1, 1, 1}, dense[] = {1, 1, 1, 1, 1};
    return encode && encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, RAGGED ? 5 : 4, const_cast<void*>(tensor.data), sizes,
                            strides, box, dense, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

// The PTX for a place in a map, and its operands, which are the first six of an instruction.
#ifdef HOPPER_RAGGED
#define TMA_RANK "5d"
#define TMA_PLACE "[%0, {%1, %2, %3, %4, %5}]"
#else
#define TMA_RANK "4d"
#define TMA_PLACE "[%0, {%1, %2, %3, %4}]"
#endif
#define TMA_OPERANDS(map, at, right) \
    "l"(&map), "r"(at.column + (right)), "r"(at.row), "r"(at.head), "r"(at.batch + (RAGGED ? WRAP : 0)), "r"(WRAP)

DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// One thread starts the copy of a ROWS x COLUMNS matrix; its bytes count towards `barrier`.
template <int ROWS, int COLUMNS>
DEVICE void load(uint32_t to, const CUtensorMap& map, Place from, uint32_t barrier) {
#pragma unroll
    for (int panel = 0; panel < COLUMNS / PANEL; ++panel)
        asm volatile("cp.async.bulk.tensor." TMA_RANK ".shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%6], " TMA_PLACE ", [%7];" ::TMA_OPERANDS(map, from, panel * PANEL),
                     "r"(to + panel * ROWS * PANEL_ROW_BYTES), "r"(barrier)
                     : "memory");
}

template <int COLUMNS>
DEVICE void prefetch_to_l2(const CUtensorMap& map, Place from) {
#pragma unroll
    for (int panel = 0; panel < COLUMNS / PANEL; ++panel)
        asm volatile("cp.async.bulk.prefetch.tensor." TMA_RANK ".L2.global " TMA_PLACE ";"
                     ::TMA_OPERANDS(map, from, panel * PANEL));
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

// A thread adds four floats from its registers, and does not wait.
DEVICE void reduce_add(float4* to, const float* from) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(from[0]), "f"(from[1]), "f"(from[2]),
                 "f"(from[3]));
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
                    asm volatile("cp.async.bulk.tensor." TMA_RANK ".global.shared::cta.bulk_group " TMA_PLACE ", [%6];"
                                 ::TMA_OPERANDS(map, to, column + panel * PANEL), "r"(start + panel * PANEL_BYTES)
                                 : "memory");
            }
            commit_stores();
        }
    }

    // The same with ordinary loads and stores, for rows that are needed again at once.
    template <int COLUMNS, class Pair>
    DEVICE void store_without_tma(const Tensor& tensor, Place to, Pair pair) const {
        static_assert(PANELS == 1);
        constexpr int ROW_LANES = PANEL / CHUNK, ROWS_AT_ONCE = WARP / ROW_LANES;
        const int my_row = lane() / ROW_LANES, my_chunk = lane() % ROW_LANES;
        to.row += my_row, to.column += my_chunk * CHUNK;
        uint4* first = tensor.chunk(to);
#pragma unroll
        for (int column = 0; column < COLUMNS; column += PANEL) {
            write([&](int i) { return pair(column / 2 + i); });
            __syncwarp();
#pragma unroll
            for (int down = 0; down < WARP_ROWS; down += ROWS_AT_ONCE) {
                const int row = my_row + down;
                const uint4 values =
                    shared_at<uint4>(start + row * PANEL_ROW_BYTES + (my_chunk ^ row % SWIZZLE_ROWS) * CHUNK_BYTES);
                if (to.row + down < tensor.rows && to.column + column < tensor.columns)
                    first[(down * tensor.strides.row + column) / CHUNK] = values;
            }
            __syncwarp();
        }
    }
};

}  // namespace hopper
