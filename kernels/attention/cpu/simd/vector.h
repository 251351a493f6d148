// The widest vector of floats that the compiler's target has, through GCC's vector extensions.
#pragma once

#include <stdint.h>
#include <string.h>

#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))
// For a hot loop that needs every register: inlined, it would share them with its caller.
#define NEVER_INLINE __attribute__((noinline))

namespace attention::simd {

#if defined(__AVX512F__)
constexpr int LANES = 16, REGISTERS = 32;
#elif defined(__AVX2__)
constexpr int LANES = 8, REGISTERS = 16;
#else  // SSE2, NEON, VSX, or whatever the compiler makes of it
constexpr int LANES = 4, REGISTERS = 16;
#endif

typedef float Floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t Ints __attribute__((vector_size(LANES * sizeof(float))));

ALWAYS_INLINE Floats splat(float value) { return value - Floats{}; }

ALWAYS_INLINE Floats load(const float* from) {
    Floats value;
    memcpy(&value, from, sizeof value);
    return value;
}

ALWAYS_INLINE void store(float* to, Floats value) { memcpy(to, &value, sizeof value); }

// GCC before 14 makes a compare and a blend of the plain form.
ALWAYS_INLINE Floats max(Floats a, Floats b) {
#if defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
    return _mm256_max_ps(a, b);
#else
    return a > b ? a : b;
#endif
}

// 2^x for x <= 0, to within 3e-7 of it. Far enough below zero it is exactly 0, never a denormal,
// which would slow every later multiply.
ALWAYS_INLINE Floats exp2(Floats x) {
    constexpr float CUTOFF = -100;
#if defined(__AVX512DQ__)
    const Floats f = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);  // x - floor(x)
    // A minimax fit of 2^f on [0, 1].
    const Floats power =
        1 + f * (0.693151312f + f * (0.240164447f + f * (0.055799922f + f * (0.00901701961f + f * 0.0018671346f))));
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(CUTOFF), _CMP_NLT_UQ), power, x);
#else
    constexpr float ROUNDER = 0x1.8p23f + 127;  // adding it leaves the biased exponent in the low bits
    constexpr int MANTISSA_BITS = 23;
    const Floats rounded = x + ROUNDER, f = x - (rounded - ROUNDER);
    // A minimax fit of 2^f on [-1/2, 1/2].
    const Floats power =
        1 + f * (0.693147004f + f * (0.240222424f + f * (0.0555073358f + f * (0.00967151299f + f * 0.00132647331f))));
    return x < CUTOFF ? Floats{} : power * Floats(Ints(rounded) << MANTISSA_BITS);
#endif
}

template <int... LANE>
ALWAYS_INLINE Ints lane_numbers(std::integer_sequence<int, LANE...>) {
    return Ints{LANE...};
}

ALWAYS_INLINE Ints lane_numbers() { return lane_numbers(std::make_integer_sequence<int, LANES>()); }

// a[FIRST], b[FIRST], a[FIRST + 1], b[FIRST + 1], ...
template <int FIRST, int... LANE>
ALWAYS_INLINE Floats interleave(Floats a, Floats b, std::integer_sequence<int, LANE...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (FIRST + LANE / 2 + LANE % 2 * LANES)...);
#else
    return __builtin_shuffle(a, b, Ints{(FIRST + LANE / 2 + LANE % 2 * LANES)...});
#endif
}

// log2(LANES) perfect shuffles transpose a square.
ALWAYS_INLINE void transpose(Floats (&rows)[LANES]) {
    constexpr auto lanes = std::make_integer_sequence<int, LANES>();
#pragma GCC unroll 4
    for (int round = 1; round < LANES; round *= 2) {
        Floats mixed[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; ++i) {
            mixed[2 * i] = interleave<0>(rows[i], rows[i + LANES / 2], lanes);
            mixed[2 * i + 1] = interleave<LANES / 2>(rows[i], rows[i + LANES / 2], lanes);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; ++i) rows[i] = mixed[i];
    }
}

}  // namespace attention::simd
