// cpu/simd: flash attention with register-blocked products and a vector exp.
//
// Everything is held transposed, one query to a vector lane. The softmax then needs no sums across
// lanes, and K and V are only ever broadcast, so they are read where they lie. The products should
// run near the cores' FMA peak. Masked blocks are skipped.
#include "ladder.h"
#include "simd/panel.h"

using namespace attention;
using namespace attention::simd;

constexpr int KEYS = 96;            // in a block: its scores stay in the L1 cache
constexpr int GROUP_QUERIES = 256;  // share each block of K and V while it is in cache
constexpr int TASKS_PER_THREAD = 8;
constexpr float LOG2_E = 1.44269504f;

// A panel's state in the scratch.
struct Panel {
    Row *queries, *sums, *peak, *total;  // head_dim, head_dim, one and one rows

    static size_t rows(const Problem& p) { return 2 * size_t(p.head_dim) + 2; }
    Panel(const Problem& p, Row* memory)
        : queries(memory), sums(queries + p.head_dim), peak(sums + p.head_dim), total(peak + 1) {}
};

// How many queries a task takes: fewer than GROUP_QUERIES if threads would otherwise idle.
static int group_size(const Problem& p, int threads) {
    int size = GROUP_QUERIES;
    const auto tasks = [&] { return size_t(p.heads) * ((p.seq_len + size - 1) / size); };
    while (size > PANEL && (size / 2 >= p.seq_len || tasks() < size_t(TASKS_PER_THREAD) * threads)) size /= 2;
    return size;
}

static Scratch scratch(const Problem& p, int threads) {
    return {0, (KEYS + group_size(p, threads) / PANEL * Panel::rows(p)) * PANEL};
}

// Hides the masked scores, and raises `peak` to the largest of the rest.
static void apply_mask(Mask mask, int query, int key, int count, Row* scores, Row& peak) {
    for (int row = 0; row < count; ++row) FOR_EACH_PART(v) {
        const Ints behind = lane_numbers() + (query + v * LANES - key - row);
        Floats& score = scores[row].part[v];
        score = (behind <= mask.behind) & (behind >= -mask.ahead) ? score : splat(-INFINITY);
        peak.part[v] = max(peak.part[v], score);
    }
}

// One step of the online softmax: a panel of queries against `count` keys.
static void attend(const Problem& p, const Head& head, const Panel& panel, int query, int key, int count, Row* scores) {
    const size_t width = p.head_dim;
    Row peak = *panel.peak, shrink, added = {};
    multiply({head.k(key), width, 1, head.v(key)}, count, panel.queries, p.head_dim, [](int, int) { return Floats{}; },
             [&](int row, int v, Floats score) {
                 scores[row].part[v] = score;
                 peak.part[v] = max(peak.part[v], score);
             });
    if (!p.mask.sees(query, key + count - 1) || !p.mask.sees(std::min(query + PANEL, p.seq_len) - 1, key)) {
        Row masked = *panel.peak;
        apply_mask(p.mask, query, key, count, scores, masked);
        peak = masked;
    }

    for (int row = 0; row < count; ++row)
        FOR_EACH_PART(v) added.part[v] += scores[row].part[v] = exp2(scores[row].part[v] - peak.part[v]);
    FOR_EACH_PART(v) {
        shrink.part[v] = exp2(panel.peak->part[v] - peak.part[v]);
        panel.total->part[v] = panel.total->part[v] * shrink.part[v] + added.part[v];
        panel.peak->part[v] = peak.part[v];
    }

    Row* sums = panel.sums;
    const bool last = key + count == p.mask.end_key(query + PANEL - 1, p.seq_len);
    multiply({head.v(key), 1, width, last ? head.out(query) : head.k(key + count)}, p.head_dim, scores, count,
             [&](int d, int v) { return sums[d].part[v] * shrink.part[v]; },
             [&](int d, int v, Floats sum) { sums[d].part[v] = sum; });
}

static void attend_group(const Problem& p, const Head& head, int first, int end, Row* scores) {
    const auto for_each_panel = [&](auto visit) {
        Row* memory = scores + KEYS;
        for (int query = first; query < end; query += PANEL, memory += Panel::rows(p))
            visit(Panel(p, memory), query, std::min(PANEL, end - query));
    };
    for_each_panel([&](const Panel& panel, int query, int count) {
        pack(panel.queries, head.q(query), count, p.head_dim, p.scale * LOG2_E);
        std::fill_n(panel.sums, p.head_dim, Row{});
        FOR_EACH_PART(v) panel.peak->part[v] = splat(LOWEST_SCORE), panel.total->part[v] = Floats{};
    });
    for (int block = p.mask.first_key(first); block < p.mask.end_key(end - 1, p.seq_len); block += KEYS)
        for_each_panel([&](const Panel& panel, int query, int count) {
            const int key = std::max(block, p.mask.first_key(query));
            const int end_key = std::min(block + KEYS, p.mask.end_key(query + count - 1, p.seq_len));
            if (key < end_key) attend(p, head, panel, query, key, end_key - key, scores);
        });
    for_each_panel([&](const Panel& panel, int query, int count) {
        unpack(head.out(query), panel.sums, count, p.head_dim, *panel.total);
    });
}

int sb_plan(sb_call* call) { return scratch(Problem(call), call->threads).plan(call); }

int sb_run(const sb_call* call) {
    const Problem p(call);
    const int size = group_size(p, call->threads), groups = (p.seq_len + size - 1) / size;
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(call->threads)
    for (int index = 0; index < p.heads; ++index)
        for (int group = groups - 1; group >= 0; --group) {  // under a causal mask the last is the longest
            Row* memory = reinterpret_cast<Row*>(scratch(p, call->threads).of_this_thread(call));
            attend_group(p, Head(p, index), group * size, std::min((group + 1) * size, p.seq_len), memory);
        }
    return SB_OK;
}
