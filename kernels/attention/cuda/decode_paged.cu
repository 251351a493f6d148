// Decoding from a paged cache, as a server keeps it: one new query for each sequence, and lengths that only the GPU knows.
//
// Gains: it is decode.cu with another way to find a tile. Every block gets an equal share of all the keys, however uneven
// the sequences are, and the host never waits for their lengths.
// Loses: a block reads the lengths and then the block table before its first key, which shows on a small cache.
#include "decode/launch.cuh"
#include "decode/paged.cuh"

namespace attention::decode {
namespace {

// The inputs of the workload `paged_attention`.
enum { Q, K_CACHE, V_CACHE, BLOCK_TABLE, SEQ_LENS };

// [batch, heads, head_dim], as a tensor with one row in each head.
Tensor queries_of(const sb_tensor& tensor, const int64_t* strides) {
    const int64_t* shape = tensor.shape;
    return {tensor.data, int(shape[0]), int(shape[1]), 1, int(shape[2]), {strides[0], strides[1], 0, strides[2]}};
}

// [pages, page_size, kv_heads, head_dim], as a batch of pages.
Tensor cache_of(const sb_tensor& tensor, const int64_t* strides) {
    const int64_t* shape = tensor.shape;
    return {tensor.data, int(shape[0]), int(shape[2]), int(shape[1]), int(shape[3]), {strides[0], strides[2], strides[1], strides[3]}};
}

int64_t longest_sequence(const sb_call* call) { return call->inputs[BLOCK_TABLE].shape[1] * call->inputs[K_CACHE].shape[1]; }

template <class T, class Tiles>
void queue_paged(Queue& queue, const StridedProblem& p, const BlockTable& table, const Lengths& lengths) {
    const Device& device = queue.device;
    const int row_tiles = ceil_div(p.group_size, Tiles::ROWS), tasks = p.kv_heads * row_tiles, heads = p.kv_heads * p.group_size;
    const auto teams_for = [&](int blocks_each) { return Divisor(std::max(1, blocks_each * device.multiprocessors / tasks)); };
    const Teams teams = {teams_for(2), teams_for(1)};
    const Partials partials = take_partials(queue, heads, 2 * teams.count, p.head_dim);
    const size_t tile_bytes = 2 * sizeof(T) * p.kv_heads * Tiles::KEYS * p.head_dim;
    const int short_stream = row_tiles == 1 ? short_stream_bytes(device) / tile_bytes : 0;

    queue.launch(split_pages<T, Tiles>, dim3(tasks, teams.count), Tiles::THREADS, Tiles::shared_bytes(device.arch), p, table, lengths,
                 teams, partials, short_stream, device.layout);
    if (teams.count > 1)
        launch_merge(queue, merge_pages<T, Tiles::KEYS>, dim3(ceil_div(heads * p.head_dim / CHUNK, MERGE_THREADS), teams.count - 1), p,
                     lengths, teams, partials);
}

template <class T>
void queue_forward(Queue& queue) {
    const sb_call* call = queue.call;
    const sb_tensor* inputs = call->inputs;
    const auto strides = call->input_strides;
    const Tensor q = queries_of(inputs[Q], strides[Q]), k = cache_of(inputs[K_CACHE], strides[K_CACHE]);
    const int longest = longest_sequence(call);

    Staging staging(queue);
    const StridedProblem p = {staging.input(q), staging.input(k), staging.input(cache_of(inputs[V_CACHE], strides[V_CACHE])),
                              staging.output(queries_of(call->outputs[0], call->output_strides[0])),
                              Divisor(k.heads), Divisor(q.heads / k.heads), Divisor(1),
                              q.batch, longest, round_up(q.columns, CHUNK), {longest, longest}, scale_of(call, q.columns)};
    const BlockTable table = {static_cast<const int*>(inputs[BLOCK_TABLE].data), int(strides[BLOCK_TABLE][0]),
                              int(strides[BLOCK_TABLE][1]), Divisor(k.rows)};
    const Lengths lengths = {static_cast<const int*>(inputs[SEQ_LENS].data), int(strides[SEQ_LENS][0]), q.batch, longest};
    with_tiles(p, [&](auto tiles) { queue_paged<T, decltype(tiles)>(queue, p, table, lengths); });
    staging.copy_outputs_back();
}

bool shapes_agree(const sb_tensor* inputs) {
    const int64_t *q = inputs[Q].shape, *k = inputs[K_CACHE].shape;
    return std::equal(k, k + 4, inputs[V_CACHE].shape) && k[2] > 0 && q[1] % k[2] == 0 && q[2] == k[3] &&
           inputs[BLOCK_TABLE].shape[0] == q[0] && inputs[SEQ_LENS].shape[0] == q[0];
}

}  // namespace
}  // namespace attention::decode

using namespace attention::decode;

int sb_plan(sb_call* call) {
    if (!shapes_agree(call->inputs))
        return sb_unsupported(call, "needs its inputs to agree in batch and head_dim, caches of one shape, and kv_heads that divide heads");
    if (call->inputs[BLOCK_TABLE].dtype != SB_INT32 || call->inputs[SEQ_LENS].dtype != SB_INT32)
        return sb_unsupported(call, "needs block_table and seq_lens in int32");
    // Keys, positions on the line of all tiles, and the strides of the table and the lengths are ints.
    constexpr int64_t MAX_LENGTH = 1 << 29, MAX_TOKENS = int64_t(1) << 33;
    const int64_t longest = longest_sequence(call), *table_strides = call->input_strides[BLOCK_TABLE];
    if (longest == 0 || longest >= MAX_LENGTH || call->inputs[Q].shape[0] * (longest + 256) > MAX_TOKENS)
        return sb_unsupported(call, "needs a block table that holds 1 to 2^29 tokens for a sequence, and up to 2^33 in all");
    for (const int64_t stride : {table_strides[0], table_strides[1], call->input_strides[SEQ_LENS][0]})
        if (stride != int(stride)) return sb_unsupported(call, "needs block_table and seq_lens to have strides under 2^31");
    return with_element_type(call, [&](auto t) { return plan<decltype(t)>(call, queue_forward<decltype(t)>); });
}

int sb_run(const sb_call* call) {
    return with_element_type(call, [&](auto t) { return run(call, planned_device<decltype(t)>, queue_forward<decltype(t)>); });
}
