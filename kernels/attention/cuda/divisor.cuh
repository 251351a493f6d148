// Division by a positive number that the host knows. A multiplication and a shift replace the twenty instructions of a
// division: for a number under 2^31, the quotient is (__umulhi(number, multiplier) + number) >> shift.
#pragma once

#include <stdint.h>

#include "../problem.h"

namespace attention {

HOST_DEVICE int shift_for(int divisor) {
    int shift = 0;
    while (int64_t(1) << shift < divisor) ++shift;
    return shift;
}

HOST_DEVICE unsigned multiplier_for(int divisor) {
    return unsigned((((uint64_t(1) << shift_for(divisor)) - divisor) << 32) / divisor + 1);
}

}  // namespace attention
