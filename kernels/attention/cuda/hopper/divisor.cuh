// The divisors with which a thread block finds its tile.
//
// It needs several divisions for its first tile, and with a cold cache it would wait for their instructions to come
// from memory.
#pragma once

#include "../divisor.cuh"
#include "tensor.cuh"

namespace hopper {

struct Divisor {
    int value;
    unsigned multiplier, shift;

    // A ragged batch has its divisors made on the GPU, and divides plainly.
    static HOST_DEVICE Divisor of(int value) {
        if (RAGGED || value == 0) return {value};
        return {value, attention::multiplier_for(value), unsigned(attention::shift_for(value))};
    }

    // For a number under 2^31.
    DEVICE unsigned into(unsigned number) const {
        return RAGGED ? number / value : (__umulhi(number, multiplier) + number) >> shift;
    }
};

}  // namespace hopper
