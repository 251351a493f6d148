// Hopper's asynchronous matrix product: a warpgroup (four warps) multiplies 64 x 16 by 16 x N.
//
// In shared memory a matrix is a row of panels. A panel is 64 columns (128 bytes) wide, and its
// 16-byte chunks are swizzled as TMA writes them. In registers, a warp holds 16 rows, and a thread
// holds two of those rows, eight apart, and two adjacent columns of every eight.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#include <type_traits>

#define DEVICE __device__ __forceinline__

namespace hopper {

constexpr int WARP = 32, GROUP_WARPS = 4, GROUP = WARP * GROUP_WARPS;
constexpr int WARP_ROWS = 16, GROUP_ROWS = WARP_ROWS * GROUP_WARPS;
constexpr int STEP = 16;  // the depth of one instruction
constexpr int ELEMENT_BYTES = 2, CHUNK_BYTES = 16;
constexpr int PANEL = 64, PANEL_STEPS = PANEL / STEP, PANEL_ROW_BYTES = PANEL * ELEMENT_BYTES;
constexpr int SWIZZLE_ROWS = 8, SWIZZLE_BYTES = SWIZZLE_ROWS * PANEL_ROW_BYTES;
constexpr unsigned ALL_LANES = 0xffffffff;

DEVICE int lane() { return threadIdx.x % WARP; }

// The shuffle tells the compiler that the value is uniform, which keeps descriptors in uniform registers.
DEVICE int warp_index() { return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); }

// Which of the thread's two rows accumulator i is in, and its column counted from the thread's first.
DEVICE constexpr int half_of(int i) { return i / 2 % 2; }
DEVICE constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
DEVICE int row_in_warp(int half) { return lane() / 4 + 8 * half; }
DEVICE int first_column() { return lane() % 4 * 2; }

template <class T>
DEVICE uint32_t pack(float low, float high) {
    uint32_t pair;
    if constexpr (std::is_same_v<T, half>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// A matrix in shared memory with ROWS rows, as wgmma addresses it.
template <int ROWS>
struct Operand {
    static constexpr int PANEL_BYTES = ROWS * PANEL_ROW_BYTES;
    uint32_t start;  // in chunks

    DEVICE explicit Operand(uint32_t address) : start(address / CHUNK_BYTES) {}

    // Sixteen columns, for a product that sums over columns: Q, K and the probabilities.
    DEVICE uint64_t columns(int step) const {
        return descriptor(step / PANEL_STEPS * PANEL_BYTES + step % PANEL_STEPS * STEP * ELEMENT_BYTES);
    }
    // Sixteen rows, for a product that sums over rows: V.
    DEVICE uint64_t rows(int step) const { return descriptor(step * STEP * PANEL_ROW_BYTES); }
    // The same for a matrix of one panel, with further columns from the sixteen rows at a higher address.
    DEVICE uint64_t rows_beside(int step, uint32_t address) const {
        uint32_t first = start + (address / CHUNK_BYTES - start) * PANEL_STRIDE;
        asm("" : "+r"(first));  // so that each step costs one addition
        return LAYOUT | (first + step * STEP * PANEL_ROW_BYTES / CHUNK_BYTES * (1 - PANEL_STRIDE));
    }

    // A descriptor's fields: the start, the chunks from panel to panel, those between groups of rows, the swizzle.
    static constexpr uint32_t PANEL_STRIDE = 1 << 16;
    static constexpr uint64_t LAYOUT = uint64_t(SWIZZLE_BYTES / CHUNK_BYTES) << 32 | 1ull << 62;

    DEVICE uint64_t descriptor(int offset) const {
        return LAYOUT | (start + (PANEL_BYTES / CHUNK_BYTES * PANEL_STRIDE + offset / CHUNK_BYTES));
    }
};

enum SumOver { B_COLUMNS = 0, B_ROWS = 1 };

// PTX names every accumulator, so each width needs its own text.
#define NAMES_32                                                                                   \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25," \
    "%26,%27,%28,%29,%30,%31"
#define NAMES_36 NAMES_32 ",%32,%33,%34,%35"
#define NAMES_48 NAMES_36 ",%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_64 NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_96                                                                                     \
    NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84," \
             "%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_128                                                                                    \
    NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113," \
             "%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define BIND_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define BIND_8(i) BIND_4(i), BIND_4(i + 4)
#define BIND_32(i) BIND_8(i), BIND_8(i + 8), BIND_8(i + 16), BIND_8(i + 24)
#define BIND_36(i) BIND_32(i), BIND_4(i + 32)
#define BIND_48(i) BIND_32(i), BIND_8(i + 32), BIND_8(i + 40)
#define BIND_64(i) BIND_32(i), BIND_32(i + 32)
#define BIND_96(i) BIND_48(i), BIND_48(i + 48)
#define BIND_128(i) BIND_64(i), BIND_64(i + 64)

#define WGMMA_AS(TYPE, N, COUNT, ADD, OPERANDS, ...)                                      \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " ADD ", 0;\n"                       \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE          \
                 " {" NAMES_##COUNT "}, " OPERANDS "; }"                                  \
                 : BIND_##COUNT(0)                                                        \
                 : "r"(int(add)), "l"(b), "n"(int(OVER)), __VA_ARGS__)
#define WGMMA(...)                                                       \
    if constexpr (std::is_same_v<T, half>) WGMMA_AS("f16", __VA_ARGS__); \
    else WGMMA_AS("bf16", __VA_ARGS__)

// wgmma(d, a, b, add) starts d = a b, or d += a b. `a` is a descriptor or four registers.
#define DEFINE_WGMMA(N, COUNT, ADD, B, OVER_B, A0, A1, A2, A3)                                    \
    template <class T, SumOver OVER, bool A_TRANSPOSED = false>                                   \
    DEVICE void wgmma(float (&d)[COUNT], uint64_t a, uint64_t b, bool add) {                      \
        WGMMA(N, COUNT, ADD, A0 "," B ", add, 1, 1," A1 "," OVER_B, "l"(a), "n"(+A_TRANSPOSED));  \
    }                                                                                             \
    template <class T, SumOver OVER>                                                              \
    DEVICE void wgmma(float (&d)[COUNT], const uint32_t* a, uint64_t b, bool add) {               \
        WGMMA(N, COUNT, ADD, "{" A0 "," A1 "," A2 "," A3 "}," B ", add, 1, 1," OVER_B, "r"(a[0]), \
              "r"(a[1]), "r"(a[2]), "r"(a[3]));                                                   \
    }

DEFINE_WGMMA(64, 32, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
DEFINE_WGMMA(72, 36, "%36", "%37", "%38", "%39", "%40", "%41", "%42")
DEFINE_WGMMA(96, 48, "%48", "%49", "%50", "%51", "%52", "%53", "%54")
DEFINE_WGMMA(128, 64, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
DEFINE_WGMMA(192, 96, "%96", "%97", "%98", "%99", "%100", "%101", "%102")
DEFINE_WGMMA(256, 128, "%128", "%129", "%130", "%131", "%132", "%133", "%134")

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most PENDING committed groups are still running.
template <int PENDING>
DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving arithmetic on these registers past the start or end of a product.
template <int COUNT>
DEVICE void pin(float (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int COUNT>
DEVICE void pin(uint32_t (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

}  // namespace hopper
