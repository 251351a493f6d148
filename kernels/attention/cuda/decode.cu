// Decoding: a few new queries against a long cache of keys and values, so the time goes on reading that cache.
//
// Gains: the query heads that share a head of K and V are the rows of one product, so the cache is read once.
// Where there are too few heads to fill the chip, the keys are split among blocks (split-KV) and then merged.
// Loses: any q_len is right, but with hundreds of queries the other kernels' larger tiles are much faster.
#include "decode/dense.cuh"
#include "decode/launch.cuh"

namespace attention::decode {
namespace {

template <class T, class Tiles>
void queue_dense(Queue& queue, const StridedProblem& p) {
    const Schedule schedule(p, Tiles::ROWS, Tiles::KEYS, queue.device.multiprocessors);
    const int first_split_row = schedule.first_split_row(), rows = p.rows() - first_split_row;
    const Partials partials = take_partials(queue, rows, schedule.splits, p.head_dim);
    const size_t bytes = 2 * sizeof(T) * p.groups() * visible_keys(p) * p.head_dim;
    const bool evict_first = schedule.row_tiles == 1 && bytes < short_stream_bytes(queue.device);

    queue.launch(split_kv<T, Tiles>, schedule.blocks(), Tiles::THREADS, Tiles::shared_bytes(queue.device.arch), p, schedule,
                 partials, first_split_row, evict_first, queue.device.layout);
    const int threads = rows * p.head_dim / CHUNK << merge_lane_bits(schedule.splits);
    if (rows > 0) launch_merge(queue, merge_dense<T>, ceil_div(threads, MERGE_THREADS), p, partials, first_split_row);
}

template <class T>
void queue_forward(Queue& queue) {
    with_staged_forward(queue, [&](const StridedProblem& p) {
        with_tiles(p, [&](auto tiles) { queue_dense<T, decltype(tiles)>(queue, p); });
    });
}

}  // namespace
}  // namespace attention::decode

using namespace attention::decode;

int sb_plan(sb_call* call) {
    return with_element_type(call, [&](auto t) { return plan<decltype(t)>(call, queue_forward<decltype(t)>); });
}

int sb_run(const sb_call* call) {
    return with_element_type(call, [&](auto t) { return run(call, planned_device<decltype(t)>, queue_forward<decltype(t)>); });
}
