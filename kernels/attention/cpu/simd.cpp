// cpu/simd: flash attention with register-blocked products and a vector exp.
//
// Everything is held transposed, one query to a vector lane. The softmax then needs no sums across
// lanes, and K and V are only ever broadcast, so they are read where they lie. The products should
// run near the cores' FMA peak. Ragged sizes and the causal mask waste less than a vector of queries.
#include "ladder.h"
#include "simd/panel.h"

using namespace attention;
using namespace attention::simd;

constexpr int KEYS = 96;  // in a block, at most: its scores stay in the L1 cache
// A group of panels shares each block of K and V while it is in cache.
constexpr int GROUP_QUERIES = 256, GROUP_PANELS = GROUP_QUERIES / (VECTORS * LANES);
constexpr int TASKS_PER_THREAD = 16;
constexpr float LOG2_E = 1.44269504f;

static int ceil_div(int count, int size) { return (count + size - 1) / size; }

// Cuts `count` things into the fewest pieces of at most `most`, as evenly as can be.
struct Pieces {
    int count, pieces;

    Pieces(int count, int most) : count(count), pieces(ceil_div(count, most)) {}
    int start(int piece) const { return int(int64_t(piece) * count / pieces); }
};

// How a head is cut up. Its vectors end at the last position, so the idle lanes lie before the first,
// where a causal mask leaves least to do.
struct Plan {
    int vectors, origin;            // the origin is the position of the first lane: 0 or less
    Pieces panels, blocks, groups;  // of vectors of queries, of vectors of keys, and of panels

    Plan(const Problem& p, int threads)
        : vectors(ceil_div(p.seq_len, LANES)), origin(p.seq_len - vectors * LANES), panels(vectors, VECTORS),
          blocks(vectors, KEYS / LANES), groups(panels.pieces, group_panels(p, panels.pieces, threads)) {}

    int first_query(int panel) const { return origin + panels.start(panel) * LANES; }
    int first_key(int block) const { return origin + blocks.start(block) * LANES; }

    // A task takes fewer than GROUP_PANELS if threads would otherwise idle.
    static int group_panels(const Problem& p, int panels, int threads) {
        return int(std::clamp<int64_t>(int64_t(p.heads) * panels / (TASKS_PER_THREAD * threads), 1, GROUP_PANELS));
    }
};

// A panel's queries, and its state in the scratch.
struct Panel {
    int query, vectors;                  // the first lane's position, which may be negative, and the width
    Row *queries, *sums, *peak, *total;  // head_dim, head_dim, one and one rows

    static size_t rows(const Problem& p) { return 2 * size_t(p.head_dim) + 2; }
    Panel(const Problem& p, int query, int end, Row* memory)
        : query(query), vectors((end - query) / LANES), queries(memory), sums(queries + p.head_dim),
          peak(sums + p.head_dim), total(peak + 1) {}

    int last(int v) const { return query + (v + 1) * LANES - 1; }  // the position in a vector's last lane
};

static Scratch scratch(const Problem& p, const Plan& plan) {
    return {0, (KEYS + ceil_div(plan.groups.count, plan.groups.pieces) * Panel::rows(p)) * VECTORS * LANES};
}

// Scores `count` keys against a panel's vectors FIRST up to END, hides what is masked, and raises `peak`.
template <int FIRST, int END>
NEVER_INLINE static void score(const Problem& p, const Head& head, const Panel& panel, int key, int count, Row* scores, Row& peak) {
    Row unmasked = peak;
    const int steps = p.head_dim;
    multiply<FIRST, END>(
        {head.k(key), size_t(steps), 1, head.v(key)}, count, panel.queries, [=](int) { return steps; },
        [](int, int) { return Floats{}; },
        [&](int row, int v, Floats score) {
            scores[row].part[v] = score;
            unmasked.part[v] = max(unmasked.part[v], score);
        });
    UNROLLED for (int v = FIRST; v < END; ++v) {
        const int query = panel.query + v * LANES;
        if (p.mask.sees(std::max(query, 0), key + count - 1) && p.mask.sees(panel.last(v), key)) {
            peak.part[v] = unmasked.part[v];
            continue;
        }
        const Mask mask = p.mask;
        Floats highest = peak.part[v];
        for (int row = 0; row < count; ++row) {
            const Ints behind = lane_numbers() + (query - key - row);
            Floats& score = scores[row].part[v];
            score = (behind <= mask.behind) & (behind >= -mask.ahead) ? score : splat(-INFINITY);
            highest = max(highest, score);
        }
        peak.part[v] = highest;
    }
}

// Turns one vector's scores into probabilities. Returns the factor by which its earlier sums shrink.
NEVER_INLINE static Floats exponentiate(const Panel& panel, int v, Row* scores, int count, Floats peak) {
    Floats added = {};
#pragma GCC unroll 4
    for (int row = 0; row < count; ++row) added += scores[row].part[v] = exp2(scores[row].part[v] - peak);
    const Floats shrink = exp2(panel.peak->part[v] - peak);
    panel.total->part[v] = panel.total->part[v] * shrink + added;
    panel.peak->part[v] = peak;
    return shrink;
}

// Shrinks each vector's sums, and adds to them the first seen[v] rows of V, times their probabilities.
template <int WIDTH>
NEVER_INLINE static void add_values(Row* sums, const Row& shrink, const float* values, int head_dim,
                                    const Row* probabilities, const int* seen, const float* upcoming) {
    multiply<0, WIDTH>(
        {values, 1, size_t(head_dim), upcoming}, head_dim, probabilities, [=](int v) { return seen[v]; },
        [&](int d, int v) { return sums[d].part[v] * shrink.part[v]; },
        [&](int d, int v, Floats sum) { sums[d].part[v] = sum; });
}

// One step of the online softmax: a panel of WIDTH vectors against `count` keys.
template <int WIDTH>
static void attend(const Problem& p, const Head& head, const Panel& panel, int key, int count, Row* scores,
                   const float* upcoming) {
    // On the mask's diagonal, each vector sees more of the keys than the one before.
    int seen[WIDTH], done = 0;
    Row peak = *panel.peak, shrink;
    for (int v = 0; v < WIDTH; ++v) {
        seen[v] = std::clamp(p.mask.end_key(panel.last(v), p.seq_len) - key, 0, count);
        if (seen[v] > done)
            as_constant<0, WIDTH - 1>(v, [&](auto first) {
                score<first, WIDTH>(p, head, panel, key + done, seen[v] - done, scores + done, peak);
            });
        done = seen[v];
        shrink.part[v] = exponentiate(panel, v, scores, seen[v], peak.part[v]);
    }
    add_values<WIDTH>(panel.sums, shrink, head.v(key), p.head_dim, scores, seen, upcoming);
}

static void begin(const Problem& p, const Head& head, const Panel& panel) {
    for (int v = 0; v < panel.vectors; ++v) {
        pack(panel.queries, v, head.q(0), panel.query + v * LANES, p.head_dim, p.scale * LOG2_E);
        for (int d = 0; d < p.head_dim; ++d) panel.sums[d].part[v] = Floats{};
        panel.peak->part[v] = splat(LOWEST_SCORE), panel.total->part[v] = Floats{};
    }
}

static void finish(const Problem& p, const Head& head, const Panel& panel) {
    for (int v = 0; v < panel.vectors; ++v)
        unpack(panel.sums, v, head.out(0), panel.query + v * LANES, p.head_dim, 1 / panel.total->part[v]);
}

static void attend_group(const Problem& p, const Plan& plan, const Head& head, int group, Row* scores) {
    const int first_panel = plan.groups.start(group), panels = plan.groups.start(group + 1) - first_panel;
    int queries[GROUP_PANELS + 1];
    for (int i = 0; i <= panels; ++i) queries[i] = plan.first_query(first_panel + i);
    const int group_first = p.mask.first_key(queries[0]), group_end = p.mask.end_key(queries[panels] - 1, p.seq_len);

    for (int block = std::max(group_first - plan.origin, 0) / KEYS; plan.first_key(block) < group_end; ++block) {
        const int block_first = plan.first_key(block), block_end = plan.first_key(block + 1);
        for (int i = 0; i < panels; ++i) {
            const Panel panel(p, queries[i], queries[i + 1], scores + KEYS + i * Panel::rows(p));
            const int first = p.mask.first_key(panel.query), end = p.mask.end_key(queries[i + 1] - 1, p.seq_len);
            const int key = std::max(block_first, first), count = std::min(block_end, end) - key;
            if (count <= 0) continue;
            const bool begins = key == first, ends = key + count == end;
            const float* upcoming = head.k(block_end);
            if (begins && i + 1 < panels) upcoming = head.q(queries[i + 1]);
            if (ends) upcoming = head.out(std::max(panel.query, 0));

            if (begins) begin(p, head, panel);
            as_constant<1, VECTORS>(panel.vectors,
                                    [&](auto width) { attend<width>(p, head, panel, key, count, scores, upcoming); });
            if (ends) finish(p, head, panel);
        }
    }
}

int sb_plan(sb_call* call) {
    const Problem p(call);
    return scratch(p, Plan(p, call->threads)).plan(call);
}

int sb_run(const sb_call* call) {
    const Problem p(call);
    const Plan plan(p, call->threads);
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(call->threads)
    for (int index = 0; index < p.heads; ++index)
        for (int group = plan.groups.pieces - 1; group >= 0; --group) {  // under a causal mask the last is the longest
            Row* memory = reinterpret_cast<Row*>(scratch(p, plan).of_this_thread(call));
            attend_group(p, plan, Head(p, index), group, memory);
        }
    return SB_OK;
}
