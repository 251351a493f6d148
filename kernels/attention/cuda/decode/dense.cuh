// The kernels for a dense cache, where a head's keys are evenly spaced.
#pragma once

#include "schedule.cuh"

namespace attention::decode {

template <class T, class Share>
struct DenseStream : KeyRange {
    const T *k, *v;  // at this thread's columns of the head's first key
    int k_stride, v_stride;

    __device__ __forceinline__ DenseStream(KeyRange range, const StridedProblem& p, Head head)
        : KeyRange(range),
          k(p.k.at<T>(head, 0) + Share::column()),
          v(p.v.at<T>(head, 0) + Share::column()),
          k_stride(p.k.row_stride),
          v_stride(p.v.row_stride) {}

    __device__ __forceinline__ auto chunks(unsigned tile) const {
        const int stride = tile % 2 ? v_stride : k_stride;
        const T* from = (tile % 2 ? v : k) + int64_t(key(tile) + Share::row(0)) * stride;
        return [=](int i) { return rows_after(from, i * Share::ROW_STEP, stride); };
    }
};

// Rows before first_split_row are written to the output, and the rest to `partials`.
template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS, 1)
    split_kv(const StridedProblem p, const Schedule schedule, const Partials partials, const int first_split_row,
             const bool evict_first, const FragmentLayout layout) {
    const Assignment mine = schedule[blockIdx.x];
    const Task task = {p.kv_head(mine.group), mine.first_row, min(Tiles::ROWS, schedule.rows - mine.first_row), p.seq_len,
                       mine.splits == 1};
    const Visible visible(p, task);
    const KeyRange keys = {visible.first_by_any + mine.split * Tiles::KEYS, visible.end_by_any, mine.splits * Tiles::KEYS, evict_first};
    const int first_partial = mine.group * schedule.rows + mine.first_row - first_split_row;
    attend<T, Tiles>(p, layout, task, DenseStream<T, typename Tiles::template Share<T>>(keys, p, task.kv_head),
                     [&](int row) { return partials.at(first_partial + row, mine.split); });
}

template <class T>
__global__ void __launch_bounds__(MERGE_THREADS) merge_dense(const StridedProblem p, const Partials partials, const int first_row) {
    merge_rows<T>(p, first_row, p.rows() - first_row, partials.splits, blockIdx.x * MERGE_THREADS + threadIdx.x,
                  [&](int row, int split) { return partials.at(row, split); });
}

}  // namespace attention::decode
