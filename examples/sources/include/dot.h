#pragma once

// LANES independent sums, which the compiler may keep in one vector register.
inline float dot(const float* a, const float* b, int count) {
    float lanes[LANES] = {}, sum = 0;
    int i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int lane = 0; lane < LANES; ++lane) lanes[lane] += a[i + lane] * b[i + lane];
    for (; i < count; ++i) sum += a[i] * b[i];
    for (float part : lanes) sum += part;
    return sum;
}
