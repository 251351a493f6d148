// Attention in one launch, for heads whose output fits in registers.
//
// A producer warpgroup keeps TMA loading K and V. Each consumer warpgroup, in its turn, starts one
// block's scores and the previous block's output, and then does its softmax while the others multiply.
#pragma once

#include "consumer.cuh"
#include "merge.cuh"
#include "producer.cuh"

namespace hopper {

template <class T, class S>
__global__ void __launch_bounds__(S::THREADS, 1) fused_attention(const __grid_constant__ FusedArguments a) {
    const int warp = warp_index(), groups = a.schedule.groups;
    if (warp == 0 && elected()) S::ring().create(groups * GROUP_WARPS);
    if (warp == 1 && elected()) prefetch_map(a.q), prefetch_map(a.k), prefetch_map(a.v), prefetch_map(a.out);
    if (warp == 2 && elected()) {
        S::tile_ring().create(groups);
        for (int group = 0; group < S::GROUPS; ++group) S::q_ring(group).create(GROUP);
    }
    if (S::ONES && warp / GROUP_WARPS == 1) {
        static_assert(!S::ONES || S::ONES_BYTES == GROUP * CHUNK_BYTES);
        const uint32_t pair = pack<T>(1, 1);
        shared_at<uint4>(S::ones() + threadIdx.x % GROUP * CHUNK_BYTES) = {pair, pair, pair, pair};
        share_writes();
    }
    __syncthreads();
    allow_next_launch();
    if (warp < GROUP_WARPS) {
        Registers<S::GROUPS>::as_producer();
        // A warp for each ring, so that waiting for one never holds up another.
        if (warp == 0) {
            if (elected()) produce_keys_and_values<S>(a);
        } else if (warp <= groups) {
            if (elected()) produce_queries<S>(a, warp - 1);
        }
    } else {
        Registers<S::GROUPS>::as_consumer();
        if (warp < (1 + groups) * GROUP_WARPS) Consumer<T, S>(a, warp - GROUP_WARPS).run();
    }
}

// Takes its scratch from `workspace`, and launches unless that only counts.
template <class T, class S>
cudaError_t run_fused(const Job& job, Workspace& workspace, bool planning) {
    FusedArguments a = {{}, {}, {}, {}, job.scale, headroom<T>(job.k.rows), Divisor::of(job.group_heads()),
                        job.log_sums, choose_schedule(job, S::KEYS, S::WIDTH, S::GROUPS)};
    Schedule& schedule = a.schedule;
    Tensor out = job.out;
    if (schedule.splits.value > 1) {
        out.batch *= schedule.splits.value;
        out = workspace.take_like(out);
        a.log_sums = workspace.take_by_query(out);
    }
    if (RAGGED) {
        schedule.list.runs = workspace.take<Run>(schedule.list.entries());
        schedule.ragged_counter = workspace.take<unsigned>(1);
    }
    if (planning) return cudaSuccess;

    schedule.counter = next_counter();
    if (!describe(a.q, job.q, GROUP_ROWS) || !describe(a.k, job.k, S::KEYS) ||
        !describe(a.v, job.v, S::KEYS) || !describe(a.out, out, WARP_ROWS))
        return cudaErrorInvalidValue;
    cudaError_t error = cudaSuccess;
    if (RAGGED)
        error = launch_listing({schedule.tiling(job), schedule.list, schedule.thread_blocks, schedule.ragged_counter},
                               job.stream);
    if (error != cudaSuccess) return error;
    error = launch(fused_attention<T, S>, a, schedule.thread_blocks, S::THREADS, S::SHARED_BYTES, job.stream,
                   RAGGED ? EARLY : IN_ORDER);
    if (error != cudaSuccess || schedule.splits.value == 1) return error;

    const MergeArguments merge = {static_cast<const uint4*>(out.data), a.log_sums.data, job.out, job.log_sums.data,
                                  schedule.splits.value, int(job.out.all_rows()), out.row_chunks()};
    return launch(merge_splits<T>, merge, ceil_div(merge.rows * merge.row_chunks, MERGE_THREADS), MERGE_THREADS, 0,
                  job.stream, EARLY);
}

}  // namespace hopper
