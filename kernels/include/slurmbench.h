/* The C entry point of a native kernel. Valid as C, C++ and CUDA.
 *
 * A kernel defines sb_run, and may define sb_plan, sb_prepare and sb_backward. Its params arrive as
 * macros in upper case: `tile: 16` defines TILE as 16.
 */
#ifndef SLURMBENCH_H
#define SLURMBENCH_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions only append fields to sb_call, so an older kernel keeps working. */
#define SB_ABI_VERSION 1
#define SB_MAX_DIMS 8
#define SB_MESSAGE_SIZE 512

enum { SB_OK = 0, SB_UNSUPPORTED = 1, SB_FAILED = 2 };

enum {
    SB_FLOAT32, SB_FLOAT16, SB_BFLOAT16, SB_FLOAT64,
    SB_INT8, SB_UINT8, SB_INT16, SB_INT32, SB_INT64, SB_BOOL,
    /* The 8-bit floats have torch's names. CUDA's __nv_fp8_e4m3 is SB_FLOAT8_E4M3FN. */
    SB_FLOAT8_E4M3FN, SB_FLOAT8_E5M2, SB_FLOAT8_E4M3FNUZ, SB_FLOAT8_E5M2FNUZ, SB_FLOAT8_E8M0FNU,
    /* Each element is a real and then an imaginary part. The number counts the bits of both. */
    SB_COMPLEX32, SB_COMPLEX64, SB_COMPLEX128,
    SB_UINT16, SB_UINT32, SB_UINT64
};

/* Aligned to 256 bytes on a GPU, 64 on the CPU. Contiguous and row-major, unless the variant says
 * `strides: true` or `strides: all`; then see the strides in sb_call. */
typedef struct {
    void* data;
    int32_t dtype;
    int32_t ndim;
    int64_t shape[SB_MAX_DIMS];
} sb_tensor;

/* One axis of the problem, or an input that is a plain number. `number` is 0 where the value is a word. */
typedef struct {
    const char* name;
    const char* text;
    double number;
} sb_value;

typedef struct {
    int32_t abi_version;
    int32_t input_count, output_count, value_count, device_count;
    int32_t threads; /* CPU threads to use */
    const sb_tensor* inputs;
    const sb_tensor* outputs;
    const sb_value* values;
    const int32_t* devices; /* CUDA ordinals; the first is current and holds the tensors */
    void* stream;           /* a cudaStream_t on the first device; null on the CPU */
    void* workspace;        /* scratch beside the tensors; its contents are arbitrary on entry */
    size_t workspace_bytes;
    char* message; /* SB_MESSAGE_SIZE bytes; write it through sb_unsupported or sb_fail */
    const int64_t (*input_strides)[SB_MAX_DIMS]; /* for each input, in elements */
    const sb_tensor* output_gradients;           /* for sb_backward to read: one for each output */
    const sb_tensor* input_gradients;            /* for it to write; `data` is null where none is wanted */
    int32_t rank, ranks;                         /* 0 and 1, unless the grid has `ranks` */
    void* nccl_comm;                             /* an ncclComm_t of all the ranks, with `nccl: true` */
    /* In elements. These are the strides of contiguous tensors, unless the variant says `strides: all`. */
    const int64_t (*output_strides)[SB_MAX_DIMS];         /* for each output, and for its gradient */
    const int64_t (*input_gradient_strides)[SB_MAX_DIMS]; /* for each input's gradient */
} sb_call;

/* Optional and untimed; the data pointers are null. Sets call->workspace_bytes, or declines. */
int sb_plan(sb_call* call);

/* Computes the outputs. A CUDA kernel queues its work on call->stream and need not wait for it. */
int sb_run(const sb_call* call);

/* Optional and untimed, for a variant with `sees`: only those inputs have data. What it leaves in the
 * workspace stays there for sb_run. */
int sb_prepare(const sb_call* call);

/* Optional. Computes the inputs' gradients. The outputs and the workspace are as sb_run left them. */
int sb_backward(const sb_call* call);

/* `return sb_unsupported(call, "head_dim %d is over 256", d);` gives a `skipped` row. */
#define sb_unsupported(call, ...) (snprintf((call)->message, SB_MESSAGE_SIZE, __VA_ARGS__), SB_UNSUPPORTED)

/* `return sb_fail(call, "...");` gives a `crashed` row. */
#define sb_fail(call, ...) (snprintf((call)->message, SB_MESSAGE_SIZE, __VA_ARGS__), SB_FAILED)

/* How many elements a tensor has. */
static inline int64_t sb_size(const sb_tensor* tensor) {
    int64_t size = 1;
    for (int i = 0; i < tensor->ndim; ++i) size *= tensor->shape[i];
    return size;
}

/* An axis's value as text; "" if it has none. */
static inline const char* sb_text(const sb_call* call, const char* name) {
    for (int i = 0; i < call->value_count; ++i)
        if (strcmp(call->values[i].name, name) == 0) return call->values[i].text;
    return "";
}

/* An axis's value as a number; 0 if it has none. */
static inline double sb_number(const sb_call* call, const char* name) {
    for (int i = 0; i < call->value_count; ++i)
        if (strcmp(call->values[i].name, name) == 0) return call->values[i].number;
    return 0;
}

#ifdef __cplusplus
}
#endif

#ifdef __CUDACC__
#include <cuda_runtime.h>

/* Returns from the entry point with CUDA's own message if a runtime call failed. */
#define SB_CUDA(call, expression)                                                        \
    do {                                                                                 \
        cudaError_t sb_error = (expression);                                             \
        if (sb_error != cudaSuccess)                                                     \
            return sb_fail(call, "CUDA error: %s, from %s", cudaGetErrorString(sb_error), #expression); \
    } while (0)
#endif

#endif
