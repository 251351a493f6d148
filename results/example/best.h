/* The best settings that slurmbench measured. */
#pragma once

/* X(seq_len, head_dim, batch, heads, dtype, mask, window, kv_heads, q_len, values, layout, scale, backend) */
#define BEST_SDPA(X) \
    X(1024, 128, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 256, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 512, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 1024, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 256, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 512, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 1024, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 2048, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 512, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 1024, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 2048, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 4096, 1, 1, "float32", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \

#define BEST_SDPA_BACKEND auto

/* X(seq_len, head_dim, batch, heads, dtype, mask, window, kv_heads, q_len, values, layout, scale, backend) */
#define BEST_SDPA_HALF(X) \
    X(1024, 128, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 256, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 512, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 1024, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 256, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 512, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 1024, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 2048, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 512, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 1024, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 2048, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 4096, 1, 1, "float16", "none", 0, 0, 0, "normal", "bhsd", 0, auto) \

#define BEST_SDPA_HALF_BACKEND auto

/* X(seq_len, head_dim, batch, heads, dtype, mask, window, kv_heads, q_len, values, layout, scale, backend) */
#define BEST_SDPA_CAUSAL(X) \
    X(1024, 128, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 256, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 512, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 1024, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 256, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 512, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 1024, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 2048, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 512, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 1024, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 2048, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 4096, 1, 1, "float32", "causal", 0, 0, 0, "normal", "bhsd", 0, auto) \

#define BEST_SDPA_CAUSAL_BACKEND auto

/* X(seq_len, head_dim, batch, heads, dtype, mask, window, kv_heads, q_len, values, layout, scale, backend) */
#define BEST_SDPA_LOCAL(X) \
    X(1024, 128, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 256, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 512, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(1024, 1024, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 256, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 512, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 1024, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(2048, 2048, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 512, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 1024, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 2048, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \
    X(4096, 4096, 1, 1, "float32", "local", 128, 0, 0, "normal", "bhsd", 0, auto) \

#define BEST_SDPA_LOCAL_BACKEND auto
