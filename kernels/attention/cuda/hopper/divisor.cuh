// Division by a number that the host knows, as one multiplication.
//
// A plain division takes some 25 instructions. A thread block needs several to find its first tile, and with a cold
// cache it waits for those instructions to come from memory.
#pragma once

#include "tensor.cuh"

namespace hopper {

struct Divisor {
    int value;
    unsigned multiplier, shift;

    // A ragged batch has its divisors made on the GPU, and divides plainly.
    static HOST_DEVICE Divisor of(int value) {
        if (RAGGED || value == 0) return {value};
        unsigned shift = 0;
        while (1ull << shift < value) ++shift;
        return {value, unsigned((((1ull << shift) - value) << 32) / value + 1), shift};
    }

    // For a number under 2^31.
    DEVICE unsigned into(unsigned number) const {
        return RAGGED ? number / value : (__umulhi(number, multiplier) + number) >> shift;
    }
};

}  // namespace hopper
