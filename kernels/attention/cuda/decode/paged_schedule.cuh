// Divides sequences of uneven lengths evenly among blocks. Only the GPU knows the lengths, so every warp works this out.
//
// All sequences' tiles of keys are laid end to end, and that line is cut into equal shares (as in stream-K). A share goes
// to a team: one block for each task of a sequence, so that all heads of a page are read at about the same time. A sequence
// that is cut leaves a partial result with each of its teams. Only a team's first and last sequence can be cut.
#pragma once

#include "attend.cuh"

namespace attention::decode {

struct Lengths {
    const int* values;
    int stride;
    int count, limit;  // a length beyond what the block table holds counts as `limit`

    __device__ __forceinline__ int operator[](int sequence) const {
        return min(max(__ldg(rows_after(values, sequence, stride)), 0), limit);
    }
};

// In tiles. A gap follows each sequence on the line, for the time that its start and end take.
constexpr int GAP = 2;
constexpr int MIN_SHARE = 4;  // for a second block on a multiprocessor to be worth its cuts

struct Teams {
    Divisor count;         // gives each multiprocessor two blocks, so that one reads while the other changes sequence
    Divisor sparse_count;  // gives it one
};

// A sequence, and the position of its first tile on the line.
struct Stretch {
    int sequence, start;
};

// The sum over this lane and those below it.
__device__ __forceinline__ int warp_prefix_sum(int value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int below = __shfl_up_sync(ALL_LANES, value, distance);
        if (threadIdx.x % WARP >= distance) value += below;
    }
    return value;
}

// Whole warps make and search it.
template <int KEYS>
class Line {
   public:
    int length, share;

    __device__ __forceinline__ Line(const Lengths& lengths, const Teams& teams)
        : lengths(lengths), all(scan({0, 0}, lengths.count)) {
        length = max(__shfl_sync(ALL_LANES, all.end, WARP - 1) - GAP, 1);
        const auto share_of = [&](const Divisor& count) { return count.divide(length - 1).quotient + 1; };
        share = max(share_of(teams.count), min(share_of(teams.sparse_count), MIN_SHARE));
    }

    __device__ __forceinline__ int tiles_of(int sequence) const { return unsigned(lengths[sequence] + KEYS - 1) / KEYS; }

    // The sequence whose tiles or gap hold a position, or lengths.count if none do. Each round narrows it to one lane's run.
    __device__ __forceinline__ Stretch find(int position) const {
        int first = 0, count = lengths.count;
        for (Run mine = all;;) {
            const int lane = __popc(__ballot_sync(ALL_LANES, mine.end <= position)), run = run_length(count);
            if (lane == WARP) return {lengths.count, position};
            const Stretch found = {first + lane * run, __shfl_sync(ALL_LANES, mine.start, lane)};
            first = found.sequence, count = min(run, count - lane * run);
            if (count == 1) return found;
            mine = scan(found, count);
        }
    }

   private:
    struct Run {
        int start, end;
    };

    static __device__ __forceinline__ int run_length(unsigned count) { return (count + WARP - 1) / WARP; }

    // Divides `count` sequences into a run for each lane, and gives this lane's part of the line.
    __device__ __forceinline__ Run scan(Stretch first, int count) const {
        constexpr int BATCH = 4;  // loads in flight
        const int begin = threadIdx.x % WARP * run_length(count), end = min(begin + run_length(count), count);
        int sum = 0;
#pragma unroll 1
        for (int next = begin; next < end; next += BATCH) {
            int tiles[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i) tiles[i] = tiles_of(first.sequence + min(next + i, end - 1));
#pragma unroll
            for (int i = 0; i < BATCH; ++i)
                if (next + i < end) sum += tiles[i] + GAP;
        }
        const int through = first.start + warp_prefix_sum(sum);
        return {through - sum, through};
    }

    const Lengths& lengths;
    const Run all;
};

}  // namespace attention::decode
