// An attention call's values, unpacked. Shared by the CPU and CUDA kernels.
#pragma once

#include <float.h>
#include <math.h>
#include <slurmbench.h>

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__ __forceinline__
#else
#define HOST_DEVICE inline
#endif

namespace attention {

// Every mask is a band: query i sees the keys from i - behind to i + ahead.
struct Mask {
    int behind, ahead;

    HOST_DEVICE bool sees(int query, int key) const { return query - key <= behind && key - query <= ahead; }
    HOST_DEVICE int first_key(int query) const { return query > behind ? query - behind : 0; }
    // One past the last key that the query sees.
    HOST_DEVICE int end_key(int query, int seq_len) const {
        return ahead < seq_len - query ? query + ahead + 1 : seq_len;
    }
};

// The ladder's kernels index Q, K and V alike.
inline int require_same_shapes(const sb_call* call) {
    const int64_t *q = call->inputs[0].shape, *k = call->inputs[1].shape;
    if (q[1] != k[1]) return sb_unsupported(call, "needs kv_heads to equal heads");
    return q[2] == k[2] ? SB_OK : sb_unsupported(call, "needs q_len to equal seq_len");
}

inline bool wants_backward(const sb_call* call) {
    const char* direction = sb_text(call, "direction");
    return strcmp(direction, "backward") == 0 || strcmp(direction, "both") == 0;
}

// What multiplies Q K^T: the axis `scale`, or by default 1 / sqrt(head_dim).
// It is never rounded to 0, which would turn a masked score of minus infinity into NaN.
inline float scale_of(const sb_call* call, int head_dim) {
    const double given = sb_number(call, "scale");
    return float(given > 0 ? fmax(given, FLT_MIN) : 1 / sqrt(double(head_dim)));
}

// The axes `mask` and `window`, for sequences of up to seq_len keys.
inline Mask mask_of(const sb_call* call, int seq_len) {
    if (strcmp(sb_text(call, "mask"), "causal") == 0) return {seq_len, 0};
    if (strcmp(sb_text(call, "mask"), "local") != 0) return {seq_len, seq_len};
    const int reach = int(fmin(sb_number(call, "window") - 1, seq_len));
    return {reach, reach};
}

// Where the values of a [batch, heads, rows, head_dim] tensor lie, in elements.
struct Strides {
    int64_t batch, head, row, column;

    static Strides of(const int64_t* strides) { return {strides[0], strides[1], strides[2], strides[3]}; }
};

// The strides of every tensor of a call, for the kernels that take any layout.
struct Layout {
    Strides q, k, v, out;  // the gradient of `out` has the strides of `out`
    Strides d_q, d_k, d_v;

    explicit Layout(const sb_call* call)
        : q(Strides::of(call->input_strides[0])),
          k(Strides::of(call->input_strides[1])),
          v(Strides::of(call->input_strides[2])),
          out(Strides::of(call->output_strides[0])),
          d_q(Strides::of(call->input_gradient_strides[0])),
          d_k(Strides::of(call->input_gradient_strides[1])),
          d_v(Strides::of(call->input_gradient_strides[2])) {}
};

struct Problem {
    int batch;
    int heads;  // batch x heads: the kernels treat them alike
    int kv_heads;  // batch x kv_heads: query head h reads head h / (heads / kv_heads) of K and V
    int q_len;     // the queries are the last q_len of the seq_len positions
    int seq_len, head_dim, dtype;
    Mask mask;
    float scale;
    const void *q, *k, *v;
    void* out;

    explicit Problem(const sb_call* call) {
        const sb_tensor &query = call->inputs[0], &key = call->inputs[1];
        batch = int(query.shape[0]);
        heads = int(query.shape[0] * query.shape[1]);
        kv_heads = int(key.shape[0] * key.shape[1]);
        q_len = int(query.shape[2]);
        seq_len = int(key.shape[2]);
        head_dim = int(query.shape[3]);
        dtype = query.dtype;
        mask = mask_of(call, seq_len);
        scale = scale_of(call, head_dim);
        q = query.data, k = call->inputs[1].data, v = call->inputs[2].data;
        out = call->outputs[0].data;
    }

    HOST_DEVICE size_t head_size() const { return size_t(seq_len) * head_dim; }
};

}  // namespace attention
